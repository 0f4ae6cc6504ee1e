//! How a key is cut into pieces, and in which order and in how much memory a proof works on them.
//!
//! The arena holds the results, then two vectors of rows, then a third for the transforms. The
//! quotient ends up in the first. A witness too large for an inbox lies at the arena's end until the
//! rows are evaluated. Multiplications take their scratch memory from whatever is free at the time.

use std::ops::Range;

use blstrs::Scalar;
use cuzk_ffi::{CudaError, MsmPlan, MsmSize, Stream};

use super::curve_of;
use super::gpu::aligned;
use super::msm::RESULT_BYTES;
use crate::{KeyShape, Query};

/// While one piece is multiplied, the next has arrived and a third is on its way.
pub(super) const SLOTS: usize = 3;
/// The G1 pieces of a query as long as the domain.
const PIECES: usize = 16;

/// Consecutive bases of one query.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub points: Range<usize>,
    /// The 64-column words that they belong to. For H, the coefficients stand for columns.
    pub words: Range<usize>,
}

/// The pieces of the four queries, in the order of [`Query::PROVING`].
pub(super) struct Cut {
    pub pieces: [Vec<Piece>; 4],
    /// The size of the largest piece if any may be streamed, else 0.
    pub slot_bytes: usize,
    row_bytes: usize,
    bucket_bytes: usize,
}

/// One query times its scalars.
pub(super) struct Product {
    /// An index into [`Query::PROVING`].
    pub section: usize,
    pub size: MsmSize,
    pub plan: MsmPlan,
    /// The scalars that go with each piece.
    pub scalars: Vec<Range<usize>>,
    /// The room for the list of each wide value's base.
    pub list_bytes: usize,
}

/// Passes of products. The pieces of one pass are interleaved.
pub(super) struct Schedule {
    pub before_quotient: Vec<Vec<Product>>,
    pub after_quotient: Vec<Product>,
    pub arena_bytes: usize,
}

impl Cut {
    /// Each query in one piece, with the widest windows: the fastest, and the largest arena.
    pub fn whole(shape: &KeyShape) -> Self {
        Self::new(shape, usize::MAX, usize::MAX)
    }

    /// Pieces and buckets so small that the arena needs only the three vectors of rows.
    pub fn for_streaming(shape: &KeyShape) -> Self {
        let n = shape.circuit().domain_size();
        let piece_bytes =
            n.max(shape.circuit().columns()).div_ceil(PIECES) * Query::H.point_bytes();
        let mut cut = Self::new(shape, piece_bytes, n * size_of::<Scalar>() * 4 / 5);
        let sizes = (0..4).flat_map(|section| cut.piece_bytes(section));
        cut.slot_bytes = aligned(sizes.max().unwrap_or(0));
        cut
    }

    fn new(shape: &KeyShape, piece_bytes: usize, bucket_bytes: usize) -> Self {
        let pieces = |query: Query| {
            let (count, density) = (shape.points(query), shape.density(query));
            let words = density.map_or(count, |d| d.bits().len()).div_ceil(64);
            let before =
                |word: usize| density.map_or(count.min(64 * word), |d| d.count_below(64 * word));
            let step = (piece_bytes / query.point_bytes()).div_ceil(64);
            let ranges = (0..words)
                .step_by(step)
                .map(|first| first..words.min(first + step));
            let pieces = ranges.map(|words| Piece {
                points: before(words.start)..before(words.end),
                words,
            });
            pieces.filter(|piece| !piece.points.is_empty()).collect()
        };
        Self {
            pieces: Query::PROVING.map(pieces),
            slot_bytes: 0,
            row_bytes: aligned(shape.circuit().domain_size() * size_of::<Scalar>()),
            bucket_bytes,
        }
    }

    pub fn piece_bytes(&self, section: usize) -> impl Iterator<Item = usize> + '_ {
        let size = Query::PROVING[section].point_bytes();
        self.pieces[section]
            .iter()
            .map(move |piece| piece.points.len() * size)
    }

    /// The arena that suffices even if every variable is wide.
    pub fn arena_bytes(&self, stream: &Stream, shape: &KeyShape) -> Result<usize, CudaError> {
        let columns = shape.circuit().columns();
        let witness =
            aligned(columns * size_of::<Scalar>()) + 3 * aligned(columns.div_ceil(64) * 8);
        Ok(self
            .schedule(stream, &|column| column.min(columns), witness, 0)?
            .arena_bytes)
    }

    /// `wide_before` counts a witness's wide values below a column; `witness_bytes` of it lie in
    /// the arena, of which there are `available` bytes.
    pub fn schedule(
        &self,
        stream: &Stream,
        wide_before: &dyn Fn(usize) -> usize,
        witness_bytes: usize,
        available: usize,
    ) -> Result<Schedule, CudaError> {
        let products = (0..4).map(|section| self.product(stream, section, wide_before));
        let mut after_quotient = products.collect::<Result<Vec<_>, _>>()?;
        let with_quotient =
            |pass: &[Product]| RESULT_BYTES + self.row_bytes + self.scratch_bytes(pass);

        // A sparse witness's pieces take longer to arrive than to use, and H's the reverse. Mixed,
        // they keep both the bus and the multiprocessors busy.
        let interleave = self.slot_bytes > 0
            && witness_bytes == 0
            && with_quotient(&after_quotient) <= available;
        let apart = after_quotient.split_off(if interleave { 4 } else { 1 });
        let before_quotient: Vec<_> = apart.into_iter().map(|product| vec![product]).collect();

        let with_witness = before_quotient.iter().map(|pass| self.scratch_bytes(pass));
        let with_witness = with_witness.fold(2 * self.row_bytes, usize::max) + witness_bytes;
        let arena_bytes = RESULT_BYTES + with_witness.max(3 * self.row_bytes);
        Ok(Schedule {
            arena_bytes: arena_bytes.max(with_quotient(&after_quotient)),
            before_quotient,
            after_quotient,
        })
    }

    fn scratch_bytes(&self, pass: &[Product]) -> usize {
        let own = pass
            .iter()
            .map(|product| aligned(product.list_bytes) + aligned(product.plan.scratch_bytes));
        SLOTS * self.slot_bytes + Stream::BIT_SUM_SCRATCH + own.sum::<usize>()
    }

    fn product(
        &self,
        stream: &Stream,
        section: usize,
        wide_before: &dyn Fn(usize) -> usize,
    ) -> Result<Product, CudaError> {
        let query = Query::PROVING[section];
        let scalars_of = |piece: &Piece| match query {
            Query::H => piece.points.clone(),
            _ => wide_before(64 * piece.words.start)..wide_before(64 * piece.words.end),
        };
        let scalars: Vec<_> = self.pieces[section].iter().map(scalars_of).collect();
        let size = MsmSize {
            curve: curve_of(query),
            total: scalars.iter().map(Range::len).sum(),
            step: scalars.iter().map(Range::len).fold(1, usize::max),
            bucket_bytes: self.bucket_bytes,
        };
        let listed = if query == Query::H {
            0
        } else {
            wide_before(usize::MAX)
        };
        Ok(Product {
            section,
            plan: stream.plan_msm(&size)?,
            size,
            scalars,
            list_bytes: listed * size_of::<u32>(),
        })
    }
}
