//! `cuzk demo`, `prove` and `verify`.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{Engine, BASE64_STANDARD};
use serde_json::Value;

use crate::shell::{Shell, KEYS};

#[test]
fn the_demo_ends_with_the_stock_verifier_and_cleans_up() {
    let shell = Shell::empty();
    let report: Value = serde_json::from_str(&shell.succeeds("demo --json --device cpu")).unwrap();
    assert_eq!(report["verify"]["valid"], true);
    assert_eq!(report["prove"]["bytes"], 192);
    assert_eq!(report["key"]["circuit"], "porep-2k");
    assert_eq!(report["request"]["circuit"], "porep-2k");
    assert!(shell.listing().is_empty());
}

#[test]
fn a_proof_holds_for_its_own_request_only() {
    let shell = Shell::new();
    shell.succeeds(&format!("prove request.json --output proof {KEYS}"));
    shell.succeeds(&format!("verify request.json proof {KEYS}"));
    shell.succeeds("request wpost-2k --seed 1 --output other.json");
    shell.fails(
        &format!("verify other.json proof {KEYS}"),
        1,
        &["\"proof\"", "rejects"],
    );

    let proof = fs::read(shell.path("proof")).unwrap();
    let flipped = [&proof[..20], &[proof[20] ^ 1], &proof[21..]].concat();
    for damaged in [&proof.repeat(2), &flipped] {
        fs::write(shell.path("damaged"), damaged).unwrap();
        shell.fails(
            &format!("verify request.json damaged {KEYS}"),
            1,
            &["rejects"],
        );
    }
    // A verifier needs no proving key.
    fs::remove_file(shell.key("params")).unwrap();
    shell.succeeds(&format!("verify request.json proof {KEYS}"));
}

#[test]
fn bad_requests_are_named_and_leave_no_output() {
    let shell = Shell::new();
    let good = fs::read_to_string(shell.path("request.json")).unwrap();
    let at = good.len() - 500;
    let corrupted = [
        &good[..at],
        if &good[at..=at] == "A" { "B" } else { "A" },
        &good[at + 1..],
    ]
    .concat();
    for (content, cause) in [
        ("", "the file is empty"),
        (&good[..good.len() / 2], "EOF while parsing"),
        ("{\"name\\n\": 1}", "unknown field `name\\n`"),
        ("\u{7f}ELF", "not a proof request"),
        (&corrupted, "bad sectors: "),
    ] {
        fs::write(shell.path("bad.json"), content).unwrap();
        shell.fails(
            &format!("prove bad.json --output proof {KEYS}"),
            2,
            &["\"bad.json\": ", cause],
        );
    }
    shell.fails(
        &format!("prove no\nfile --output proof {KEYS}"),
        2,
        &["\"no\\nfile\": No such file"],
    );
}

#[test]
fn an_absent_gpu_is_an_error_and_not_the_cpu() {
    let shell = Shell::new();
    let line = "prove request.json --output proof --params keys --insecure-params --device cuda:99";
    shell.fails(line, 2, &["cannot use cuda:99"]);
}

#[test]
fn a_refusal_for_memory_names_a_value_that_does() {
    let shell = Shell::new();
    let prove = |budget| format!("prove request.json --output proof {KEYS} --host-memory {budget}");
    shell.fails(&prove("2MiB"), 2, &["are needed", "--host-memory to 1GiB"]);
    shell.succeeds(&prove("1GiB"));
}

#[test]
fn nothing_but_the_proof_decides_the_verdict() {
    let shell = Shell::new();
    shell.succeeds(&format!("prove request.json --output proof {KEYS}"));
    let verify = format!("verify request.json proof {KEYS}");
    let proof = fs::read(shell.path("proof")).unwrap();
    for text in [
        format!("proof: {}\n", hex::encode(&proof)),
        format!("\u{feff}0x{}\r\n", hex::encode_upper(&proof)),
        format!("{:?}\n", BASE64_STANDARD.encode(&proof)),
        format!("Commit2: 1.2s (1 KiB/s)\nproof: {}\n", hex::encode(&proof)),
        format!(
            "ProveReplicaUpdate2 1s\r\np: {}\r\n",
            BASE64_STANDARD.encode(&proof)
        ),
    ]
    .map(String::into_bytes)
    .into_iter()
    .chain([[&proof[..], b"\n"].concat(), [&proof[..], b"\r\n"].concat()])
    {
        fs::write(shell.path("proof"), text).unwrap();
        shell.succeeds(&verify);
    }

    for other in [
        &proof[..191],
        b"Commit2: 1.2s\n",
        b"proof: abcd\n",
        b"{\"Proof\": null}",
    ] {
        fs::write(shell.path("other"), other).unwrap();
        let line = format!("verify request.json other {KEYS}");
        shell.fails(&line, 2, &["\"other\": not a proof file"]);
    }

    // The stock verifier cannot lock the key, as on NFS, and cannot parse its settings.
    let key = fs::File::open(shell.key("vk")).unwrap();
    key.lock().unwrap();
    fs::write(shell.path("rust-fil-proofs.config.toml"), "not TOML").unwrap();
    let mut command = shell.command(&verify);
    command.env("FIL_PROOFS_USE_MULTICORE_SDR", "");
    command.env("LATIN_1", std::ffi::OsStr::from_bytes(b"\xe9"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let output = command
        .env("TMPDIR", shell.path("absent"))
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        message.contains("says nothing about the proof"),
        "{message}"
    );
}
