//! What the program says of itself and of its machine.

use std::process::Command;

use serde_json::Value;

use crate::shell::{Shell, KEYS};

#[test]
fn the_version_names_the_commit_and_the_cuda_build() {
    let version = Shell::empty().succeeds("--version");
    assert!(version.starts_with(concat!("cuzk ", env!("CARGO_PKG_VERSION"))));
    let mut git = Command::new("git");
    git.current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["rev-parse", "--short=8", "HEAD"]);
    // Sources that are no checkout have no commit, and a bundle's tests have no sources.
    if let Some(head) = git.output().ok().filter(|output| output.status.success()) {
        let head = String::from_utf8(head.stdout).unwrap();
        assert!(
            version.contains(&format!("(commit {}, ", head.trim())),
            "{version}"
        );
    }
    let names_cuda = version.contains(", CUDA 1") && version.contains(" for sm_");
    assert_eq!(names_cuda, cuzk_core::CUDA_VERSION.is_some(), "{version}");
}

#[test]
fn each_shell_gets_completions() {
    let shell = Shell::empty();
    for name in ["bash", "zsh", "fish"] {
        let script = shell.succeeds(&format!("completions {name}"));
        assert!(script.contains("lotus-worker") && script.contains("device-reserve"));
    }
}

#[test]
fn without_a_daemon_the_benchmark_proves_with_the_keys_that_are_there() {
    let shell = Shell::new();
    let report = shell.succeeds(&format!("bench --proofs 2 --json {KEYS}"));
    let report: Value = serde_json::from_str(&report).unwrap();
    let [figures] = &report["circuits"].as_array().unwrap()[..] else {
        panic!("{report}");
    };
    assert_eq!(
        (&report["through_daemon"], &figures["proofs"]),
        (&false.into(), &2.into())
    );
    assert_eq!(figures["circuit"], "wpost-2k");
    assert_eq!(figures["verified_by"], "the stock verifier");
    assert!(figures["seconds_per_proof"].as_f64().unwrap() > 0.0);

    shell.fails(
        "bench --params none --device cpu",
        2,
        &["cuzk params fetch 32GiB"],
    );
    let lacking = shell.run(&format!("bench snap-2k wpost-2k --proofs 1 {KEYS}"), b"");
    let [table, said] =
        [lacking.stdout, lacking.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(lacking.status.code(), Some(2));
    assert!(
        said.contains("snap-2k is left out") && table.contains("\nwpost-2k "),
        "{said}{table}"
    );
}
