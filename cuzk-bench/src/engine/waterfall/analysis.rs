//! Explains a run from its spans: why devices were idle, and how load slows each stage.

use std::collections::{BTreeMap, HashMap};

use crate::report::spans::Span;

/// A gap is blamed on what the job that ends it was doing: the first of these that applies.
const CAUSES: [(&str, &str); 6] = [
    ("SYNTH", "waiting for a witness"),
    ("LOAD", "loading a key"),
    ("COMPILE", "compiling a circuit"),
    ("CHECK", "checking a request"),
    ("FINISH", "finishing a proof"),
    ("JOB", "queueing and uploads"),
];

/// For each device its kernels' time, and its idle time by cause, from its first work to its last.
pub fn device_time(spans: &[Span]) -> BTreeMap<String, f64> {
    let mut by_job = HashMap::<&str, Vec<&Span>>::new();
    spans
        .iter()
        .for_each(|span| by_job.entry(&span.job).or_default().push(span));
    let mut times = BTreeMap::new();
    let mut busy_until = HashMap::new();
    for span in spans.iter().filter(|span| span.stage == "GPU") {
        let mut add = |what: &str, seconds: f64| {
            if seconds > 0.0 {
                *times
                    .entry(format!("device {} {what}", span.device))
                    .or_default() += seconds;
            }
        };
        let kernels = span.kernel_seconds.unwrap_or(span.seconds());
        add("busy", kernels);
        add(
            "idle: in a lease, for the bus or launches",
            span.seconds() - kernels,
        );

        let until = busy_until.entry(span.device).or_insert(span.start);
        let own = &by_job[&*span.job];
        let edges = own.iter().flat_map(|span| [span.start, span.end]);
        let mut edges: Vec<f64> = edges
            .filter(|edge| (*until..=span.start).contains(edge))
            .collect();
        edges.push(until.min(span.start));
        edges.sort_by(f64::total_cmp);
        for interval in edges.windows(2) {
            let covers = |stage| {
                own.iter()
                    .any(|s| s.stage == stage && s.start <= interval[0] && interval[1] <= s.end)
            };
            let cause = CAUSES
                .iter()
                .find(|(stage, _)| covers(*stage))
                .map_or("no request", |(_, cause)| cause);
            add(&format!("idle: {cause}"), interval[1] - interval[0]);
        }
        *until = until.max(span.end);
    }
    times
}

/// Each stage's median time while its job was alone, and while it was not, where there are both.
pub fn slowdowns(spans: &[Span]) -> BTreeMap<String, [f64; 2]> {
    // Curio's cuzk logs no span for a whole job, so its jobs last as long as any of their stages.
    let has_jobs = spans.iter().any(|span| span.stage == "JOB");
    let presence: Vec<_> = spans
        .iter()
        .filter(|span| span.stage == "JOB" || !has_jobs)
        .collect();
    let mut times = BTreeMap::<String, [Vec<f64>; 2]>::new();
    let is_whole = |span: &&Span| span.stage != "GPU" || span.kernel_seconds.is_some() || !has_jobs;
    for span in spans
        .iter()
        .filter(|span| !["job", "key", "other"].contains(&span.stage_name()))
        .filter(is_whole)
    {
        let has_company = presence
            .iter()
            .any(|other| other.job != span.job && other.start < span.end && span.start < other.end);
        let scope = if span.partition.is_some() {
            "a partition"
        } else {
            "the whole"
        };
        let name = format!("{}: {} of {scope}", span.kind, span.stage_name());
        times.entry(name).or_default()[usize::from(has_company)].push(span.seconds());
    }
    let median = |mut times: Vec<f64>| {
        times.sort_by(f64::total_cmp);
        times
            .get(times.len() / 2)
            .copied()
            .filter(|&time| time > 0.0)
    };
    let both =
        |(name, [alone, loaded]): (_, [_; 2])| Some((name, [median(alone)?, median(loaded)?]));
    times.into_iter().filter_map(both).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::spans::parse;

    const LOG: &str = "\
        TIMELINE,0,JOB_START,a,kind=porep-c2
        TIMELINE,0,SYNTH_START,a,partition=0,worker=0
        TIMELINE,1000,SYNTH_END,a,partition=0,synth_ms=1000,worker=0
        TIMELINE,1000,GPU_START,a,worker=0,partition=0
        a line of something else, and TIMELINE,x,y
        TIMELINE,3000,GPU_END,a,worker=0,partition=0,gpu_ms=2000,kernel_ms=1500.0
        TIMELINE,3000,JOB_END,a,
        host cuzk[7]: TIMELINE,7000,JOB_START,b,kind=porep-c2
        TIMELINE,7000,JOB_START,c,kind=porep-c2
        TIMELINE,7000,CHECK_START,b,
        TIMELINE,8000,CHECK_END,b,
        TIMELINE,8250,SYNTH_START,b,partition=0,worker=1
        TIMELINE,11250,SYNTH_END,b,partition=0,worker=1
        TIMELINE,11250,GPU_START,b,worker=1,partition=0
        TIMELINE,13250,GPU_END,b,worker=1,partition=0,kernel_ms=2000
        TIMELINE,14000,JOB_END,b,
        TIMELINE,14000,JOB_END,c,
        TIMELINE,14000,GPU_START,d,worker=0";

    #[test]
    fn every_idle_second_has_its_cause() {
        let times = device_time(&parse(LOG));
        let times: Vec<_> = times
            .iter()
            .map(|(name, &seconds)| (&name[9..], seconds))
            .collect();
        let expected = [
            ("busy", 3.5),
            ("idle: checking a request", 1.0),
            ("idle: in a lease, for the bus or launches", 0.5),
            ("idle: no request", 4.0),
            ("idle: queueing and uploads", 0.25),
            ("idle: waiting for a witness", 3.0),
        ];
        assert_eq!(times, expected);
    }

    #[test]
    fn stages_are_compared_alone_and_in_company() {
        let slowdowns = slowdowns(&parse(LOG));
        assert_eq!(slowdowns["porep-c2: witness of a partition"], [1.0, 3.0]);
        assert_eq!(slowdowns["porep-c2: device of a partition"], [2.0, 2.0]);
        assert_eq!(slowdowns.len(), 2);
    }
}
