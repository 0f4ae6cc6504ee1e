//! Reads the one message of a gRPC call, within the limits of time and memory.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::time::Duration;

use axum::body::{Body, Bytes};
use http_body::Body as _;
use tokio::time::{sleep_until, Instant};
use tonic::Status;

use super::activity::Activity;
use crate::serve::jobs::class::Class;
use crate::serve::jobs::request_budget::{RequestBudget, Reservation};

/// The bytes before every gRPC message: a flag for compression, and the message's length.
pub const PREFIX_BYTES: usize = 5;
/// After this long without progress, an upload is cut off if another request needs its memory.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);

pub struct Upload<'a> {
    body: Body,
    /// The prefix and the message, as far as they have come.
    bytes: Vec<u8>,
    activity: &'a Activity,
    stall: Duration,
    /// When the upload began, or went on after it had been held or had given way.
    resumed: Instant,
}

impl<'a> Upload<'a> {
    pub fn new(body: Body, activity: &'a Activity, stall: Duration) -> Self {
        Self {
            body,
            bytes: Vec::new(),
            activity,
            stall,
            resumed: Instant::now(),
        }
    }

    /// Reads at least `wanted` bytes of the message, or all if it is shorter, and returns its length.
    pub async fn read_start(&mut self, wanted: usize) -> Result<usize, Status> {
        while self.bytes.len() < PREFIX_BYTES {
            self.read_more(None).await?;
        }
        if self.bytes[0] != 0 {
            return Err(Status::unimplemented("the message is compressed"));
        }
        let length = u32::from_be_bytes([1, 2, 3, 4].map(|i| self.bytes[i])) as usize;
        while self.message().len() < length.min(wanted) {
            self.read_more(None).await?;
        }
        Ok(length)
    }

    /// The part of the message that has been read.
    pub fn message(&self) -> &[u8] {
        self.bytes.get(PREFIX_BYTES..).unwrap_or_default()
    }

    /// Reads a large message up to its `length`, and charges its bytes to the reservation as they come.
    /// It gives way to the connection's uploads of more urgent classes.
    pub async fn read_rest(
        &mut self,
        length: usize,
        class: Class,
        budget: &RequestBudget,
        mut reservation: Reservation,
    ) -> Result<Reservation, Status> {
        self.resumed = Instant::now();
        reservation.grow(self.bytes.len()).await?;
        // This takes only address space: the kernel supplies pages as they are written.
        let missing = length.saturating_sub(self.message().len());
        let reserved = self.bytes.try_reserve_exact(missing);
        reserved.map_err(|error| Status::resource_exhausted(error.to_string()))?;
        while self.message().len() < length {
            // While a stream is not read, flow control leaves the connection to the others.
            if self.activity.has_upload_before(class) {
                if let Some(_permit) = budget.try_pause() {
                    self.activity.turn_of(class).await;
                    self.resumed = Instant::now();
                }
            }
            self.read_more(Some(&mut reservation)).await?;
        }
        Ok(reservation)
    }

    /// The prefix and the message of `length` bytes. The stream is read to its end, since answering
    /// earlier would reset a correct client's stream.
    pub async fn finish(mut self, length: usize) -> Result<Vec<u8>, Status> {
        if self.message().len() > length || self.next(None).await?.is_some() {
            return Err(Status::invalid_argument(
                "the call has more than one message",
            ));
        }
        Ok(self.bytes)
    }

    async fn read_more(&mut self, reservation: Option<&mut Reservation>) -> Result<(), Status> {
        let part = self.next(reservation.as_deref()).await?;
        let part = part.ok_or_else(|| Status::invalid_argument("the message is cut short"))?;
        if let Some(reservation) = reservation {
            reservation.grow(part.len()).await?;
        }
        self.activity.add_received(part.len());
        self.bytes.extend_from_slice(&part);
        Ok(())
    }

    /// The next bytes, unless the stream has ended.
    async fn next(&mut self, reservation: Option<&Reservation>) -> Result<Option<Bytes>, Status> {
        let stalled = stalled(self.activity, self.resumed, self.stall);
        let displaced = displaced(self.activity, self.resumed, reservation);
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
            biased;
            data = data => data,
            () = stalled => Err(Status::deadline_exceeded("the message comes too slowly")),
            () = displaced => Err(Status::resource_exhausted("the message comes too slowly while room is short")),
        }
    }
}

/// When an upload that has been waiting for bytes since `waiting` counts as slow: once its connection
/// has made no progress for `patience`. A stream can also hang on a busy connection, so it waits no
/// longer than that for each of the `uploads` that take turns with it.
fn stall_deadline(
    activity: &Activity,
    [resumed, waiting]: [Instant; 2],
    uploads: usize,
    patience: Duration,
) -> Instant {
    let connection = activity.last_progress().max(resumed) + patience;
    let stream = patience.saturating_mul(uploads.max(1) as u32);
    connection.min(waiting.checked_add(stream).unwrap_or(connection))
}

/// Completes when an upload that starts to wait for bytes now has become slow.
async fn stalled(activity: &Activity, resumed: Instant, patience: Duration) {
    let waiting = Instant::now();
    let mut uploads = 0;
    loop {
        uploads = activity.uploads().max(uploads);
        let deadline = stall_deadline(activity, [resumed, waiting], uploads, patience);
        if deadline <= Instant::now() {
            return;
        }
        sleep_until(deadline).await;
    }
}

/// Completes when another request needs the memory of an upload that is slow at that moment.
async fn displaced(activity: &Activity, resumed: Instant, reservation: Option<&Reservation>) {
    let Some(reservation) = reservation else {
        return pending().await;
    };
    let waiting = Instant::now();
    loop {
        reservation.shortage().await;
        let uploads = activity.uploads();
        if stall_deadline(activity, [resumed, waiting], uploads, SLOW_UPLOAD) <= Instant::now() {
            return;
        }
    }
}
