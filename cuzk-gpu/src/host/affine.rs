//! Affine additions that share one inversion: six products each, where a projective one takes 11.

use ff::Field;
use group::Group as _;

use crate::Group;

/// Coordinates. The identity is (0, 0), and in a group of odd order no other point has y = 0.
pub(super) type Xy<G> = (
    <G as crate::groups::Sealed>::Coordinate,
    <G as crate::groups::Sealed>::Coordinate,
);

/// Adds each point to the sum at its index, and empties `pending`.
///
/// The indices differ, no operand is the identity, and no two operands share an x.
pub(super) fn add_batch<F: Field>(sums: &mut [(F, F)], pending: &mut Vec<(usize, (F, F))>) {
    let mut product = F::ONE;
    let mut before = Vec::with_capacity(pending.len());
    for (index, (x, _)) in pending.iter() {
        before.push(product);
        product *= *x - sums[*index].0;
    }
    let mut inverse = product.invert().unwrap_or(F::ZERO);
    for ((index, (x2, y2)), before) in pending.drain(..).zip(before).rev() {
        let (x1, y1) = &mut sums[index];
        let slope = (y2 - *y1) * before * inverse;
        inverse *= x2 - *x1;
        let x3 = slope.square() - *x1 - x2;
        *y1 = slope * (*x1 - x3) - *y1;
        *x1 = x3;
    }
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
        let (x, y) = point.xy();
        if y.is_zero_vartime() {
            return;
        }
        let signed = (x, if negate { -y } else { y });
        match self.state[bucket] {
            State::Empty => (self.affine[bucket], self.state[bucket]) = (signed, State::Ready),
            State::Ready if self.batch >= Self::SMALLEST_BATCH && self.affine[bucket].0 != x => {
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
