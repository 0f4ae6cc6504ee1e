//! What any work with a key has while it holds a lane, and the results that it leaves.

use blstrs::{G1Affine, G2Affine};
use cuzk_ffi::{ColumnRange, CudaError, Curve, DeviceSlice, Stream, TwiddleMatrices};

use super::circuit::DeviceCircuit;
use super::lane::locate;
use super::memory::SpillBuffer;
use super::msm::PartialSums;
use super::plain::curve_of;
use super::prefetch::BaseSource;
use super::queue::KernelQueue;
use crate::plan::{MsmStep, Region};
use crate::{DeviceError, Query, QuerySums, StageTimes};

pub(super) struct ProveContext<'a> {
    pub queue: KernelQueue<'a>,
    /// The stream for uploads that run beside the queue's kernels.
    pub uploads: &'a Stream,
    pub circuit: &'a DeviceCircuit,
    pub bases: BaseSource<'a>,
    pub roots: DeviceSlice<'a>,
    pub twiddle_matrices: Option<&'a TwiddleMatrices>,
    /// The pinned memory for the part of a spilled vector that the arena has no room for.
    pub spill: &'a mut SpillBuffer,
    pub results: Vec<PendingSums<'a>>,
}

/// Jacobian points that kernels will have written. All are read at the end, so that nothing waits.
pub(super) struct PendingSums<'a> {
    /// The witness's position among those of the call.
    pub witness: usize,
    pub query: Query,
    pub points: DeviceSlice<'a>,
    /// The power of two that each point is multiplied by.
    pub shifts: Vec<u32>,
}

/// One witness's sums, before the doublings that the host does after the lease has ended.
#[derive(Default)]
pub(super) struct UnfinishedSums {
    a: PartialSums<G1Affine>,
    b: PartialSums<G2Affine>,
    c: PartialSums<G1Affine>,
}

impl UnfinishedSums {
    pub fn finish(self) -> QuerySums {
        QuerySums {
            a: self.a.total(),
            b: self.b.total(),
            c: self.c.total(),
        }
    }
}

impl<'a> ProveContext<'a> {
    /// The memory of a plan's region.
    pub fn locate(&self, region: Region) -> Result<DeviceSlice<'a>, CudaError> {
        locate(self.bases.arena, region)
    }

    /// The kernels' name for a query's bases, in the form that they have now.
    pub fn curve(&self, query: Query) -> Curve {
        curve_of(query, self.bases.storage.form)
    }

    /// The columns of one of a query's steps.
    pub fn columns(&self, query: Query, step: &MsmStep) -> ColumnRange<'a> {
        ColumnRange {
            density: self.circuit.density(query),
            words: step.words.clone(),
            first_base: step.points.start,
        }
    }

    /// Waits for all kernels, and reads the results of this many witnesses.
    pub fn collect(
        mut self,
        witnesses: usize,
    ) -> Result<(Vec<UnfinishedSums>, StageTimes), DeviceError> {
        let times = self.queue.finish()?;
        let stream = self.queue.stream;
        let mut all: Vec<UnfinishedSums> = (0..witnesses).map(|_| Default::default()).collect();
        for PendingSums {
            witness,
            query,
            points,
            shifts,
        } in &self.results
        {
            let sums = &mut all[*witness];
            match query {
                Query::A => sums.a.download(stream, *points, shifts)?,
                Query::BG1 | Query::BG2 => sums.b.download(stream, *points, shifts)?,
                Query::H | Query::L => sums.c.download(stream, *points, shifts)?,
            }
        }
        Ok((all, times))
    }
}
