//! A daemon and a lotus-miner that answer at once, so that an adapter between them is timed alone.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::{ready, IntoFuture, Ready};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::routing::post;
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::{
    AwaitProofResponse, ProveRequest, ProveResponse, SubmitProofRequest, MAX_MESSAGE_BYTES,
};
use cuzk_filecoin::ProvedSector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{json, Value};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{unbounded_channel, UnboundedReceiver};
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_prost::ProstCodec;

const READ_TIME: Duration = Duration::from_millis(50);

/// A server on the loopback interface, and what it has been sent.
pub struct StandIn<T> {
    pub address: SocketAddr,
    pub received: UnboundedReceiver<T>,
}

/// A method that answers at once.
struct Method<F>(F);

impl<In, Out, F: FnMut(In) -> Out> UnaryService<In> for Method<F> {
    type Response = Out;
    type Future = Ready<Result<Response<Out>, Status>>;

    fn call(&mut self, call: Request<In>) -> Self::Future {
        ready(Ok(Response::new(self.0(call.into_inner()))))
    }
}

/// It answers `Prove` with a proof of zeros, is always healthy, and has no other method.
pub async fn daemon() -> Result<StandIn<SubmitProofRequest>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let (sender, received) = unbounded_channel();
    let service = hyper::service::service_fn(move |call: hyper::Request<hyper::body::Incoming>| {
        let sender = sender.clone();
        let prove = Method(move |ProveRequest { submit }| {
            let _ = sender.send(submit.unwrap_or_default());
            let result = Some(AwaitProofResponse {
                status: JobStatus::Completed.into(),
                proof: vec![0; 192],
                ..Default::default()
            });
            ProveResponse { result }
        });
        let status = ServingStatus::Serving.into();
        let check = Method(move |_: HealthCheckRequest| HealthCheckResponse { status });
        async move {
            Ok::<_, Infallible>(match call.uri().path().rsplit('/').next() {
                Some("Prove") => {
                    let grpc = Grpc::new(ProstCodec::default());
                    (grpc
                        .max_decoding_message_size(MAX_MESSAGE_BYTES)
                        .unary(prove, call))
                    .await
                }
                Some("Check") => Grpc::new(ProstCodec::default()).unary(check, call).await,
                _ => Status::unimplemented("this is a stand-in").into_http(),
            })
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    Ok(StandIn { address, received })
}

/// It accepts every token, and passes on the parameters of registrations and of results. Its storage has
/// the sectors of `posts`, which are at least one, and takes [`READ_TIME`] for each.
pub async fn miner(posts: &[&cuzk_core::filecoin::Request]) -> Result<StandIn<Value>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let (sender, received) = unbounded_channel();
    let sector_size = posts[0].sector_size;
    let mut proofs = HashMap::new();
    for post in posts {
        for proof in &post.vanilla_proofs {
            let sector = ProvedSector::read(proof)?.number;
            proofs.insert((post.registered_proof, sector), proof.clone());
        }
    }
    let proofs = Arc::new(proofs);
    let read = async move |body: String| {
        let asked: Value = serde_json::from_str(&body).unwrap_or_default();
        let key = (asked["ProofType"].as_u64()).zip(asked["Sector"]["SectorNumber"].as_u64());
        tokio::time::sleep(READ_TIME).await;
        key.and_then(|key| proofs.get(&key).cloned())
            .unwrap_or_default()
    };
    let answer = async move |body: String| {
        let mut call: Value = serde_json::from_str(&body).unwrap_or_default();
        let result = match call["method"].as_str().unwrap_or_default() {
            "Filecoin.Version" => json!({ "APIVersion": 0x01_05_00 }),
            "Filecoin.AuthVerify" => json!(["read", "admin"]),
            "Filecoin.ActorAddress" | "Filecoin.Session" => json!("f01000"),
            "Filecoin.ActorSectorSize" => json!(sector_size),
            "Filecoin.StorageFindSector" => {
                json!([{ "BaseURLs": [format!("http://{address}/remote")] }])
            }
            _ => sender
                .send(call["params"].take())
                .map_or(json!(false), |()| Value::Null),
        };
        json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }).to_string()
    };
    let router = axum::Router::new()
        .route("/rpc/v0", post(answer))
        .route("/remote/vanilla/single", post(read));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(StandIn { address, received })
}
