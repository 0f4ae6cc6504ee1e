//! A `cuzk lotus-worker` between a stand-in miner and a stand-in daemon, and the calls that the miner makes.

use std::future::Future;
use std::net::SocketAddr;
use std::pin::pin;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use base64::prelude::{Engine, BASE64_STANDARD};
use cid::multihash::Multihash;
use cuzk_core::filecoin::{Kind, Request};
use cuzk_filecoin::ProvedSector;
use serde_json::{json, Value};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::process::{OwnedProcess, PATIENCE};
use super::stand_ins::{self, StandIn};
use crate::support::programs;

/// A call's path on the worker, and its body.
#[derive(Clone)]
pub struct Call {
    path: &'static str,
    pub body: axum::body::Bytes,
}

fn link(codec: u64, hash: u64, commitment: &[u8]) -> Result<Value> {
    let cid = cid::Cid::new_v1(codec, Multihash::wrap(hash, commitment)?);
    Ok(json!({ "/": cid.to_string() }))
}

fn comm_r(commitment: &[u8]) -> Result<Value> {
    link(0xf102, 0xb401, commitment)
}

impl Call {
    /// `phase1` is a PoRep's output of commit phase 1, as JSON.
    pub fn of(request: &Request, phase1: &str) -> Result<Self> {
        let (proof_type, miner) = (request.registered_proof, request.miner_id);
        let id = json!({ "Miner": miner, "Number": request.sector_number });
        let sector = json!({ "ID": id, "ProofType": proof_type });
        let randomness = BASE64_STANDARD.encode(&request.randomness);
        // The stand-in's storage does not look at the challenges.
        let challenge = |proof: &Vec<u8>| {
            let sector = ProvedSector::read(proof)?;
            Ok(json!({
                "SealProof": 5 + proof_type % 5,
                "SectorNumber": sector.number,
                "SealedCID": comm_r(&sector.comm_r.context("the sample has no CommR")?)?,
                "Challenge": vec![1_000_000_000; 10],
                "Update": false,
            }))
        };
        let proofs = request.vanilla_proofs.iter();
        let sectors = || proofs.clone().map(challenge).collect::<Result<Value>>();
        let (path, method, params) = match request.kind {
            Kind::PoRep => (
                "",
                "SealCommit2",
                json!([sector, BASE64_STANDARD.encode(phase1)]),
            ),
            Kind::Snap => {
                let params = json!([
                    sector,
                    comm_r(&request.comm_r_old)?,
                    comm_r(&request.comm_r_new)?,
                    link(0xf101, 0x1012, &request.comm_d_new)?,
                    Vec::from_iter(proofs.map(|proof| BASE64_STANDARD.encode(proof))),
                ]);
                ("", "ProveReplicaUpdate2", params)
            }
            Kind::WindowPoSt => {
                let params = json!([proof_type, miner, sectors()?, 0, randomness]);
                ("/window", "GenerateWindowPoSt", params)
            }
            _ => {
                let params = json!([proof_type, miner, sectors()?, randomness]);
                ("/winning", "GenerateWinningPoSt", params)
            }
        };
        let body =
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"Filecoin.{method}","params":{params}}}"#);
        let body = body.into();
        Ok(Self { path, body })
    }
}

pub struct Worker {
    pub process: OwnedProcess,
    origin: String,
    http: reqwest::Client,
    miner: Mutex<StandIn<Value>>,
    _state: tempfile::TempDir,
}

impl Worker {
    /// Returns once it has registered for all tasks. The miner's storage has the sectors of `posts`.
    pub async fn start(daemon: SocketAddr, posts: &[&Request]) -> Result<Self> {
        let mut miner = stand_ins::miner(posts).await?;
        let state = tempfile::tempdir()?;
        let mut command = programs::sibling("cuzk")?;
        command.args(
            "lotus-worker --listen 127.0.0.1:0 --tasks seal,window-post,winning-post".split(' '),
        );
        command
            .args(["--remote", &daemon.to_string(), "--state"])
            .arg(state.path());
        command.env("MINER_API_INFO", format!("token:http://{}", miner.address));
        let process = OwnedProcess(command.stderr(Stdio::null()).spawn()?);
        let mut url = Value::Null;
        for _ in 0..3 {
            url = next_call(&mut miner).await?[0].take();
        }
        let url: reqwest::Url = url.as_str().context("the worker names no URL")?.parse()?;
        Ok(Self {
            process,
            origin: url.origin().ascii_serialization(),
            http: reqwest::Client::builder().no_proxy().build()?,
            miner: Mutex::new(miner),
            _state: state,
        })
    }

    /// The time from a call's first byte until the miner has its proof.
    pub async fn time(&self, call: &Call) -> Result<Duration> {
        let post = self
            .http
            .post(format!("{}{}/rpc/v0", self.origin, call.path));
        let start = Instant::now();
        let reply = post
            .bearer_auth("token")
            .body(call.body.clone())
            .send()
            .await?;
        let answer = reply.error_for_status()?.text().await?;
        if call.path.is_empty() {
            let result = next_call(&mut *self.miner.lock().await).await?;
            ensure!(result[2].is_null(), "the worker returns {result}");
        } else {
            ensure!(
                answer.contains(r#""ProofBytes":""#),
                "the worker answers {answer}"
            );
        }
        Ok(start.elapsed())
    }

    /// Runs `work` while one call follows another, and also returns the time of the slowest call.
    pub async fn beside<T>(
        &self,
        call: &Call,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Duration)> {
        let mut work = pin!(work);
        let mut slowest = Duration::ZERO;
        loop {
            let mut calling = pin!(self.time(call));
            tokio::select! {
                time = &mut calling => slowest = slowest.max(time?),
                outcome = &mut work => return Ok((outcome?, slowest.max(calling.await?))),
            }
        }
    }
}

async fn next_call(miner: &mut StandIn<Value>) -> Result<Value> {
    let call = timeout(PATIENCE, miner.received.recv()).await?;
    call.context("the miner has ended")
}
