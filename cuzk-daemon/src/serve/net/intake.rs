//! Receives a call within its limits and, if it submits a proof, decodes it and admits its job.
//!
//! tonic would decode on the threads that serve all connections, and in the order of arrival. So a
//! submission is decoded here, and `grpc` gets its admitted job with an empty message.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::Extension;
use cuzk_client::history::{Outcome, Record};
use cuzk_client::wire::{self, MAX_MESSAGE_BYTES};
use cuzk_client::AtFault;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::activity::Activity;
use super::connections::RefuseStream;
use super::submission::{circuit, describe, identify, Method};
use super::upload::{Upload, PREFIX_BYTES};
use crate::serve::daemon::Daemon;
use crate::serve::jobs::call::Call;
use crate::serve::jobs::class::Class;
use crate::serve::jobs::holding::{draining, hold, last_refusal, Obstacle};
use crate::serve::jobs::table::Waiter;

/// The limit for messages that carry no proofs, and how far the others are read to learn their kind.
pub const SMALL_MESSAGE_BYTES: usize = 4 << 10;

/// As for the engine's threads of normal priority.
const SEALING_NICENESS: i32 = 6;

pub async fn receive(
    State(daemon): State<Arc<Daemon>>,
    Extension(activity): Extension<Arc<Activity>>,
    request: Request,
    next: Next,
) -> Response {
    let call = Call::new(activity.peer.clone(), request.headers());
    let answer = async {
        let (mut head, body) = request.into_parts();
        let mut upload = Upload::new(body, &activity, daemon.settings().limits.stall);
        let (message, class) = match Method::of(head.uri.path()) {
            Some(method) => {
                let submission = Submission::new(&daemon, &activity, &call);
                let waiter = submission.admit(method, upload).await?;
                let class = waiter.class();
                head.extensions.insert(Arc::new(waiter));
                (vec![0; PREFIX_BYTES], class)
            }
            None => {
                let length = upload.read_start(SMALL_MESSAGE_BYTES).await?;
                check_length(length, SMALL_MESSAGE_BYTES)?;
                (upload.finish(length).await?, Class::Sealing)
            }
        };
        let _waiting = activity.wait(class);
        Ok(next
            .run(Request::from_parts(head, Body::from(message)))
            .await)
    };
    let outcome = timeout(call.timeout.unwrap_or(Duration::MAX), answer).await;
    let outcome = outcome
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("the call's deadline has passed")));
    outcome.unwrap_or_else(|status: Status| {
        if status.code() == Code::ResourceExhausted {
            daemon.monitor.metrics.refused.inc();
        }
        let is_for_next_daemon = status.code() == Code::Unavailable && daemon.is_closing();
        let mut response = AtFault::of_status(&status).mark(status).into_http();
        if is_for_next_daemon {
            response.extensions_mut().insert(RefuseStream);
        }
        response
    })
}

fn check_length(length: usize, limit: usize) -> Result<(), Status> {
    match length <= limit {
        true => Ok(()),
        false => Err(AtFault::Request.mark(Status::resource_exhausted(format!(
            "the message has {length} bytes; the limit is {limit}"
        )))),
    }
}

/// Runs work on a new thread. That of sealing has a lower priority in the operating system, which a
/// thread of a pool could not give up again.
async fn on_own_thread<T: Send + 'static>(
    class: Class,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    let (sender, result) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name("cuzk-decode".into());
    let started = thread.spawn(move || {
        if class == Class::Sealing {
            let _ = rustix::process::nice(SEALING_NICENESS);
        }
        sender.send(work()).is_ok()
    });
    started
        .map_err(|error| Status::resource_exhausted(format!("cannot start a thread: {error}")))?;
    result
        .await
        .map_err(|_| Status::internal("decoding the message panicked"))
}

/// A request on its way to becoming a job. If it is dropped before that, the history says why.
struct Submission<'a> {
    daemon: &'a Daemon,
    activity: &'a Activity,
    call: &'a Call,
    record: Record,
    /// What the call is waiting for while it is held. The history names it if the caller leaves.
    obstacle: Option<Obstacle>,
    is_admitted: bool,
}

impl<'a> Submission<'a> {
    fn new(daemon: &'a Daemon, activity: &'a Activity, call: &'a Call) -> Self {
        Self {
            daemon,
            activity,
            call,
            record: call.record(),
            obstacle: None,
            is_admitted: false,
        }
    }

    async fn admit(mut self, method: Method, upload: Upload<'_>) -> Result<Waiter, Status> {
        let outcome = self.read_and_submit(method, upload).await;
        match &outcome {
            Ok(_) => self.is_admitted = true,
            Err(status) if status.code() == Code::Cancelled => {}
            Err(status) => self.record.cause = Some(status.message().into()),
        }
        outcome
    }

    async fn read_and_submit(
        &mut self,
        method: Method,
        mut upload: Upload<'_>,
    ) -> Result<Waiter, Status> {
        let Self {
            daemon, activity, ..
        } = *self;
        let length = upload.read_start(SMALL_MESSAGE_BYTES).await?;
        let head = method.peek(upload.message());
        describe(&mut self.record, &head, false);
        check_length(length, MAX_MESSAGE_BYTES)?;
        let kind = wire::kind(head.proof_kind);
        let class = Class::of(kind);
        let budget = &daemon.request_budget;
        let bytes = PREFIX_BYTES + length;
        let (passing, place, reservation) = if method == Method::Prove && kind.is_some() {
            // A PoSt fails at once without its key, since another machine may prove it in time. Only a
            // call with a deadline waits for one, since the key may never come.
            let may_await_key = class == Class::Sealing && self.call.timeout.is_some();
            let awaited_key = circuit(&head).filter(|_| may_await_key);
            let _held = activity.wait(class);
            let room = hold(daemon, class, awaited_key, bytes, &mut self.obstacle);
            let (passing, place, reservation) = room.await?;
            (passing, Some(place), reservation)
        } else {
            // Protobuf allows any order of fields, so a PoSt may name its kind only after its proofs. It
            // is then charged as sealing, but the gate must not turn it away for being sealing.
            let passing = daemon.gate.enter(kind.map_or(Class::Winning, |_| class));
            let passing = passing.ok_or_else(draining)?;
            (passing, None, budget.reserve(class, bytes).await?)
        };
        // The queue bounds the calls that have a place in it.
        let _placed = place.is_some().then(|| activity.wait(class));
        let _may_be_post = (kind.is_none() || class != Class::Sealing).then(|| activity.protect());

        let limit = daemon.settings().limits.calls_per_class();
        let counted = activity.start_upload(class, limit).ok_or_else(|| {
            let class = class.name();
            Status::resource_exhausted(format!("this connection uploads {limit} {class} requests"))
        })?;
        let reservation = upload.read_rest(length, class, budget, reservation).await?;
        let bytes = upload.finish(length).await?;
        drop(counted);
        let _protected = activity.protect();

        // The permit and the reservation move with the bytes, since decoding goes on if the call ends.
        let decoder = budget.decoder(class).await;
        let mut record = self.record.clone();
        let decode = move || {
            let message = method.decode(Bytes::from(bytes).split_off(PREFIX_BYTES));
            let identified = message.and_then(|message| {
                describe(&mut record, &message, true);
                identify(message)
            });
            drop(decoder);
            (record, identified, reservation)
        };
        let (record, identified, reservation) = on_own_thread(class, decode).await?;
        self.record = record;
        let (id, request) = identified?;

        let class = Class::of(Some(request.kind));
        if kind.is_none() && daemon.gate.enter(class).is_none() {
            drop(passing);
            return Err(last_refusal(daemon).await);
        }
        if class == Class::Sealing {
            daemon.winning_post_is_warm().await;
        }
        let (call, record) = (self.call, &self.record);
        (daemon.jobs).submit(id, request, place.as_ref(), reservation, call, record)
    }
}

impl Drop for Submission<'_> {
    fn drop(&mut self) {
        if self.is_admitted {
            return;
        }
        let mut record = std::mem::take(&mut self.record);
        record.outcome = Outcome::Refused;
        if record.cause.is_none() {
            record.outcome = Outcome::Cancelled;
            let reason = self.call.reason_for_leaving();
            record.cause = Some(match self.obstacle {
                Some(obstacle) => format!("{reason} {}", obstacle.description()),
                None => reason,
            });
        }
        record.late = self.call.has_reached_deadline();
        record.total_ms = self.call.start.elapsed().as_millis() as u64;
        self.daemon.monitor.finish(record);
    }
}
