//! The partial sums that multiplications leave for the host to finish.

use cuzk_ffi::{CudaError, Span, Stream};
use group::Group as _;

use super::plain::{bytes_of_mut, CudaGroup};

/// More than the partial sums of all of a proof's multiplications take.
pub(super) const RESULT_BYTES: usize = 1 << 20;

/// Points, each with the power of two that it is multiplied by.
pub(super) struct PartialSums<G: CudaGroup>(Vec<(u32, G::Curve)>);

impl<G: CudaGroup> Default for PartialSums<G> {
    fn default() -> Self {
        Self(vec![(0, G::Curve::identity())])
    }
}

impl<G: CudaGroup> PartialSums<G> {
    /// Waits for the stream, and adds a point from `from` for each shift.
    pub fn download(
        &mut self,
        stream: &Stream,
        from: Span<'_>,
        shifts: &[u32],
    ) -> Result<(), CudaError> {
        let mut sums = vec![G::Curve::identity(); shifts.len()];
        stream.download(bytes_of_mut(&mut sums), from)?;
        self.0.extend(shifts.iter().copied().zip(sums));
        Ok(())
    }

    /// `Σ 2^shift · sum`, by Horner's rule. It needs no device, so it can follow a lease's end.
    pub fn total(mut self) -> G::Curve {
        self.0.sort_by_key(|&(shift, _)| shift);
        let combine = |(high_shift, high): (u32, G::Curve), (shift, sum): (u32, G::Curve)| {
            (
                shift,
                (shift..high_shift).fold(high, |point, _| point.double()) + sum,
            )
        };
        let total = self.0.into_iter().rev().reduce(combine);
        total.map_or_else(G::Curve::identity, |(_, sum)| sum)
    }
}
