//! Corrects the planner's estimates by the times that the competing kernels take on the card itself.
//!
//! Each kernel is timed on one problem, and all its estimates are scaled by what that says of the model.

use std::collections::VecDeque;

use super::limits::{BaseForm, ByKernel, DeviceLimits};
use super::msm::MsmPlan;
use super::SCALAR_BYTES;

/// A neighbour only ever slows a kernel, so the best of this many timings counts.
const REMEMBERED_TIMINGS: usize = 3;
/// A smaller change is not worth a new plan, which may move keys.
const LEAST_CHANGE: f64 = 0.1;

/// What has been measured on a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// The bytes that a copy within its memory reads and writes in a second.
    pub memory_bytes_per_second: f64,
    /// The time of an MSM of [`Self::TERMS`] in G1, and of a convolution of [`Self::ROWS`]. A device
    /// that cannot convolve on its tensor cores has the plain NTTs' time for both.
    pub seconds: ByKernel,
}

impl Timing {
    /// Their bases are several times as large as any card's cache.
    pub const TERMS: usize = 1 << 23;
    /// Those of Filecoin's large circuits.
    pub const ROWS: usize = 1 << 27;
    /// The arena that a timing takes. Any key that has this many rows has one as large.
    pub const ARENA_BYTES: usize = Self::ROWS * SCALAR_BYTES;

    /// The better of both in every respect.
    pub fn best(self, other: Self) -> Self {
        Self {
            memory_bytes_per_second: (self.memory_bytes_per_second)
                .max(other.memory_bytes_per_second),
            seconds: self.seconds.zip(other.seconds, f64::min),
        }
    }

    fn differs_from(self, other: Self) -> bool {
        let change = |a: f64, b: f64| a.max(b) / a.min(b) - 1.0;
        let kernels = self.seconds.zip(other.seconds, change);
        let memory = change(self.memory_bytes_per_second, other.memory_bytes_per_second);
        [
            memory,
            kernels.affine,
            kernels.projective,
            kernels.plain_ntts,
            kernels.tensor_ntts,
        ]
        .into_iter()
        .any(|change| change > LEAST_CHANGE)
    }
}

/// The MSM that stands for affine sums with Weierstrass bases, and for projective ones with Hessian bases.
pub(crate) fn timed_msm(form: BaseForm, limits: DeviceLimits) -> MsmPlan {
    MsmPlan::for_timing(Timing::TERMS, form, limits)
}

impl DeviceLimits {
    /// The timing that these limits predict. If they were [corrected](Self::corrected_by) by one, it is that.
    pub fn timing(self) -> Timing {
        Timing {
            memory_bytes_per_second: self.memory_bytes_per_second,
            seconds: ByKernel {
                affine: timed_msm(BaseForm::Weierstrass, self).cost.seconds,
                projective: timed_msm(BaseForm::Hessian, self).cost.seconds,
                plain_ntts: self.plain_convolution(Timing::ROWS).seconds,
                tensor_ntts: self.tensor_convolution(Timing::ROWS).seconds,
            },
        }
    }

    /// The same device with the speeds that were measured on it.
    pub fn corrected_by(self, timing: Timing) -> Self {
        let uncorrected = Self {
            memory_bytes_per_second: timing.memory_bytes_per_second,
            slowdowns: None,
            ..self
        };
        let predicted = uncorrected.timing().seconds;
        Self {
            slowdowns: Some(timing.seconds.zip(predicted, |real, model| real / model)),
            ..uncorrected
        }
    }
}

/// A device's latest timings. One that a neighbour has spoilt counts only until the next good one, and a
/// neighbour that stays is believed in the end.
#[derive(Debug, Default)]
pub struct TimingHistory(VecDeque<Timing>);

impl TimingHistory {
    /// Returns the limits that a device should have after this timing, if it has `limits` now.
    pub fn add(&mut self, timing: Timing, limits: DeviceLimits) -> DeviceLimits {
        self.0.truncate(REMEMBERED_TIMINGS - 1);
        self.0.push_front(timing);
        let best = self.0.iter().copied().fold(timing, Timing::best);
        match limits.slowdowns.is_none() || best.differs_from(limits.timing()) {
            true => limits.corrected_by(best),
            false => limits,
        }
    }
}
