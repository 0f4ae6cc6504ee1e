//! Key files that are missing, damaged, derived or still being downloaded.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{fcntl_lock, FlockOperation};
use serde_json::Value;

use crate::shell::{Shell, KEYS};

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
fn a_derived_key_is_used_while_it_is_whole() {
    let shell = Shell::empty();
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
fn a_key_that_curio_is_downloading_is_not_to_be_moved_away() {
    let shell = Shell::new();
    // `fetch` would complain first that the generated verifying key is not the official one.
    let key = shell.key("vk");
    fs::write(&key, &fs::read(&key).unwrap()[..100]).unwrap();
    let all_say = |words: &[&str]| {
        for command in [
            "params check",
            "params fetch wpost-2k",
            "prove request.json -o proof",
        ] {
            shell.fails(&format!("{command} {KEYS}"), 2, words);
        }
    };
    let lock = fs::File::create(shell.path("keys/fetch.lock")).unwrap();
    fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).unwrap();
    all_say(&["a download runs", "holds fetch.lock"]);
    drop(lock);
    shell.fails(&format!("params check {KEYS}"), 2, &["move the file away"]);
    fs::write(key.with_added_extension("aria2"), "").unwrap();
    all_say(&["a download runs", ".aria2"]);
}

#[test]
fn a_path_that_no_shell_has_expanded_makes_no_directory() {
    let shell = Shell::empty();
    fs::write(shell.path("cuzk.toml"), "srs.param_cache = '~/params'").unwrap();
    shell.fails(
        "params fetch 2KiB --config cuzk.toml",
        2,
        &["line 1", "write the whole path"],
    );
    let by_flag = shell.command("params fetch 2KiB --params=$HOME/params");
    let mut by_variable = shell.command("params fetch 2KiB");
    by_variable.env("FIL_PROOFS_PARAMETER_CACHE", "~/params");
    for mut command in [by_flag, by_variable] {
        let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(said.contains("write the whole path"), "{said}");
    }
    assert_eq!(shell.listing(), [shell.path("cuzk.toml")]);
}
