//! A key in host memory, and the prover that uses it.

use std::sync::Arc;
use std::time::Instant;

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_synth::{Side, Witness};
use group::UncompressedEncoding;
use rayon::prelude::*;

use super::msm::{msm, times_witness, Spread};
use super::ntt::quotient;
use crate::budget::Reservation;
use crate::lease::Leased;
use crate::{
    DeviceError, Group, JobToken, KeyShape, KeySource, LoadRequest, LoadedKey, Placement, Priority,
    ProofPart, Query, QuerySums, StageTimes,
};

pub(super) struct HostKey {
    shape: Arc<KeyShape>,
    h: Vec<G1Affine>,
    l: Vec<G1Affine>,
    a: Vec<G1Affine>,
    b: Option<Vec<G2Affine>>,
    leases: Arc<[Leased<()>; 2]>,
    memory: Reservation,
}

impl HostKey {
    pub fn load(
        leases: Arc<[Leased<()>; 2]>,
        shape: Arc<KeyShape>,
        source: &dyn KeySource,
        request: LoadRequest<'_>,
    ) -> Result<Self, DeviceError> {
        let memory = request.host.take(shape.bytes(request.queries()), 0)?;
        request.token.compute(|| {
            read::<G1Affine>(&shape, source, Query::BG1)?;
            Ok(Self {
                h: read(&shape, source, Query::H)?,
                l: read(&shape, source, Query::L)?,
                a: read(&shape, source, Query::A)?,
                b: request
                    .with_g2
                    .then(|| read(&shape, source, Query::BG2))
                    .transpose()?,
                shape,
                leases,
                memory,
            })
        })
    }

    fn run(
        &self,
        witness: &Witness<Scalar>,
        part: ProofPart,
        token: &JobToken,
        times: &mut StageTimes,
    ) -> Result<QuerySums, DeviceError> {
        let mut last = Instant::now();
        let mut lap = || {
            token
                .check()
                .map(|()| std::mem::replace(&mut last, Instant::now()).elapsed())
        };
        let (mut sums, spread) = (QuerySums::default(), Spread::Pooled);
        if part != ProofPart::Witness {
            let circuit = self.shape.circuit();
            let a = circuit.evaluate(Side::A, witness)?;
            let b = circuit.evaluate(Side::B, witness)?;
            times.rows += lap()?;
            let h = quotient(a, b);
            times.ntt += lap()?;
            // Without bases a multiplication ends quickly.
            sums.c = msm(&h, spread, |i| token.check().is_ok().then(|| &self.h[i]));
            times.msm_h += lap()?;
        }
        if part != ProofPart::Quotient {
            let [l, a, b] = self.shape.witness_densities();
            sums.c += times_witness((&self.l, l), witness, spread, token);
            sums.a = times_witness((&self.a, a), witness, spread, token);
            if let Some(bases) = &self.b {
                sums.b = times_witness((bases, b), witness, spread, token);
            }
            times.msm_witness += lap()?;
        }
        Ok(sums)
    }
}

pub(super) fn read<G: Group + UncompressedEncoding>(
    shape: &KeyShape,
    source: &dyn KeySource,
    query: Query,
) -> Result<Vec<G>, DeviceError> {
    const POINTS_PER_READ: usize = 1 << 12;
    const FLAG_BITS: u8 = 0xe0;
    let mut points = Vec::new();
    points.par_extend(
        (0..shape.points(query))
            .into_par_iter()
            .map(|_| G::identity()),
    );
    let parts = points.par_chunks_mut(POINTS_PER_READ).enumerate();
    parts.try_for_each(|(part, points)| {
        let first = part * POINTS_PER_READ;
        let mut bytes = vec![0; points.len() * query.point_bytes()];
        source.read(query, first, &mut bytes)?;
        let mut encoding = G::Uncompressed::default();
        for (i, bytes) in bytes.chunks(query.point_bytes()).enumerate() {
            encoding.as_mut().copy_from_slice(bytes);
            // "Unchecked" leaves out the subgroup check only; blst does check the curve's equation.
            let point: Option<G> = G::from_uncompressed_unchecked(&encoding).into();
            let index = first + i;
            points[i] = (point.filter(|_| bytes[0] & FLAG_BITS == 0))
                .ok_or(DeviceError::BadPoint { query, index })?;
        }
        Ok::<_, DeviceError>(())
    })?;
    Ok(points)
}

impl LoadedKey for HostKey {
    fn prove(
        &self,
        witnesses: &[&Witness<Scalar>],
        part: ProofPart,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        self.shape.check(witnesses)?;
        let lease = &self.leases[usize::from(token.priority() == Priority::Critical)];
        let mut times = StageTimes::default();
        let one = |witness: &&Witness<Scalar>| {
            let _lease = lease.lease(token)?;
            started();
            token.compute(|| self.run(witness, part, token, &mut times))
        };
        let sums = witnesses.iter().map(one).collect::<Result<_, _>>()?;
        Ok((sums, times))
    }

    fn placement(&self) -> Placement {
        Placement {
            host: self.memory.bytes() as u64,
            ..Placement::default()
        }
    }
}
