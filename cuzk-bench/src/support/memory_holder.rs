//! Another process that holds most of a GPU's memory.
//!
//! This imitates a smaller card, or a program that shares the GPU. A cap in the engine's own
//! configuration would do neither: it hides the CUDA context, and no allocation ever fails under it.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{bail, ensure, Context, Result};
use bytesize::ByteSize;
use cuzk_core::DeviceChoice;
use serde::{Deserialize, Serialize};

use cuda::free_bytes;
pub use cuda::{gpu_count, hold};

/// The allocator's granularity keeps the free memory from being met exactly.
const TOLERANCE: u64 = 16 << 20;

/// A GPU's memory once the holder has taken its share.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MemoryLeft {
    pub free_bytes: u64,
    /// What all processes have, the holder included.
    pub taken_bytes: u64,
}

/// The process. It ends when this is dropped, and also when its parent is killed.
pub struct MemoryHolder {
    child: Child,
    pub left: MemoryLeft,
}

impl MemoryHolder {
    /// Returns once the process has taken all of a GPU's free memory but `leave` bytes.
    pub fn start(ordinal: u32, leave: u64) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["hold-memory", &ordinal.to_string(), &leave.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let report = child.stdout.take().context("the process has no output")?;
        let line = BufReader::new(report).lines().next();
        let Some(Ok(line)) = line else {
            let status = child.wait()?;
            bail!("the process that was to hold the GPU's memory ended with {status}");
        };
        let left = serde_json::from_str(&line)?;
        let holder = Self { child, left };
        ensure!(
            left.free_bytes.abs_diff(leave) <= TOLERANCE,
            "{} of cuda:{ordinal} were to be left free, but {} are",
            ByteSize(leave),
            ByteSize(left.free_bytes)
        );
        Ok(holder)
    }
}

impl Drop for MemoryHolder {
    fn drop(&mut self) {
        // Waiting closes the child's standard input first, which tells it to end.
        let _ = self.child.wait();
    }
}

/// A GPU of which only a smaller card's memory is left for this process.
pub struct ImitatedCard {
    ordinal: u32,
    /// What the next holder is to leave free.
    leave: Cell<u64>,
    holder: RefCell<Option<MemoryHolder>>,
    at_start: OnceCell<MemoryLeft>,
}

impl ImitatedCard {
    pub fn new(device: DeviceChoice, free_bytes: u64) -> Result<Self> {
        Ok(Self {
            ordinal: only_gpu(device, "imitating a card")?,
            leave: Cell::new(free_bytes),
            holder: RefCell::default(),
            at_start: OnceCell::new(),
        })
    }

    /// Takes what the smaller card would not have, and returns [`Self::at_start`]. The first call
    /// must come before this process has a CUDA context.
    pub fn imitate(&self) -> Result<MemoryLeft> {
        let holder = match self.holder.take() {
            Some(holder) => holder,
            None => MemoryHolder::start(self.ordinal, self.leave.get())?,
        };
        let at_start = *self.at_start.get_or_init(|| holder.left);
        self.holder.replace(Some(holder));
        Ok(at_start)
    }

    /// Frees the whole GPU until the next call of [`Self::imitate`].
    pub fn release(&self) -> Result<()> {
        if let Some(holder) = self.holder.take() {
            // This process has a context by now, whose memory must go on counting against the card.
            self.leave.set(free_bytes(self.ordinal)?);
            drop(holder);
        }
        Ok(())
    }

    /// The GPU's memory before this process had any of it.
    pub fn at_start(&self) -> Option<MemoryLeft> {
        self.at_start.get().copied()
    }
}

/// The ordinal of the one GPU that a choice names. No CUDA context is created.
pub fn only_gpu(device: DeviceChoice, purpose: &str) -> Result<u32> {
    match (device, gpu_count()) {
        (DeviceChoice::Cpu, _) | (_, 0) => bail!("{purpose} needs a GPU"),
        (DeviceChoice::Cuda(ordinal), _) => Ok(ordinal),
        (DeviceChoice::Pci(address), _) => Ok(cuzk_gpu::gpu_at(address)?),
        (_, 1) => Ok(0),
        (_, count) => bail!("{purpose} needs one of the {count} GPUs: give --device cuda:N"),
    }
}

#[cfg(feature = "cuda")]
mod cuda {
    use anyhow::Result;
    use cuzk_ffi::DeviceBuffer;

    use super::MemoryLeft;

    /// A few large blocks take most of the memory quickly. The driver allocates in units of 2 MiB.
    const BLOCK_BYTES: [usize; 5] = [16 << 30, 2 << 30, 256 << 20, 32 << 20, 2 << 20];

    pub fn gpu_count() -> u32 {
        cuzk_ffi::device_count().unwrap_or(0)
    }

    /// This creates the process's CUDA context if it has none.
    pub fn free_bytes(ordinal: u32) -> Result<u64> {
        Ok(cuzk_ffi::free_memory(ordinal)? as u64)
    }

    /// The holder's own side. Takes the memory, prints what is left, and holds it until its
    /// standard input is closed.
    pub fn hold(ordinal: u32, leave: u64) -> Result<()> {
        let mut blocks = Vec::new();
        for bytes in BLOCK_BYTES {
            while free_bytes(ordinal)?.saturating_sub(bytes as u64) >= leave.max(1) {
                let Ok(block) = DeviceBuffer::new(ordinal, bytes) else {
                    break;
                };
                blocks.push(block);
            }
        }
        let memory = cuzk_ffi::device_info(ordinal)?;
        let left = MemoryLeft {
            free_bytes: memory.free_bytes as u64,
            taken_bytes: (memory.total_bytes - memory.free_bytes) as u64,
        };
        println!("{}", serde_json::to_string(&left)?);
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
        Ok(())
    }
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    use anyhow::{bail, Result};

    const NOT_BUILT: &str = "this program was built without the `cuda` feature";

    pub fn gpu_count() -> u32 {
        0
    }

    pub fn free_bytes(_ordinal: u32) -> Result<u64> {
        bail!(NOT_BUILT)
    }

    pub fn hold(_ordinal: u32, _leave: u64) -> Result<()> {
        bail!(NOT_BUILT)
    }
}
