//! A directory in which a test runs commands.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

pub const KEYS: &str = "--params keys --insecure-params --device cpu";

pub struct Shell(pub tempfile::TempDir);

impl Shell {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A directory with `keys` and `request.json` for the smallest circuit.
    pub fn new() -> Self {
        let shell = Self::empty();
        shell.succeeds(&format!("params generate wpost-2k {KEYS}"));
        shell.succeeds("request wpost-2k --output request.json");
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn key(&self, extension: &str) -> PathBuf {
        let mut paths = fs::read_dir(self.path("keys"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        paths
            .find(|path| path.extension().unwrap() == extension)
            .unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk"));
        command
            .args(line.split(' '))
            .current_dir(&self.0)
            .env("XDG_CACHE_HOME", self.path("keys").with_file_name("cache"))
            .env("FIL_PROOFS_PARAMETER_CACHE", self.path("production"))
            .env_remove("MINER_API_INFO")
            // No test may reach a real gateway.
            .env("IPFS_GATEWAY", "http://127.0.0.1:1/")
            .env("TMPDIR", self.0.path());
        command
    }

    pub fn run(&self, line: &str, input: &[u8]) -> Output {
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

    pub fn succeeds(&self, line: &str) -> String {
        let output = self.run(line, b"");
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn listing(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = entries.filter(|path| !path.ends_with("cache")).collect();
        paths.sort();
        paths
    }

    /// Expects the status, one line with all the words, and no new file.
    pub fn fails(&self, line: &str, status: i32, words: &[&str]) {
        let before = self.listing();
        let output = self.run(line, b"");
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {message}");
        assert_eq!(message.lines().count(), 1, "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
        assert_eq!(self.listing(), before);
    }
}
