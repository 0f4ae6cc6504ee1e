//! Jobs that wait for the same key share passes over it, and nothing else.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use cuzk_gpu::JobToken;
use futures_util::future::join_all;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::test_circuit::Squares;

/// A job whose witnesses differ from every other job's, so that it cannot use their sums.
struct TestJob {
    token: JobToken,
    partitions: Vec<Squares>,
}

fn job(priority: crate::Priority, inputs: Range<u64>) -> TestJob {
    TestJob {
        token: JobToken::new(priority),
        partitions: inputs.map(circuit).collect(),
    }
}

struct Batching {
    harness: Harness,
    prover: Prover,
}

impl Batching {
    async fn new(cards: &[usize], best_size: usize, config: Config) -> Self {
        let harness = Harness::with_cards(cards, config).await;
        for device in &harness.devices {
            *device.best_batch_size.lock().unwrap() = NonZeroUsize::new(best_size);
        }
        let prover = harness.register().await.unwrap();
        Self { harness, prover }
    }

    async fn on_one_card(best_size: usize) -> Self {
        Self::new(&[80 * GIB], best_size, Config::default()).await
    }

    async fn prove(&self, job: &TestJob) -> Result<(), Error> {
        (self.harness)
            .prove_circuits(job.token.clone(), &self.prover, &job.partitions)
            .await
    }

    /// The second job arrives while the two partitions of the first have both workers. One of its
    /// quotients stalls until the first job has ended, so that the order of their passes is known.
    async fn prove_both(&self, first: &TestJob, second: &TestJob) -> [Result<(), Error>; 2] {
        let harness = &self.harness;
        let device = &harness.devices[0];
        let (release, stall) = mpsc::channel();
        *device.stall.lock().unwrap() = Some((second.token.number(), stall));
        device.paused.store(true, SeqCst);
        let prove_first = async {
            let outcome = self.prove(first).await;
            drop(release);
            outcome
        };
        let prove_second = async {
            let has_both_workers = |_: &_| self.started(Stage::Witness, first) == 2;
            harness.until(has_both_workers).await;
            self.prove(second).await
        };
        let run_device = async {
            // A PoSt has a worker kept for it, and so does not wait.
            if second.token.priority() <= Normal {
                let count = second.partitions.len();
                let has_witnesses = |_: &_| self.started(Stage::Witness, second) == count;
                harness.until(has_witnesses).await;
                device.passes.store(1, SeqCst);
            }
            let has_stalled = |_: &_| device.stall.lock().unwrap().is_none();
            harness.until(has_stalled).await;
            device.paused.store(false, SeqCst);
        };
        let (first, second, ()) = tokio::join!(prove_first, prove_second, run_device);
        [first, second]
    }

    fn before_batch(&self, action: impl FnOnce() + Send + 'static) {
        *self.harness.devices[0].before_batch.lock().unwrap() = Some(Box::new(action));
    }

    fn started(&self, stage: Stage, job: &TestJob) -> usize {
        let starts = self.harness.starts(stage).into_iter();
        starts.filter(|e| e.job == job.token.number()).count()
    }

    fn batches(&self) -> Vec<usize> {
        self.harness.devices[0].batches.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn a_pass_is_filled_with_the_witnesses_of_a_job_that_waits() {
    for (best_size, batches) in [(1, &[2, 6][..]), (4, &[4, 4]), (7, &[7, 1]), (16, &[8])] {
        let test = Batching::on_one_card(best_size).await;
        let first = job(Normal, 0..2);
        let second = job(Normal, 10..16);
        let outcomes = test.prove_both(&first, &second).await;
        assert!(matches!(outcomes, [Ok(()), Ok(())]), "{outcomes:?}");
        assert_eq!(test.batches(), batches);
        // No witness was computed twice, and no partition was retried.
        assert_eq!(test.harness.starts(Stage::Witness).len(), 8);
        assert_eq!(test.harness.starts(Stage::Device).len(), 8 + batches.len());
    }
}

#[tokio::test]
async fn a_lone_job_waits_for_no_company_and_computes_nothing_ahead() {
    let test = Batching::on_one_card(16).await;
    test.prove(&job(Normal, 0..3)).await.unwrap();
    assert_eq!(test.batches(), [3]);
    let witnesses = test.harness.starts(Stage::Witness);
    assert!(witnesses.iter().all(|event| event.worker.is_some()));
}

#[tokio::test]
async fn a_post_shares_no_pass() {
    for priority in [Normal, High] {
        let test = Batching::on_one_card(16).await;
        let outcomes = (test.prove_both(&job(priority, 0..2), &job(High, 10..13))).await;
        assert!(matches!(outcomes, [Ok(()), Ok(())]), "{outcomes:?}");
        assert_eq!(test.batches(), [2, 3]);
    }
}

#[tokio::test]
async fn a_bad_witness_in_a_shared_pass_fails_only_its_own_job() {
    for bad in 0..2 {
        let test = Batching::on_one_card(16).await;
        let mut jobs = [job(Normal, 0..2), job(Normal, 10..13)];
        jobs[bad].partitions[1].error = 1;
        let outcomes = test.prove_both(&jobs[0], &jobs[1]).await;
        assert!(matches!(outcomes[bad], Err(Error::Unsatisfied { .. })));
        assert!(outcomes[1 - bad].is_ok(), "{outcomes:?}");
        assert_eq!(test.batches(), [5]);
        assert!(test.harness.starts(Stage::SelfTest).is_empty());
    }
}

#[tokio::test]
async fn a_job_outlives_the_cancellation_of_the_one_that_it_shares_a_pass_with() {
    for (cancelled, batches) in [(0, &[5, 3][..]), (1, &[5])] {
        let test = Batching::on_one_card(16).await;
        let jobs = [job(Normal, 0..2), job(Normal, 10..13)];
        let token = jobs[cancelled].token.clone();
        test.before_batch(move || token.cancel());
        let outcomes = test.prove_both(&jobs[0], &jobs[1]).await;
        assert!(outcomes[cancelled].is_err());
        assert!(outcomes[1 - cancelled].is_ok(), "{outcomes:?}");
        assert_eq!(test.batches(), batches);
    }
}

#[tokio::test]
async fn wrong_sums_from_another_jobs_pass_cost_one_retry_of_their_partition() {
    let test = Batching::on_one_card(16).await;
    let first = job(Normal, 0..2);
    let second = job(Normal, 10..13);
    let device = test.harness.devices[0].clone();
    test.before_batch(move || device.bit_flips.store(1, SeqCst));
    let outcomes = test.prove_both(&first, &second).await;
    assert!(matches!(outcomes, [Ok(()), Ok(())]), "{outcomes:?}");
    assert_eq!(test.batches(), [5]);
    assert_eq!(test.started(Stage::Device, &first), 2 + 1);
    assert_eq!(test.started(Stage::Device, &second), 3 + 1);
}

#[tokio::test]
async fn seeded_mixes_of_sharing_jobs_need_no_retry_and_return_their_memory() {
    for seed in 0..4 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let cards = &[80 * GIB, 24 * GIB][..1 + seed as usize % 2];
        let config = Config::default().host_memory(4 << 20);
        let test = &Batching::new(cards, rng.gen_range(4..=16), config).await;
        let jobs = (0..12).map(|index| {
            let priority = [Low, Normal, Normal, Normal, High][rng.gen_range(0..5)];
            let job = job(priority, 10 * index..10 * index + rng.gen_range(1..6));
            let lifetime = Duration::from_millis(rng.gen_range(0..100));
            let is_dropped = rng.gen_ratio(1, 4);
            async move {
                tokio::select! {
                    outcome = test.prove(&job) => outcome.unwrap(),
                    () = tokio::time::sleep(lifetime), if is_dropped => {}
                }
            }
        });
        join_all(jobs).await;
        let harness = &test.harness;
        harness.engine.shutdown().await;
        assert!(harness.starts(Stage::SelfTest).is_empty(), "seed {seed}");
        assert_eq!(harness.engine.scheduler.memory.witnesses.used(), 0);
    }
}
