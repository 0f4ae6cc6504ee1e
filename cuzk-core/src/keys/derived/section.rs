//! A list of G1 points in a file, with a checksum for each block of them.
//!
//! The points have the encoding of a stock key. A little-endian CRC-32 for each block follows the
//! last point. Each CRC starts from the header's, so that it ties its block to that header too.

use blstrs::G1Affine;
use rayon::prelude::*;

use crate::keys::{FileReader, NewFile};
use crate::{Error, KeyProblem};

pub(super) const POINT_BYTES: usize = 96;
const POINTS_PER_BLOCK: usize = 256;
const BLOCK_BYTES: usize = POINTS_PER_BLOCK * POINT_BYTES;
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    /// What errors call it.
    pub name: &'static str,
    pub offset: u64,
    pub points: usize,
    pub header_checksum: u32,
}

/// Points as a section holds them.
pub(super) fn encode_points(points: &[G1Affine]) -> Vec<u8> {
    let encoded: Vec<_> = points.iter().map(G1Affine::to_uncompressed).collect();
    encoded.into_flattened()
}

impl Section {
    fn point_offset(&self, index: usize) -> u64 {
        self.offset + (index * POINT_BYTES) as u64
    }

    fn checksum_offset(&self, block: usize) -> u64 {
        self.point_offset(self.points) + (block * CHECKSUM_BYTES) as u64
    }

    /// The offset of what follows the section.
    pub fn end(&self) -> u64 {
        self.checksum_offset(self.points.div_ceil(POINTS_PER_BLOCK))
    }

    fn checksum(&self, block: &[u8]) -> [u8; CHECKSUM_BYTES] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.header_checksum);
        hasher.update(block);
        hasher.finalize().to_le_bytes()
    }

    /// Writes the whole section, in parallel. `encode` gives the points of a range of indices.
    pub fn write(
        &self,
        file: &NewFile,
        encode: impl Fn(std::ops::Range<usize>) -> Result<Vec<u8>, Error> + Sync,
    ) -> Result<(), Error> {
        const POINTS_PER_WRITE: usize = POINTS_PER_BLOCK << 10;
        let firsts = (0..self.points).into_par_iter().step_by(POINTS_PER_WRITE);
        firsts.try_for_each(|first| {
            let bytes = encode(first..self.points.min(first + POINTS_PER_WRITE))?;
            let blocks = bytes.chunks(BLOCK_BYTES);
            let checksums: Vec<u8> = blocks.flat_map(|block| self.checksum(block)).collect();
            file.write_at(self.point_offset(first), &bytes)?;
            file.write_at(self.checksum_offset(first / POINTS_PER_BLOCK), &checksums)
        })
    }

    /// Fills `bytes` with the points from index `first`, and checks every block that they touch.
    pub fn read(&self, reader: &FileReader, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
        // Few enough that they are still in the cache when they are checked.
        const BLOCKS_PER_READ: usize = 16;
        let section_bytes = self.points * POINT_BYTES;
        let mut position = first.saturating_mul(POINT_BYTES);
        if position.saturating_add(bytes.len()) > section_bytes {
            return Err(reader.fault(std::io::Error::from(std::io::ErrorKind::UnexpectedEof)));
        }
        let mut rest = bytes;
        while !rest.is_empty() {
            let block = position / BLOCK_BYTES;
            let skipped = position % BLOCK_BYTES;
            let whole_blocks = BLOCKS_PER_READ.min(rest.len() / BLOCK_BYTES);
            let length;
            if skipped == 0 && whole_blocks > 0 {
                length = whole_blocks * BLOCK_BYTES;
                self.read_blocks(reader, block, &mut rest[..length])?;
            } else {
                let mut whole = vec![0; BLOCK_BYTES.min(section_bytes - block * BLOCK_BYTES)];
                self.read_blocks(reader, block, &mut whole)?;
                length = rest.len().min(whole.len() - skipped);
                rest[..length].copy_from_slice(&whole[skipped..][..length]);
            }
            position += length;
            rest = &mut rest[length..];
        }
        Ok(())
    }

    fn read_blocks(
        &self,
        reader: &FileReader,
        first: usize,
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        reader.read_at(self.point_offset(first * POINTS_PER_BLOCK), bytes)?;
        let table_bytes = bytes.len().div_ceil(BLOCK_BYTES) * CHECKSUM_BYTES;
        let table = reader.bytes_at(self.checksum_offset(first), table_bytes as u64)?;
        let mut blocks = bytes.chunks(BLOCK_BYTES).zip(table.chunks(CHECKSUM_BYTES));
        match blocks.position(|(block, stored)| self.checksum(block) != stored) {
            None => Ok(()),
            Some(bad) => Err(reader.fault(KeyProblem::Damaged(format!(
                "its points {} from index {} do not match their checksum",
                self.name,
                (first + bad) * POINTS_PER_BLOCK,
            )))),
        }
    }
}
