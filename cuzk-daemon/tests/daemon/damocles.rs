//! `cuzk processor`, under the parent side of damocles's own crate.
//!
//! That crate's task types come only with its OpenCL prover, so the tasks here are plain JSON.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{Engine, BASE64_STANDARD};
use cuzk_core::filecoin::Request;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::{json, Value};
use tokio::sync::oneshot::{self, Receiver};
use vc_processors::core::ext::{BoxedFinalizeHook, BoxedPrepareHook, ProducerBuilder};
use vc_processors::core::{Processor, Task};

use crate::harness::{
    cuzk, sample, until, verifies, with_derived_keys, Daemon, Process, PROGRAM, SLOW,
};

#[derive(Debug, Serialize, Deserialize)]
struct C2(Value);

#[derive(Debug, Serialize, Deserialize)]
struct C2Output {
    proof: Vec<u8>,
}

impl Task for C2 {
    const STAGE: &str = "c2";
    type Output = C2Output;
}

#[derive(Debug, Serialize, Deserialize)]
struct SnapProve(Value);

impl Task for SnapProve {
    const STAGE: &str = "snap_prove";
    type Output = Vec<u8>;
}

fn c2(request: &Request) -> C2 {
    let envelope: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let output = BASE64_STANDARD
        .decode(envelope["Phase1Out"].as_str().unwrap())
        .unwrap();
    let mut prover_id = [0_u8; 32];
    prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
    C2(json!({
        "c1out": serde_json::from_slice::<Value>(&output).unwrap(),
        "prover_id": prover_id,
        "sector_id": request.sector_number,
        "miner_id": 1000,
    }))
}

fn snap_prove(request: &Request) -> SnapProve {
    SnapProve(json!({
        "registered_proof": "StackedDrg2KiBV1",
        "vannilla_proofs": request.vanilla_proofs,
        "comm_r_old": request.comm_r_old,
        "comm_r_new": request.comm_r_new,
        "comm_d_new": request.comm_d_new,
    }))
}

fn processor<T: Task>(daemon: &Daemon) -> impl Fn(T) -> Receiver<Result<T::Output, String>> {
    processor_with(daemon, &[])
}

/// Starts a processor as damocles-worker does, and returns a function that gives it a task.
pub fn processor_with<T: Task>(
    daemon: &Daemon,
    flags: &[&str],
) -> impl Fn(T) -> Receiver<Result<T::Output, String>> {
    let arguments = [&["processor", T::STAGE, "--remote", &daemon.address], flags].concat();
    let builder = ProducerBuilder::<BoxedPrepareHook<T>, BoxedFinalizeHook<T>>::new(
        PROGRAM.into(),
        arguments.into_iter().map(String::from).collect(),
    );
    let builder = builder.env("RUST_LOG".into(), "error".into());
    let producer = Arc::new(
        builder
            .stable_timeout(Duration::from_secs(60))
            .spawn::<T>()
            .unwrap(),
    );
    move |task| {
        let producer = producer.clone();
        let (sender, receiver) = oneshot::channel();
        // A thread of the runtime's would keep a test that has failed from ending.
        std::thread::spawn(move || {
            let _ = sender.send(producer.process(task).map_err(|e| format!("{e:#}")));
        });
        receiver
    }
}

#[tokio::test]
async fn a_porep_is_proved_and_bad_tasks_are_answered_meanwhile() {
    let request = sample("porep-2k", 1);
    let daemon = Daemon::start(&[&with_derived_keys()]).await;
    let process = processor::<C2>(&daemon);
    let good = process(c2(&request));
    for (field, value, reason) in [
        ("sector_id", json!(request.sector_number + 1), "replica_id"),
        (
            "miner_id",
            json!(1001),
            "prover_id is not that of miner_id 1001",
        ),
        ("c1out", json!(null), "cannot read the task"),
    ] {
        let mut task = c2(&request);
        task.0[field] = value;
        let error = process(task).await.unwrap().unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
    // A task has the type that its label names. The non-interactive one has thirteen partitions.
    let mut task = c2(&request);
    task.0["c1out"]["registered_proof"] = "StackedDrg2KiBV1_2_Feat_NonInteractivePoRep".into();
    let error = process(task).await.unwrap().unwrap_err();
    assert!(
        error.contains("type 15") || error.contains("needs 13"),
        "{error}"
    );
    assert!(good.is_empty(), "the bad tasks waited for the good one");
    assert!(verifies(&request, &good.await.unwrap().unwrap().proof));
}

#[tokio::test]
async fn a_task_waits_through_a_daemon_that_is_down_full_killed_or_without_its_key() {
    let [request, other] = [1, 2].map(|seed| sample("snap-2k", seed));
    let mut daemon = Daemon::start(&["limits.queued_jobs = 1", SLOW]).await;
    daemon.submit(&other).await;
    let task = processor::<SnapProve>(&daemon)(snap_prove(&request));
    daemon.when(|now| now.held_calls == 1).await;
    daemon.ask(&format!("cancel {}", other.request_id));
    daemon.logged("admitted", 2).await;
    daemon.signal(Signal::KILL);
    daemon.exit().await;

    daemon.configure(&["srs.param_cache = 'none'"]);
    daemon.restart().await;
    // The first of these is the job that the last daemon died with.
    daemon.logged("failed", 2).await;
    daemon.signal(Signal::KILL);
    daemon.exit().await;

    daemon.configure(&[&with_derived_keys()]);
    daemon.restart().await;
    let proof = task.await.unwrap().unwrap();
    assert!(verifies(&request, &proof) && !verifies(&other, &proof));
}

#[tokio::test]
async fn a_task_that_an_operator_cancels_or_that_can_never_fit_is_answered() {
    let request = sample("snap-2k", 1);
    let daemon = Daemon::start(&[SLOW, "limits.queued_bytes = '1MiB'"]).await;
    let process = processor::<SnapProve>(&daemon);
    let task = process(snap_prove(&request));
    daemon.logged("admitted", 1).await;
    daemon.ask("cancel damocles-snap_prove-1");
    let error = task.await.unwrap().unwrap_err();
    assert!(error.contains("CancelProof was called by pid "), "{error}");

    let mut large = request;
    large.vanilla_proofs[0].resize(1 << 20, 0);
    let error = process(snap_prove(&large)).await.unwrap().unwrap_err();
    assert!(error.contains("limits.queued_bytes"), "{error}");
}

#[test]
fn a_wasteful_line_is_answered_in_at_most_five_times_its_size() {
    const SIZE: usize = 24 << 20;
    let control = format!("\"{}\"", "\x7f".repeat(SIZE));
    let empty_proofs = format!("{{\"vannilla_proofs\":[{}[]]}}", "[],".repeat(SIZE / 3));
    let mut processor = piped_processor("unix:///nonexistent/cuzk.sock");
    let mut input = processor.0.stdin.take().unwrap();
    let mut answers = BufReader::new(processor.0.stdout.take().unwrap()).lines();
    answers.next().unwrap().unwrap();
    let peak_bytes = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", processor.0.id())).unwrap();
        let mut words = status.split("VmHWM:").nth(1).unwrap().split_whitespace();
        words.next().unwrap().parse::<usize>().unwrap() << 10
    };
    let before = peak_bytes();
    for (unanswerable, task) in [(&*control, &*control), ("", &*empty_proofs)] {
        writeln!(input, "{unanswerable}").unwrap();
        writeln!(input, "{{\"id\":1,\"task\":{task}}}").unwrap();
        let answer = answers.next().unwrap().unwrap();
        assert!(answer.contains("cannot read the task") && answer.len() < 1000);
    }
    let growth = peak_bytes() - before;
    assert!(growth < 5 * SIZE, "{growth}");
}

#[test]
fn without_a_daemon_it_is_ready_and_answers_every_line_that_has_an_id() {
    let mut command = cuzk();
    command.args([
        "processor",
        "c2",
        "--remote",
        "unix:///nonexistent/cuzk.sock",
    ]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let lines = b"\n{\"id\":7,\"task\":{\"c1o\r\nno id\n{\"task\":3,\"id\":8}";
    child.stdin.take().unwrap().write_all(lines).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    let answers = text.strip_prefix("c2 processor ready\n").unwrap().lines();
    let mut answers: Vec<Value> = answers
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(
        Vec::from_iter(answers.iter().map(|answer| &answer["id"])),
        [7, 8]
    );
    assert!(answers
        .iter()
        .all(|answer| answer["err_msg"].is_string() && answer["output"].is_null()));
}

/// A processor whose pipes are all left to the test.
fn piped_processor(address: &str) -> Process {
    let mut command = cuzk();
    command.args(["processor", "snap_prove", "--remote", address]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Process(command.spawn().unwrap())
}

#[tokio::test]
async fn it_answers_and_ends_although_no_one_reads_its_log() {
    let mut processor = piped_processor("unix:///nonexistent/cuzk.sock");
    let mut input = processor.0.stdin.take().unwrap();
    let mut answers = BufReader::new(processor.0.stdout.take().unwrap()).lines();
    answers.next().unwrap().unwrap();
    // Each of these is two lines of the log, and together they are more than a pipe holds.
    for id in 0..1000 {
        writeln!(input, "{}", json!({ "id": id, "task": 3 })).unwrap();
        assert!(answers.next().unwrap().unwrap().contains("err_msg"));
    }
    drop(input);
    assert!(until(async || processor.0.try_wait().unwrap())
        .await
        .success());
}

#[tokio::test]
async fn it_gives_its_task_up_when_its_parent_has_gone() {
    let task = snap_prove(&sample("snap-2k", 1));
    let daemon = Daemon::start(&[SLOW]).await;
    let mut processor = piped_processor(&daemon.address);
    let mut input = processor.0.stdin.take().unwrap();
    writeln!(input, "{}", json!({ "id": 1, "task": task })).unwrap();
    daemon.logged("admitted", 1).await;
    drop((input, processor.0.stdout.take()));
    let status = until(async || processor.0.try_wait().unwrap()).await;
    assert_eq!(status.code(), Some(1));
    daemon.when(|now| now.jobs.is_empty()).await;
    assert_eq!(daemon.ask("jobs")["jobs"][0]["outcome"], "cancelled");
}
