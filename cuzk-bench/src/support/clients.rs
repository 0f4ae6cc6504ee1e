//! Clients that each send a new request as soon as their last is answered.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuzk_bench::table::Table;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{unbounded_channel, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::progress::Progress;
use super::target::{CompletedProof, RequestJson, Target, Usage};

/// Jobs overlap, so proofs end unevenly, and a window of fewer than these says little.
pub const FEWEST_PROOFS: usize = 4;

struct Answer {
    proved: CompletedProof,
    sent: Instant,
    usage: Usage,
}

pub struct Clients {
    target: Target,
    /// The requests that are not in flight, least recently sent first. No request is in flight twice.
    requests: Arc<Mutex<VecDeque<RequestJson>>>,
    /// Whether an answered request is sent again later.
    repeats: bool,
    tasks: JoinSet<()>,
    answers: (
        UnboundedSender<Result<Answer>>,
        UnboundedReceiver<Result<Answer>>,
    ),
    proofs: Vec<CompletedProof>,
    /// When each of the proofs ended.
    ends: Vec<Instant>,
    progress: Progress,
}

/// Throughput under constant load: the wall clock from the end of one proof to the end of a later one,
/// divided by the proofs that ended in between.
#[derive(Clone, Serialize, Deserialize)]
pub struct SteadyState {
    pub proofs: usize,
    pub seconds_per_proof: f64,
    /// The shortest and the longest time from the end of one proof to the end of the next.
    pub interval_seconds: Option<[f64; 2]>,
    pub device_busy_percent: f64,
    pub core_seconds_per_proof: f64,
    pub peak_host_bytes: u64,
    /// The median, the 90th and the 99th percentile, if any request was both sent and answered in
    /// that time.
    pub latency_seconds: Option<[f64; 3]>,
}

impl SteadyState {
    pub fn add_to(&self, table: &mut Table, name: &str) {
        table.add(name, self.seconds_per_proof, "s");
        table.add("  proofs measured", self.proofs as f64, "");
        if let Some(intervals) = self.interval_seconds {
            add_spread(table, intervals);
        }
        table.add("  device busy with kernels", self.device_busy_percent, "%");
        table.add_size("  peak host memory so far", self.peak_host_bytes);
        for (percent, seconds) in [50, 90, 99]
            .into_iter()
            .zip(self.latency_seconds.into_iter().flatten())
        {
            table.add(format!("  latency, percentile {percent}"), seconds, "s");
        }
        table.add("CPU time per proof", self.core_seconds_per_proof, "core-s");
    }
}

/// The least and the most seconds between consecutive moments.
pub fn spread(moments: &[Instant]) -> [f64; 2] {
    let intervals = moments
        .windows(2)
        .map(|pair| pair[1].saturating_duration_since(pair[0]));
    [intervals.clone().min(), intervals.max()].map(|time| time.unwrap_or_default().as_secs_f64())
}

pub fn add_spread(table: &mut Table, [shortest, longest]: [f64; 2]) {
    table.add("  shortest time from one proof to the next", shortest, "s");
    table.add("  longest time from one proof to the next", longest, "s");
}

/// Sorts concurrencies and removes duplicates, because clients can only be added.
pub fn ascending(concurrencies: &[usize]) -> Vec<usize> {
    Vec::from_iter(BTreeSet::from_iter(concurrencies.iter().copied()))
}

impl Clients {
    /// There must be more requests than there will be clients.
    pub fn new(target: Target, requests: &[RequestJson]) -> Self {
        Self {
            target,
            requests: Arc::new(Mutex::new(requests.iter().cloned().collect())),
            repeats: true,
            tasks: JoinSet::new(),
            answers: unbounded_channel(),
            proofs: Vec::new(),
            ends: Vec::new(),
            progress: Progress::new(),
        }
    }

    /// Clients that send each request once, and then end.
    pub fn without_repeats(target: Target, requests: &[RequestJson]) -> Self {
        Self {
            repeats: false,
            ..Self::new(target, requests)
        }
    }

    /// Adds clients until there are `concurrency`.
    pub fn raise_to(&mut self, concurrency: usize) {
        while self.tasks.len() < concurrency {
            let target = self.target.clone();
            let requests = self.requests.clone();
            let answers = self.answers.0.clone();
            let repeats = self.repeats;
            self.tasks.spawn(async move {
                loop {
                    let Some(request) = requests.lock().pop_front() else {
                        return;
                    };
                    let answer = send_request(&target, request.clone()).await;
                    if repeats {
                        requests.lock().push_back(request);
                    }
                    if answer.is_err() | answers.send(answer).is_err() {
                        return;
                    }
                }
            });
        }
    }

    /// Raises the concurrency and waits for a proof. Then it measures for at least this long, and
    /// at least this many proofs. Clients that repeat their requests also go on until they have a
    /// latency, which takes as many proofs as there are clients.
    pub async fn measure(
        &mut self,
        concurrency: usize,
        time: Duration,
        proofs: usize,
    ) -> Result<SteadyState> {
        let raised = Instant::now();
        self.raise_to(concurrency);
        let mut ends: Vec<Usage> = Vec::new();
        let mut latencies = Vec::new();
        while ends.len() <= proofs.max(1)
            || ends[ends.len() - 1].at - ends[0].at < time
            || (self.repeats && latencies.is_empty())
        {
            let answer = self.answers.1.recv().await.context("no client is left")??;
            let Answer { sent, usage, .. } = answer;
            self.keep(answer);
            // New clients' first requests met a shorter queue, so their latencies are left out.
            let met_full_queue = ends.first().is_some_and(|first| sent >= first.at);
            latencies.extend(met_full_queue.then(|| (usage.at - sent).as_secs_f64()));
            ends.extend((usage.at >= raised).then_some(usage));
        }
        let first = ends[0];
        let last = ends[ends.len() - 1];
        let proofs = ends.len() - 1;
        let seconds = (last.at - first.at).as_secs_f64();
        let kernels = last.kernel_seconds - first.kernel_seconds;
        let moments: Vec<_> = ends.iter().map(|usage| usage.at).collect();
        latencies.sort_by(f64::total_cmp);
        let percentile = |percent: usize| latencies[(latencies.len() * percent).div_ceil(100) - 1];
        Ok(SteadyState {
            proofs,
            seconds_per_proof: seconds / proofs as f64,
            interval_seconds: Some(spread(&moments)),
            device_busy_percent: 100.0 * kernels / seconds / last.devices as f64,
            core_seconds_per_proof: (last.process.cpu_seconds - first.process.cpu_seconds)
                / proofs as f64,
            peak_host_bytes: last.process.peak_resident_bytes,
            latency_seconds: (!latencies.is_empty()).then(|| [50, 90, 99].map(percentile)),
        })
    }

    /// Measures each of these [`ascending`] concurrencies in turn.
    pub async fn ramp_up(
        &mut self,
        concurrencies: &[usize],
        time: Duration,
        table: &mut Table,
    ) -> Result<Vec<SteadyState>> {
        let mut line = Vec::new();
        for &concurrency in concurrencies {
            let steady = self.measure(concurrency, time, FEWEST_PROOFS).await?;
            steady.add_to(table, &format!("concurrency {concurrency}: per proof"));
            line.push(steady);
        }
        Ok(line)
    }

    fn keep(&mut self, answer: Answer) {
        self.proofs.push(answer.proved);
        self.ends.push(answer.usage.at);
        self.progress
            .update(format_args!("{} proofs", self.proofs.len()));
    }

    /// Waits until clients [`Self::without_repeats`] have ended, and returns all proofs with the
    /// moments at which they ended.
    pub async fn finish(mut self) -> Result<(Vec<CompletedProof>, Vec<Instant>)> {
        // The answers end when the clients' senders are the last ones, and are dropped.
        self.answers.0 = unbounded_channel().0;
        while let Some(answer) = self.answers.1.recv().await {
            self.keep(answer?);
        }
        while let Some(ended) = self.tasks.join_next().await {
            ended?;
        }
        Ok((self.proofs, self.ends))
    }

    /// Cancels what is in flight, and returns all proofs.
    pub async fn stop(mut self) -> Result<Vec<CompletedProof>> {
        self.tasks.shutdown().await;
        while let Ok(answer) = self.answers.1.try_recv() {
            self.proofs.push(answer?.proved);
        }
        Ok(self.proofs)
    }
}

async fn send_request(target: &Target, request: RequestJson) -> Result<Answer> {
    let sent = Instant::now();
    let proved = target.prove(request).await?;
    let usage = target.usage().await?;
    Ok(Answer {
        proved,
        sent,
        usage,
    })
}
