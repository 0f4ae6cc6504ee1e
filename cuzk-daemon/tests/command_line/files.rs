//! The files and pipes that commands read and write.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::shell::{Shell, KEYS};

#[test]
fn requests_and_proofs_go_through_pipes() {
    let shell = Shell::new();
    let request = shell.succeeds("request wpost-2k --output -");
    assert_eq!(
        request,
        fs::read_to_string(shell.path("request.json")).unwrap()
    );
    let proof = shell
        .run(&format!("prove - --output - {KEYS}"), request.as_bytes())
        .stdout;
    assert_eq!(proof.len(), 192);
    assert!(shell
        .run(&format!("verify request.json - {KEYS}"), &proof)
        .status
        .success());
}

#[test]
fn nothing_of_the_users_is_overwritten() {
    let shell = Shell::new();
    let key = shell.key("params");
    let request = shell.path("request.json");
    let before = [&key, &request].map(|path| fs::read(path).unwrap());
    shell.fails(
        &format!("params generate wpost-2k {KEYS}"),
        2,
        &["never overwritten"],
    );
    shell.fails(
        "params generate wpost-2k --insecure-params",
        2,
        &["--params"],
    );
    shell.fails(
        "params generate wpost-2k --params other",
        2,
        &["--insecure-params"],
    );
    let prove_to = |output: &str| format!("prove request.json --output {output} {KEYS}");
    shell.fails(&prove_to("./request.json"), 2, &["it is the request"]);
    shell.fails(
        &prove_to(&format!("keys/{}", key.file_name().unwrap().display())),
        2,
        &["key file"],
    );
    shell.fails(&prove_to("some.params.derived"), 2, &["key file"]);
    shell.fails(
        &prove_to("nowhere/proof"),
        2,
        &["nowhere/proof", "cannot write"],
    );
    assert!([&key, &request].map(|path| fs::read(path).unwrap()) == before);
}

#[test]
fn an_output_keeps_the_mode_of_the_file_that_it_replaces() {
    let shell = Shell::empty();
    let output = shell.path("private.json");
    fs::write(&output, "").unwrap();
    fs::set_permissions(&output, fs::Permissions::from_mode(0o600)).unwrap();
    shell.succeeds("request wpost-2k --output private.json");
    let written = output.metadata().unwrap();
    assert!(written.len() > 0 && written.permissions().mode() & 0o777 == 0o600);
}

#[test]
fn a_request_above_the_limit_is_refused_without_the_memory_to_read_it() {
    let shell = Shell::empty();
    let huge = fs::File::create(shell.path("huge.json")).unwrap();
    huge.set_len((1 << 30) + 1).unwrap();
    let script = "ulimit -v 900000; exec \"$0\" prove huge.json --output proof --device cpu";
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_cuzk")]);
    let output = command.current_dir(&shell.0).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains("limit of 1073741824 bytes"), "{message}");
}

#[test]
fn compressed_files_and_dangling_links_are_named() {
    let shell = Shell::new();
    let prove = format!("prove request.json --output proof {KEYS}");
    let key = shell.key("params");
    for (start, program) in [(&b"\xfd7zXZ\0"[..], "unxz"), (b"\x1f\x8b\x08", "gunzip")] {
        let compressed = [start, &[0; 2000]].concat();
        fs::write(shell.path("packed"), &compressed).unwrap();
        shell.fails(
            "prove packed --output proof",
            2,
            &["is compressed", program],
        );
        shell.fails("doctor --config packed", 2, &["is compressed", program]);
        fs::write(&key, compressed).unwrap();
        shell.fails(&prove, 2, &["is compressed", program]);
    }
    fs::remove_file(&key).unwrap();
    for link in [key, shell.path("link")] {
        std::os::unix::fs::symlink("unmounted", link).unwrap();
    }
    for line in [
        &prove,
        &format!("params check {KEYS}"),
        "prove link --output proof",
        "doctor -c link",
    ] {
        shell.fails(line, 2, &["a link to \"unmounted\", which does not exist"]);
    }
}

#[test]
fn a_report_that_cannot_be_written_is_a_failure_unless_its_reader_has_left() {
    let shell = Shell::empty();
    let status = |output: Stdio| {
        shell
            .command("params check --json")
            .stdout(output)
            .output()
            .unwrap()
            .status
    };
    assert_eq!(
        status(fs::File::create("/dev/full").unwrap().into()).code(),
        Some(1)
    );
    let (_, without_reader) = std::io::pipe().unwrap();
    assert!(status(without_reader.into()).success());
}
