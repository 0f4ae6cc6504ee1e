//! `cargo xtask manual`: runs the commands of the manual's `console` blocks, in order, and then its
//! example programs.
//!
//! Every line that a block shows must be in its command's output. Words with digits in them, such as
//! times and ids, may differ, and `…` stands for the rest of a line.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{ensure, Context, Result};

use crate::sandbox::{Sandbox, KEYS};
use crate::tools::{root, run};

/// A socket's path must be short, so it is relative to the sandbox.
const ADDRESS: &str = "unix:///proc/self/cwd/cuzk.sock";

struct Example<'a> {
    command: &'a str,
    shown: Vec<&'a str>,
}

pub fn check(programs: PathBuf) -> Result<()> {
    let sandbox = Sandbox::new("manual", programs)?;
    let _daemon = Daemon::with_a_failed_job(&sandbox)?;
    let mut count = 0;
    for entry in root().join("docs").read_dir()? {
        let page = entry?.path();
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        for Example { command, shown } in examples(&fs::read_to_string(&page)?) {
            let output = sandbox.shell(command)?.output()?;
            let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
            let is_printed = |shown: &&str| printed.lines().any(|line| resembles(shown, line));
            ensure!(
                output.status.success() && shown.iter().all(is_printed),
                "{page:?}: `{command}` ends with {} and prints:\n{printed}",
                output.status
            );
            count += 1;
        }
    }
    ensure!(count > 0, "the manual has no console blocks");
    println!("{count} commands of the manual print what it shows");
    run_example_programs(&sandbox)
}

/// These use the key and the request that the manual's commands have left.
fn run_example_programs(sandbox: &Sandbox) -> Result<()> {
    for line in [
        "examples/square_root",
        "examples/from_bellperson",
        "examples/derived_key",
        "examples/filecoin keys request.json local.proof",
        "cuzk verify request.json local.proof --params keys --insecure-params",
        &format!("examples/remote {ADDRESS} request.json remote.proof"),
        "cuzk verify request.json remote.proof --params keys --insecure-params",
    ] {
        run(&mut sandbox.command(line))?;
    }
    Ok(())
}

fn examples(page: &str) -> Vec<Example<'_>> {
    let mut examples = Vec::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.lines().take_while(|&line| line != "```") {
            if let Some(command) = line.strip_prefix("$ ") {
                let shown = Vec::new();
                examples.push(Example { command, shown });
            } else if let Some(example) = examples.last_mut() {
                example.shown.push(line);
            }
        }
    }
    examples
}

fn resembles(shown: &str, printed: &str) -> bool {
    let words = |line: &str| -> Vec<String> {
        let words = line.split(|c: char| !c.is_alphanumeric());
        let is_constant = |word: &&str| !word.is_empty() && !word.contains(char::is_numeric);
        words.filter(is_constant).map(Into::into).collect()
    };
    match shown.strip_suffix('…') {
        Some(start) => words(printed).starts_with(&words(start)),
        None => words(printed) == words(shown),
    }
}

/// The daemon of `cuzk.toml`, which the examples ask.
struct Daemon(Child);

impl Daemon {
    /// It has been asked for a WinningPoSt, whose key it lacks.
    fn with_a_failed_job(sandbox: &Sandbox) -> Result<Self> {
        fs::write(
            sandbox.path("cuzk.toml"),
            format!("daemon.listen = {ADDRESS:?}"),
        )?;
        let mut serve = sandbox.command(&format!("cuzk serve --config cuzk.toml {KEYS}"));
        let daemon = Self(serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        let has_socket = |_: &u32| {
            std::thread::sleep(Duration::from_millis(100));
            sandbox.path("cuzk.sock").exists()
        };
        (0..600)
            .find(has_socket)
            .context("the daemon does not start")?;
        run(&mut sandbox.command("cuzk request winning-2k --output winning.json"))?;
        let prove = format!("cuzk prove winning.json --output proof --remote {ADDRESS}");
        let status = sandbox.command(&prove).output()?.status;
        ensure!(!status.success(), "the daemon proves without a key");
        Ok(daemon)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_may_differ_but_words_may_not() {
        assert!(resembles("proved in 0.6 s", "proved in 12.25 s"));
        assert!(resembles("proved in …", "proved in 1 s on cpu"));
        assert!(!resembles("proved in 0.6 s", "failed in 0.6 s"));
        assert!(!resembles("proved in", "proved in 1 s"));
    }
}
