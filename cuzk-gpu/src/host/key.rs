//! A key in host memory, and the prover that uses it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_synth::{Side, Witness};
use ff::Field;
use rayon::prelude::*;

use crate::device::budget::Reservation;
use crate::device::lease::Leased;
use crate::math::msm::{msm, times_witness, Parallelism};
use crate::math::ntt::{derived_scalars, quotient};
use crate::math::points::read_query;
use crate::{
    DeviceError, JobToken, KeyForm, KeyLayout, KeyShape, LoadRequest, LoadedKey, Placement,
    Priority, ProofPart, Query, QuerySums, StageTimes,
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
        request: LoadRequest<'_>,
    ) -> Result<Self, DeviceError> {
        let (shape, source) = (request.shape.clone(), &**request.source);
        let memory = request.host.reserve(request.dimensions.bytes())?;
        request.token.compute(|| {
            read_query::<G1Affine>(&shape, source, Query::BG1)?;
            Ok(Self {
                h: read_query(&shape, source, Query::H)?,
                l: read_query(&shape, source, Query::L)?,
                a: read_query(&shape, source, Query::A)?,
                b: (!request.dimensions.chunks[Query::BG2].is_empty())
                    .then(|| read_query(&shape, source, Query::BG2))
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
        let mut sums = QuerySums::default();
        let parallelism = Parallelism::Pooled;
        if part != ProofPart::Witness {
            let circuit = self.shape.circuit();
            let mut a = circuit.evaluate(Side::A, witness)?;
            let mut b = circuit.evaluate(Side::B, witness)?;
            if let Some(reference) = self.shape.reference() {
                reference.subtract_from(circuit, Side::A, &mut a);
                reference.subtract_from(circuit, Side::B, &mut b);
            }
            times.rows += lap()?;
            let scalars = match self.shape.form() {
                KeyForm::Stock => quotient(a, b),
                KeyForm::Derived => derived_scalars(a, b),
            };
            times.ntt += lap()?;
            let terms = scalars.into_par_iter().zip(&self.h);
            let (scalars, bases): (Vec<Scalar>, Vec<&G1Affine>) = terms
                .filter(|(scalar, _)| !scalar.is_zero_vartime())
                .unzip();
            // Without bases a multiplication ends quickly.
            sums.c = msm(&scalars, parallelism, |i| {
                token.check().is_ok().then(|| bases[i])
            });
            times.msm_h += lap()?;
        }
        if part != ProofPart::Quotient {
            let [l, a, b] = self.shape.witness_densities();
            sums.c += times_witness((&self.l, l), witness, parallelism, token);
            sums.a = times_witness((&self.a, a), witness, parallelism, token);
            if let Some(bases) = &self.b {
                sums.b = times_witness((bases, b), witness, parallelism, token);
            }
            times.msm_witness += lap()?;
        }
        Ok(sums)
    }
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

    fn best_batch_size(&self, _: usize) -> NonZeroUsize {
        NonZeroUsize::MIN
    }

    /// The host's processors have only one place for a key.
    fn place(&self, _: &KeyLayout, _: &JobToken) -> Result<(), DeviceError> {
        Ok(())
    }

    fn placement(&self) -> Placement {
        Placement {
            host: self.memory.bytes() as u64,
            ..Placement::default()
        }
    }
}
