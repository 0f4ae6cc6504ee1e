//! Moves a key's pieces from their file to their places. The GPU decodes and checks every point.

use std::ops::Range;
use std::sync::Mutex;

use cuzk_ffi::{Buffer, CudaError, PinnedBuffer, Span, Stream};

use super::curve_of;
use crate::lease::lock;
use crate::{DeviceError, KeySource, Query};

/// One thread copies from the page cache far more slowly than the bus carries.
const READERS: usize = 8;
const BYTES_PER_READ: usize = 96 << 17;

/// Where a piece is kept.
pub(super) enum Store {
    Device(Buffer),
    /// Decoded.
    Pinned(PinnedBuffer),
    File,
}

/// Where the points of one read go.
enum Destination<'a> {
    Device(Span<'a>),
    Pinned(&'a mut [u8]),
    Nowhere,
}

type Read<'a> = (Query, Range<usize>, Destination<'a>);

pub(super) fn fill<'a>(
    ordinal: u32,
    source: &dyn KeySource,
    pieces: impl Iterator<Item = (Query, Range<usize>, &'a mut Store)>,
) -> Result<(), DeviceError> {
    let mut reads: Vec<Read<'_>> = pieces
        .flat_map(|(query, points, store)| split(query, points, store))
        .collect();
    reads.reverse();
    let size = |(query, points, _): &Read<'_>| points.len() * query.point_bytes();
    let largest = reads.iter().map(size).max().unwrap_or(0);
    let readers = reads
        .iter()
        .map(size)
        .sum::<usize>()
        .div_ceil(BYTES_PER_READ)
        .min(READERS);

    let reads = Mutex::new(reads);
    let work = || {
        let mut reader = Reader::new(ordinal, largest)?;
        let next = || lock(&reads).pop();
        while let Some(read) = next() {
            reader
                .load(source, read)
                .inspect_err(|_| lock(&reads).clear())?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..readers).map(|_| scope.spawn(work)).collect();
        let mut outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes.try_for_each(|outcome| {
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

fn split(query: Query, points: Range<usize>, store: &mut Store) -> Vec<Read<'_>> {
    let (size, step) = (query.point_bytes(), BYTES_PER_READ / query.point_bytes());
    let parts = (0..points.len())
        .step_by(step)
        .map(|first| first..points.len().min(first + step));
    let destinations: Vec<_> = match store {
        Store::Device(buffer) => {
            let whole = buffer.span();
            parts
                .clone()
                .map(|part| Destination::Device(whole.elements(part, size)))
                .collect()
        }
        Store::Pinned(buffer) => buffer
            .bytes_mut()
            .chunks_mut(BYTES_PER_READ)
            .map(Destination::Pinned)
            .collect(),
        Store::File => parts.clone().map(|_| Destination::Nowhere).collect(),
    };
    let read = |(part, to): (Range<usize>, _)| {
        (
            query,
            points.start + part.start..points.start + part.end,
            to,
        )
    };
    parts.zip(destinations).map(read).collect()
}

struct Reader {
    stream: Stream,
    staging: PinnedBuffer,
    spare: Buffer,
    first_bad: Buffer,
}

impl Reader {
    fn new(ordinal: u32, bytes: usize) -> Result<Self, CudaError> {
        Ok(Self {
            stream: Stream::new(ordinal)?,
            staging: PinnedBuffer::new(ordinal, bytes)?,
            spare: Buffer::new(ordinal, bytes)?,
            first_bad: Buffer::new(ordinal, size_of::<u32>())?,
        })
    }

    fn load(
        &mut self,
        source: &dyn KeySource,
        (query, points, to): Read<'_>,
    ) -> Result<(), DeviceError> {
        let bytes = &mut self.staging.bytes_mut()[..points.len() * query.point_bytes()];
        source.read(query, points.start, bytes)?;
        let place = match to {
            Destination::Device(place) => place,
            _ => self.spare.span().split_at(bytes.len()).0,
        };
        self.stream.upload(place, bytes)?;
        decode(
            &self.stream,
            query,
            points.start,
            place,
            self.first_bad.span(),
        )?;
        if let Destination::Pinned(decoded) = to {
            self.stream.download(decoded, place)?;
        }
        Ok(())
    }
}

/// Decodes a query's points from `first` in place, and waits for the verdict, which takes 4 bytes.
pub(super) fn decode(
    stream: &Stream,
    query: Query,
    first: usize,
    points: Span<'_>,
    verdict: Span<'_>,
) -> Result<(), DeviceError> {
    stream.fill(verdict, 0xff)?;
    stream.decode_points(curve_of(query), points, verdict)?;
    let mut first_bad = [0; 4];
    stream.download(&mut first_bad, verdict)?;
    match u32::from_le_bytes(first_bad) {
        u32::MAX => Ok(()),
        bad => Err(DeviceError::BadPoint {
            query,
            index: first + bad as usize,
        }),
    }
}
