//! The resident plan: the whole key stays on the GPU, and the host keeps no copy.

use std::sync::{Arc, Mutex, PoisonError};

use blstrs::{G1Affine, G2Affine, Scalar};
use bytemuck::cast_slice;
use cuzk_ffi::{device_info, BaseOrder, Buffer, CudaError, PackedWitness, Set, Span, Stream};
use cuzk_synth::{RankedSet, Witness};

use super::circuit::DeviceCircuit;
use super::lease::{aligned, copy_in, take, Gpu, Lease, Workspace};
use super::msm::{Msm, PartialSums, Pending, RESULT_BYTES};
use super::plain::{bytes_of, CudaGroup};
use super::points;
use crate::groups::quotient_scales;
use crate::{DeviceError, KeyShape, KeySource, LoadedKey, Query, StageTimes, Sums};

pub(super) struct ResidentKey {
    gpu: Arc<Gpu>,
    shape: Arc<KeyShape>,
    circuit: DeviceCircuit,
    h: Buffer,
    l: WitnessQuery,
    a: WitnessQuery,
    b: WitnessQuery,
    /// Idle places for a witness, one for each caller there has been at once.
    inboxes: Mutex<Vec<Inbox>>,
}

/// A witness is uploaded on a stream of its own, while another caller holds the lease.
struct Inbox {
    stream: Stream,
    buffer: Buffer,
}

/// A query's bases, and the columns that they belong to.
struct WitnessQuery {
    bases: Buffer,
    words: Buffer,
    ranks: Buffer,
}

/// The multiplications of one proof, and the arena that they and the transforms need.
struct Plan {
    h: Msm<G1Affine>,
    wide_g1: Msm<G1Affine>,
    wide_g2: Msm<G2Affine>,
    row_bytes: usize,
    arena_bytes: usize,
}

impl Plan {
    fn new(stream: &Stream, domain_size: usize, wide: usize) -> Result<Self, CudaError> {
        let h = Msm::plan(stream, domain_size - 1)?;
        let (wide_g1, wide_g2) = (Msm::plan(stream, wide)?, Msm::plan(stream, wide)?);
        let row_bytes = domain_size * size_of::<Scalar>();
        // The quotient ends up in the first of three row buffers; H's scratch reuses the others.
        let quotient = aligned(row_bytes) + h.scratch_bytes().max(2 * aligned(row_bytes));
        let scratch = wide_g1.scratch_bytes().max(wide_g2.scratch_bytes());
        let witness = aligned(wide * size_of::<u32>()) + scratch.max(Stream::BIT_SUM_SCRATCH);
        Ok(Self {
            h,
            wide_g1,
            wide_g2,
            row_bytes,
            arena_bytes: RESULT_BYTES + quotient.max(witness),
        })
    }
}

impl ResidentKey {
    pub fn load(
        gpu: Arc<Gpu>,
        shape: Arc<KeyShape>,
        source: &dyn KeySource,
    ) -> Result<Self, DeviceError> {
        reserve(&gpu, &shape)?;
        let ordinal = gpu.ordinal;
        let stream = Stream::new(ordinal)?;
        let bases = |query| points::load(ordinal, source, query, shape.points(query));
        let query = |query, density: &RankedSet| -> Result<_, DeviceError> {
            Ok(WitnessQuery {
                bases: bases(query)?,
                words: copy_in(ordinal, &stream, cast_slice(density.bits().words()))?,
                ranks: copy_in(ordinal, &stream, cast_slice(density.ranks()))?,
            })
        };
        // Checked and dropped, while there is still room for it.
        bases(Query::BG1)?;
        let [l, a, b] = shape.witness_densities();
        Ok(Self {
            circuit: DeviceCircuit::new(ordinal, &stream, shape.circuit())?,
            h: bases(Query::H)?,
            l: query(Query::L, l)?,
            a: query(Query::A, a)?,
            b: query(Query::BG2, b)?,
            inboxes: Mutex::default(),
            gpu,
            shape,
        })
    }

    /// Queues a whole proof and waits for it.
    fn run(
        &self,
        lease: &mut Lease,
        witness: PackedWitness<'_>,
    ) -> Result<(Results, StageTimes), CudaError> {
        let n = self.shape.circuit().domain_size();
        let plan = Plan::new(
            lease.stream(),
            n,
            witness.values.bytes() / size_of::<Scalar>(),
        )?;
        let Workspace {
            stream,
            mut free,
            roots,
        } = lease.workspace::<Scalar>(plan.arena_bytes)?;
        let results = &mut take(&mut free, RESULT_BYTES);

        let start = stream.record()?;
        let l = self
            .l
            .queue(stream, results, &plan.wide_g1, witness, free)?;
        let a = self
            .a
            .queue(stream, results, &plan.wide_g1, witness, free)?;
        let b = self
            .b
            .queue(stream, results, &plan.wide_g2, witness, free)?;
        let after_witness = stream.record()?;

        let rows_a = take(&mut free, plan.row_bytes);
        let scratch = free;
        let [rows_b, spare] = [plan.row_bytes; 2].map(|bytes| take(&mut free, bytes));
        self.circuit.evaluate(stream, witness, [rows_a, rows_b])?;
        let after_rows = stream.record()?;
        let scales = quotient_scales::<Scalar>(n.ilog2());
        let scales = [bytes_of(&scales[..1]), bytes_of(&scales[1..])];
        stream.quotient([rows_a, rows_b, spare], roots, scales)?;
        let after_ntt = stream.record()?;

        // The last coefficient is zero and has no base; reversing its index leaves it last.
        let quotient = rows_a.split_at(plan.row_bytes - size_of::<Scalar>()).0;
        let bases = (self.h.span(), BaseOrder::BitReversed(n.ilog2()));
        let h = plan.h.queue(stream, results, bases, quotient, scratch)?;
        let end = stream.record()?;

        let results = Results {
            a: download(stream, a)?,
            b: download(stream, b)?,
            c: download(stream, l.into_iter().chain([h]))?,
        };
        let times = StageTimes {
            msm_witness: after_witness.since(&start)?,
            rows: after_rows.since(&after_witness)?,
            ntt: after_ntt.since(&after_rows)?,
            msm_h: end.since(&after_ntt)?,
        };
        Ok((results, times))
    }
}

/// Takes the arena before the key is read, and refuses at once what cannot fit.
fn reserve(gpu: &Gpu, shape: &KeyShape) -> Result<(), DeviceError> {
    let mut lease = gpu.lease();
    let arena = Plan::new(lease.stream(), shape.circuit().domain_size(), 0)?.arena_bytes;
    let kept = [Query::H, Query::L, Query::A, Query::BG2];
    let key: usize = kept
        .map(|query| shape.points(query) * query.point_bytes())
        .iter()
        .sum();
    let needed =
        key + DeviceCircuit::bytes(shape.circuit()) + arena.saturating_sub(lease.arena_bytes());
    let free = device_info(gpu.ordinal)?.free_bytes;
    if needed > free {
        return Err(DeviceError::OutOfMemory { needed, free });
    }
    lease.workspace::<Scalar>(arena)?;
    Ok(())
}

struct Results {
    a: Vec<PartialSums<G1Affine>>,
    b: Vec<PartialSums<G2Affine>>,
    c: Vec<PartialSums<G1Affine>>,
}

fn download<'a, G: CudaGroup>(
    stream: &Stream,
    pending: impl IntoIterator<Item = Pending<'a, G>>,
) -> Result<Vec<PartialSums<G>>, CudaError> {
    pending
        .into_iter()
        .map(|sums| sums.download(stream))
        .collect()
}

impl WitnessQuery {
    /// Queues the sum over the witness's ones, and the multiplication over its wide values.
    fn queue<'a, G: CudaGroup>(
        &self,
        stream: &Stream,
        results: &mut Span<'a>,
        msm: &Msm<G>,
        witness: PackedWitness<'_>,
        mut scratch: Span<'_>,
    ) -> Result<[Pending<'a, G>; 2], CudaError> {
        let [bases, words, ranks] = [&self.bases, &self.words, &self.ranks].map(Buffer::span);
        let density = Set { words, ranks };
        let ones = Pending::bit_sum(stream, results, (bases, density), witness.ones, scratch)?;
        let wide = witness.values.bytes() / size_of::<Scalar>();
        let list = take(&mut scratch, wide * size_of::<u32>());
        stream.find_wide_bases(list, witness.wide, density)?;
        let bases = (bases, BaseOrder::Listed(list));
        Ok([
            ones,
            msm.queue(stream, results, bases, witness.values, scratch)?,
        ])
    }
}

impl Inbox {
    fn new(ordinal: u32) -> Result<Self, CudaError> {
        let (stream, buffer) = (Stream::new(ordinal)?, Buffer::new(ordinal, 0)?);
        Ok(Self { stream, buffer })
    }

    fn receive(
        &mut self,
        ordinal: u32,
        witness: &Witness<Scalar>,
    ) -> Result<PackedWitness<'_>, CudaError> {
        let parts: [&[u8]; 4] = [
            cast_slice(witness.ones().words()),
            cast_slice(witness.wide().bits().words()),
            cast_slice(witness.wide().ranks()),
            bytes_of(witness.wide_values()),
        ];
        let bytes: usize = parts.iter().map(|part| aligned(part.len())).sum();
        if self.buffer.span().bytes() < bytes {
            // Witnesses of one circuit differ a little in how many of their values are bits.
            self.buffer = Buffer::new(ordinal, bytes + bytes / 64)?;
        }
        let mut free = self.buffer.span();
        let spans = parts.map(|part| take(&mut free, part.len()));
        for (span, part) in spans.into_iter().zip(parts) {
            self.stream.upload(span, part)?;
        }
        let [ones, words, ranks, values] = spans;
        let wide = Set { words, ranks };
        Ok(PackedWitness { ones, wide, values })
    }
}

impl LoadedKey for ResidentKey {
    fn prove(&self, witness: &Witness<Scalar>) -> Result<(Sums, StageTimes), DeviceError> {
        self.shape.circuit().check_shape(witness)?;
        let inboxes = || self.inboxes.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = inboxes().pop();
        let mut inbox = idle.map_or_else(|| Inbox::new(self.gpu.ordinal), Ok)?;
        let witness = inbox.receive(self.gpu.ordinal, witness)?;
        let (results, times) = self.run(&mut self.gpu.lease(), witness)?;
        inboxes().push(inbox);
        let sums = Sums {
            a: results.a.into_iter().map(PartialSums::total).sum(),
            b: results.b.into_iter().map(PartialSums::total).sum(),
            c: results.c.into_iter().map(PartialSums::total).sum(),
        };
        Ok((sums, times))
    }
}
