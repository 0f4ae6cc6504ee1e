//! The real program, run as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use base64::prelude::{Engine, BASE64_STANDARD};
use serde_json::Value;

const KEYS: &str = "--params keys --insecure-params --device cpu";

struct Shell(tempfile::TempDir);

impl Shell {
    /// A directory with `keys` and `request.json` for the smallest circuit.
    fn new() -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        shell.succeeds(&format!("params generate wpost-2k {KEYS}"));
        shell.succeeds("request wpost-2k --output request.json");
        shell
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn key(&self, extension: &str) -> PathBuf {
        let mut paths = fs::read_dir(self.path("keys"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        paths
            .find(|path| path.extension().unwrap() == extension)
            .unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk"));
        command
            .args(line.split(' '))
            .current_dir(&self.0)
            .env("XDG_CACHE_HOME", self.path("keys").with_file_name("cache"))
            .env("FIL_PROOFS_PARAMETER_CACHE", self.path("production"))
            .env_remove("MINER_API_INFO")
            .env("TMPDIR", self.0.path());
        command
    }

    fn run(&self, line: &str, input: &[u8]) -> Output {
        let mut child = self
            .command(line)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    fn succeeds(&self, line: &str) -> String {
        let output = self.run(line, b"");
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn listing(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = entries.filter(|path| !path.ends_with("cache")).collect();
        paths.sort();
        paths
    }

    /// Expects the status, one line with all the words, and no new file.
    fn fails(&self, line: &str, status: i32, words: &[&str]) {
        let before = self.listing();
        let output = self.run(line, b"");
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {message}");
        assert_eq!(message.lines().count(), 1, "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
        assert_eq!(self.listing(), before);
    }
}

#[test]
fn the_demo_ends_with_the_stock_verifier_and_cleans_up() {
    let shell = Shell(tempfile::tempdir().unwrap());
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
    for damaged in [&proof[..191], &proof.repeat(2), &flipped] {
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
fn bad_keys_are_named_and_leave_no_output() {
    let shell = Shell::new();
    let prove = format!("prove request.json --output proof {KEYS}");
    for (extension, flipped) in [
        ("params", "not on the curve"),
        ("vk", "is not that of the .params file"),
    ] {
        let path = shell.key(extension);
        let name = path.file_name().unwrap().to_str().unwrap();
        let good = fs::read(&path).unwrap();
        let mut damaged = good.clone();
        damaged[good.len() - 9] ^= 1;
        for (content, cause) in [
            (&[][..], "is empty"),
            (&good[..good.len() - 1], "cut short"),
            (&damaged, flipped),
        ] {
            fs::write(&path, content).unwrap();
            shell.fails(&prove, 2, &[name, cause]);
        }
        fs::remove_file(&path).unwrap();
        shell.fails(&prove, 2, &[name, "is missing"]);
        assert!(!path.exists());
        fs::write(&path, good).unwrap();
    }
    let strict = "prove request.json --output proof --params keys --device cpu";
    shell.fails(
        strict,
        2,
        &[".vk", "not the official file", "--insecure-params"],
    );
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
    use std::os::unix::fs::PermissionsExt;
    let shell = Shell(tempfile::tempdir().unwrap());
    let output = shell.path("private.json");
    fs::write(&output, "").unwrap();
    fs::set_permissions(&output, fs::Permissions::from_mode(0o600)).unwrap();
    shell.succeeds("request wpost-2k --output private.json");
    let written = output.metadata().unwrap();
    assert!(written.len() > 0 && written.permissions().mode() & 0o777 == 0o600);
}

#[test]
fn a_request_above_the_limit_is_refused_without_the_memory_to_read_it() {
    let shell = Shell(tempfile::tempdir().unwrap());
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
fn an_absent_gpu_is_an_error_and_not_the_cpu() {
    let shell = Shell::new();
    let line = "prove request.json --output proof --params keys --insecure-params --device cuda:99";
    shell.fails(line, 2, &["cannot use cuda:99"]);
}

#[test]
fn params_check_tells_missing_broken_and_unofficial_keys_apart() {
    let shell = Shell::new();
    let listing = shell.succeeds(&format!("params check {KEYS}"));
    assert!(listing.contains("wpost-2k        present, whole, not official"));
    assert_eq!(listing.matches(" missing: v28-").count(), 20);
    assert!(listing.contains("cuzk params fetch CIRCUIT"));
    shell.fails(
        "params check wpost-2k --params keys",
        2,
        &["not the official file"],
    );
    shell.fails(
        &format!("params check wpost-2k porep-32g {KEYS}"),
        2,
        &["82a357d2", "missing"],
    );

    fs::write(shell.key("params"), "x").unwrap();
    let output = shell.run(&format!("params check wpost-2k --json {KEYS}"), b"");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let facts =
        ["present", "whole", "official"].map(|fact| report["keys"][0][fact].as_bool().unwrap());
    assert_eq!(
        (output.status.code(), facts),
        (Some(2), [true, false, false])
    );
}

#[test]
fn a_refusal_for_memory_names_a_value_that_does() {
    let shell = Shell::new();
    let prove = |budget| format!("prove request.json --output proof {KEYS} --host-memory {budget}");
    shell.fails(&prove("2MiB"), 2, &["are needed", "--host-memory to 1GiB"]);
    shell.succeeds(&prove("1GiB"));
}

#[test]
fn a_derived_key_is_used_while_it_is_whole() {
    let shell = Shell(tempfile::tempdir().unwrap());
    let keys = format!("{KEYS} --derived derived");
    let json = |line: &str| -> Value {
        serde_json::from_str(&shell.succeeds(&format!("{line} --json"))).unwrap()
    };
    let derive = format!("params derive wpost-2k {keys}");
    let check = format!("params check wpost-2k {keys}");
    let prove = format!("prove request.json --output proof {keys}");
    let plan = || json(&format!("doctor wpost-2k {keys}"))["findings"].take();
    let planned_key = || plan().as_array().unwrap().last().unwrap()["key"].clone();
    shell.fails(&derive, 2, &[".params", "is missing"]);

    shell.succeeds(&format!("params generate wpost-2k {keys}"));
    shell.succeeds("request wpost-2k --output request.json");
    assert_eq!(json(&derive)["keys"][0]["already_derived"], true);
    assert_eq!(json(&check)["derived_keys"][0]["usable"], true);
    assert_eq!(planned_key(), "derived");
    assert_eq!(json(&prove)["key"], "derived");
    shell.succeeds(&format!("verify request.json proof {KEYS}"));

    let file = fs::read_dir(shell.path("derived")).unwrap().next();
    let file = file.unwrap().unwrap().path();
    let name = file.file_name().unwrap().to_str().unwrap();
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() / 2]).unwrap();
    let output = shell.run(&format!("{prove} --json"), b"");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["key"], "stock");
    let warning = String::from_utf8(output.stderr).unwrap();
    assert!(
        warning.contains("WARN") && warning.contains(name),
        "{warning}"
    );
    assert_eq!(planned_key(), "stock");
    shell.fails(&check, 2, &[name, "derives it again"]);

    // A file that is no derived key of ours is never replaced.
    fs::write(&file, vec![7; whole.len()]).unwrap();
    shell.fails(&derive, 2, &[name, "move it away"]);

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    fs::write(&file, flipped).unwrap();
    shell.fails(&check, 2, &[name, "checksum"]);
    // The daemon's tests wait for the end of such a derivation.
    let mut deriving = shell.command(&derive).spawn().unwrap();
    while file.exists() {
        assert_eq!(deriving.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    deriving.kill().and_then(|()| deriving.wait()).unwrap();
    assert_eq!(json(&check)["derived_keys"][0]["present"], false);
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
    ] {
        fs::write(shell.path("proof"), text).unwrap();
        shell.succeeds(&verify);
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
fn a_key_that_may_not_be_read_is_not_called_damaged() {
    const NOBODY: u32 = 65534;
    let shell = Shell::new();
    let set_mode =
        |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(shell.path("."), 0o755);
    set_mode(shell.key("params"), 0o000);
    // Root may read anything, and another user may not be able to reach the program where it lies.
    let program = fs::File::open(env!("CARGO_BIN_EXE_cuzk")).unwrap();
    let mut command = Command::new("/proc/self/fd/0");
    command.args(format!("params check wpost-2k {KEYS}").split(' '));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command
        .stdin(program)
        .current_dir(&shell.0)
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        said.contains("may not read") && said.contains("chmod a+r"),
        "{said}"
    );
    assert!(
        ["not whole", "delete", "move"]
            .iter()
            .all(|words| !said.contains(words)),
        "{said}"
    );
}

#[test]
fn a_report_that_cannot_be_written_is_a_failure_unless_its_reader_has_left() {
    let shell = Shell(tempfile::tempdir().unwrap());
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

#[test]
fn fetch_asks_the_gateway_of_the_environment_and_keeps_only_official_bytes() {
    let shell = Shell(tempfile::tempdir().unwrap());
    let gateway = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = shell.command("params fetch winning-2k --params keys");
    command.env(
        "IPFS_GATEWAY",
        format!("http://{}/ipfs/", gateway.local_addr().unwrap()),
    );
    let fetch = command
        .env("NO_PROXY", "*")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn();

    let (mut stream, _) = gateway.accept().unwrap();
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert!(head[0].starts_with("GET /ipfs/Qm"), "{head:?}");
    stream
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc")
        .unwrap();
    let output = fetch.unwrap().wait_with_output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && message.contains("not the official"),
        "{message}"
    );
    assert_eq!(fs::read_dir(shell.path("keys")).unwrap().count(), 0);
}
