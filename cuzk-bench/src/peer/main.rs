//! The GPU peers, in a program of their own so that they share no memory or state with cuzk.
//!
//! `unsafe` is needed because both take raw pointers.

#![allow(unsafe_code)]

mod supraseal;

use std::path::PathBuf;

use anyhow::{ensure, Result};
use clap::Parser;
use cuzk_bench::msm;
use cuzk_core::filecoin::CircuitId;
use group::Group;
use pasta_curves::pallas;
// Their libraries hold what `pallas.cu` calls.
use {semolina as _, sppark as _};

extern "C" {
    fn sppark_pallas_msm(
        out: *mut pallas::Point,
        bases: *const pallas::Affine,
        scalars: *const pallas::Scalar,
        count: usize,
    ) -> i32;
}

/// Each prints its result as JSON.
#[derive(Parser)]
enum Peer {
    /// Time supraseal-c2 on all partitions of a proof
    Supraseal { circuit: CircuitId, key: PathBuf },
    /// Time sppark on the Pallas problem of 2^LOG_SIZE terms
    Sppark { log_size: u32 },
}

fn sppark_msm(bases: &[pallas::Affine], scalars: &[pallas::Scalar]) -> Result<pallas::Point> {
    let (mut sum, count) = (pallas::Point::identity(), bases.len().min(scalars.len()));
    // SAFETY: both slices hold `count` values, and with `repr-c` the layouts are sppark's.
    let code = unsafe { sppark_pallas_msm(&mut sum, bases.as_ptr(), scalars.as_ptr(), count) };
    ensure!(code == 0, "sppark failed with code {code}");
    Ok(sum)
}

fn main() -> Result<()> {
    let seconds = match Peer::parse() {
        Peer::Supraseal { circuit, key } => supraseal::seconds_per_proof(circuit, key)?,
        Peer::Sppark { log_size } => msm::seconds(log_size, sppark_msm)?,
    };
    println!("{}", serde_json::json!({ "seconds": seconds }));
    Ok(())
}
