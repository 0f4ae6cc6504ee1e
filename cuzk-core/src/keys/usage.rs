//! How much a circuit is used, which is what the plan expects of it.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use cuzk_gpu::{Demand, QueueOrder};

use crate::Priority;

/// After this long, a partition counts half as much. It is also the length of a deadline.
const HALF_HOUR: Duration = Duration::from_secs(30 * 60);
/// Every deadline comes once in this time.
const PROVING_PERIOD: Duration = Duration::from_secs(25 * 60 * 60);
/// Every key counts as having had this many partitions, so that the first few change no plan.
const PRIOR_PARTITIONS: f64 = 16.0;
/// What is left of a key's weight once it has been idle for long.
const IDLE_WEIGHT: f64 = 1e-3;
/// A key's share is revised only when it is off by this factor, because a new plan may move gigabytes.
const SHARE_TOLERANCE: f64 = 3.0;
const MOST_DEADLINE_PARTITIONS: usize = 64;

/// What is expected of a circuit of this priority before any job has come.
pub(crate) fn first_demand(priority: Priority) -> Demand {
    match priority {
        Priority::Critical => Demand::Immediate,
        Priority::High => Demand::Deadline { partitions: 1 },
        Priority::Normal | Priority::Low => Demand::Throughput { share: 1.0 },
    }
}

/// Where not all keys fit at once, the lower rank is loaded.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// By its most urgent job. Among equals, a key first serves the jobs that waited for its load, so
    /// that jobs for two keys which alternate do not cost a load each.
    HasJobs(Reverse<Priority>, Reverse<bool>, QueueOrder),
    Kept(Reverse<Priority>, Reverse<Instant>),
    Idle(Reverse<Instant>),
}

pub(super) struct Usage {
    /// The jobs that need the key.
    pub jobs: Vec<QueueOrder>,
    /// Whether the key is to be loaded: it has been asked for, and not evicted since.
    pub is_wanted: bool,
    pub is_kept: bool,
    pub last_used: Instant,
    pub demand: Demand,
    /// The newest job that was waiting when the key was loaded.
    last_job_of_turn: u64,
    /// The partitions so far, of which the older ones count less, and when that was computed.
    recent: (f64, Instant),
    /// The partitions of the current half hour, and its start.
    this_deadline: (usize, Instant),
    /// When the half hour with the most partitions was.
    busiest_deadline: Instant,
}

impl Usage {
    pub fn new(priority: Priority, now: Instant) -> Self {
        Self {
            jobs: Vec::new(),
            is_wanted: false,
            is_kept: false,
            last_used: now,
            demand: first_demand(priority),
            last_job_of_turn: 0,
            recent: (0.0, now),
            this_deadline: (0, now),
            busiest_deadline: now,
        }
    }

    pub fn add_job(&mut self, job: QueueOrder, partitions: usize, now: Instant) {
        self.jobs.push(job);
        self.is_wanted = true;
        self.recent = (self.recent_partitions(now) + partitions as f64, now);
        if now - self.this_deadline.1 >= HALF_HOUR {
            self.this_deadline = (0, now);
        }
        self.this_deadline.0 += partitions;
        if let Demand::Deadline { partitions: most } = &mut self.demand {
            let count = self.this_deadline.0.clamp(1, MOST_DEADLINE_PARTITIONS);
            if count >= *most || now - self.busiest_deadline >= PROVING_PERIOD {
                (*most, self.busiest_deadline) = (count, now);
            }
        }
    }

    pub fn remove_job(&mut self, job: QueueOrder, now: Instant) {
        if let Some(position) = self.jobs.iter().position(|&other| other == job) {
            self.jobs.swap_remove(position);
        }
        self.last_used = now;
    }

    /// Notes that the key has been loaded for the jobs that it has now.
    pub fn start_turn(&mut self) {
        let numbers = self.jobs.iter().map(|&(.., number)| number);
        self.last_job_of_turn = numbers.max().unwrap_or(0);
    }

    pub fn rank(&self, priority: Priority, is_loaded: bool) -> Rank {
        match self.jobs.iter().min() {
            Some(&first @ (priority, _, number)) => {
                let has_turn = is_loaded && number <= self.last_job_of_turn;
                Rank::HasJobs(priority, Reverse(has_turn), first)
            }
            None if self.is_kept => Rank::Kept(Reverse(priority), Reverse(self.last_used)),
            None => Rank::Idle(Reverse(self.last_used)),
        }
    }

    fn recent_partitions(&self, now: Instant) -> f64 {
        let (count, then) = self.recent;
        count * 0.5f64.powf((now - then).div_duration_f64(HALF_HOUR))
    }

    fn weight(&self, idle_after: Duration, now: Instant) -> f64 {
        let is_idle = self.jobs.is_empty() && now - self.last_used >= idle_after;
        (self.recent_partitions(now) + PRIOR_PARTITIONS) * if is_idle { IDLE_WEIGHT } else { 1.0 }
    }
}

/// Sets the share of each key for throughput to its recent use, relative to the busiest one's.
pub(super) fn revise_shares<'a>(
    usages: impl Iterator<Item = &'a mut Usage>,
    idle_after: Duration,
    now: Instant,
) {
    let is_sharing =
        |usage: &&mut Usage| usage.is_wanted && matches!(usage.demand, Demand::Throughput { .. });
    let usages: Vec<_> = usages.filter(is_sharing).collect();
    let weights = usages.iter().map(|usage| usage.weight(idle_after, now));
    let busiest = weights.fold(0.0, f64::max);
    for usage in usages {
        let actual = usage.weight(idle_after, now) / busiest;
        if let Demand::Throughput { share } = &mut usage.demand {
            if (actual / *share).max(*share / actual) > SHARE_TOLERANCE {
                *share = actual;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use cuzk_gpu::JobToken;

    use super::*;

    fn prove(usage: &mut Usage, partitions: usize, now: Instant) {
        let job = JobToken::default().queue_order();
        usage.add_job(job, partitions, now);
        usage.remove_job(job, now);
    }

    #[test]
    fn shares_follow_large_and_lasting_changes_only() {
        let start = Instant::now();
        let mut usages = [(); 2].map(|()| Usage::new(Priority::Normal, start));
        let mut second_share_after = |partitions: [usize; 2], minutes: u64| {
            let now = start + Duration::from_secs(60 * minutes);
            for (usage, count) in usages.iter_mut().zip(partitions).filter(|(_, n)| *n > 0) {
                prove(usage, count, now);
            }
            revise_shares(usages.iter_mut(), Duration::from_secs(300), now);
            usages[1].demand
        };
        let share = |share| Demand::Throughput { share };
        assert_eq!(second_share_after([20, 4], 0), share(1.0));
        assert_eq!(second_share_after([124, 0], 0), share(0.125));
        assert_eq!(second_share_after([10, 10], 1), share(0.125));
        let when_idle = second_share_after([10, 0], 7);
        assert!(matches!(when_idle, Demand::Throughput { share } if share < 1e-3));
    }

    #[test]
    fn a_deadline_is_expected_to_be_as_large_as_the_largest_of_the_last_day() {
        let start = Instant::now();
        let mut usage = Usage::new(Priority::High, start);
        for (minutes, partitions, expected) in [(0, 2, 2), (5, 3, 5), (60, 1, 5), (1600, 2, 2)] {
            prove(
                &mut usage,
                partitions,
                start + Duration::from_secs(60 * minutes),
            );
            let partitions = expected;
            assert_eq!(usage.demand, Demand::Deadline { partitions });
        }
    }
}
