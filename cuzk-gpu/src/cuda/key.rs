//! A key for a GPU. What fits stays on it; the rest is pinned or, failing that, left in its file.

use std::sync::{Arc, Mutex};

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{Buffer, CudaError, PinnedBuffer};
use cuzk_synth::Witness;
use rayon::prelude::*;

use super::circuit::DeviceCircuit;
use super::gpu::{copy_in, Gpu, SMALL_ARENA};
use super::loading::{self, Store};
use super::run;
use super::schedule::Cut;
use super::session::Caller;
use super::shared::Shared;
use crate::budget::Reservation;
use crate::{
    DeviceError, JobToken, KeyShape, KeySource, LoadRequest, LoadedKey, Placement, ProofPart,
    Query, QuerySums, StageTimes,
};

pub(super) struct CudaKey {
    pub gpu: Arc<Gpu>,
    pub shape: Arc<KeyShape>,
    pub source: Arc<dyn KeySource>,
    pub circuit: DeviceCircuit,
    /// The words and the ranks of the densities of L, A and B.
    pub densities: Vec<[Buffer; 2]>,
    pub cut: Cut,
    /// One for each piece of the cut.
    pub stores: Vec<Vec<Store>>,
    /// What pieces pass through on their way from the file.
    pub staging: Option<Mutex<PinnedBuffer>>,
    /// Whether its proofs fit the express lane.
    pub is_small: bool,
    placement: Placement,
    _memory: [Reservation; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    Device,
    Pinned,
    File,
}

/// Where each piece goes, and the memory that was taken for it.
struct Plan {
    cut: Cut,
    tiers: [Vec<Tier>; 4],
    placement: Placement,
    arena_bytes: usize,
    memory: [Reservation; 2],
}

impl Plan {
    fn choose(gpu: &Gpu, shape: &KeyShape, request: LoadRequest<'_>) -> Result<Self, DeviceError> {
        let take = |cut, may_stream| {
            Self::take(
                gpu,
                shape,
                cut,
                LoadRequest {
                    may_stream,
                    ..request
                },
            )
        };
        match take(Cut::whole(shape, request.queries()), false) {
            Err(DeviceError::OutOfMemory { .. }) => take(
                Cut::for_streaming(shape, request.queries()),
                request.may_stream,
            ),
            outcome => outcome,
        }
    }

    fn take(
        gpu: &Gpu,
        shape: &KeyShape,
        cut: Cut,
        request: LoadRequest<'_>,
    ) -> Result<Self, DeviceError> {
        let arena_bytes = cut.arena_bytes(&gpu.planner, shape)?;
        let densities = 3 * shape.circuit().columns().div_ceil(64) * 12;
        let fixed = DeviceCircuit::bytes(shape.circuit()) + densities;
        let spoken_for = fixed
            + arena_bytes.saturating_sub(gpu.arena_bytes())
            + Gpu::reserve_for_others(request.token);
        // A piece's worth stays free on the device, and two on the host, so that the next key finds
        // room for its matrices and its staging buffer without evicting this one.
        let device_room = match request.may_stream {
            true => gpu
                .budget
                .free()
                .saturating_sub(spoken_for + cut.slot_bytes),
            false => usize::MAX,
        };
        let host_room = request.host.free().saturating_sub(2 * cut.slot_bytes);
        let (tiers, placement) = distribute(&cut, device_room, host_room);
        let staging = if placement.file > 0 {
            cut.slot_bytes
        } else {
            0
        };
        let host = request.host.take(placement.host as usize + staging, 0)?;
        let device = gpu.take(
            fixed + placement.device as usize,
            arena_bytes,
            request.token,
        )?;
        Ok(Self {
            cut,
            tiers,
            placement,
            arena_bytes,
            memory: [device, host],
        })
    }
}

pub(super) fn placement(
    gpu: &Gpu,
    shape: &KeyShape,
    request: LoadRequest<'_>,
) -> Result<Placement, DeviceError> {
    Ok(Plan::choose(gpu, shape, request)?.placement)
}

/// H's pieces have the most work to hide their crossing behind, so they are the last to get the
/// device. They are also used most often, so they are the first to be pinned.
fn distribute(cut: &Cut, device_room: usize, host_room: usize) -> ([Vec<Tier>; 4], Placement) {
    let mut tiers = cut
        .pieces
        .each_ref()
        .map(|pieces| vec![Tier::File; pieces.len()]);
    let mut fill = |tier, sections: [usize; 4], room: usize| {
        let mut placed = 0;
        for section in sections {
            for (bytes, place) in cut.piece_bytes(section).zip(&mut tiers[section]) {
                if *place == Tier::File && bytes <= room - placed {
                    (*place, placed) = (tier, placed + bytes);
                }
            }
        }
        placed as u64
    };
    let placement = Placement {
        device: fill(Tier::Device, [3, 2, 1, 0], device_room),
        host: fill(Tier::Pinned, [0, 1, 2, 3], host_room),
        file: fill(Tier::File, [0, 1, 2, 3], usize::MAX),
    };
    (tiers, placement)
}

impl CudaKey {
    pub fn load(
        gpu: Arc<Gpu>,
        shape: Arc<KeyShape>,
        source: Arc<dyn KeySource>,
        request: LoadRequest<'_>,
    ) -> Result<Self, DeviceError> {
        let plan = Plan::choose(&gpu, &shape, request)?;
        let (ordinal, cut) = (gpu.ordinal, plan.cut);
        let allocate = |(bytes, tier): (usize, Tier)| match tier {
            Tier::Device => Buffer::new(ordinal, bytes).map(Store::Device),
            Tier::Pinned => PinnedBuffer::new(ordinal, bytes).map(Store::Pinned),
            Tier::File => Ok(Store::File),
        };
        let section = |(section, tiers): (usize, Vec<Tier>)| {
            let pieces: Vec<_> = cut.piece_bytes(section).zip(tiers).collect();
            request
                .token
                .compute(|| pieces.into_par_iter().map(allocate).collect())
        };
        let stores = plan.tiers.into_iter().enumerate().map(section);
        let mut stores: Vec<Vec<Store>> = stores.collect::<Result<_, CudaError>>()?;

        let sections = Query::PROVING.into_iter().zip(&cut.pieces).zip(&mut stores);
        let pieces = sections.flat_map(|((query, pieces), stores)| {
            pieces
                .iter()
                .zip(stores)
                .map(move |(piece, store)| (query, piece.points.clone(), store))
        });
        let only_checked = (Query::BG1, 0..shape.points(Query::BG1), &mut Store::File);
        loading::fill(ordinal, &*source, pieces.chain([only_checked]))?;

        let copy = |bytes: &[u8]| copy_in(ordinal, &gpu.planner, bytes);
        let densities = shape.witness_densities().into_iter();
        let densities = densities.map(|set| {
            Ok([
                copy(cast_slice(set.bits().words()))?,
                copy(cast_slice(set.ranks()))?,
            ])
        });
        let staging = (plan.placement.file > 0).then(|| PinnedBuffer::new(ordinal, cut.slot_bytes));
        Ok(Self {
            circuit: DeviceCircuit::new(ordinal, &gpu.planner, shape.circuit())?,
            densities: densities.collect::<Result<_, CudaError>>()?,
            staging: staging.transpose()?.map(Mutex::new),
            is_small: plan.arena_bytes <= SMALL_ARENA,
            placement: plan.placement,
            _memory: plan.memory,
            cut,
            stores,
            source,
            shape,
            gpu,
        })
    }
}

impl LoadedKey for CudaKey {
    fn prove(
        &self,
        witnesses: &[&Witness<Scalar>],
        part: ProofPart,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        self.shape.check(witnesses)?;
        let caller = Caller {
            key: self,
            token,
            started,
        };
        let (mut sums, mut times) = (Vec::new(), StageTimes::default());
        while let rest @ [first, ..] = &witnesses[sums.len()..] {
            let shared = match part {
                ProofPart::Witness => Shared::plan(caller, rest)?,
                _ => None,
            };
            let (more, spent) =
                shared.map_or_else(|| run::prove(caller, first, part), Shared::run)?;
            sums.extend(more);
            times += spent;
        }
        Ok((sums, times))
    }

    fn placement(&self) -> Placement {
        self.placement
    }
}
