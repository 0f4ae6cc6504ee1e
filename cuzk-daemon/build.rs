//! Notes the commit that the program is built from, and passes `CUZK_LINK_ARGS` to its linker.

use std::path::Path;
use std::process::Command;

fn git(arguments: &str) -> Option<String> {
    let output = Command::new("git")
        .args(arguments.split(' '))
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().into())
}

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    // Sources that were only unpacked inside some repository are not of its commit.
    let commit = git("ls-files --error-unmatch build.rs").and(git("rev-parse --short=8 HEAD"));
    if let Some(commit) = commit {
        println!("cargo:rustc-env=CUZK_BUILT_COMMIT={commit}");
        let files = git("rev-parse --git-path HEAD --git-path logs/HEAD").unwrap_or_default();
        for file in files.lines().filter(|file| Path::new(file).exists()) {
            println!("cargo:rerun-if-changed={file}");
        }
    }

    // `xtask` links the program against an old glibc with these, one to a line. Unlike RUSTFLAGS, they
    // leave the tests and the dependencies as they are.
    println!("cargo:rerun-if-env-changed=CUZK_LINK_ARGS");
    for argument in std::env::var("CUZK_LINK_ARGS").unwrap_or_default().lines() {
        println!("cargo:rustc-link-arg-bins={argument}");
    }
}
