//! Another process takes nearly all of the GPU's memory for a while, and then leaves.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use bytesize::ByteSize;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::CircuitId;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::support::harness::{self, add_placement, verify_all, Harness};
use crate::support::memory_holder::{only_gpu, MemoryHolder};
use crate::support::target::{CompletedProof, LocalEngine, RequestJson};
use crate::support::urgent::{UrgentClient, URGENT_PAUSE};

/// The number of different WinningPoSt requests, which are sent in rotation.
const WINNING_REQUESTS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuit of the job that arrives, with its key not loaded, while the neighbour is there
    #[arg(default_value = "snap-8m")]
    circuit: CircuitId,
    /// The circuit whose key is kept, and which is proved throughout
    #[arg(long, value_name = "CIRCUIT", default_value = "winning-32g")]
    winning: CircuitId,
    /// The GPU memory that the neighbour leaves free
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    leave: ByteSize,
    /// How long the neighbour stays after the job's circuit has been compiled
    #[arg(long, default_value_t = 4)]
    seconds: u64,
    /// Fail if the scenario takes more than this many seconds beyond those
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u64,
    #[command(flatten)]
    options: harness::Options,
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let Arguments {
        circuit, winning, ..
    } = *arguments;
    ensure!(circuit != winning, "the two circuits must differ");
    let harness = Harness::new(&arguments.options)?;
    let ordinal = only_gpu(harness.device_choice, "the neighbour benchmark")?;
    let job = harness.start_samples(circuit, 1);
    let winning_requests = harness.start_samples(winning, WINNING_REQUESTS);
    let (local, mut table) = harness.open(
        harness.config.clone(),
        &[winning, circuit],
        format!("{circuit} and {winning} beside a neighbour"),
    )?;
    harness.load_as_daemon(&local.engine, winning, &mut table)?;
    let job = job.wait()?.remove(0);
    let winning_client = UrgentClient::new(winning, winning_requests.wait()?);

    let neighbour = MemoryHolder::start(ordinal, arguments.leave.0)?;
    table.add_size("left free by the neighbour", neighbour.left.free_bytes);
    let stay = Duration::from_secs(arguments.seconds);
    let scenario = measure(&local, neighbour, stay, job, winning_client, &mut table);
    let limit = stay.saturating_add(Duration::from_secs(arguments.timeout));
    let proofs = harness
        .runtime
        .block_on(async { timeout(limit, scenario).await })
        .with_context(|| format!("a proof was still unfinished after {limit:?}"))??;
    add_placement(&local.engine, circuit, "at the end, ", &mut table);
    verify_all(&proofs, &mut table)?;
    Ok(table)
}

async fn measure(
    local: &LocalEngine,
    neighbour: MemoryHolder,
    stay: Duration,
    request: RequestJson,
    mut winning: UrgentClient,
    table: &mut Table,
) -> Result<Vec<CompletedProof>> {
    let compiled_before = local.compiled_circuits();
    let target = local.target();
    let job = tokio::spawn(async move {
        let proof = target.prove(request).await;
        proof.map(|proof| (proof, Instant::now()))
    });

    // The job asks for GPU memory only once its circuit has been compiled.
    while local.compiled_circuits() == compiled_before && !job.is_finished() {
        prove_winning(local, &mut winning).await?;
    }
    let compiled = Instant::now();
    while compiled.elapsed() < stay {
        prove_winning(local, &mut winning).await?;
    }
    let mut proofs = winning.report(" beside the neighbour", table);

    let leaving = Instant::now();
    let left = spawn_blocking(move || drop(neighbour));
    loop {
        prove_winning(local, &mut winning).await?;
        if left.is_finished() && job.is_finished() {
            break;
        }
    }
    proofs.extend(winning.report(" after it left", table));

    let (proof, finished) = job.await?.context("the job failed")?;
    match finished.checked_duration_since(leaving) {
        Some(after) => table.add("job finished after it left", after.as_secs_f64(), "s"),
        None => {
            let before = leaving - finished;
            table.add("job finished before it left", before.as_secs_f64(), "s");
        }
    }
    proofs.push(proof);
    Ok(proofs)
}

/// Proves one WinningPoSt, and fails if a device is then out of service.
async fn prove_winning(local: &LocalEngine, winning: &mut UrgentClient) -> Result<()> {
    let proved = winning.prove_next(&local.target()).await;
    proved.context("a WinningPoSt failed")?;
    sleep(URGENT_PAUSE).await;
    let mut devices = local.engine.status().devices.into_iter();
    match devices.find_map(|device| device.fault) {
        Some(fault) => bail!("the device is out of service: {fault}"),
        None => Ok(()),
    }
}
