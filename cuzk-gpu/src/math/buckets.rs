//! The buckets of an MSM on the host, in affine coordinates wherever additions can share an inversion.

use group::Group as _;

use super::affine::{add_batch, Coordinate};
use super::curves::{AffinePoint, Xy};

/// Running sums that take any points.
pub(crate) struct Buckets<G: AffinePoint> {
    affine: Vec<Xy<G>>,
    state: Vec<BucketState>,
    /// The part of each sum that fitted in no batch, and was added projectively.
    overflow: Vec<G::Curve>,
    pending: Vec<(usize, Xy<G>)>,
    /// Points for the next batch, since the current one already adds to their buckets.
    waiting: Vec<(usize, Xy<G>)>,
    batch: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum BucketState {
    Empty,
    Ready,
    Pending,
}

impl<G: AffinePoint> Buckets<G> {
    /// With fewer additions than this, the inversion costs more than a batch saves.
    const SMALLEST_BATCH: usize = 16;
    /// A larger batch would outgrow the cache.
    const LARGEST_BATCH: usize = 1024;

    /// The batches are small enough that most points find their bucket free.
    pub fn new(count: usize) -> Self {
        Self::with_batch(count, count / 4)
    }

    fn with_batch(count: usize, batch: usize) -> Self {
        Self {
            affine: vec![Default::default(); count],
            state: vec![BucketState::Empty; count],
            overflow: vec![G::Curve::identity(); count],
            pending: Vec::new(),
            waiting: Vec::new(),
            batch: batch.min(Self::LARGEST_BATCH),
        }
    }

    #[inline]
    pub fn add(&mut self, bucket: usize, point: &G, negate: bool) {
        let (x, y) = point.xy();
        self.add_coordinates(bucket, (x, if negate { -y } else { y }));
    }

    #[inline]
    fn add_coordinates(&mut self, bucket: usize, point: Xy<G>) {
        if point.1.marks_identity() {
            return;
        }
        self.enqueue(bucket, point, self.waiting.len() < self.batch);
        if self.pending.len() >= self.batch {
            self.flush();
        }
    }

    #[inline]
    fn enqueue(&mut self, bucket: usize, point: Xy<G>, may_wait: bool) {
        match self.state[bucket] {
            BucketState::Empty => {
                (self.affine[bucket], self.state[bucket]) = (point, BucketState::Ready)
            }
            BucketState::Ready => {
                self.state[bucket] = BucketState::Pending;
                self.pending.push((bucket, point));
            }
            BucketState::Pending if may_wait => self.waiting.push((bucket, point)),
            BucketState::Pending => self.overflow[bucket] += G::from_xy(point.0, point.1),
        }
    }

    /// Adds the pending points, and starts the next batch with the waiting ones. None waits twice.
    fn flush(&mut self) {
        for (bucket, _) in &self.pending {
            self.state[*bucket] = BucketState::Ready;
        }
        if self.pending.len() >= Self::SMALLEST_BATCH {
            add_batch(&mut self.affine, &mut self.pending);
        }
        for (bucket, (x, y)) in self.pending.drain(..) {
            self.overflow[bucket] += G::from_xy(x, y);
        }
        for (bucket, point) in std::mem::take(&mut self.waiting) {
            self.enqueue(bucket, point, false);
        }
    }

    fn finish(&mut self) {
        while !self.pending.is_empty() {
            self.flush();
        }
    }

    /// The sum in each bucket.
    pub fn into_sums(mut self) -> Vec<G::Curve> {
        self.finish();
        for (sum, (x, y)) in self.overflow.iter_mut().zip(self.affine) {
            if !y.marks_identity() {
                *sum += G::from_xy(x, y);
            }
        }
        self.overflow
    }

    /// For each window of `2^log_length` buckets, `Σ (j + 1)·bucket[j]`.
    ///
    /// With a window as a matrix, bucket j has the weight `columns·row + column + 1`. So only the sums
    /// of the rows and of the columns need weighting, and those can be added up in batches.
    pub fn into_weighted_sums(mut self, log_length: usize) -> Vec<G::Curve> {
        self.finish();
        let rows = 1 << (log_length / 2);
        let columns = (1 << log_length) / rows;
        let windows = self.affine.len() >> log_length;
        let mut lines = Self::with_batch(windows * (rows + columns), 2 * windows * rows);
        // The buckets on a diagonal share no row and no column.
        for diagonal in 0..columns {
            for (window, row) in (0..windows * rows).map(|index| (index / rows, index % rows)) {
                let column = (row + diagonal) % columns;
                let bucket = (window << log_length) + row * columns + column;
                let has_overflow = !bool::from(self.overflow[bucket].is_identity());
                for line in [row, rows + column].map(|line| window * (rows + columns) + line) {
                    lines.add_coordinates(line, self.affine[bucket]);
                    if has_overflow {
                        lines.overflow[line] += self.overflow[bucket];
                    }
                }
            }
            lines.finish();
        }

        let of_window = |lines: &[G::Curve]| {
            let of_rows = weighted_sum(&lines[1..rows]);
            let of_rows = (0..columns.ilog2()).fold(of_rows, |point, _| point.double());
            of_rows + weighted_sum(&lines[rows..])
        };
        let sums = lines.into_sums();
        sums.chunks(rows + columns).map(of_window).collect()
    }
}

/// `Σ (j + 1)·points[j]`, as the sum of the suffixes' sums.
fn weighted_sum<C: group::Group>(points: &[C]) -> C {
    let mut suffix = C::identity();
    let mut total = C::identity();
    for point in points.iter().rev() {
        suffix += point;
        total += suffix;
    }
    total
}
