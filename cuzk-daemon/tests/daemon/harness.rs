//! A daemon in a directory of its own, and keys that all tests share.

use std::fs::{self, File};
use std::future::poll_fn;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use axum::body::Body;
use cuzk_client::snapshot::{Phase, Snapshot};
use cuzk_client::wire::proving_engine_client::ProvingEngineClient;
use cuzk_client::wire::SubmitProofRequest;
use cuzk_client::Client;
use cuzk_core::filecoin::{ParamsDir, Request};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::{kill_process, Pid, Signal};
use serde_json::Value;
use tonic::codegen::{http, Service};
use tonic::transport::Channel;
use tonic::{Code, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::HealthCheckRequest;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_cuzk");
/// With one thread, a SnapDeals job outlasts every test on any machine.
pub const SLOW: &str = "synthesis.threads = 1";
/// The directory that [`Daemon::provide`] fills.
pub const OWN_KEYS: &str = "srs.param_cache = 'keys'";
pub const TCP: &str = "daemon.listen = '127.0.0.1:0'";

pub fn cuzk() -> Command {
    isolated(PROGRAM)
}

/// A command that takes no setting, GPU or directory of the developer's.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_remove("RUST_LOG")
        .env_remove("MINER_API_INFO")
        .env_remove("STORAGE_API_INFO")
        .env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("CUDA_VISIBLE_DEVICES", "");
    command
}

pub fn keys() -> &'static Path {
    static KEYS: OnceLock<PathBuf> = OnceLock::new();
    KEYS.get_or_init(|| {
        let keys = Path::new(env!("CARGO_TARGET_TMPDIR")).join("test-keys");
        // For the stock verifier.
        std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", &keys);
        // For the stock sealer.
        std::env::set_var("FIL_PROOFS_PARENT_CACHE", keys.with_file_name("parents"));
        keys
    })
}

/// The setting with which a long proof is faster, if an earlier test has left its derived key.
pub fn with_derived_keys() -> String {
    format!("srs.derived_cache = {:?}", keys())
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

/// What gRPC puts before an uncompressed message of `length` bytes.
pub fn grpc_prefix(length: usize) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes()].concat()
}

/// A message with its gRPC prefix.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&grpc_prefix(message.len()), message].concat()
}

/// An HTTP/2 frame of less than 256 bytes.
pub fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let header = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream];
    [&header, payload].concat()
}

/// Calls `Prove` with a body that the test has encoded, and returns the call's status code.
pub async fn call_prove(mut client: Client, body: Body) -> Code {
    let call = http::Request::post("/cuzk.v1.ProvingEngine/Prove")
        .header("content-type", "application/grpc");
    poll_fn(|context| client.channel.poll_ready(context))
        .await
        .unwrap();
    let reply = client
        .channel
        .call(call.body(tonic::body::Body::new(body)).unwrap())
        .await;
    Status::from_header_map(reply.unwrap().headers()).map_or(Code::Ok, |status| status.code())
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
    process: Option<Process>,
    /// Shell commands that run before the daemon, in its process.
    prelude: String,
    /// The listener that it is given, if the test holds one for it.
    socket: Option<UnixListener>,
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
        let mut daemon = Self::stopped(settings, "");
        daemon.restart().await;
        daemon
    }

    /// One that [`Self::restart`] starts.
    pub fn stopped(settings: &[&str], prelude: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let daemon = Self {
            process: None,
            prelude: prelude.into(),
            socket: None,
            address: format!("unix://{}/run/cuzk.sock", directory.path().display()),
            http: String::new(),
            directory,
        };
        daemon.configure(settings);
        daemon
    }

    /// Holds its socket from now on, and passes it to each start as systemd does.
    pub fn hold_socket(&mut self) {
        fs::create_dir(self.path("run")).unwrap();
        self.socket = Some(UnixListener::bind(self.path("run/cuzk.sock")).unwrap());
        self.prelude += "\nexec 3<&0; export LISTEN_PID=$$ LISTEN_FDS=1";
    }

    pub fn configure(&self, settings: &[&str]) {
        let mut text = settings.join("\n");
        for (key, usual) in [
            ("srs.param_cache", format!("{:?}", keys())),
            ("srs.insecure_params", "true".into()),
            // The tests share their keys, so what is there depends on which have run.
            ("srs.preload", "[]".into()),
            (
                "daemon.listen",
                format!("'unix://{}'", self.path("run/cuzk.sock").display()),
            ),
            ("daemon.status_listen", "'127.0.0.1:0'".into()),
            ("daemon.state_directory", "'state'".into()),
            ("logging.format", "'json'".into()),
        ] {
            if !text.contains(key) {
                text += &format!("\n{key} = {usual}");
            }
        }
        fs::write(self.path("cuzk.toml"), text).unwrap();
    }

    /// As Curio's cuzk is started, without a command.
    pub fn spawn(&mut self, log: impl Into<Stdio>) {
        let script = format!(
            "{}\nexec \"$0\" --config cuzk.toml --device cpu",
            self.prelude
        );
        let socket = self
            .socket
            .as_ref()
            .map(|socket| OwnedFd::from(socket.try_clone().unwrap()));
        let child = isolated("sh")
            .args(["-c", &script, PROGRAM])
            .current_dir(&self.directory)
            .stdin(socket.map_or(Stdio::null(), Stdio::from))
            .stdout(log)
            .stderr(File::create(self.path("stderr")).unwrap())
            .spawn();
        self.process = Some(Process(child.unwrap()));
    }

    pub async fn restart(&mut self) {
        self.spawn(File::create(self.path("stdout")).unwrap());
        self.address = self.listens("gRPC").await;
        self.http = self.listens("HTTP").await;
    }

    fn try_wait(&mut self) -> Option<ExitStatus> {
        self.process.as_mut().unwrap().0.try_wait().unwrap()
    }

    /// Waits until the log has `count` entries whose message starts so, and returns the last.
    pub async fn logged(&self, message: &str, count: usize) -> Value {
        let matches = |entry: &Value| entry["message"].as_str().unwrap().starts_with(message);
        until(async || self.log().into_iter().filter(matches).nth(count - 1)).await
    }

    pub async fn listens(&mut self, name: &str) -> String {
        let prefix = format!("listening for {name} on ");
        until(async || {
            assert_eq!(self.try_wait(), None, "{}", self.read("stderr"));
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
        ProvingEngineClient::new(self.client().await.channel)
    }

    pub async fn health(&self) -> ServingStatus {
        let mut health = HealthClient::new(self.client().await.channel);
        let reply = health.check(HealthCheckRequest::default()).await;
        reply.unwrap().get_ref().status()
    }

    /// Gives its own key directory a circuit's files, of which the larger is cut to this share.
    pub fn provide(&self, circuit: &str, percent: usize) {
        sample(circuit, 0);
        let circuit = circuit.parse().unwrap();
        let (shared, own) = (ParamsDir::new(keys()), ParamsDir::new(self.path("keys")));
        fs::create_dir_all(own.path()).unwrap();
        fs::copy(shared.verifying_key(circuit), own.verifying_key(circuit)).unwrap();
        let whole = File::open(shared.proving_key(circuit)).unwrap();
        let length = whole.metadata().unwrap().len() * percent as u64 / 100;
        let mut download = File::create(self.path("download")).unwrap();
        std::io::copy(&mut whole.take(length), &mut download).unwrap();
        fs::rename(self.path("download"), own.proving_key(circuit)).unwrap();
    }

    /// Whether a new connection gets a valid proof.
    pub async fn proves(&self, request: &Request) -> bool {
        let result = self.client().await.prove(request.clone()).await;
        verifies(request, &result.unwrap().bytes)
    }

    pub async fn when(&self, reached: impl Fn(&Snapshot) -> bool) -> Snapshot {
        let client = self.client().await;
        until(async || Some(client.snapshot().await.unwrap()).filter(&reached)).await
    }

    /// The whole reply, which is empty if the connection was turned away.
    pub fn get(&self, path: &str) -> String {
        self.get_with(path, &[])
    }

    pub fn get_with(&self, path: &str, headers: &[&str]) -> String {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.http).unwrap();
        let mut reply = String::new();
        let _ = stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes());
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

    /// The report of a command that talks to this daemon, and succeeds.
    pub fn ask(&self, command: &str) -> Value {
        let output = self.run(&format!("{command} --json --remote {}", self.address));
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Submits a request without awaiting it, and returns its job's id.
    pub async fn submit(&self, request: &Request) -> String {
        let message = SubmitProofRequest::from(request.clone());
        self.engine()
            .await
            .submit_proof(message)
            .await
            .unwrap()
            .into_inner()
            .job_id
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.as_ref().unwrap().0), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until(async || self.try_wait()).await
    }
}

pub fn assert_fails(output: Output, code: i32, complaint: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && said.contains(complaint),
        "{output:?}"
    );
}

/// An authority's certificate, and for each holder a certificate for 127.0.0.1 followed by its key.
pub fn write_certificates(directory: &Path, authority: &str, holders: &[&str]) {
    let mut root = CertificateParams::new([]).unwrap();
    root.distinguished_name
        .push(rcgen::DnType::CommonName, authority);
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    fs::write(directory.join(authority), root.pem()).unwrap();
    for holder in holders {
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let pem = leaf.signed_by(&key, &root).unwrap().pem() + &key.serialize_pem();
        fs::write(directory.join(holder), pem).unwrap();
    }
}
