//! A daemon in a directory of its own, and keys that all tests share.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use cuzk_client::client::Client;
use cuzk_client::snapshot::{Phase, Snapshot};
use cuzk_client::wire::proving_engine_client::ProvingEngineClient;
use cuzk_core::filecoin::{ParamsDir, Request};
use rustix::process::{kill_process, Pid, Signal};
use serde_json::Value;
use tonic::transport::Channel;

/// With one thread, a SnapDeals job outlasts every test on any machine.
pub const SLOW: &str = "synthesis.threads = 1";
pub const TCP: &str = "daemon.listen = '127.0.0.1:0'";

pub fn cuzk() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk"));
    command
        .env_remove("RUST_LOG")
        .env("CUDA_VISIBLE_DEVICES", "");
    command
}

pub fn keys() -> &'static Path {
    static KEYS: OnceLock<PathBuf> = OnceLock::new();
    KEYS.get_or_init(|| {
        let keys = Path::new(env!("CARGO_TARGET_TMPDIR")).join("test-keys");
        // For the stock verifier.
        std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", &keys);
        keys
    })
}

/// A request whose key exists.
pub fn sample(circuit: &str, seed: u64) -> Request {
    static GENERATING: Mutex<()> = Mutex::new(());
    let id = circuit.parse().unwrap();
    let params = ParamsDir::new(keys());
    let _alone = (!params.verifying_key(id).exists()).then(|| GENERATING.lock().unwrap());
    if !params.verifying_key(id).exists() {
        let _ = fs::remove_file(params.proving_key(id));
        let mut generate = cuzk();
        generate.args([
            "params",
            "generate",
            circuit,
            "--insecure-params",
            "--params",
        ]);
        assert!(generate.arg(keys()).output().unwrap().status.success());
    }
    Request::sample(id, seed)
}

pub fn verifies(request: &Request, proof: &[u8]) -> bool {
    request.check().unwrap().verify_with_stock(proof).unwrap()
}

/// Waits for a state. The limit only turns a hang into a failure.
pub async fn until<T>(mut reached: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..30_000 {
        if let Some(value) = reached().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("stuck");
}

/// Ends its process when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub struct Daemon {
    process: Process,
    pub directory: tempfile::TempDir,
    pub address: String,
    pub http: String,
}

impl Daemon {
    /// `settings` are lines of dotted keys. Unless they say otherwise, it listens on a Unix socket.
    pub async fn start(settings: &[&str]) -> Self {
        let daemon = Self::launch(settings).await;
        daemon.when(|now| now.phase == Phase::Serving).await;
        daemon
    }

    /// Returns as soon as it listens.
    pub async fn launch(settings: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut lines = vec![
            format!("srs.param_cache = {:?}\nsrs.insecure_params = true", keys()),
            "daemon.status_listen = '127.0.0.1:0'\nlogging.format = 'json'".into(),
            settings.join("\n"),
        ];
        if !lines[2].contains("daemon.listen") {
            lines.push(format!(
                "daemon.listen = 'unix://{}/run/cuzk.sock'",
                directory.path().display()
            ));
        }
        fs::write(directory.path().join("cuzk.toml"), lines.join("\n")).unwrap();
        let process = spawn(directory.path());
        let address = String::new();
        let http = String::new();
        let mut daemon = Self {
            process,
            directory,
            address,
            http,
        };
        daemon.find_addresses().await;
        daemon
    }

    async fn find_addresses(&mut self) {
        (self.address, self.http) = (self.listens("gRPC").await, self.listens("HTTP").await);
    }

    pub async fn restart(&mut self) {
        self.process = spawn(self.directory.path());
        self.find_addresses().await;
    }

    pub async fn listens(&mut self, name: &str) -> String {
        let prefix = format!("listening for {name} on ");
        until(async || {
            assert_eq!(
                self.process.0.try_wait().unwrap(),
                None,
                "{}",
                self.read("stderr")
            );
            let found =
                |entry: &Value| Some(entry["message"].as_str()?.strip_prefix(&prefix)?.to_owned());
            self.log().iter().find_map(found)
        })
        .await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Each finished line must be JSON.
    pub fn log(&self) -> Vec<Value> {
        let text = self.read("stdout");
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.address.parse().unwrap())
            .await
            .unwrap()
    }

    pub async fn engine(&self) -> ProvingEngineClient<Channel> {
        ProvingEngineClient::new(self.client().await.0)
    }

    /// Whether a new connection gets a valid proof.
    pub async fn proves(&self, request: &Request) -> bool {
        let result = self.client().await.prove(request.clone()).await;
        verifies(request, &result.unwrap().proof)
    }

    pub async fn when(&self, reached: impl Fn(&Snapshot) -> bool) -> Snapshot {
        let client = self.client().await;
        until(async || Some(client.snapshot().await.unwrap()).filter(&reached)).await
    }

    /// The whole reply, which is empty if the connection was turned away.
    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.http).unwrap();
        let mut reply = String::new();
        let _ = stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes());
        let _ = stream.read_to_string(&mut reply);
        reply
    }

    /// Runs another `cuzk` in its directory.
    pub fn run(&self, line: &str) -> Output {
        cuzk()
            .args(line.split(' '))
            .current_dir(&self.directory)
            .output()
            .unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until(async || self.process.0.try_wait().unwrap()).await
    }
}

/// As Curio's cuzk is started, without a command.
fn spawn(directory: &Path) -> Process {
    let file = |name| File::create(directory.join(name)).unwrap();
    let mut command = cuzk();
    command
        .args(["--config", "cuzk.toml", "--device", "cpu"])
        .current_dir(directory);
    Process(
        command
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .spawn()
            .unwrap(),
    )
}
