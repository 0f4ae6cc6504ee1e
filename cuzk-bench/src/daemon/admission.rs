//! How long a PoSt takes to be admitted while many PoRep uploads finish together on its connection.
//!
//! The daemon has no keys, so each job fails once it is admitted.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use axum::body::{Body, Bytes};
use cuzk_bench::table::Table;
use cuzk_client::wire::{GetStatusRequest, SubmitProofRequest};
use cuzk_client::Client;
use cuzk_core::filecoin::Request;
use prost::Message;
use tokio::sync::mpsc::{unbounded_channel, UnboundedSender};
use tokio::task::JoinSet;
use tonic::codegen::tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codegen::{http, Service};
use tonic::Status;

use super::process::DaemonProcess;
use crate::support::harness::positive;
use crate::support::programs;

const PROBE_PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    /// The sector size of all requests, as circuits write it
    #[arg(long, default_value = "32g")]
    size: String,
    /// The PoRep uploads that finish together
    #[arg(long, default_value_t = 64, value_parser = positive)]
    uploads: usize,
}

/// A call of `SubmitProof` whose last bytes have not been sent.
struct Upload {
    rest: Bytes,
    body: UnboundedSender<Result<Bytes, Status>>,
}

impl Upload {
    /// Protobuf merges a field that is appended to a message, and `number` makes it a job of its own.
    fn start(
        client: &Client,
        message: &Bytes,
        number: usize,
    ) -> (Self, impl std::future::Future<Output = Result<()>>) {
        let rest = SubmitProofRequest {
            comm_r_old: number.to_le_bytes().into(),
            ..Default::default()
        };
        let rest = Bytes::from(rest.encode_to_vec());
        let length = (message.len() + rest.len()) as u32;
        let (body, parts) = unbounded_channel();
        for part in [
            [&[0][..], &length.to_be_bytes()].concat().into(),
            message.clone(),
        ] {
            let _ = body.send(Ok(part));
        }
        let mut channel = client.channel.clone();
        let admitted = async move {
            let call = http::Request::post("/cuzk.v1.ProvingEngine/SubmitProof")
                .header("content-type", "application/grpc")
                .body(tonic::body::Body::new(Body::from_stream(
                    UnboundedReceiverStream::new(parts),
                )))?;
            poll_fn(|context| channel.poll_ready(context)).await?;
            let refusal = Status::from_header_map(channel.call(call).await?.headers());
            ensure!(
                refusal.is_none(),
                "the daemon refused a request: {refusal:?}"
            );
            Ok(())
        };
        (Self { rest, body }, admitted)
    }

    fn finish(self) {
        let _ = self.body.send(Ok(self.rest));
    }
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let message = |kind: &str| -> Result<Bytes> {
        let sample = Request::sample(format!("{kind}-{}", arguments.size).parse()?, 0);
        Ok(SubmitProofRequest::from(sample).encode_to_vec().into())
    };
    let porep = message("porep")?;
    let posts = [
        ("WindowPoSt", message("wpost")?),
        ("WinningPoSt", message("winning")?),
    ];
    let mut table = Table::new(format!(
        "admission while {} PoRep uploads finish together",
        arguments.uploads
    ));
    table.add_size("each PoRep", porep.len() as u64);

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(async {
        let mut command = vec![programs::sibling("cuzk")?.get_program().into()];
        command.extend(["serve", "--device", "cpu", "--params", "no-keys"].map(Into::into));
        let count = arguments.uploads;
        let settings = format!("limits.queued_jobs = {count}\nlimits.queued_bytes = '1TiB'");
        let daemon = DaemonProcess::start(command, &settings).await?;
        let client = Client::connect(&daemon.address()).await?;

        let mut sealing = JoinSet::new();
        let mut uploads = Vec::new();
        for number in 0..count {
            let (upload, admitted) = Upload::start(&client, &porep, number);
            uploads.push(upload);
            sealing.spawn(admitted);
        }
        let all_bytes = (count * porep.len()) as u64;
        daemon
            .when("has the uploads", |now| now.queued_bytes >= all_bytes)
            .await?;

        let start = Instant::now();
        uploads.into_iter().for_each(Upload::finish);
        let is_over = std::cell::Cell::new(false);
        let flood = async {
            let outcomes = sealing.join_all().await;
            is_over.set(true);
            outcomes
                .into_iter()
                .collect::<Result<()>>()
                .map(|()| start.elapsed())
        };
        let submit = async |message: &Bytes, number| {
            let (upload, admitted) = Upload::start(&client, message, number);
            upload.finish();
            admitted.await
        };
        let get_status = async |_| {
            Ok(client
                .engine()
                .get_status(GetStatusRequest {})
                .await
                .map(drop)?)
        };
        let (all, window, winning, status) = tokio::try_join!(
            flood,
            probe(&is_over, async |number| submit(&posts[0].1, number).await),
            probe(&is_over, async |number| submit(&posts[1].1, number).await),
            probe(&is_over, get_status),
        )?;

        table.add("until every PoRep is admitted", all.as_secs_f64(), "s");
        let sent = posts
            .iter()
            .map(|(name, message)| (*name, Some(message.len())));
        for ((name, bytes), times) in sent
            .chain([("GetStatus", None)])
            .zip([window, winning, status])
        {
            let slowest = times.iter().max().context("no call was made")?;
            table.add(
                format!("{name} meanwhile, the slowest"),
                slowest.as_secs_f64(),
                "s",
            );
            table.add("  calls", times.len() as f64, "");
            bytes
                .into_iter()
                .for_each(|bytes| table.add_size("  each", bytes as u64));
        }
        Ok(table)
    })
}

/// Times one call after another, from its first byte to its answer, until the flood is over.
async fn probe(
    is_over: &std::cell::Cell<bool>,
    call: impl AsyncFn(usize) -> Result<()>,
) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    while times.is_empty() || !is_over.get() {
        let start = Instant::now();
        call(times.len()).await?;
        times.push(start.elapsed());
        tokio::time::sleep(PROBE_PAUSE).await;
    }
    Ok(times)
}
