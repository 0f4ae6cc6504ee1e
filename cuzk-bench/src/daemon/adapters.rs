//! The time and the memory that each adapter takes to pass one request to the daemon.
//!
//! Each task has a new process. The time runs from the task's first byte to the caller's having the
//! result, so it includes the stand-ins' share. What reaches the daemon must be the same claim.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use base64::prelude::{Engine, BASE64_STANDARD};
use cid::multihash::Multihash;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{Kind, Request};
use serde_json::{json, Value};
use tokio::time::timeout;

use super::process::{OwnedProcess, PATIENCE};
use super::stand_ins;
use crate::support::programs;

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

pub fn run(arguments: &Arguments) -> Result<Table> {
    let mut table = Table::new(format!(
        "one {} request through each adapter",
        arguments.size
    ));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let mut daemon = runtime.block_on(stand_ins::daemon())?;
    for kind in ["porep", "snap"] {
        let request = Request::sample(format!("{kind}-{}", arguments.size).parse()?, 0);
        let inputs = request.check()?.public_inputs(0)?;
        let mut add = |adapter: &str, passage: Passage| {
            let arrived = daemon.received.try_recv()?.into_request();
            let arrived = arrived.context("the daemon got no request")?.check()?;
            ensure!(
                arrived.public_inputs(0)? == inputs,
                "{adapter} changed the request"
            );
            table.add(
                format!("{kind} through {adapter}"),
                passage.time.as_secs_f64(),
                "s",
            );
            table.add_size("  the task", passage.task_bytes as u64);
            let ratio = passage.peak_bytes as f64 / passage.task_bytes as f64;
            table.add("  the process's peak memory, in tasks", ratio, "×");
            Ok(())
        };
        add(
            "cuzk processor",
            through_processor(&request, daemon.address)?,
        )?;
        add(
            "cuzk lotus-worker",
            runtime.block_on(through_worker(&request, daemon.address))?,
        )?;
    }
    Ok(table)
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

/// The output of commit phase 1, in base64.
fn phase1(request: &Request) -> Result<String> {
    let envelope: Value = serde_json::from_slice(&request.vanilla_proof)?;
    Ok(envelope["Phase1Out"]
        .as_str()
        .context("no Phase1Out")?
        .into())
}

fn through_processor(request: &Request, daemon: SocketAddr) -> Result<Passage> {
    let (stage, task) = if request.kind == Kind::PoRep {
        // Miner 1000, as in every sample.
        let mut prover_id = [0_u8; 32];
        prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
        let output = String::from_utf8(BASE64_STANDARD.decode(phase1(request)?)?)?;
        let (miner, sector) = (request.miner_id, request.sector_number);
        let ids = format!(r#""prover_id":{prover_id:?},"sector_id":{sector},"miner_id":{miner}"#);
        ("c2", format!(r#"{{"c1out":{output},{ids}}}"#))
    } else {
        let size = ["2KiB", "8MiB", "512MiB", "32GiB", "64GiB"][request.registered_proof as usize];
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

async fn through_worker(request: &Request, daemon: SocketAddr) -> Result<Passage> {
    let id = json!({ "Miner": request.miner_id, "Number": request.sector_number });
    let sector = json!({ "ID": id, "ProofType": request.registered_proof });
    let (method, params) = if request.kind == Kind::PoRep {
        ("SealCommit2", json!([sector, phase1(request)?]))
    } else {
        let link = |codec, hash, commitment: &[u8]| -> Result<Value> {
            let cid = cid::Cid::new_v1(codec, Multihash::wrap(hash, commitment)?);
            Ok(json!({ "/": cid.to_string() }))
        };
        let proofs = request
            .vanilla_proofs
            .iter()
            .map(|proof| BASE64_STANDARD.encode(proof));
        let params = json!([
            sector,
            link(0xf102, 0xb401, &request.comm_r_old)?,
            link(0xf102, 0xb401, &request.comm_r_new)?,
            link(0xf101, 0x1012, &request.comm_d_new)?,
            proofs.collect::<Vec<_>>(),
        ]);
        ("ProveReplicaUpdate2", params)
    };
    let method = format!("Filecoin.{method}");
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
    let task_bytes = body.len();

    let mut miner = stand_ins::miner().await?;
    let state = tempfile::tempdir()?;
    let mut command = programs::sibling("cuzk")?;
    command.args([
        "lotus-worker",
        "--listen",
        "127.0.0.1:0",
        "--remote",
        &daemon.to_string(),
    ]);
    command.env("MINER_API_INFO", format!("token:http://{}", miner.address));
    let process = OwnedProcess(
        command
            .arg("--state")
            .arg(state.path())
            .stderr(Stdio::null())
            .spawn()?,
    );
    let mut next_call = async || {
        timeout(PATIENCE, miner.received.recv())
            .await?
            .context("no call")
    };
    let registration = next_call().await?;
    let url = registration[0]
        .as_str()
        .context("the worker names no URL")?;
    let post = reqwest::Client::builder().no_proxy().build()?.post(url);

    let start = Instant::now();
    post.bearer_auth("token")
        .body(body)
        .send()
        .await?
        .error_for_status()?;
    let result = next_call().await?;
    let time = start.elapsed();
    ensure!(result[2].is_null(), "the worker returns {result}");
    Ok(Passage {
        task_bytes,
        time,
        peak_bytes: peak_bytes(&process)?,
    })
}
