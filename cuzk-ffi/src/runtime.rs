//! Devices, streams, events and memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::time::Duration;

use cxx::UniquePtr;

use crate::bridge::ffi;
use crate::{CudaError, DeviceInfo};

/// The compute capabilities that this build has native code for, separated by commas.
pub const ARCHITECTURES: &str = env!("CUZK_BUILT_ARCHITECTURES");

/// The number of visible devices. Without a driver this is an error, not a failure to start.
pub fn device_count() -> Result<u32, CudaError> {
    Ok(ffi::device_count()? as u32)
}

/// A device's properties. The query stalls every stream, so keep it off the proving path.
pub fn device_info(device: u32) -> Result<DeviceInfo, CudaError> {
    Ok(ffi::device_info(device as i32)?)
}

/// Device memory. Dropping it waits for the device, so queued work never outlives it.
pub struct Buffer {
    memory: UniquePtr<ffi::Memory>,
    bytes: usize,
}

impl Buffer {
    /// Allocates `bytes` of undefined content.
    pub fn new(device: u32, bytes: usize) -> Result<Self, CudaError> {
        let memory = ffi::allocate(device as i32, bytes.max(1))?;
        Ok(Self { memory, bytes })
    }

    /// All of it.
    pub fn span(&self) -> Span<'_> {
        let (address, bytes) = (self.memory.address(), self.bytes);
        Span(ffi::Region { address, bytes }, PhantomData)
    }
}

/// A part of a [`Buffer`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Span<'a>(pub(crate) ffi::Region, PhantomData<&'a Buffer>);

impl Span<'_> {
    /// The device's address of its first byte, for other CUDA code.
    pub fn address(self) -> usize {
        self.0.address
    }

    /// The length in bytes.
    pub fn bytes(self) -> usize {
        self.0.bytes
    }

    /// The first `bytes`, or all if there are fewer, and the rest.
    pub fn split_at(mut self, bytes: usize) -> (Self, Self) {
        let mut rest = self;
        self.0.bytes = bytes.min(self.0.bytes);
        rest.0.address += self.0.bytes;
        rest.0.bytes -= self.0.bytes;
        (self, rest)
    }

    /// The elements `range` of an array of `size`-byte elements, as far as they exist.
    pub fn elements(self, range: Range<usize>, size: usize) -> Self {
        self.split_at(range.end * size)
            .0
            .split_at(range.start * size)
            .1
    }
}

/// Page-locked host memory, which copies several times faster than ordinary memory.
pub struct PinnedBuffer(UniquePtr<ffi::PinnedMemory>);

impl PinnedBuffer {
    /// Pins `bytes` of zeros.
    pub fn new(device: u32, bytes: usize) -> Result<Self, CudaError> {
        Ok(Self(ffi::allocate_pinned(device as i32, bytes)?))
    }

    /// The content.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// The content, to write.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.pin_mut().bytes_mut()
    }
}

/// A point in a stream's work.
pub struct Event(UniquePtr<ffi::Event>);

impl Event {
    /// Sleeps until the stream has come this far.
    pub fn wait(&self) -> Result<(), CudaError> {
        Ok(self.0.wait()?)
    }

    /// The device's time between two events that have both passed.
    pub fn since(&self, earlier: &Self) -> Result<Duration, CudaError> {
        let milliseconds = self.0.milliseconds_since(&earlier.0)?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

/// A queue of work on one device. Operations return at once, unless they say that they wait.
pub struct Stream(pub(crate) UniquePtr<ffi::Stream>);

impl Stream {
    /// A stream that runs independently of all others.
    pub fn new(device: u32) -> Result<Self, CudaError> {
        Ok(Self(ffi::new_stream(device as i32, false)?))
    }

    /// A stream whose kernels take the device from other streams' as their blocks end.
    pub fn urgent(device: u32) -> Result<Self, CudaError> {
        Ok(Self(ffi::new_stream(device as i32, true)?))
    }

    /// Marks the end of the work queued so far.
    pub fn record(&self) -> Result<Event, CudaError> {
        Ok(Event(ffi::record_event(&self.0)?))
    }

    /// Waits for the queued work without sleeping, since waking takes as long as a small kernel.
    pub fn spin(&self) -> Result<(), CudaError> {
        Ok(self.0.spin()?)
    }

    /// Sets every byte of `span`.
    pub fn fill(&self, span: Span<'_>, byte: u8) -> Result<(), CudaError> {
        Ok(ffi::fill(&self.0, span.0, byte)?)
    }

    /// Copies to the start of `to`, and waits.
    pub fn upload(&self, to: Span<'_>, from: &[u8]) -> Result<(), CudaError> {
        Ok(ffi::upload(&self.0, to.0, from)?)
    }

    /// Waits for the queued work, then copies from the start of `from`.
    pub fn download(&self, to: &mut [u8], from: Span<'_>) -> Result<(), CudaError> {
        Ok(ffi::download(&self.0, to, from.0)?)
    }
}
