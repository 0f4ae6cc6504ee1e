//! supraseal-c2's proving alone, on rows that are already evaluated and pinned.
//!
//! All partitions' rows would not fit in 128 GiB, so it proves one partition's that many times.

use std::ffi::c_void;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{anyhow, ensure, Result};
use bellperson::groth16::{prepare_verifying_key, verify_proof, Proof, VerifyingKey};
use blstrs::{Bls12, G1Affine, G2Affine, Scalar};
use cuzk_core::filecoin::{CircuitId, Request};
use cuzk_synth::{BitVec, RankedSet, Side};
use ff::Field;
use rand::rngs::OsRng;
use rayon::prelude::*;
use supraseal_c2::{generate_groth16_proofs, Assignment, SRS};

extern "C" {
    fn cudaHostRegister(address: *const c_void, bytes: usize, flags: u32) -> i32;
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RawProof(G1Affine, G2Affine, G1Affine);

/// The values stay allocated until the program ends, as pinned memory must.
fn pinned(values: Vec<Scalar>) -> Result<&'static [Scalar]> {
    let values = values.leak();
    // SAFETY: the range is one allocation, which is never freed.
    let code = unsafe { cudaHostRegister(values.as_ptr().cast(), size_of_val(values), 0) };
    ensure!(code == 0, "pinning failed with code {code}");
    Ok(values)
}

fn part(density: &RankedSet, columns: std::ops::Range<usize>) -> RankedSet {
    let mut bits = BitVec::default();
    columns.for_each(|column| bits.push(density.bits().get(column).into(), 1));
    RankedSet::new(bits)
}

pub fn seconds_per_proof(id: CircuitId, key: PathBuf) -> Result<f64> {
    let verifying = VerifyingKey::<Bls12>::read(BufReader::new(File::open(&key)?))?;
    let loading = std::thread::spawn(|| SRS::try_new(key, false).map_err(String::from));
    let (circuit, claim) = (id.compile()?, Request::sample(id, 0).check()?);
    let witness = claim.witness(0)?;
    let values = pinned(
        (0..circuit.columns())
            .into_par_iter()
            .map(|c| witness.value(c))
            .collect(),
    )?;
    let (inputs, aux) = values.split_at(circuit.inputs());
    let rows = |side| pinned(circuit.evaluate(side, &witness)?);
    let (a, b, c) = (rows(Side::A)?, rows(Side::B)?, rows(Side::C)?);
    let (in_a, in_b) = (circuit.density(Side::A), circuit.density(Side::B));
    let b_inputs = part(&in_b, 0..inputs.len());
    let [a_aux, b_aux] = [in_a, in_b].map(|density| part(&density, inputs.len()..values.len()));
    let srs = loading
        .join()
        .map_err(|_| anyhow!("loading the key panicked"))?;
    let srs = srs.map_err(|error| anyhow!("supraseal-c2 cannot load the key: {error}"))?;

    let assignment = |_| Assignment {
        a_aux_density: a_aux.bits().words().as_ptr().cast(),
        a_aux_bit_len: aux.len(),
        a_aux_popcount: a_aux.count(),
        b_inp_density: b_inputs.bits().words().as_ptr().cast(),
        b_inp_bit_len: inputs.len(),
        b_inp_popcount: b_inputs.count(),
        b_aux_density: b_aux.bits().words().as_ptr().cast(),
        b_aux_bit_len: aux.len(),
        b_aux_popcount: b_aux.count(),
        a: a.as_ptr(),
        b: b.as_ptr(),
        c: c.as_ptr(),
        abc_size: circuit.rows(),
        inp_assignment_data: inputs.as_ptr(),
        inp_assignment_size: inputs.len(),
        aux_assignment_data: aux.as_ptr(),
        aux_assignment_size: aux.len(),
    };
    let (verifying, public) = (prepare_verifying_key(&verifying), claim.public_inputs(0)?);
    let prove = |count: usize| {
        let assignments: Vec<_> = (0..count).map(assignment).collect();
        let random = || {
            (0..count)
                .map(|_| Scalar::random(OsRng))
                .collect::<Vec<_>>()
        };
        let mut proofs = vec![RawProof::default(); count];
        let start = Instant::now();
        generate_groth16_proofs(&assignments, &random(), &random(), &mut proofs, &srs);
        let seconds = start.elapsed().as_secs_f64();
        for RawProof(a, b, c) in proofs {
            let valid = verify_proof(&verifying, &Proof { a, b, c }, &public)?;
            ensure!(valid, "a proof from supraseal-c2 does not verify");
        }
        Ok(seconds)
    };
    // The first call also pays for setting up the device.
    prove(1)?;
    prove(claim.partitions())
}
