//! A circuit, its key and its witnesses as numbers, so that production sizes are planned without them.

use std::ops::{Index, IndexMut, Range};

use blstrs::Scalar;
use cuzk_synth::{Block, Side, Witness};

use super::SCALAR_BYTES;
use crate::{KeyForm, KeyShape, Query};

/// The chunks of each query. At 2^27 rows, a chunk of G1 points takes 96 MiB.
const CHUNKS_PER_QUERY: usize = 128;
/// Smaller chunks would cost more in launches than they save in memory.
const FEWEST_CHUNK_WORDS: usize = 128;

/// One value for each of the queries that proving reads. Both B queries index the same.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ByQuery<T> {
    pub h: T,
    pub l: T,
    pub a: T,
    pub b: T,
}

impl<T> ByQuery<T> {
    pub fn new(mut value: impl FnMut(Query) -> T) -> Self {
        Self {
            h: value(Query::H),
            l: value(Query::L),
            a: value(Query::A),
            b: value(Query::BG2),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Query, &T)> {
        Query::PROVING
            .into_iter()
            .map(|query| (query, &self[query]))
    }
}

impl<T> Index<Query> for ByQuery<T> {
    type Output = T;

    fn index(&self, query: Query) -> &T {
        match query {
            Query::H => &self.h,
            Query::L => &self.l,
            Query::A => &self.a,
            Query::BG1 | Query::BG2 => &self.b,
        }
    }
}

impl<T> IndexMut<Query> for ByQuery<T> {
    fn index_mut(&mut self, query: Query) -> &mut T {
        match query {
            Query::H => &mut self.h,
            Query::L => &mut self.l,
            Query::A => &mut self.a,
            Query::BG1 | Query::BG2 => &mut self.b,
        }
    }
}

/// Consecutive bases of one query, which are kept in one place.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chunk {
    pub points: Range<usize>,
    /// The 64-column words that the bases belong to. For H, the bases themselves stand for columns.
    pub words: Range<usize>,
}

impl Chunk {
    /// Cuts a query over `columns` columns, of which `bases_below(c)` before column c have a base.
    /// Stretches without any base belong to no chunk.
    pub fn cut(columns: usize, bases_below: impl Fn(usize) -> usize) -> Vec<Self> {
        let words = columns.div_ceil(64);
        let length = words.div_ceil(CHUNKS_PER_QUERY).max(FEWEST_CHUNK_WORDS);
        let chunk = |first: usize| {
            let words = first..words.min(first + length);
            let points = bases_below(64 * words.start)..bases_below(columns.min(64 * words.end));
            Self { points, words }
        };
        let chunks = (0..words).step_by(length).map(chunk);
        chunks.filter(|chunk| !chunk.points.is_empty()).collect()
    }
}

/// Where a chunk is kept. The chunks of a query that are on the device come before the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Device,
    Pinned,
    File,
}

/// All that the planner knows of a circuit and its key.
#[derive(Clone, Debug)]
pub struct KeyDimensions {
    pub(crate) form: KeyForm,
    pub(crate) domain_size: usize,
    pub(crate) columns: usize,
    /// The most wide values that a witness is expected to have.
    pub(crate) most_wide: usize,
    /// The witnesses that usually come together.
    pub(crate) usual_batch: usize,
    /// No chunks for a query that the device does not multiply.
    pub(crate) chunks: ByQuery<Vec<Chunk>>,
    /// The first column of each instance. An instance's own columns end where the next one's start.
    pub(crate) instance_columns: Vec<usize>,
    /// Instances link only to columns below this.
    pub(crate) linked_columns: usize,
    /// The device memory for the matrices, the reference and the queries' densities.
    pub(crate) circuit_bytes: usize,
}

impl KeyDimensions {
    /// Those of a key whose four queries the device multiplies.
    pub fn new(shape: &KeyShape) -> Self {
        let circuit = shape.circuit();
        let chunks = |query| match shape.density(query) {
            Some(density) => Chunk::cut(circuit.columns(), |column| density.count_below(column)),
            None => Chunk::cut(shape.points(query), |index| index),
        };
        let block_bytes = |block: &Block<Scalar>| {
            let matrices = [Side::A, Side::B].map(|side| block.matrix(side));
            let matrices = matrices.map(|m| size_of_val(m.starts()) + size_of_val(m.terms()));
            let reference = shape.reference().map_or(0, |_| 2 * block.rows());
            // Each coefficient is kept as a signed byte too.
            let coefficients = block.coefficients().len() * (SCALAR_BYTES + 1);
            matrices.iter().sum::<usize>() + coefficients + reference
        };
        let instances = circuit.instances();
        let links = instances.iter().flat_map(|instance| &instance.links);
        Self {
            form: shape.form(),
            domain_size: circuit.domain_size(),
            columns: circuit.columns(),
            most_wide: shape.most_wide(),
            usual_batch: shape.usual_batch(),
            chunks: ByQuery::new(chunks),
            instance_columns: instances.iter().map(|i| i.first_column).collect(),
            linked_columns: links.clone().max().map_or(0, |&last| last as usize + 1),
            circuit_bytes: circuit.blocks().iter().map(block_bytes).sum::<usize>()
                + (links.count() + 2 * instances.len()) * size_of::<u32>()
                + 3 * circuit.columns().div_ceil(64) * (size_of::<u64>() + size_of::<u32>()),
        }
    }

    /// The same key without the B query, which the host then multiplies.
    pub fn without_g2(mut self) -> Self {
        self.chunks.b.clear();
        self
    }

    /// The size of all chunks.
    pub fn bytes(&self) -> usize {
        let all = Query::PROVING.into_iter().flat_map(|q| self.chunk_bytes(q));
        all.sum()
    }

    /// The device memory for the matrices, which a loaded key takes wherever its chunks are.
    pub fn circuit_bytes(&self) -> usize {
        self.circuit_bytes
    }

    /// The number of 64-column words in a witness's bitmaps.
    pub(crate) fn words(&self) -> usize {
        self.columns.div_ceil(64)
    }

    /// The size of one element for each row of the domain.
    pub(crate) fn vector_bytes(&self) -> usize {
        self.domain_size * SCALAR_BYTES
    }

    /// Whether a witness with this many wide values is nearly all bits, as those of circuits made of
    /// SHA-256 are.
    pub(crate) fn is_sparse(&self, wide_values: usize) -> bool {
        wide_values <= self.columns / 8
    }

    /// Whether every witness of the circuit is sparse.
    pub(crate) fn has_sparse_witnesses(&self) -> bool {
        self.is_sparse(self.most_wide)
    }

    /// The size of each of a query's chunks.
    pub(crate) fn chunk_bytes(&self, query: Query) -> impl Iterator<Item = usize> + '_ {
        let chunks = self.chunks[query].iter();
        chunks.map(move |chunk| chunk.points.len() * query.point_bytes())
    }

    pub(crate) fn bytes_of_chunk(&self, query: Query, index: usize) -> usize {
        self.chunks[query][index].points.len() * query.point_bytes()
    }

    pub(crate) fn largest_chunk_bytes(&self) -> usize {
        let all = Query::PROVING.into_iter().flat_map(|q| self.chunk_bytes(q));
        all.max().unwrap_or(0)
    }
}

/// Where a witness's wide values are: those that are neither 0 nor 1.
pub(crate) trait WideValues {
    /// The number of them in the columns before this one, which may lie beyond the last.
    fn below(&self, column: usize) -> usize;

    fn count(&self) -> usize {
        self.below(usize::MAX)
    }
}

impl WideValues for Witness<Scalar> {
    fn below(&self, column: usize) -> usize {
        self.wide().count_below(column)
    }
}

/// A key stands for the witness that it is loaded for: the most wide values, spread evenly.
impl WideValues for KeyDimensions {
    fn below(&self, column: usize) -> usize {
        column.min(self.columns) * self.most_wide / self.columns
    }
}
