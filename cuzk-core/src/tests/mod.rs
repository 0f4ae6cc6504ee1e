//! The engine on host devices, with injected delays and faults.

mod batching;
mod card;
mod derived;
mod faults;
#[cfg(feature = "filecoin")]
mod files;
mod harness;
mod keys;
mod order;
mod placement;
#[cfg(feature = "filecoin")]
mod post_first;
mod prover;
mod random;
mod shared_gpus;
mod timing;

use std::sync::atomic::Ordering::SeqCst;

use self::card::{GIB, MIB};
use self::harness::{circuit, Harness};
use crate::Priority::{Critical, High, Low, Normal};
use crate::{Config, Error, ErrorKind, Placement, Prover, Stage};

/// Where the prover's key is on a device, if it is loaded there.
fn placement(prover: &Prover, device: usize) -> Option<Placement> {
    let copy = prover.circuit.copy(&prover.circuit.key()?, device)?;
    Some(copy.on_device.placement())
}

fn in_service(harness: &Harness) -> Vec<bool> {
    let devices = harness.engine.status().devices;
    devices
        .iter()
        .map(|device| device.fault.is_none())
        .collect()
}
