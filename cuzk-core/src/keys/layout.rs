//! Where things are in a key file.
//!
//! Six points of the verifying key come first. Six lists follow, each a big-endian 32-bit count and
//! that many uncompressed points: the verifying key's IC, then the five queries.

use cuzk_gpu::{KeyShape, Query};

/// α and β in G1, β and γ in G2, δ in G1 and in G2.
const FIXED_BYTES: u64 = 3 * 96 + 3 * 192;
const COUNT_BYTES: u64 = 4;
const INPUT_BYTES: u64 = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Layout {
    pub inputs: usize,
    pub points: [usize; 5],
}

impl Layout {
    pub fn of(shape: &KeyShape) -> Self {
        Self {
            inputs: shape.circuit().inputs(),
            points: Query::ALL.map(|query| shape.points(query)),
        }
    }

    /// Follows a file's first count, which `count_at` reads.
    pub fn of_verifying_key<E>(count_at: impl Fn(u64) -> Result<usize, E>) -> Result<Self, E> {
        Ok(Self {
            inputs: count_at(FIXED_BYTES)?,
            ..Self::default()
        })
    }

    /// Follows all of a file's counts.
    pub fn discover<E>(count_at: impl Fn(u64) -> Result<usize, E>) -> Result<Self, E> {
        let mut layout = Self::of_verifying_key(&count_at)?;
        for query in Query::ALL {
            layout.points[query as usize] = count_at(layout.count_offset(query))?;
        }
        Ok(layout)
    }

    /// The length of the verifying key, which is also all of a `.vk` file.
    pub fn verifying_bytes(&self) -> u64 {
        FIXED_BYTES + COUNT_BYTES + self.inputs as u64 * INPUT_BYTES
    }

    pub fn query_bytes(&self, query: Query) -> u64 {
        (self.points[query as usize] * query.point_bytes()) as u64
    }

    /// The bytes of all queries' points.
    pub fn point_bytes(&self) -> u64 {
        Query::ALL.map(|query| self.query_bytes(query)).iter().sum()
    }

    pub fn count_offset(&self, query: Query) -> u64 {
        let before = Query::ALL[..query as usize].iter();
        self.verifying_bytes()
            + before
                .map(|&q| COUNT_BYTES + self.query_bytes(q))
                .sum::<u64>()
    }

    pub fn point_offset(&self, query: Query, index: usize) -> u64 {
        self.count_offset(query) + COUNT_BYTES + (index * query.point_bytes()) as u64
    }

    pub fn file_bytes(&self) -> u64 {
        self.point_offset(Query::BG2, 0) + self.query_bytes(Query::BG2)
    }
}
