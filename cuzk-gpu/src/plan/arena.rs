//! Lays out the arena: one block of device memory whose regions are reused from phase to phase.

use std::ops::RangeInclusive;

use super::ArenaTooSmall;

/// Kernels read 16 bytes at a time, and CUB's sort wants its memory aligned to this.
const ALIGNMENT: usize = 256;

pub(crate) fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// The phases of a proof, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    L,
    A,
    B,
    /// The first evaluation of rows.
    Rows,
    /// The transforms, and any further evaluations of rows between them.
    Quotient,
    H,
}

const PHASES: usize = Phase::H as usize + 1;

/// The phases in which a region holds something.
pub(super) type Lifetime = RangeInclusive<Phase>;

pub(super) const WHOLE_PROOF: Lifetime = Phase::L..=Phase::H;

/// A part of the arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub offset: usize,
    pub bytes: usize,
}

/// A region with its purpose, for tests and for debugging.
#[derive(Clone, Debug)]
#[cfg_attr(not(test), allow(dead_code))]
pub(super) struct NamedRegion {
    pub name: &'static str,
    pub region: Region,
    pub lifetime: Lifetime,
}

/// Regions are stacked from the arena's start or from its end, each beyond all those that it shares a
/// phase with. So what lives longest should be placed first.
#[derive(Clone, Debug)]
pub(super) struct ArenaLayout {
    capacity: usize,
    /// For each phase, how far regions reach from the start.
    from_start: [usize; PHASES],
    /// For each phase, how far regions reach from the end.
    from_end: [usize; PHASES],
    pub regions: Vec<NamedRegion>,
}

fn phases(lifetime: &Lifetime) -> RangeInclusive<usize> {
    *lifetime.start() as usize..=*lifetime.end() as usize
}

fn highest(reach: &[usize; PHASES], lifetime: &Lifetime) -> usize {
    reach[phases(lifetime)].iter().copied().max().unwrap_or(0)
}

impl ArenaLayout {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity: capacity - capacity % ALIGNMENT,
            from_start: [0; PHASES],
            from_end: [0; PHASES],
            regions: Vec::new(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Places a region towards the start. This never fails; [`Self::check`] says whether all fit.
    pub fn place(&mut self, name: &'static str, bytes: usize, lifetime: Lifetime) -> Region {
        let offset = highest(&self.from_start, &lifetime);
        if bytes > 0 {
            self.from_start[phases(&lifetime)].fill(offset + aligned(bytes));
        }
        self.record(name, Region { offset, bytes }, lifetime)
    }

    /// Places a region towards the end, where it does not split the memory of later ones.
    pub fn place_at_end(&mut self, name: &'static str, bytes: usize, lifetime: Lifetime) -> Region {
        let depth = highest(&self.from_end, &lifetime) + aligned(bytes);
        if bytes > 0 {
            self.from_end[phases(&lifetime)].fill(depth);
        }
        let offset = self.capacity.saturating_sub(depth);
        self.record(name, Region { offset, bytes }, lifetime)
    }

    fn record(&mut self, name: &'static str, region: Region, lifetime: Lifetime) -> Region {
        self.regions.push(NamedRegion {
            name,
            region,
            lifetime,
        });
        region
    }

    /// The size of the largest further region with this lifetime.
    pub fn room(&self, lifetime: Lifetime) -> usize {
        let taken = highest(&self.from_start, &lifetime) + highest(&self.from_end, &lifetime);
        self.capacity.saturating_sub(taken)
    }

    /// The smallest arena that holds all regions.
    pub fn required_bytes(&self) -> usize {
        let taken = self.from_start.iter().zip(self.from_end);
        taken.map(|(start, end)| start + end).max().unwrap_or(0)
    }

    pub fn check(&self) -> Result<(), ArenaTooSmall> {
        match self.required_bytes() {
            required if required > self.capacity => Err(ArenaTooSmall(required)),
            _ => Ok(()),
        }
    }
}

/// The layouts that were tried for one decision: the fastest that fits, or else the smallest.
pub(super) struct Choice<T> {
    best: Option<(Result<f64, usize>, ArenaLayout, T)>,
}

impl<T> Choice<T> {
    pub fn new() -> Self {
        Self { best: None }
    }

    pub fn offer(&mut self, layout: ArenaLayout, seconds: f64, plan: T) {
        // `Ok` sorts before `Err`.
        let merit = layout
            .check()
            .map(|()| seconds)
            .map_err(|ArenaTooSmall(bytes)| bytes);
        if self.best.as_ref().is_none_or(|(best, ..)| merit < *best) {
            self.best = Some((merit, layout, plan));
        }
    }

    pub fn has_one_that_fits(&self) -> bool {
        matches!(self.best, Some((Ok(_), ..)))
    }

    /// Makes `layout` the chosen one's.
    ///
    /// # Panics
    ///
    /// If nothing was offered.
    pub fn adopt(self, layout: &mut ArenaLayout) -> T {
        let (_, chosen, plan) = self.best.expect("every decision has a candidate");
        *layout = chosen;
        plan
    }
}
