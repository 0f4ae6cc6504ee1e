//! The MSM over the B query on the CPU, after the device's lease has ended. A small GPU then neither
//! stores that query nor streams it over the bus.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use blstrs::{G2Affine, Scalar};
use cuzk_synth::Witness;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::thread::{sched_getaffinity, sched_setaffinity, CpuSet};

use crate::device::budget::Reservation;
use crate::device::compute_pool::PoolThrottle;
use crate::math::msm::{times_witness, Parallelism};
use crate::math::points::read_query;
use crate::{
    Device, DeviceError, JobToken, KeyLayout, KeyShape, LoadRequest, LoadedKey, Placement,
    ProofPart, Query, QuerySums, StageTimes,
};

/// The threads that multiply B queries.
#[derive(Debug)]
pub struct G2Pool {
    threads: ThreadPool,
    throttles_other_work: bool,
}

impl G2Pool {
    /// With `threads` at 0 there is one for each CPU or, if they are `pinned`, for each L3 cache.
    /// Pinned threads are spread evenly over the caches. With `throttles_other_work`, witness
    /// generation and row evaluation slow down while these threads run.
    pub fn new(
        threads: usize,
        pinned: bool,
        throttles_other_work: bool,
    ) -> Result<Arc<Self>, DeviceError> {
        let allowed = sched_getaffinity(None).ok().filter(|_| pinned);
        let caches = allowed.map_or_else(Vec::new, |cpus| {
            caches("/sys/devices/system/cpu".as_ref(), &cpus)
        });
        let threads = ThreadPoolBuilder::new()
            .num_threads(if threads == 0 { caches.len() } else { threads })
            .thread_name(|index| format!("cuzk-g2-{index}"))
            .start_handler(move |index| {
                if let Some(cpus) = caches.iter().cycle().nth(index) {
                    // A thread that cannot be pinned still does its work.
                    let _ = sched_setaffinity(None, cpus);
                }
            })
            .build()
            .map_err(std::io::Error::other)?;
        Ok(Arc::new(Self {
            threads,
            throttles_other_work,
        }))
    }

    /// Loads a key's B query into host memory, and the rest on `device`. The request's dimensions are
    /// those [without that query](crate::KeyDimensions::without_g2).
    pub fn load(
        self: &Arc<Self>,
        device: &dyn Device,
        request: LoadRequest<'_>,
    ) -> Result<Box<dyn LoadedKey>, DeviceError> {
        let shape = request.shape.clone();
        let memory = request.host.reserve(shape.bytes(&[Query::BG2]))?;
        Ok(Box::new(SplitKey {
            rest: device.load(request)?,
            bases: (request.token).compute(|| read_query(&shape, &**request.source, Query::BG2))?,
            pool: self.clone(),
            shape,
            memory,
        }))
    }
}

/// The allowed CPUs, by the L3 cache that they share. The list is empty if sysfs does not say.
fn caches(root: &Path, allowed: &CpuSet) -> Vec<CpuSet> {
    let mut caches = BTreeMap::<String, CpuSet>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let sharers = root.join(format!("cpu{cpu}/cache/index3/shared_cpu_list"));
        if let Ok(sharers) = std::fs::read_to_string(sharers) {
            caches.entry(sharers).or_default().set(cpu);
        }
    }
    caches.into_values().collect()
}

/// A key whose B query is in host memory, and whose other queries are on a device.
struct SplitKey {
    rest: Box<dyn LoadedKey>,
    bases: Vec<G2Affine>,
    pool: Arc<G2Pool>,
    shape: Arc<KeyShape>,
    memory: Reservation,
}

impl LoadedKey for SplitKey {
    fn prove(
        &self,
        witnesses: &[&Witness<Scalar>],
        part: ProofPart,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        let (mut sums, times) = self.rest.prove(witnesses, part, token, started)?;
        if part == ProofPart::Quotient {
            return Ok((sums, times));
        }
        let _throttle = self.pool.throttles_other_work.then(PoolThrottle::start);
        let query = (&self.bases[..], self.shape.witness_densities()[2]);
        // Threads that each have a witness of their own do not wait for each other.
        let parallelism = if witnesses.len() > 1 {
            Parallelism::OneThread
        } else {
            Parallelism::Pooled
        };
        let multiply = |(sums, witness): (&mut QuerySums, &&Witness<Scalar>)| {
            sums.b = times_witness(query, witness, parallelism, token);
        };
        let each = sums.par_iter_mut().zip(witnesses).with_max_len(1);
        self.pool.threads.install(|| each.for_each(multiply));
        token.check().map(|()| (sums, times))
    }

    fn best_batch_size(&self, most_wide: usize) -> NonZeroUsize {
        self.rest.best_batch_size(most_wide)
    }

    fn place(&self, layout: &KeyLayout, token: &JobToken) -> Result<(), DeviceError> {
        self.rest.place(layout, token)
    }

    fn placement(&self) -> Placement {
        let mut placement = self.rest.placement();
        placement.host += self.memory.bytes() as u64;
        placement
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowed_cpus_are_grouped_by_their_cache() {
        let root = tempfile::tempdir().unwrap();
        let mut allowed = CpuSet::new();
        for (cpu, sharers) in ["0,2", "1,3", "0,2", "1,3"].iter().enumerate() {
            let cache = root.path().join(format!("cpu{cpu}/cache/index3"));
            std::fs::create_dir_all(&cache).unwrap();
            std::fs::write(cache.join("shared_cpu_list"), sharers).unwrap();
        }
        [0, 2, 3, 7].into_iter().for_each(|cpu| allowed.set(cpu));
        let members = |set: &CpuSet| (0..8).filter(|&cpu| set.is_set(cpu)).collect();
        let found: Vec<Vec<_>> = caches(root.path(), &allowed).iter().map(members).collect();
        assert_eq!(found, [vec![0, 2], vec![3]]);
    }

    #[test]
    fn the_pool_has_its_own_size() {
        for pinned in [false, true] {
            let pool = G2Pool::new(3, pinned, false).unwrap();
            assert_eq!(pool.threads.current_num_threads(), 3);
        }
    }
}
