//! Where a job's witnesses come from, and the host memory that they take.

use std::sync::Arc;

use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{Device, KeyShape, QuerySums};
use cuzk_synth::Witness;

use crate::Error;

pub(crate) type ProofResult = Result<Proof<Bls12>, Error>;

/// A witness, and the public inputs that its proof must verify for.
pub(crate) type WitnessAndInputs = (Arc<Witness<Scalar>>, Vec<Scalar>);

pub(crate) type BlindingSeed = [u8; 32];

type ComputeWitness =
    dyn Fn(usize, Option<Witness<Scalar>>) -> Result<WitnessAndInputs, Error> + Send + Sync;

/// Gives the witness of the partition with an index. It may reuse the memory of the old witness that
/// it is given. It is asked again when a partition is retried.
#[derive(Clone)]
pub(crate) struct WitnessSource {
    pub(super) compute: Arc<ComputeWitness>,
    /// Whether each witness is a statement of its own that the source keeps. A bad one then does not
    /// end the others, and dropping one frees no memory.
    pub(super) is_kept: bool,
    pub copies: WitnessCopies,
    /// For each partition, what its blinding follows from. Without them it is the operating system's.
    pub blinding_seeds: Option<Arc<[BlindingSeed]>>,
}

/// How often a witness's wide values are in host memory while it is computed.
#[derive(Clone, Copy)]
pub(crate) enum WitnessCopies {
    /// They are written in place.
    #[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
    One,
    /// They are joined from traces.
    Two,
}

impl WitnessSource {
    /// A source for the partitions of one statement, which computes a witness anew whenever it is asked.
    pub fn repeatable(
        compute: impl Fn(usize, Option<Witness<Scalar>>) -> Result<WitnessAndInputs, Error>
            + Send
            + Sync
            + 'static,
    ) -> Self {
        Self {
            compute: Arc::new(compute),
            is_kept: false,
            copies: WitnessCopies::Two,
            blinding_seeds: None,
        }
    }

    /// A source of unrelated witnesses, each of which it can compute only once, and so keeps.
    pub fn kept(
        compute: impl Fn(usize) -> Result<WitnessAndInputs, Error> + Send + Sync + 'static,
    ) -> Self {
        Self {
            is_kept: true,
            ..Self::repeatable(move |index, _| compute(index))
        }
    }
}

/// The host memory that a group of `partitions` needs. Each partition needs its witness. Each of the
/// `workers` that it gets also needs the traces that it makes a witness from, and a device's buffers.
pub(crate) fn group_bytes<'a>(
    shape: &KeyShape,
    partitions: usize,
    copies: WitnessCopies,
    workers: usize,
    devices: impl Iterator<Item = &'a dyn Device>,
) -> usize {
    let most_wide = shape.most_wide();
    let bytes_with = |wide| Witness::<Scalar>::bytes_for(shape.circuit().columns(), wide);
    let traces = match copies {
        WitnessCopies::One => bytes_with(0),
        WitnessCopies::Two => bytes_with(most_wide),
    };
    let buffers = devices.map(|device| device.host_bytes_per_proof(shape, most_wide));
    let per_worker = traces + buffers.max().unwrap_or(0);
    partitions * bytes_with(most_wide) + partitions.min(workers) * per_worker
}

/// The results of some of a witness's MSMs, and the device that computed them.
#[derive(Clone, Copy)]
pub(crate) struct DeviceSums {
    pub sums: QuerySums,
    pub device: usize,
}

/// A partition's witness, and the results of those of its MSMs that have run.
#[derive(Clone)]
pub(crate) struct PartialProof {
    pub partition: usize,
    pub witness: Arc<Witness<Scalar>>,
    pub inputs: Vec<Scalar>,
    /// The MSM over the H query.
    pub quotient: Option<DeviceSums>,
    /// The MSMs over the L, A and B queries.
    pub witness_sums: Option<DeviceSums>,
}

impl PartialProof {
    pub fn parts(&self) -> impl Iterator<Item = &DeviceSums> {
        self.quotient.iter().chain(&self.witness_sums)
    }
}
