//! The program's commands at sizes that take seconds.

use std::process::Command;

use serde_json::{json, Value};

fn figures(arguments: &[&str]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-bench"));
    let output = command
        .args(arguments)
        .arg("--json")
        .arg(file.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap()[0]["figures"].take()
}

#[test]
fn conformance_reports_the_rows_that_it_compared() {
    let figures = figures(&["conformance", "wpost-2k"]);
    assert_eq!(figures[1]["name"], "public variables");
    // The constant, and for two sectors a commitment and ten challenges.
    assert_eq!(figures[1]["value"], 23.0);
}

#[test]
fn the_msm_benchmark_counts_only_right_sums() {
    assert_eq!(
        figures(&["msm", "--log-size", "8", "--no-peer"])[0]["name"],
        "cuzk"
    );
    let wrong = cuzk_bench::msm::seconds(4, |bases, scalars| Ok(bases[0] * scalars[0]));
    assert_eq!(wrong.unwrap_err().to_string(), "the sum is wrong");
}

#[test]
fn sweeps_merge_by_point_and_later_ones_win() {
    let directory = tempfile::tempdir().unwrap();
    let run = |name: &str, devices: &str, points: &[(usize, f64)]| {
        let point = |&(concurrency, seconds): &(usize, f64)| {
            json!({
                "series": { "circuit": "porep-2k", "devices": devices, "through_grpc": false, "workers": 2 },
                "concurrency": concurrency, "proofs": 1, "seconds_per_proof": seconds,
                "device_busy_percent": 50.0, "core_seconds_per_proof": 1.0, "peak_host_bytes": 1,
            })
        };
        let path = directory.path().join(name);
        let tables = json!([{ "points": points.iter().map(point).collect::<Value>() }]);
        std::fs::write(&path, tables.to_string()).unwrap();
        format!("--merge={}", path.display())
    };
    let first = run("a", "one", &[(1, 4.0), (5, 3.0)]);
    let second = run("b", "one", &[(5, 2.0), (10, 1.0)]);
    let chart = directory.path().join("chart.svg");
    let figures = figures(&[
        "sweep",
        "--only-merge",
        &first,
        &second,
        "--chart",
        chart.to_str().unwrap(),
    ]);
    assert_eq!(
        [0, 1, 2].map(|i| &figures[i]["value"]),
        [900.0, 1800.0, 3600.0]
    );
    assert!(std::fs::read_to_string(chart)
        .unwrap()
        .contains("2 workers"));

    let mut other_card = Command::new(env!("CARGO_BIN_EXE_cuzk-bench"));
    other_card.args([
        "sweep",
        "--only-merge",
        &first,
        &run("c", "two", &[(1, 1.0)]),
    ]);
    assert!(String::from_utf8(other_card.output().unwrap().stderr)
        .unwrap()
        .contains("do not merge"));
}

#[test]
fn imitating_a_card_or_a_neighbour_needs_a_gpu() {
    for (arguments, message) in [
        (
            "neighbour --device cpu",
            "the neighbour benchmark needs a GPU",
        ),
        (
            "--card-memory 9GiB proofs --device cpu",
            "imitating a card needs a GPU",
        ),
        (
            "proofs --device cpu --card-memory 9GiB",
            "imitating a card needs a GPU",
        ),
        ("host --card-memory 9GiB", "--card-memory does not apply"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-bench"));
        let output = command.args(arguments.split(' ')).output().unwrap();
        let printed = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success(), "{arguments}");
        assert!(printed.contains(message), "{arguments}: {printed}");
    }
}
