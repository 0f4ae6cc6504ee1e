//! How a key is cut into pieces, and in which order and in how much memory a proof works on them.
//!
//! The arena holds the results, then two vectors of rows, then a third for the transforms. The
//! quotient ends up in the first. A witness too large for an inbox lies at the arena's end until the
//! rows are evaluated. Multiplications take their scratch memory from whatever is free at the time.

use std::ops::Range;

use blstrs::Scalar;
use cuzk_ffi::{CudaError, MsmSize, Stream};

use super::curve_of;
use super::gpu::aligned;
use super::msm::RESULT_BYTES;
use super::steps::Msm;
use crate::{KeyShape, ProofPart, Query};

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
    bucket_bytes: usize,
    row_bytes: usize,
    /// What the arena has beyond the least that a proof needs, for affine sums.
    spare_bytes: usize,
}

/// One query times its scalars.
pub(super) struct Product {
    /// An index into [`Query::PROVING`].
    pub section: usize,
    pub msm: Msm,
    /// The scalars that go with each piece.
    pub scalars: Vec<Range<usize>>,
    /// The room for the list of each wide value's base.
    pub list_bytes: usize,
}

pub(super) struct Schedule {
    /// These go first, while the witness may lie where the transforms will work.
    pub with_witness: Vec<Product>,
    pub with_quotient: Option<Product>,
    pub arena_bytes: usize,
}

impl Cut {
    /// Each query in one piece, with the widest windows: the fastest, and the largest arena.
    pub fn whole(shape: &KeyShape, queries: &[Query]) -> Self {
        let mut cut = Self::new(shape, queries, usize::MAX, usize::MAX);
        cut.spare_bytes = cut.row_bytes / 2;
        cut
    }

    /// Pieces and buckets so small that the arena needs only the three vectors of rows.
    pub fn for_streaming(shape: &KeyShape, queries: &[Query]) -> Self {
        let n = shape.circuit().domain_size();
        let piece_bytes =
            n.max(shape.circuit().columns()).div_ceil(PIECES) * Query::H.point_bytes();
        let mut cut = Self::new(shape, queries, piece_bytes, n * size_of::<Scalar>() * 4 / 5);
        let sizes = (0..4).flat_map(|section| cut.piece_bytes(section));
        cut.slot_bytes = aligned(sizes.max().unwrap_or(0));
        cut
    }

    fn new(shape: &KeyShape, queries: &[Query], piece_bytes: usize, bucket_bytes: usize) -> Self {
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
            let wanted = |piece: &Piece| queries.contains(&query) && !piece.points.is_empty();
            pieces.filter(wanted).collect()
        };
        Self {
            pieces: Query::PROVING.map(pieces),
            slot_bytes: 0,
            row_bytes: aligned(shape.circuit().domain_size() * size_of::<Scalar>()),
            bucket_bytes,
            spare_bytes: 0,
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
        let least = self.schedule(
            stream,
            ProofPart::Whole,
            &|column| column.min(columns),
            (witness, 0),
        )?;
        Ok(least.arena_bytes + self.spare_bytes)
    }

    /// `wide_before` counts a witness's wide values below a column; `witness_bytes` of it lie in
    /// the arena, of which there are `available` bytes.
    pub fn schedule(
        &self,
        stream: &Stream,
        part: ProofPart,
        wide_before: &dyn Fn(usize) -> usize,
        (witness_bytes, available): (usize, usize),
    ) -> Result<Schedule, CudaError> {
        let mut needed = 0;
        let mut product = |section, beside: usize| {
            let (size, scalars, list_bytes) = self.terms(section, wide_before);
            let taken = RESULT_BYTES
                + beside
                + SLOTS * self.slot_bytes
                + Stream::BIT_SUM_SCRATCH
                + aligned(list_bytes);
            let msm = Msm::plan(stream, size, available.saturating_sub(taken))?;
            needed = needed.max(taken + msm.plan.scratch_bytes);
            Ok::<_, CudaError>(Product {
                section,
                msm,
                scalars,
                list_bytes,
            })
        };
        let sections = (1..4).filter(|_| part != ProofPart::Quotient);
        let with_witness = sections.map(|section| product(section, witness_bytes));
        let with_witness = with_witness.collect::<Result<_, _>>()?;
        let with_quotient = (part != ProofPart::Witness)
            .then(|| product(0, self.row_bytes))
            .transpose()?;
        let transforms = RESULT_BYTES + 2 * self.row_bytes + witness_bytes.max(self.row_bytes);
        Ok(Schedule {
            with_witness,
            with_quotient,
            arena_bytes: needed.max(transforms),
        })
    }

    /// The scalars that go with each piece of a section.
    pub fn scalars(
        &self,
        section: usize,
        wide_before: &dyn Fn(usize) -> usize,
    ) -> Vec<Range<usize>> {
        let scalars_of = |piece: &Piece| match Query::PROVING[section] {
            Query::H => piece.points.clone(),
            _ => wide_before(64 * piece.words.start)..wide_before(64 * piece.words.end),
        };
        self.pieces[section].iter().map(scalars_of).collect()
    }

    /// The size of a multiplication in steps of these numbers of terms.
    pub fn size(&self, section: usize, steps: impl Iterator<Item = usize> + Clone) -> MsmSize {
        MsmSize {
            curve: curve_of(Query::PROVING[section]),
            total: steps.clone().sum(),
            step: steps.fold(1, usize::max),
            bucket_bytes: self.bucket_bytes,
            run_bytes: 0,
            witnesses: 0,
        }
    }

    fn terms(
        &self,
        section: usize,
        wide_before: &dyn Fn(usize) -> usize,
    ) -> (MsmSize, Vec<Range<usize>>, usize) {
        let scalars = self.scalars(section, wide_before);
        let listed = match Query::PROVING[section] {
            Query::H => 0,
            _ => wide_before(usize::MAX),
        };
        let size = self.size(section, scalars.iter().map(Range::len));
        (size, scalars, listed * size_of::<u32>())
    }
}
