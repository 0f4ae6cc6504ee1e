//! Receives a call's message within the limits of size and time, before anything decodes it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use cuzk_client::wire::{self, MAX_MESSAGE_BYTES};
use http_body::Body as _;
use prost::encoding::{decode_key, decode_varint, skip_field, DecodeContext, WireType};
use tokio::time::{sleep_until, timeout, Instant};
use tonic::{Code, Status};

use super::class::Class;
use super::connections::Activity;
use super::daemon::Daemon;
use super::request_budget::Reservation;

/// The limit for messages that carry no proofs, and how far the others are read to learn their kind.
pub const SMALL_MESSAGE_BYTES: usize = 4 << 10;
/// The bytes before every gRPC message: a flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;
/// An upload counts as making progress each time it delivers this many bytes.
const PROGRESS_BYTES: usize = 256 << 10;
/// After this long without progress, an upload is cut off if another request needs its memory.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);

pub async fn receive(State(daemon): State<Arc<Daemon>>, request: Request, next: Next) -> Response {
    let deadline = request.headers().get("grpc-timeout");
    let deadline = deadline.and_then(|value| parse_timeout(value.to_str().ok()?));
    let call = async {
        let (mut head, body) = request.into_parts();
        let activity = head
            .extensions
            .get::<Arc<Activity>>()
            .cloned()
            .unwrap_or_default();
        let mut upload = Upload {
            body,
            bytes: Vec::new(),
            last_progress: Instant::now(),
            activity: &activity,
        };
        let reservation = upload.read(&daemon, head.uri.path()).await?;
        head.extensions.insert(reservation.map(Arc::new));
        let request = Request::from_parts(head, upload.bytes.into());
        let _call = activity.start_call();
        Ok(next.run(request).await)
    };
    let outcome = timeout(deadline.unwrap_or(Duration::MAX), call).await;
    let outcome = outcome
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("the call's deadline has passed")));
    outcome.unwrap_or_else(|status: Status| {
        if status.code() == Code::ResourceExhausted {
            daemon.monitor.metrics.refused.inc();
        }
        status.into_http()
    })
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanoseconds = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1_000,
        "n" => 1,
        _ => return None,
    };
    Duration::from_nanos(nanoseconds).checked_mul(number.parse().ok()?)
}

/// The `proof_kind` among a message's first bytes. Encoders write fields in the order of their numbers.
fn peek_kind(mut bytes: &[u8], mut is_wrapped: bool) -> Option<i32> {
    loop {
        match (decode_key(&mut bytes).ok()?, is_wrapped) {
            ((1, WireType::LengthDelimited), true) => {
                is_wrapped = decode_varint(&mut bytes).map(|_| false).ok()?
            }
            ((2, WireType::Varint), false) => {
                return decode_varint(&mut bytes).ok()?.try_into().ok()
            }
            ((tag, form), _) => skip_field(form, tag, &mut bytes, DecodeContext::default()).ok()?,
        }
    }
}

struct Upload<'a> {
    body: Body,
    bytes: Vec<u8>,
    /// When the upload began, or last crossed a multiple of [`PROGRESS_BYTES`].
    last_progress: Instant,
    activity: &'a Activity,
}

impl Upload<'_> {
    async fn read(&mut self, daemon: &Daemon, path: &str) -> Result<Option<Reservation>, Status> {
        let stall = daemon.settings.limits.stall;
        self.read_to(PREFIX_BYTES, stall, None).await?;
        let length = u32::from_be_bytes([1, 2, 3, 4].map(|i| self.bytes[i])) as usize;
        let is_wrapped = path.ends_with("/Prove");
        let has_proofs = is_wrapped || path.ends_with("/SubmitProof");
        let limit = if has_proofs {
            MAX_MESSAGE_BYTES
        } else {
            SMALL_MESSAGE_BYTES
        };
        if length > limit {
            return Err(Status::resource_exhausted(format!(
                "the message has {length} bytes; the limit is {limit}"
            )));
        }

        self.read_to(PREFIX_BYTES + length.min(SMALL_MESSAGE_BYTES), stall, None)
            .await?;
        let mut reservation = None;
        if has_proofs {
            let class =
                Class::of(peek_kind(&self.bytes[PREFIX_BYTES..], is_wrapped).and_then(wire::kind));
            let reservation = reservation.insert(
                daemon
                    .request_budget
                    .reserve(class, PREFIX_BYTES + length)
                    .await?,
            );
            reservation.grow(self.bytes.len()).await?;
            // This takes only address space: the kernel supplies pages as they are written.
            let reserved = self
                .bytes
                .try_reserve_exact((PREFIX_BYTES + length).saturating_sub(self.bytes.len()));
            reserved.map_err(|error| Status::resource_exhausted(error.to_string()))?;
            self.read_to(PREFIX_BYTES + length, stall, Some(reservation))
                .await?;
        }
        // The stream is read to its end, since answering earlier would reset a correct client's stream.
        if self.bytes.len() > PREFIX_BYTES + length || self.next(stall, None).await?.is_some() {
            return Err(Status::invalid_argument(
                "the call has more than one message",
            ));
        }
        Ok(reservation)
    }

    async fn read_to(
        &mut self,
        length: usize,
        stall: Duration,
        mut reservation: Option<&mut Reservation>,
    ) -> Result<(), Status> {
        while self.bytes.len() < length {
            let part = self.next(stall, reservation.as_deref()).await?;
            let part = part.ok_or_else(|| Status::invalid_argument("the message is cut short"))?;
            if let Some(reservation) = &mut reservation {
                reservation.grow(part.len()).await?;
            }
            if self.bytes.len() / PROGRESS_BYTES != (self.bytes.len() + part.len()) / PROGRESS_BYTES
            {
                self.last_progress = Instant::now();
                self.activity.touch();
            }
            self.bytes.extend_from_slice(&part);
        }
        Ok(())
    }

    /// The next bytes, unless the stream has ended.
    async fn next(
        &mut self,
        stall: Duration,
        reservation: Option<&Reservation>,
    ) -> Result<Option<Bytes>, Status> {
        let last_progress = self.last_progress;
        let displaced = async {
            sleep_until(last_progress + SLOW_UPLOAD).await;
            reservation?.shortage().await;
            Some(())
        };
        let data = async {
            while let Some(frame) =
                poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await
            {
                let frame = frame.map_err(|_| Status::cancelled("the stream broke"))?;
                if let Some(data) = frame.into_data().ok().filter(|data| !data.is_empty()) {
                    return Ok(Some(data));
                }
            }
            Ok(None)
        };
        tokio::select! {
            data = data => data,
            () = sleep_until(last_progress + stall) => Err(Status::deadline_exceeded("the message comes too slowly")),
            Some(()) = displaced => Err(Status::resource_exhausted("the message comes too slowly while room is short")),
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn the_kind_is_read_from_any_start_of_a_message_or_not_at_all() {
        let submit = wire::SubmitProofRequest {
            request_id: "\u{10}\u{4}".into(),
            proof_kind: 3,
            vanilla_proof: vec![0x10; 300],
            ..Default::default()
        };
        let plain = submit.encode_to_vec();
        let wrapped = wire::ProveRequest {
            submit: Some(submit),
        }
        .encode_to_vec();
        for (bytes, is_wrapped, needed) in [(plain, false, 6), (wrapped, true, 9)] {
            for length in 0..bytes.len() {
                assert_eq!(
                    peek_kind(&bytes[..length], is_wrapped),
                    (length >= needed).then_some(3)
                );
            }
        }
    }

    #[test]
    fn timeouts() {
        assert_eq!(parse_timeout("30M"), Some(Duration::from_secs(1800)));
        assert_eq!(parse_timeout("1500m"), Some(Duration::from_millis(1500)));
        assert_eq!(["", "S", "5", "é", "-1S"].map(parse_timeout), [None; 5]);
    }
}
