use std::collections::HashMap;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Three keys over up to three devices, in memory for four copies, so that keys come and go.
async fn mix(seed: u64) {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let harness = Harness::new(
        1 + seed as usize % 3,
        Config::default().host_memory(2 << 20),
    )
    .await;
    let mut provers = Vec::new();
    for _ in 0..3 {
        provers.push(harness.register().await.unwrap());
    }

    let mut jobs = Vec::new();
    for x in 0..60 {
        let mut circuit = circuit(x);
        let priority = [Low, Normal, High, Critical][rng.gen_range(0..4)];
        circuit.error = rng.gen_ratio(1, 10).into();
        let pending = harness
            .submit(&provers[rng.gen_range(0..3)], priority, circuit)
            .await;
        jobs.push((pending, circuit, false));
        let device = &harness.devices[rng.gen_range(0..harness.devices.len())];
        match rng.gen_range(0..8) {
            0 => {
                let (pending, _, cancelled) = &mut jobs[rng.gen_range(0..=x as usize)];
                pending.abort();
                *cancelled = true;
            }
            1 => device.paused.store(rng.gen(), SeqCst),
            2 | 3 => tokio::time::sleep(Duration::from_millis(rng.gen_range(0..20))).await,
            _ => {}
        }
        let status = harness.engine.status();
        assert!(status.host_memory_used <= status.host_memory_budget);
    }
    harness
        .devices
        .iter()
        .for_each(|device| device.paused.store(false, SeqCst));
    harness
        .until(|harness| harness.engine.status().jobs == 0)
        .await;

    // `submit` has verified each proof against its own job's inputs.
    for (pending, circuit, cancelled) in jobs {
        match pending.await {
            Ok(Ok(_)) => assert_eq!(circuit.error, 0),
            Ok(Err(Error::Unsatisfied { .. })) => assert_eq!(circuit.error, 1),
            Err(error) if error.is_cancelled() => assert!(cancelled),
            other => panic!("seed {seed}: {other:?}"),
        }
    }
    let mut open = HashMap::<_, i32>::new();
    for event in harness.events.lock().unwrap().iter() {
        *open
            .entry((event.job, event.stage, event.device, event.worker))
            .or_default() += if event.is_end { -1 } else { 1 };
    }
    assert!(open.values().all(|&count| count == 0));
    assert_eq!(harness.starts(Stage::Job).len(), 3 + 60);
    drop(provers);
    harness
        .until(|harness| harness.engine.status().host_memory_used == 0)
        .await;
}

#[tokio::test]
async fn seeded_mixes_of_jobs_priorities_and_cancellations() {
    for seed in 0..6 {
        mix(seed).await;
    }
}

/// Runs the seeded mixes of jobs, the one above and the one in `batching`, in a process that has one
/// CPU, and therefore pools of one thread.
#[test]
fn nothing_deadlocks_on_one_cpu() {
    use rustix::thread::{sched_getcpu, sched_setaffinity, CpuSet};
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child
        .arg("seeded_mixes")
        .env_remove("RAYON_NUM_THREADS")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("2 passed"),
        "{output:?}"
    );
}
