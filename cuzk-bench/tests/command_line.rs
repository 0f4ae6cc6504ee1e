//! What `cuzk-bench` does to its user's directories and pipes.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

fn bench(directory: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-bench"));
    command.args(line.split(' ')).current_dir(directory);
    command
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("TMPDIR", directory);
    command
}

fn names(directory: &Path) -> Vec<String> {
    let name =
        |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    fs::read_dir(directory).unwrap().map(name).collect()
}

#[test]
fn throw_away_keys_stay_out_of_the_named_directory_and_serve_again() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    fs::create_dir(path("keys")).unwrap();
    for is_first in [true, false] {
        let line = "proofs wpost-2k --alone 1 --proofs 0 --sectors 1 --params keys --json run.json";
        let output = bench(directory.path(), line).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(names(&path("keys")), ["throw-away"]);
        assert_eq!(names(&path("keys/throw-away")).len(), 2);
        assert_eq!(
            String::from_utf8(output.stdout)
                .unwrap()
                .contains("generating"),
            is_first
        );
    }
    let run: Value = serde_json::from_slice(&fs::read(path("run.json")).unwrap()).unwrap();
    assert_eq!(run[0]["context"]["key"], "stock");
}

#[test]
fn a_closed_pipe_ends_a_run_quietly_and_a_full_disk_does_not() {
    let directory = tempfile::tempdir().unwrap();
    let line = "msm --log-size 4";
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = bench(directory.path(), line)
        .stdout(writer)
        .output()
        .unwrap();
    assert!(
        closed.status.success() && closed.stderr.is_empty(),
        "{closed:?}"
    );

    let full = || File::create("/dev/full").unwrap();
    let outputs = [
        bench(directory.path(), line).stdout(full()).output(),
        bench(directory.path(), line)
            .args(["--json", "/dev/full"])
            .output(),
    ];
    for output in outputs.map(Result::unwrap) {
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains("cannot write"),
            "{output:?}"
        );
    }
}

#[test]
fn a_run_that_is_killed_keeps_what_it_has_measured() {
    let directory = tempfile::tempdir().unwrap();
    let line = "library sha256 --log-rows 12,12,12,12,12,12,12,12,12 --no-peer --json run.json";
    let mut run = bench(directory.path(), line)
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let file = directory.path().join("run.json");
    while !file.exists() {
        assert_eq!(run.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    run.kill().unwrap();
    assert!(!run.wait().unwrap().success());
    let saved: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert!(saved[0]["figures"][0]["value"].as_f64().unwrap() > 0.0);
}
