//! A daemon whose socket this process holds, as systemd does.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use cuzk_client::snapshot::{Phase, Snapshot};
use cuzk_client::{Address, Client};
use rustix::process::{kill_process, Pid, Signal};
use tempfile::TempDir;

/// Moves the socket from standard input to where systemd would pass it.
const ACTIVATE: &str = r#"exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@""#;
/// What has not happened after this long is taken to hang.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// A process that is killed when this is dropped.
pub struct OwnedProcess(pub Child);

impl Drop for OwnedProcess {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub struct DaemonProcess {
    process: Option<OwnedProcess>,
    /// The program and its arguments, without `--config`.
    command: Vec<OsString>,
    socket: UnixListener,
    directory: TempDir,
}

impl DaemonProcess {
    /// Starts a daemon in a directory of its own, and waits until it serves.
    pub async fn start(command: Vec<OsString>, settings: &str) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let mut daemon = Self {
            process: None,
            command,
            socket: UnixListener::bind(directory.path().join("socket"))?,
            directory,
        };
        daemon.configure(settings)?;
        daemon.spawn().await?;
        Ok(daemon)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn socket_path(&self) -> PathBuf {
        self.directory().join("socket")
    }

    pub fn address(&self) -> Address {
        Address::Unix(self.socket_path())
    }

    /// The log of all its starts.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.directory().join("log"))?)
    }

    /// `settings` are lines of dotted keys.
    pub fn configure(&self, settings: &str) -> Result<()> {
        let listen = serde_json::to_string(&self.address().to_string())?;
        let text = format!("daemon.listen = {listen}\ndaemon.state_directory = '.'\n{settings}\n");
        Ok(cuzk_bench::table::replace(
            &self.directory().join("cuzk.toml"),
            &text,
        )?)
    }

    async fn spawn(&mut self) -> Result<()> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.directory().join("log"))?;
        let child = Command::new("sh")
            .args(["-c", ACTIVATE, "sh"])
            .args(&self.command)
            .args(["--config", "cuzk.toml", "--json"])
            .current_dir(&self.directory)
            .env_remove("RUST_LOG")
            .stdin(OwnedFd::from(self.socket.try_clone()?))
            .stdout(log)
            .stderr(Stdio::null())
            .spawn()?;
        self.process = Some(OwnedProcess(child));
        let started = self.when("serves", |now| now.phase == Phase::Serving).await;
        let log = self.log()?;
        let last_line = log.lines().last().unwrap_or_default();
        started
            .map(drop)
            .with_context(|| format!("the daemon's last words are {last_line}"))
    }

    /// Waits for a state, which `awaited` words.
    pub async fn when(
        &self,
        awaited: &str,
        reached: impl Fn(&Snapshot) -> bool,
    ) -> Result<Snapshot> {
        let client = Client::connect(&self.address()).await?;
        let start = Instant::now();
        loop {
            let now = client.snapshot().await?;
            if reached(&now) {
                return Ok(now);
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "the daemon never {awaited}: {:?}",
                now.jobs
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    fn child(&mut self) -> Result<&mut Child> {
        Ok(&mut self
            .process
            .as_mut()
            .context("the daemon has not started")?
            .0)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(self.child()?), signal)?)
    }

    /// Does what `systemctl restart` does.
    pub async fn restart(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let start = Instant::now();
        loop {
            if let Some(status) = self.child()?.try_wait()? {
                ensure!(status.success(), "the daemon's drain ended with {status}");
                return self.spawn().await;
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "the daemon's drain does not end"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
