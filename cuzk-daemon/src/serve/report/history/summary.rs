//! What the history says at a glance: how fast each circuit proves, and what has gone wrong with PoSt.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cuzk_client::history::{Outcome, Record};
use cuzk_client::snapshot::{Speed, Trouble};

/// How many of a circuit's newest proofs its speed is taken from.
const TIMED_PROOFS: usize = 20;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const TROUBLE_IS_SHOWN_FOR: Duration = DAY.saturating_mul(7);

/// The history's part of a snapshot.
pub struct Summary {
    pub recent: Vec<Record>,
    pub earlier_records: usize,
    pub problem: Option<String>,
    pub speeds: Vec<Speed>,
    pub post_trouble: Vec<Trouble>,
}

fn received(record: &Record) -> Option<SystemTime> {
    humantime::parse_rfc3339(&record.received).ok()
}

pub fn speeds(ended: &[&Record]) -> Vec<Speed> {
    let mut by_circuit = BTreeMap::<&str, Vec<&Record>>::new();
    for &record in ended
        .iter()
        .filter(|record| record.outcome == Outcome::Completed)
    {
        if let (Some(circuit), Some(_)) = (&record.circuit, record.proving_ms) {
            by_circuit.entry(circuit).or_default().push(record);
        }
    }
    let of_newest = |(circuit, mut records): (&str, Vec<&Record>)| {
        records.sort_by_key(|record| record.number);
        speed(
            circuit,
            &records[records.len().saturating_sub(TIMED_PROOFS)..],
        )
    };
    by_circuit.into_iter().filter_map(of_newest).collect()
}

fn speed(circuit: &str, records: &[&Record]) -> Option<Speed> {
    // When each job's proving began and ended, in seconds.
    let mut spans = Vec::new();
    let mut waiting = 0.0;
    for record in records {
        let call = received(record)?
            .duration_since(UNIX_EPOCH)
            .ok()?
            .as_secs_f64();
        let waited = record.total_ms.saturating_sub(record.proving_ms?) as f64 / 1e3;
        spans.push((call + waited, call + record.total_ms as f64 / 1e3));
        waiting += waited;
    }
    spans.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (mut busy, mut counted_until) = (0.0, 0.0_f64);
    for (start, end) in spans {
        busy += (end - start.max(counted_until)).max(0.0);
        counted_until = counted_until.max(end);
    }
    let seconds_per_proof = busy / records.len() as f64;
    (busy > 0.0).then(|| Speed {
        circuit: circuit.into(),
        proofs: records.len(),
        waiting_seconds: waiting / records.len() as f64,
        seconds_per_proof,
        proofs_per_day: DAY.as_secs_f64() / seconds_per_proof,
    })
}

/// Each kind of trouble has an entry of its own, so that no flood of one hides another.
pub fn post_trouble(ended: &[&Record], now: SystemTime) -> Vec<Trouble> {
    let is_recent =
        |record: &Record| received(record).is_some_and(|at| at + TROUBLE_IS_SHOWN_FOR > now);
    let mut groups = BTreeMap::<_, (usize, &Record)>::new();
    for &record in ended
        .iter()
        .filter(|record| record.is_post_trouble() && is_recent(record))
    {
        let group = (&record.kind, record.outcome as u8, record.late);
        let (count, latest) = groups.entry(group).or_insert((0, record));
        *count += 1;
        if record.number > latest.number {
            *latest = record;
        }
    }
    let trouble = |(count, latest): (usize, &Record)| Trouble {
        count,
        latest: latest.clone(),
    };
    groups.into_values().map(trouble).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: &str, received_seconds: u64, outcome: Outcome) -> Record {
        let received = UNIX_EPOCH + Duration::from_secs(received_seconds);
        Record {
            number: received_seconds,
            kind: Some(kind.into()),
            circuit: Some("porep-32g".into()),
            received: humantime::format_rfc3339_millis(received).to_string(),
            outcome,
            ..Record::default()
        }
    }

    #[test]
    fn neither_waiting_nor_idling_nor_overlapping_counts_as_proving() {
        // Three come at once and end 4 s apart, each overlapping the next. A fourth comes much later.
        let times = [(0, 4, 4), (0, 8, 6), (0, 12, 6), (1000, 4, 4)];
        let records = times.map(|(received, total, proving)| Record {
            total_ms: 1000 * total,
            proving_ms: Some(1000 * proving),
            ..record("porep-c2", received, Outcome::Completed)
        });
        let expected = Speed {
            circuit: "porep-32g".into(),
            proofs: 4,
            waiting_seconds: 2.0,
            seconds_per_proof: 4.0,
            proofs_per_day: 21_600.0,
        };
        assert_eq!(speeds(&records.each_ref()), [expected]);
    }

    #[test]
    fn a_late_winning_post_stays_in_sight_for_a_week_among_other_failures() {
        let mut records = vec![Record {
            late: true,
            ..record("winning-post", 1, Outcome::Completed)
        }];
        for kind in ["porep-c2", "winning-post"] {
            records.extend((2..=50).map(|at| record(kind, at, Outcome::Failed)));
        }
        let shown = |days| {
            let trouble = post_trouble(&Vec::from_iter(&records), UNIX_EPOCH + DAY * days);
            Vec::from_iter(trouble.iter().map(|one| (one.count, one.latest.number)))
        };
        assert_eq!(shown(6), [(1, 1), (49, 50)]);
        assert_eq!(shown(8), []);
    }
}
