//! Affine additions that share one inversion: six products each, where a projective one takes 11.

use ff::Field;
use group::Group as _;

use crate::Group;

/// A point's affine coordinates. The identity is (0, 0), and in a group of odd order no other point has y = 0.
pub(super) type Xy<G> = (
    <G as crate::groups::Sealed>::Coordinate,
    <G as crate::groups::Sealed>::Coordinate,
);

/// Adds each pending point to the sum at its index, and leaves pending only those that share their
/// sum's x. The indices differ, and no operand is the identity.
///
/// Operators that return a value copy it, which here costs a third of the time.
pub(super) fn add_batch<F: Field>(sums: &mut [(F, F)], pending: &mut Vec<(usize, (F, F))>) {
    // The sums are fetched in a loop of their own, so that their cache misses overlap.
    let mut firsts: Vec<(F, F)> = pending.iter().map(|(index, _)| sums[*index]).collect();
    // Entry i is the product of the runs before the i-th, and later its slope.
    let mut slopes = vec![F::ONE; pending.len() + 1];
    for (i, ((_, (run, rise)), (x1, y1))) in pending.iter_mut().zip(&firsts).enumerate() {
        *run -= x1;
        *rise -= y1;
        let (before, after) = slopes.split_at_mut(i + 1);
        after[0] = *run;
        after[0] *= &before[i];
    }
    let Some(mut inverse): Option<F> = slopes[pending.len()].invert().into() else {
        let points = pending.drain(..).zip(firsts);
        let points = points.map(|((index, (run, rise)), (x1, y1))| (index, (run + x1, rise + y1)));
        let (vertical, mut others) = points.partition(|(index, (x, _))| sums[*index].0 == *x);
        add_batch(sums, &mut others);
        *pending = vertical;
        return;
    };
    let additions = pending.iter().zip(&mut firsts).zip(&mut slopes);
    for (((index, (run, rise)), (x1, y1)), slope) in additions.rev() {
        let (x3, y3) = &mut sums[*index];
        *slope *= &inverse;
        *slope *= rise;
        inverse *= run;
        *x3 = slope.square();
        *x3 -= run;
        *x3 -= &*x1;
        *x3 -= &*x1;
        *x1 -= &*x3;
        *x1 *= &*slope;
        *x1 -= &*y1;
        *y3 = *x1;
    }
    pending.clear();
}

/// Running sums that take any points. What does not fit the current batch is added projectively.
pub(super) struct Buckets<G: Group> {
    affine: Vec<Xy<G>>,
    state: Vec<State>,
    overflow: Vec<G::Curve>,
    pending: Vec<(usize, Xy<G>)>,
    /// Small enough that two points of one batch seldom want the same bucket.
    batch: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Empty,
    Ready,
    Pending,
}

impl<G: Group> Buckets<G> {
    /// With fewer additions than this, the inversion costs more than a batch saves.
    const SMALLEST_BATCH: usize = 32;

    pub fn new(count: usize) -> Self {
        Self {
            affine: vec![Default::default(); count],
            state: vec![State::Empty; count],
            overflow: vec![G::Curve::identity(); count],
            pending: Vec::new(),
            batch: (count / 8).min(1024),
        }
    }

    #[inline]
    pub fn add(&mut self, bucket: usize, point: &G, negate: bool) {
        if point.is_identity().into() {
            return;
        }
        let (x, y) = point.xy();
        let signed = (x, if negate { -y } else { y });
        match self.state[bucket] {
            State::Empty => (self.affine[bucket], self.state[bucket]) = (signed, State::Ready),
            State::Ready if self.batch >= Self::SMALLEST_BATCH => {
                self.state[bucket] = State::Pending;
                self.pending.push((bucket, signed));
                if self.pending.len() == self.batch {
                    self.flush();
                }
            }
            _ if negate => self.overflow[bucket] -= point,
            _ => self.overflow[bucket] += point,
        }
    }

    fn flush(&mut self) {
        for (bucket, _) in &self.pending {
            self.state[*bucket] = State::Ready;
        }
        add_batch(&mut self.affine, &mut self.pending);
        for (bucket, (x, y)) in self.pending.drain(..) {
            self.overflow[bucket] += G::from_xy(x, y);
        }
    }

    /// Calls `visit` with the sum of the last bucket, of the last two, and so on to all.
    pub fn suffix_sums(mut self, mut visit: impl FnMut(&G::Curve)) -> G::Curve {
        self.flush();
        let mut sum = G::Curve::identity();
        for ((x, y), overflow) in self.affine.into_iter().zip(self.overflow).rev() {
            if !y.is_zero_vartime() {
                sum += G::from_xy(x, y);
            }
            if !bool::from(overflow.is_identity()) {
                sum += overflow;
            }
            visit(&sum);
        }
        sum
    }
}
