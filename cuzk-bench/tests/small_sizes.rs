//! The program's commands at sizes that take seconds.

use std::process::Command;

use serde_json::Value;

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
    serde_json::from_reader::<_, Value>(file).unwrap()[0]["figures"].take()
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
