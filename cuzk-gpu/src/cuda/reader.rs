//! Reads a key's chunks from its file. The GPU decodes and checks every point that is read.

use std::ops::Range;
use std::sync::Arc;

use cuzk_ffi::{DeviceBuffer, DeviceSlice, Stream};
use parking_lot::Mutex;

use super::gpu::Gpu;
use super::memory::try_pin;
use super::plain::curve_of;
use super::staging::{on_threads, PIECE_BYTES};
use super::storage::KeyStorage;
use crate::device::shared_chunks::PinnedChunk;
use crate::plan::{BaseForm, ByQuery, KeyDimensions, KeyLayout, Location};
use crate::{Budget, DeviceError, JobToken, KeyShape, KeySource, Query, SharedChunks};

/// One thread copies from the page cache far more slowly than the bus carries.
const READERS: usize = 8;

/// A key's file, and what it takes to read it.
pub(super) struct KeyReader {
    pub gpu: Arc<Gpu>,
    pub shape: Arc<KeyShape>,
    pub dimensions: Arc<KeyDimensions>,
    pub source: Arc<dyn KeySource>,
    pub host: Budget,
    pub shared: Arc<SharedChunks>,
}

/// What a proof or a loader copies chunks to the device with.
#[derive(Clone, Copy)]
pub(super) struct ChunkCopy<'a> {
    pub stream: &'a Stream,
    pub first_bad_point: DeviceSlice<'a>,
    pub token: &'a JobToken,
}

/// A chunk that is read, and where it goes.
struct ChunkRead {
    query: Query,
    index: usize,
    points: Range<usize>,
    destination: Location,
}

impl KeyReader {
    /// Copies consecutive chunks that are not on the device to `to`, and waits.
    pub fn copy_chunks(
        &self,
        storage: &KeyStorage,
        copy: ChunkCopy<'_>,
        query: Query,
        chunks: Range<usize>,
        mut to: DeviceSlice<'_>,
    ) -> Result<(), DeviceError> {
        for index in chunks {
            copy.token.check()?;
            let points = self.dimensions.chunks[query][index].points.clone();
            let (own, rest) = to.split_at(points.len() * query.point_bytes())?;
            to = rest;
            match &storage.pinned[query][index] {
                Some(chunk) => copy.stream.upload(own, chunk.buffer.bytes())?,
                None => self.read(copy, query, storage.form, points, own)?,
            }
        }
        Ok(())
    }

    /// Reads points into `to`, on several threads if they are many. Decodes them there for a key of this
    /// form, and waits for the verdict.
    fn read(
        &self,
        copy: ChunkCopy<'_>,
        query: Query,
        form: BaseForm,
        points: Range<usize>,
        to: DeviceSlice<'_>,
    ) -> Result<(), DeviceError> {
        let (stream, verdict) = (copy.stream, copy.first_bad_point);
        let read = |offset: usize, piece: &mut [u8]| {
            let first = points.start + offset / query.point_bytes();
            Ok(self.source.read(query, first, piece)?)
        };
        self.gpu.staging.fill(stream, to, &read)?;
        stream.fill(verdict, 0xff)?;
        let admits_identity = self.shape.admits_identity(query);
        stream.decode_points(curve_of(query, form), to, admits_identity, verdict)?;
        match stream.download_word(verdict)? {
            u32::MAX => Ok(()),
            bad => Err(DeviceError::BadPoint {
                query,
                index: points.start + bad as usize,
            }),
        }
    }

    /// Reads into `read` the chunks that are wanted in memory and are now in the file, and checks
    /// those that stay there unless that has been done. After a failure, `read` has the pinned chunks
    /// that were finished.
    pub fn read_missing(
        &self,
        now: &KeyLayout,
        wanted: &KeyLayout,
        read: &mut KeyStorage,
        token: &JobToken,
    ) -> Result<(), DeviceError> {
        let mut resident = ByQuery::new(|_| None);
        for query in Query::PROVING {
            let count = wanted.resident_chunks(query);
            if count != now.resident_chunks(query) {
                let bytes = self.dimensions.chunk_bytes(query).take(count).sum();
                resident[query] = Some((count, self.gpu.memory.allocate(bytes)?));
            }
        }

        let reads = self.chunks_to_read(now, wanted);
        let points: usize = reads.iter().map(|read| read.points.len()).sum();
        let threads = (points * Query::H.point_bytes()).div_ceil(2 * PIECE_BYTES);
        let pinned = Mutex::new(&mut read.pinned);
        on_threads(threads.min(READERS), reads.into_iter(), |next| {
            let loader = Loader::new(self, wanted.form, token)?;
            while let Some(chunk) = next() {
                let ChunkRead { query, index, .. } = chunk;
                let bases = resident[query].as_ref().map(|(_, bases)| bases.slice());
                let newly_pinned = loader.load(chunk, bases.unwrap_or_default())?;
                if newly_pinned.is_some() {
                    pinned.lock()[query][index] = newly_pinned;
                }
            }
            Ok(())
        })?;
        read.resident = resident;
        Ok(())
    }

    /// Pinned chunks come first, because they are kept if the reading is cut short.
    fn chunks_to_read(&self, now: &KeyLayout, wanted: &KeyLayout) -> Vec<ChunkRead> {
        let mut reads = Vec::new();
        for (query, chunks) in self.dimensions.chunks.iter() {
            for (index, chunk) in chunks.iter().enumerate() {
                if now.locations[query][index] == Location::File {
                    reads.push(ChunkRead {
                        query,
                        index,
                        points: chunk.points.clone(),
                        destination: wanted.locations[query][index],
                    });
                }
            }
        }
        // No proof uses the B query in G1, but a file with a bad point in it is damaged all the same.
        let count = self.shape.points(Query::BG1);
        let length =
            (count.div_ceil(READERS * READERS)).max(PIECE_BYTES / Query::BG1.point_bytes());
        let part = |(index, first): (usize, usize)| ChunkRead {
            query: Query::BG1,
            index,
            points: first..count.min(first + length),
            destination: Location::File,
        };
        reads.extend((0..count).step_by(length).enumerate().map(part));
        reads.sort_by_key(|read| read.destination != Location::Pinned);
        reads
    }
}

/// The stream and the buffers of one thread that loads a key.
struct Loader<'a> {
    reader: &'a KeyReader,
    form: BaseForm,
    token: &'a JobToken,
    stream: Stream,
    /// Where points that do not stay on the device are decoded.
    decoded: DeviceBuffer,
    first_bad_point: DeviceBuffer,
}

impl<'a> Loader<'a> {
    fn new(
        reader: &'a KeyReader,
        form: BaseForm,
        token: &'a JobToken,
    ) -> Result<Self, DeviceError> {
        let ordinal = reader.gpu.ordinal();
        Ok(Self {
            reader,
            form,
            token,
            stream: Stream::new(ordinal)?,
            decoded: DeviceBuffer::new(ordinal, PIECE_BYTES)?,
            first_bad_point: DeviceBuffer::new(ordinal, size_of::<u32>())?,
        })
    }

    /// Brings a chunk to its destination, which is in `bases` if it is the device. A chunk that the
    /// system refuses to pin is only checked.
    fn load(
        &self,
        chunk: ChunkRead,
        bases: DeviceSlice<'_>,
    ) -> Result<Option<Arc<PinnedChunk>>, DeviceError> {
        let ChunkRead { query, points, .. } = chunk;
        let shared = self
            .reader
            .shared
            .get(query, self.form.of(query), chunk.index);
        if chunk.destination == Location::Device {
            let own = bases.elements(points.clone(), query.point_bytes())?;
            self.read(query, points, Some(own), None)?;
            shared.lock().is_checked = true;
            return Ok(None);
        }

        let mut shared = shared.lock();
        let mut pinned = None;
        if chunk.destination == Location::Pinned {
            if let Some(by_another_gpu) = shared.pinned.upgrade() {
                return Ok(Some(by_another_gpu));
            }
            let bytes = points.len() * query.point_bytes();
            let _reservation = self.reader.host.reserve(bytes)?;
            pinned = try_pin(self.reader.gpu.ordinal(), bytes)?.map(|buffer| PinnedChunk {
                buffer,
                _reservation,
            });
        }
        if pinned.is_some() || !shared.is_checked {
            let on_host = pinned.as_mut().map(|chunk| chunk.buffer.bytes_mut());
            self.read(query, points, None, on_host)?;
            shared.is_checked = true;
        }
        Ok((pinned.map(Arc::new)).inspect(|chunk| shared.pinned = Arc::downgrade(chunk)))
    }

    /// Reads and checks points a piece at a time, and keeps them on the device or the host where a place is given.
    fn read(
        &self,
        query: Query,
        points: Range<usize>,
        on_device: Option<DeviceSlice<'_>>,
        mut on_host: Option<&mut [u8]>,
    ) -> Result<(), DeviceError> {
        let copy = ChunkCopy {
            stream: &self.stream,
            first_bad_point: self.first_bad_point.slice(),
            token: self.token,
        };
        let size = query.point_bytes();
        for first in points.clone().step_by(PIECE_BYTES / size) {
            self.token.check()?;
            let piece = first..points.end.min(first + PIECE_BYTES / size);
            let bytes = (piece.start - points.start) * size..(piece.end - points.start) * size;
            let decoded = match on_device {
                Some(all) => all.get(bytes.clone())?,
                None => self.decoded.slice().get(0..bytes.len())?,
            };
            self.reader.read(copy, query, self.form, piece, decoded)?;
            if let Some(all) = &mut on_host {
                self.stream.download(&mut all[bytes], decoded)?;
            }
        }
        Ok(())
    }
}
