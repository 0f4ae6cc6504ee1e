//! A daemon and a lotus-miner that answer at once, so that an adapter between them is timed alone.

use std::convert::Infallible;
use std::future::{ready, IntoFuture, Ready};
use std::net::SocketAddr;

use anyhow::Result;
use axum::routing::post;
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::{
    AwaitProofResponse, ProveRequest, ProveResponse, SubmitProofRequest, MAX_MESSAGE_BYTES,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{json, Value};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{unbounded_channel, UnboundedReceiver, UnboundedSender};
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};

/// A server on the loopback interface, and what it has been sent.
pub struct StandIn<T> {
    pub address: SocketAddr,
    pub received: UnboundedReceiver<T>,
}

struct Prove(UnboundedSender<SubmitProofRequest>);

impl UnaryService<ProveRequest> for Prove {
    type Response = ProveResponse;
    type Future = Ready<Result<Response<ProveResponse>, Status>>;

    fn call(&mut self, call: Request<ProveRequest>) -> Self::Future {
        let _ = self.0.send(call.into_inner().submit.unwrap_or_default());
        let result = Some(AwaitProofResponse {
            status: JobStatus::Completed.into(),
            proof: vec![0; 192],
            ..Default::default()
        });
        ready(Ok(Response::new(ProveResponse { result })))
    }
}

/// It answers `Prove` with a proof of zeros, and has no other method.
pub async fn daemon() -> Result<StandIn<SubmitProofRequest>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let (sender, received) = unbounded_channel();
    let service = hyper::service::service_fn(move |call: hyper::Request<hyper::body::Incoming>| {
        let prove = Prove(sender.clone());
        async move {
            let grpc = Grpc::new(tonic_prost::ProstCodec::default());
            Ok::<_, Infallible>(match call.uri().path().ends_with("/Prove") {
                true => {
                    grpc.max_decoding_message_size(MAX_MESSAGE_BYTES)
                        .unary(prove, call)
                        .await
                }
                false => Status::unimplemented("this is a stand-in").into_http(),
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

/// It accepts every token, and passes on the parameters of registrations and of results.
pub async fn miner() -> Result<StandIn<Value>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let (sender, received) = unbounded_channel();
    let answer = async move |body: String| {
        let mut call: Value = serde_json::from_str(&body).unwrap_or_default();
        let result = match call["method"].as_str().unwrap_or_default() {
            "Filecoin.Version" => json!({ "APIVersion": 0x01_05_00 }),
            "Filecoin.AuthVerify" => json!(["read", "admin"]),
            "Filecoin.ActorAddress" | "Filecoin.Session" => json!("f01000"),
            _ => sender
                .send(call["params"].take())
                .map_or(json!(false), |()| Value::Null),
        };
        json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }).to_string()
    };
    let router = axum::Router::new().route("/rpc/v0", post(answer));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(StandIn { address, received })
}
