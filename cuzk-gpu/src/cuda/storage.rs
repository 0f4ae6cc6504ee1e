//! Where the chunks of a key are kept: on the device, in pinned memory, or only in their file.
//!
//! The file can always serve a chunk, so a key stays usable whatever memory it fails to get. The GPU
//! decodes and checks every point that is read.

use std::ops::Range;
use std::sync::Arc;

use cuzk_ffi::{DeviceBuffer, DeviceSlice, Stream};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::memory::{try_pin, Allocation, GpuMemory, GrowingHostBuffer, HostBuffer};
use super::plain::curve_of;
use crate::pinned::PinnedChunk;
use crate::plan::{ByQuery, KeyDimensions, Location};
use crate::{Budget, DeviceError, JobToken, KeyShape, KeySource, LoadRequest, Query};

/// One thread copies from the page cache far more slowly than the bus carries.
const READERS: usize = 8;
/// The size of one read while a key is loaded, and of a thread's share of a chunk's read later.
const BYTES_PER_READ: usize = 96 << 16;

/// A key's file, and what it takes to read it.
pub(super) struct KeyReader {
    pub ordinal: u32,
    pub shape: Arc<KeyShape>,
    pub dimensions: KeyDimensions,
    pub source: Arc<dyn KeySource>,
    pub host: Budget,
    /// What a chunk passes through when a proof reads it from the file.
    pub staging: Mutex<GrowingHostBuffer>,
}

impl KeyReader {
    /// Reads a chunk with all threads of the job's pool, and decodes it in `to`.
    fn read_chunk(
        &self,
        copy: ChunkCopy<'_>,
        query: Query,
        points: Range<usize>,
        to: DeviceSlice<'_>,
    ) -> Result<(), DeviceError> {
        let mut staging = self.staging.lock();
        let staging = staging.get(
            self.ordinal,
            self.dimensions.largest_chunk_bytes(),
            &self.host,
        )?;
        let bytes = &mut staging[..points.len() * query.point_bytes()];
        let parts = bytes.par_chunks_mut(BYTES_PER_READ).enumerate();
        let first_of = |part: usize| points.start + part * BYTES_PER_READ / query.point_bytes();
        let read = |(part, bytes)| self.source.read(query, first_of(part), bytes);
        copy.token.compute(|| parts.try_for_each(read))?;
        copy.stream.upload(to, bytes)?;
        self.decode(copy.stream, query, points.start, to, copy.first_bad_point)
    }

    /// Decodes a query's points from index `first` in place, and waits for the verdict.
    fn decode(
        &self,
        stream: &Stream,
        query: Query,
        first: usize,
        points: DeviceSlice<'_>,
        verdict: DeviceSlice<'_>,
    ) -> Result<(), DeviceError> {
        stream.fill(verdict, 0xff)?;
        stream.decode_points(
            curve_of(query),
            points,
            self.shape.admits_identity(query),
            verdict,
        )?;
        match stream.download_word(verdict)? {
            u32::MAX => Ok(()),
            bad => Err(DeviceError::BadPoint {
                query,
                index: first + bad as usize,
            }),
        }
    }
}

/// What a proof copies chunks to the device with.
#[derive(Clone, Copy)]
pub(super) struct ChunkCopy<'a> {
    pub stream: &'a Stream,
    pub first_bad_point: DeviceSlice<'a>,
    pub token: &'a JobToken,
}

/// The decoded chunks of a key.
pub(super) struct KeyStorage {
    locations: ByQuery<Vec<Location>>,
    /// The chunks of each query that are on the device, one after another.
    resident: ByQuery<Option<Allocation>>,
    pinned: ByQuery<Vec<Option<Arc<PinnedChunk>>>>,
}

/// Device memory for the resident chunks of those queries that have none yet.
pub(super) struct EmptyBuffers(ByQuery<Option<Allocation>>);

impl KeyStorage {
    /// A key that is only in its file.
    pub fn new(key: &KeyDimensions) -> Self {
        Self {
            locations: ByQuery::new(|query| vec![Location::File; key.chunks[query].len()]),
            resident: ByQuery::new(|_| None),
            pinned: ByQuery::new(|query| vec![None; key.chunks[query].len()]),
        }
    }

    pub fn locations(&self) -> &ByQuery<Vec<Location>> {
        &self.locations
    }

    /// A query's bases on the device, from its first.
    pub fn resident(&self, query: Query) -> DeviceSlice<'_> {
        self.resident[query]
            .as_ref()
            .map(Allocation::slice)
            .unwrap_or_default()
    }

    /// Copies consecutive chunks that are not on the device to `to`, and waits.
    pub fn copy_chunks(
        &self,
        reader: &KeyReader,
        copy: ChunkCopy<'_>,
        query: Query,
        chunks: Range<usize>,
        mut to: DeviceSlice<'_>,
    ) -> Result<(), DeviceError> {
        for index in chunks {
            copy.token.check()?;
            let points = reader.dimensions.chunks[query][index].points.clone();
            let (own, rest) = to.split_at(points.len() * query.point_bytes())?;
            to = rest;
            match &self.pinned[query][index] {
                Some(chunk) => copy.stream.upload(own, chunk.buffer.bytes())?,
                None => reader.read_chunk(copy, query, points, own)?,
            }
        }
        Ok(())
    }

    /// The first of three steps that move a key: frees all that is not where it is wanted.
    pub fn release(&mut self, wanted: &ByQuery<Vec<Location>>) {
        for query in Query::PROVING {
            if resident_chunks(&self.locations[query]) != resident_chunks(&wanted[query]) {
                self.resident[query] = None;
            }
            let chunks = self.locations[query]
                .iter_mut()
                .zip(&mut self.pinned[query]);
            for ((location, pinned), wanted) in chunks.zip(&wanted[query]) {
                if location != wanted
                    || (*location == Location::Device && self.resident[query].is_none())
                {
                    (*location, *pinned) = (Location::File, None);
                }
            }
        }
    }

    /// The second step: takes the device memory.
    pub fn allocate(
        &self,
        key: &KeyDimensions,
        wanted: &ByQuery<Vec<Location>>,
        memory: &GpuMemory,
    ) -> Result<EmptyBuffers, DeviceError> {
        let mut buffers = ByQuery::new(|_| None);
        for query in Query::PROVING {
            let bytes: usize = key
                .chunk_bytes(query)
                .take(resident_chunks(&wanted[query]))
                .sum();
            if bytes > 0 && self.resident[query].is_none() {
                buffers[query] = Some(memory.allocate(bytes)?);
            }
        }
        Ok(EmptyBuffers(buffers))
    }

    /// The third step: reads the chunks that have a new place. A chunk that cannot be pinned stays
    /// in the file. With `checks_all`, the points that stay there are read too, to check them.
    pub fn fill(
        &mut self,
        reader: &KeyReader,
        wanted: &ByQuery<Vec<Location>>,
        EmptyBuffers(mut buffers): EmptyBuffers,
        request: LoadRequest<'_>,
        checks_all: bool,
    ) -> Result<(), DeviceError> {
        let mut tasks = Vec::new();
        for (query, chunks) in reader.dimensions.chunks.iter() {
            for (index, chunk) in chunks.iter().enumerate() {
                let destination = match (
                    self.locations[query][index],
                    wanted[query][index],
                    &buffers[query],
                ) {
                    (Location::File, Location::Device, Some(buffer)) => Destination::Device(
                        buffer
                            .slice()
                            .elements(chunk.points.clone(), query.point_bytes())?,
                    ),
                    (Location::File, Location::Pinned, _) => Destination::Pinned(index),
                    (Location::File, Location::File, _) if checks_all => Destination::Nowhere,
                    _ => continue,
                };
                tasks.push((query, chunk.points.clone(), destination));
            }
        }
        if checks_all {
            let count = reader.shape.points(Query::BG1);
            let length = count
                .div_ceil(READERS * READERS)
                .max(BYTES_PER_READ / Query::BG1.point_bytes());
            let part = |first| {
                (
                    Query::BG1,
                    first..count.min(first + length),
                    Destination::Nowhere,
                )
            };
            tasks.extend((0..count).step_by(length).map(part));
        }

        for (query, index, chunk) in load_all(reader, tasks, request)? {
            self.locations[query][index] = Location::Pinned;
            self.pinned[query][index] = Some(chunk);
        }
        for query in Query::PROVING {
            if let Some(buffer) = buffers[query].take() {
                self.resident[query] = Some(buffer);
                self.locations[query][..resident_chunks(&wanted[query])].fill(Location::Device);
            }
        }
        let mut staging = reader.staging.lock();
        if self
            .locations
            .iter()
            .any(|(_, locations)| locations.contains(&Location::File))
        {
            staging.reserve(
                reader.ordinal,
                reader.dimensions.largest_chunk_bytes(),
                &reader.host,
            )?;
        } else {
            *staging = GrowingHostBuffer::default();
        }
        Ok(())
    }
}

fn resident_chunks(locations: &[Location]) -> usize {
    locations.partition_point(|&location| location == Location::Device)
}

/// Where points go once they are read and checked.
enum Destination<'a> {
    Device(DeviceSlice<'a>),
    /// The pinned chunk with this index.
    Pinned(usize),
    Nowhere,
}

type LoadTask<'a> = (Query, Range<usize>, Destination<'a>);
type NewlyPinned = Vec<(Query, usize, Arc<PinnedChunk>)>;

/// Works through the tasks on several threads. The first failure ends all.
fn load_all(
    reader: &KeyReader,
    tasks: Vec<LoadTask<'_>>,
    request: LoadRequest<'_>,
) -> Result<NewlyPinned, DeviceError> {
    let bytes = |(query, points, _): &LoadTask<'_>| points.len() * query.point_bytes();
    let threads = tasks
        .iter()
        .map(bytes)
        .sum::<usize>()
        .div_ceil(2 * BYTES_PER_READ)
        .min(READERS);
    let buffer_bytes = tasks
        .iter()
        .map(bytes)
        .max()
        .unwrap_or(0)
        .min(BYTES_PER_READ);
    let tasks = Mutex::new(tasks.into_iter());
    let work = || {
        let mut loader = Loader::new(reader, buffer_bytes)?;
        let mut pinned = Vec::new();
        let next = || tasks.lock().next();
        while let Some((query, points, destination)) = next() {
            request.token.check()?;
            match destination {
                Destination::Device(to) => loader.load(query, points, Some(to), None)?,
                Destination::Nowhere => loader.load(query, points, None, None)?,
                Destination::Pinned(index) => {
                    let chunk = request
                        .pinned
                        .get_or_load(query, index, || loader.pin(query, points))?;
                    pinned.extend(chunk.map(|chunk| (query, index, chunk)));
                }
            }
        }
        Ok::<_, DeviceError>(pinned)
    };
    std::thread::scope(|scope| {
        let work_or_end_all = || work().inspect_err(|_| *tasks.lock() = Vec::new().into_iter());
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work_or_end_all)).collect();
        let outcomes = threads.into_iter().map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        Ok(outcomes.collect::<Result<Vec<_>, _>>()?.concat())
    })
}

/// The stream and the buffers of one thread that loads a key.
struct Loader<'a> {
    reader: &'a KeyReader,
    stream: Stream,
    encoded: HostBuffer,
    /// Where points that do not stay on the device are decoded.
    decoded: DeviceBuffer,
    first_bad_point: DeviceBuffer,
}

impl<'a> Loader<'a> {
    fn new(reader: &'a KeyReader, buffer_bytes: usize) -> Result<Self, DeviceError> {
        let ordinal = reader.ordinal;
        Ok(Self {
            reader,
            stream: Stream::new(ordinal)?,
            encoded: HostBuffer::new(ordinal, buffer_bytes)?,
            decoded: DeviceBuffer::new(ordinal, buffer_bytes)?,
            first_bad_point: DeviceBuffer::new(ordinal, size_of::<u32>())?,
        })
    }

    /// Reads and checks points, and keeps them on the device or the host where a place is given.
    fn load(
        &mut self,
        query: Query,
        points: Range<usize>,
        on_device: Option<DeviceSlice<'_>>,
        mut on_host: Option<&mut [u8]>,
    ) -> Result<(), DeviceError> {
        let total = points.len() * query.point_bytes();
        for offset in (0..total).step_by(BYTES_PER_READ) {
            let part = offset..total.min(offset + BYTES_PER_READ);
            let first = points.start + offset / query.point_bytes();
            let encoded = &mut self.encoded.bytes_mut()[..part.len()];
            self.reader.source.read(query, first, encoded)?;
            let decoded = match on_device {
                Some(all) => all.get(part.clone())?,
                None => self.decoded.slice().get(0..part.len())?,
            };
            self.stream.upload(decoded, encoded)?;
            self.reader.decode(
                &self.stream,
                query,
                first,
                decoded,
                self.first_bad_point.slice(),
            )?;
            if let Some(all) = &mut on_host {
                self.stream.download(&mut all[part], decoded)?;
            }
        }
        Ok(())
    }

    /// Reads a chunk into pinned memory. If the budget or the system has none, it is only checked.
    fn pin(
        &mut self,
        query: Query,
        points: Range<usize>,
    ) -> Result<Option<PinnedChunk>, DeviceError> {
        let bytes = points.len() * query.point_bytes();
        let mut chunk = match self.reader.host.reserve(bytes) {
            Ok(reservation) => try_pin(self.reader.ordinal, bytes)?.map(|buffer| PinnedChunk {
                buffer,
                reservation,
            }),
            Err(_) => None,
        };
        self.load(
            query,
            points,
            None,
            chunk.as_mut().map(|chunk| chunk.buffer.bytes_mut()),
        )?;
        Ok(chunk)
    }
}
