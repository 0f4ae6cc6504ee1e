//! A sample with the sums that the host device computes for it.

use super::*;
use crate::device::sample::Sample;
use crate::plan::footprint::{least_arena_bytes, ProofFootprint};

const INSTANCES: usize = 5;

/// Its witnesses are a dense one, one of bits alone, and sparse ones.
pub(super) struct Case {
    pub sample: Sample,
    expected: Vec<QuerySums>,
    pub token: JobToken,
}

impl std::ops::Deref for Case {
    type Target = Sample;

    fn deref(&self) -> &Sample {
        &self.sample
    }
}

impl Case {
    pub fn new(block_rows: usize, form: KeyForm, witnesses: usize) -> Self {
        let wide_shares = [100, 0].into_iter().chain(std::iter::repeat(2));
        let wide_shares = Vec::from_iter(wide_shares.take(witnesses));
        let mut case = Self {
            sample: Sample::new(&*cpu(), [INSTANCES, block_rows], form, &wide_shares).unwrap(),
            expected: Vec::new(),
            token: JobToken::default(),
        };
        case.expected = case.sums(&*case.load_on_host(), 0..witnesses, ProofPart::Whole);
        case
    }

    pub fn load_on_host(&self) -> Box<dyn LoadedKey> {
        self.with_request(&self.token, |request| cpu().load(request))
            .unwrap()
    }

    /// This many sixths of each query are on the device, and this many are pinned.
    pub fn layout(&self, resident: usize, pinned: usize) -> KeyLayout {
        let chunks = &self.dimensions.chunks;
        let sixths = |count: usize| ByQuery::new(|query| (count * chunks[query].len()).div_ceil(6));
        KeyLayout::new(&self.dimensions, &sixths(resident), &sixths(pinned), 6e9)
    }

    /// Loads the key with this layout, and gives the GPU the arena that is best for a resident key.
    pub fn load(&self, gpu: &Arc<Gpu>, layout: &KeyLayout) -> Result<CudaKey, DeviceError> {
        let ideal = ProofFootprint::ideal(&self.dimensions, layout.form, gpu.limits()).arena_bytes;
        let least = least_arena_bytes(&self.dimensions, gpu.limits());
        self.resize_arena(gpu, ideal.max(least).max(gpu.arena_bytes()))?;
        let key = self.with_request(&self.token, |request| CudaKey::new(gpu.clone(), request))?;
        key.place(layout, &self.token).map(|()| key)
    }

    pub fn resize_arena(&self, gpu: &Gpu, bytes: usize) -> Result<(), DeviceError> {
        let size = ArenaSize {
            bytes,
            spill_bytes: 0,
        };
        gpu.set_arena(size, &self.host, &self.token)
    }

    pub fn key_bytes(&self) -> usize {
        self.key.shape.bytes(&Query::PROVING)
    }

    pub fn sums(
        &self,
        key: &dyn LoadedKey,
        which: std::ops::Range<usize>,
        part: ProofPart,
    ) -> Vec<QuerySums> {
        let witnesses: Vec<_> = self.witnesses[which].iter().collect();
        key.prove(&witnesses, part, &self.token, &|| ()).unwrap().0
    }

    pub fn check_one(&self, key: &CudaKey, witness: usize) {
        let sums = self.sums(key, witness..witness + 1, ProofPart::Whole);
        assert_eq!(sums, [self.expected[witness]], "witness {witness}");
    }

    /// The quotients one by one, and the other queries in batches.
    pub fn check_batched(&self, key: &CudaKey) {
        let all = 0..self.witnesses.len();
        let mut sums = self.sums(key, all.clone(), ProofPart::Quotient);
        for (sums, rest) in sums.iter_mut().zip(self.sums(key, all, ProofPart::Witness)) {
            *sums += rest;
        }
        assert_eq!(sums, self.expected);
    }
}
