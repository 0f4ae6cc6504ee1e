//! The time and the memory that each adapter takes to pass one request to the daemon.
//!
//! Each task has a new process. The time runs from the task's first byte to the caller's having the
//! result, so it includes the stand-ins' share. What reaches the daemon must be the same request.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use base64::prelude::{Engine, BASE64_STANDARD};
use cuzk_bench::table::Table;
use cuzk_client::wire::SubmitProofRequest;
use cuzk_core::filecoin::{Kind, Request};
use cuzk_filecoin::{porep_request, Phase1Text};
use serde_json::value::{to_raw_value, RawValue};
use serde_json::{json, Value};

use super::lotus::{Call, Worker};
use super::process::OwnedProcess;
use super::stand_ins::{self, StandIn};
use crate::support::programs;

const SIZE_NAMES: [&str; 5] = ["2KiB", "8MiB", "512MiB", "32GiB", "64GiB"];
const FIRST_NON_INTERACTIVE_TYPE: u64 = 15;

#[derive(clap::Args)]
pub struct Arguments {
    /// The sector size, as circuits write it
    #[arg(long, default_value = "32g")]
    size: String,
}

struct Passage {
    task_bytes: usize,
    time: Duration,
    peak_bytes: u64,
}

impl Passage {
    fn add_to(self, table: &mut Table, name: String) {
        table.add(name, self.time.as_secs_f64(), "s");
        table.add_size("  the task", self.task_bytes as u64);
        let ratio = self.peak_bytes as f64 / self.task_bytes as f64;
        table.add("  the process's peak memory, in tasks", ratio, "×");
    }
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let size = &arguments.size;
    let mut table = Table::new(format!("one {size} request through each adapter"));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let mut daemon = runtime.block_on(stand_ins::daemon())?;
    let address = daemon.address;
    let sample = |kind| anyhow::Ok(Request::sample(format!("{kind}-{size}").parse()?, 0));
    let (window, winning) = (sample("wpost")?, sample("winning")?);
    let winning_call = Call::of(&winning, "")?;
    let through_worker = |request: &Request, phase1: &str| {
        let call = Call::of(request, phase1)?;
        runtime.block_on(async {
            let worker = Worker::start(address, &[&window, &winning]).await?;
            let (time, slowest) = worker.beside(&winning_call, worker.time(&call)).await?;
            let passage = Passage {
                task_bytes: call.body.len(),
                time,
                peak_bytes: peak_bytes(&worker.process)?,
            };
            anyhow::Ok((passage, slowest))
        })
    };
    let add_slowest = |table: &mut Table, time: Duration| {
        table.add(
            "  the slowest WinningPoSt meanwhile",
            time.as_secs_f64(),
            "s",
        );
    };

    let porep = sample("porep")?;
    let output = phase1(&porep)?;
    let non_interactive = non_interactive(&porep, &output)?;
    for (name, (request, phase1)) in [
        ("porep", (porep, output)),
        ("snap", (sample("snap")?, String::new())),
        ("non-interactive porep", non_interactive),
    ] {
        let passage = through_processor(&request, &phase1, address)?;
        ensure_arrived(&mut daemon, &request, &winning)?;
        passage.add_to(&mut table, format!("{name} through cuzk processor"));
        let (passage, slowest) = through_worker(&request, &phase1)?;
        ensure_arrived(&mut daemon, &request, &winning)?;
        passage.add_to(&mut table, format!("{name} through cuzk lotus-worker"));
        add_slowest(&mut table, slowest);
    }

    let (passage, slowest) = through_worker(&window, "")?;
    ensure_arrived(&mut daemon, &window, &winning)?;
    let name = format!(
        "WindowPoSt of {} sectors through cuzk lotus-worker",
        window.vanilla_proofs.len()
    );
    table.add(name, passage.time.as_secs_f64(), "s");
    table.add_size("  the process's peak memory", passage.peak_bytes);
    add_slowest(&mut table, slowest);
    Ok(table)
}

/// The daemon must have got `request` once, and otherwise only `winning`.
fn ensure_arrived(
    daemon: &mut StandIn<SubmitProofRequest>,
    request: &Request,
    winning: &Request,
) -> Result<()> {
    let mut count = 0;
    while let Ok(arrived) = daemon.received.try_recv() {
        let mut arrived = arrived
            .into_request()
            .context("the daemon got no request")?;
        let expected = if arrived.kind == winning.kind {
            winning
        } else {
            request
        };
        count += usize::from(arrived.kind == request.kind);
        // These only describe a request.
        arrived.request_id.clone_from(&expected.request_id);
        arrived.sector_size = expected.sector_size;
        if arrived.kind == Kind::Snap {
            arrived.miner_id = expected.miner_id;
            arrived.sector_number = expected.sector_number;
        }
        ensure!(
            arrived == *expected,
            "the adapter changed a {}",
            arrived.kind
        );
    }
    ensure!(count == 1, "the daemon got the request {count} times");
    Ok(())
}

/// A request of the full size, and its output of commit phase 1. Its content is wrong: the challenges of a
/// non-interactive PoRep follow from CommR, so only a really sealed sector could answer them.
fn non_interactive(porep: &Request, output: &str) -> Result<(Request, String)> {
    let size = porep.registered_proof % SIZE_NAMES.len() as u64;
    let seal_type = FIRST_NON_INTERACTIVE_TYPE + size;
    let count = cuzk_filecoin::partitions(&Request::new(Kind::PoRep, seal_type))?;
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(output)?;
    let mut by_size: BTreeMap<&str, Vec<&RawValue>> =
        serde_json::from_str(fields["vanilla_proofs"].get())?;
    for partitions in by_size.values_mut() {
        *partitions = partitions.iter().copied().cycle().take(count).collect();
    }
    let label = format!(
        "StackedDrg{}V1_2_Feat_NonInteractivePoRep",
        SIZE_NAMES[size as usize]
    );
    let (label, proofs) = (to_raw_value(&label)?, to_raw_value(&by_size)?);
    fields.extend([("registered_proof", &*label), ("vanilla_proofs", &proofs)]);
    let output = serde_json::to_string(&fields)?;
    let (miner, sector) = (porep.miner_id, porep.sector_number);
    Ok((
        porep_request(seal_type, miner, sector, Phase1Text::Json(&output))?,
        output,
    ))
}

fn peak_bytes(process: &OwnedProcess) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.0.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.trim().strip_suffix(" kB"));
    Ok(1024
        * kibibytes
            .context("the process has no peak")?
            .parse::<u64>()?)
}

/// The output of commit phase 1, as JSON.
fn phase1(request: &Request) -> Result<String> {
    let envelope: Value = serde_json::from_slice(&request.vanilla_proof)?;
    let text = envelope["Phase1Out"].as_str().context("no Phase1Out")?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(text)?)?)
}

fn through_processor(request: &Request, phase1: &str, daemon: SocketAddr) -> Result<Passage> {
    let (stage, task) = if request.kind == Kind::PoRep {
        // Miner 1000, as in every sample.
        let mut prover_id = [0_u8; 32];
        prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
        let (miner, sector) = (request.miner_id, request.sector_number);
        let ids = format!(r#""prover_id":{prover_id:?},"sector_id":{sector},"miner_id":{miner}"#);
        ("c2", format!(r#"{{"c1out":{phase1},{ids}}}"#))
    } else {
        let size = SIZE_NAMES[request.registered_proof as usize];
        let task = json!({
            "registered_proof": format!("StackedDrg{size}V1"),
            "vannilla_proofs": request.vanilla_proofs,
            "comm_r_old": request.comm_r_old,
            "comm_r_new": request.comm_r_new,
            "comm_d_new": request.comm_d_new,
        });
        ("snap_prove", task.to_string())
    };
    let line = format!("{{\"id\":1,\"task\":{task}}}\n");

    let mut command = programs::sibling("cuzk")?;
    command.args(["processor", stage, "--remote", &daemon.to_string()]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut process = OwnedProcess(command.spawn()?);
    let pipes = process.0.stdin.take().zip(process.0.stdout.take());
    let (mut input, output) = pipes.context("the processor has no pipes")?;
    let mut lines = BufReader::new(output).lines();
    lines.next().context("the processor has ended")??;

    let start = Instant::now();
    input.write_all(line.as_bytes())?;
    let answer = lines.next().context("the processor has ended")??;
    let time = start.elapsed();
    ensure!(
        answer.contains("\"err_msg\":null"),
        "the processor answers {answer}"
    );
    Ok(Passage {
        task_bytes: line.len(),
        time,
        peak_bytes: peak_bytes(&process)?,
    })
}
