//! Devices, streams, events and memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Mutex;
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

/// The bytes of a device's memory that no process has taken. This query stalls every stream too.
pub fn free_memory(device: u32) -> Result<usize, CudaError> {
    Ok(ffi::free_memory(device as i32)?)
}

/// Gives each thread a stack of at least `bytes` now. Otherwise the driver would take that memory
/// when a kernel first needs it, and it may be gone by then.
pub fn reserve_stacks(device: u32, bytes: usize) -> Result<(), CudaError> {
    Ok(ffi::reserve_stacks(device as i32, bytes)?)
}

/// A device's PCI address, like `0000:19:00.0`. This creates no context.
pub fn pci_address(device: u32) -> Result<String, CudaError> {
    Ok(ffi::pci_address(device as i32)?)
}

/// Runs `open`. If that fails, the context that it made on the device is ended, which frees the hundreds
/// of megabytes that a context takes. One that this process had before stays.
///
/// `open` must not leave any buffer, stream or event behind when it fails.
pub fn open_or_leave<T, E>(device: u32, open: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    static OPENING: Mutex<()> = Mutex::new(());
    let _alone = OPENING.lock();
    let had_context = ffi::has_context(device as i32);
    open().inspect_err(|_| {
        if !had_context {
            // A context that cannot even be selected has not been made.
            let _ = ffi::end_context(device as i32);
        }
    })
}

/// Whether this process has a context on a device.
pub fn has_context(device: u32) -> bool {
    ffi::has_context(device as i32)
}

/// Gives all later launches on a device the occupancy and the cache that they would have if a block could
/// take only this much shared memory.
pub fn imitate_shared_memory(device: u32, bytes: usize) -> Result<(), CudaError> {
    Ok(ffi::imitate_shared_memory(device as i32, bytes)?)
}

/// Device memory. Dropping it waits for the device, so queued work never outlives it.
pub struct DeviceBuffer {
    memory: UniquePtr<ffi::Memory>,
    bytes: usize,
}

impl DeviceBuffer {
    /// Allocates `bytes` of undefined content.
    pub fn new(device: u32, bytes: usize) -> Result<Self, CudaError> {
        let memory = ffi::allocate(device as i32, bytes.max(1))?;
        Ok(Self { memory, bytes })
    }

    /// All of it.
    pub fn slice(&self) -> DeviceSlice<'_> {
        let address = self.memory.address();
        let bytes = self.bytes;
        DeviceSlice(ffi::Region { address, bytes }, PhantomData)
    }
}

/// A part of a [`DeviceBuffer`].
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceSlice<'a>(pub(crate) ffi::Region, PhantomData<&'a DeviceBuffer>);

impl DeviceSlice<'_> {
    /// The device's address of its first byte, for other CUDA code.
    pub fn address(self) -> usize {
        self.0.address
    }

    /// The length in bytes.
    pub fn bytes(self) -> usize {
        self.0.bytes
    }

    /// The bytes in `range`, which must exist.
    pub fn get(self, range: Range<usize>) -> Result<Self, CudaError> {
        if range.start > range.end || range.end > self.0.bytes {
            let bytes = self.0.bytes;
            let message = format!("taking bytes {range:?} of a device slice that has {bytes}");
            return Err(CudaError::wrong_call(message));
        }
        let address = self.0.address + range.start;
        let bytes = range.len();
        Ok(Self(ffi::Region { address, bytes }, PhantomData))
    }

    /// The elements `range`, which must exist, of an array of `size`-byte elements.
    pub fn elements(self, range: Range<usize>, size: usize) -> Result<Self, CudaError> {
        self.get(range.start.saturating_mul(size)..range.end.saturating_mul(size))
    }

    /// The first `bytes`, which must exist, and the rest.
    pub fn split_at(self, bytes: usize) -> Result<(Self, Self), CudaError> {
        Ok((self.get(0..bytes)?, self.get(bytes..self.0.bytes)?))
    }
}

/// Page-locked host memory, which every device copies several times faster than ordinary memory.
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
    /// Waits until the stream has come this far, and sleeps unless that is imminent.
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

    /// Sets every byte of `slice`.
    pub fn fill(&self, slice: DeviceSlice<'_>, byte: u8) -> Result<(), CudaError> {
        Ok(ffi::fill(&self.0, slice.0, byte)?)
    }

    /// Copies within the device, to the start of `to`.
    pub fn copy(&self, to: DeviceSlice<'_>, from: DeviceSlice<'_>) -> Result<(), CudaError> {
        Ok(ffi::copy_on_device(&self.0, to.0, from.0)?)
    }

    /// Copies to the start of `to`, and waits.
    pub fn upload(&self, to: DeviceSlice<'_>, from: &[u8]) -> Result<(), CudaError> {
        Ok(ffi::upload(&self.0, to.0, from)?)
    }

    /// Waits for the queued work, then reads the 32 bits at the start of `from`.
    pub fn download_word(&self, from: DeviceSlice<'_>) -> Result<u32, CudaError> {
        let mut bytes = [0; size_of::<u32>()];
        self.download(&mut bytes, from)?;
        Ok(u32::from_le_bytes(bytes))
    }

    /// Waits for the queued work, then copies from the start of `from`.
    pub fn download(&self, to: &mut [u8], from: DeviceSlice<'_>) -> Result<(), CudaError> {
        Ok(ffi::download(&self.0, to, from.0)?)
    }
}
