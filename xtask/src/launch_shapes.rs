//! How the kernels that take a proof's time are launched on each architecture, and what must hold for them.

use cuzk_ffi::geometry::*;

const KIB: usize = 1 << 10;
const REGISTERS: usize = 1 << 16;

/// A multiprocessor.
#[derive(Clone, Copy)]
struct Multiprocessor {
    threads: usize,
    /// The most shared memory that one block can have.
    shared_bytes: usize,
    /// What the system keeps beside that for each block.
    kept_bytes: usize,
}

impl Multiprocessor {
    fn of(architecture: u32) -> Self {
        let (threads, shared_kib, kept_bytes) = match architecture {
            75 => (1024, 64, 0),
            80 => (2048, 163, KIB),
            90..=109 => (2048, 227, KIB),
            _ => (1536, 99, KIB),
        };
        Self {
            threads,
            shared_bytes: shared_kib * KIB,
            kept_bytes,
        }
    }
}

pub struct Shape {
    pub threads: usize,
    /// The blocks that must share a multiprocessor.
    pub blocks: usize,
    pub most_spill_bytes: usize,
    pub most_code_bytes: usize,
    dynamic_bytes: usize,
    multiprocessor: Multiprocessor,
}

impl Shape {
    /// There is none for a kernel that takes little time, or that is not launched on this architecture.
    pub fn of(kernel: &str, architecture: u32) -> Option<Self> {
        let multiprocessor = Multiprocessor::of(architecture);
        let shared_bytes = multiprocessor.shared_bytes;
        let (name, arguments) = kernel.split_once('<')?;
        let (coordinate_bytes, point_blocks) = match arguments {
            _ if arguments.contains("Fp2") => (96, G2_POINT_BLOCKS),
            _ if arguments.contains("Pasta") => (32, PASTA_POINT_BLOCKS),
            _ => (48, G1_POINT_BLOCKS),
        };
        let full_block = point_blocks * POINT_THREADS;
        let (threads, bytes_per_thread, blocks) = match name {
            "accumulate_kernel" => (full_block, 2 * coordinate_bytes + 4 * STAGED_ENTRIES, 1),
            "run_sums_kernel" => {
                let each = PREFETCHED_COORDINATES * coordinate_bytes + 4 * PREFETCHED_INDICES;
                (full_block.min(shared_bytes / each / 32 * 32), each, 1)
            }
            "pair_sums_kernel" => (full_block, 0, 1),
            "scatter_groups_kernel" | "buckets_pass_kernel" if !arguments.contains("true") => {
                let tile: usize = arguments.split_once('u')?.0.parse().ok()?;
                let tiles = [
                    (163, LARGE_SORT_TILE),
                    (99, MEDIUM_SORT_TILE),
                    (64, SMALL_SORT_TILE),
                ];
                let own = tiles
                    .into_iter()
                    .find(|(kib, _)| kib * KIB <= shared_bytes)?;
                (own.1 == tile).then_some((SORT_TILE_THREADS, 8 * tile, 1))?
            }
            "ntt_pass_kernel" => (128, 0, 4),
            "downward_pass_kernel" | "upward_pass_kernel" if shared_bytes > 64 * KIB => {
                (256, 384, 1)
            }
            "lowest_pass_kernel" | "last_pass_kernel" if shared_bytes > 64 * KIB => (256, 192, 2),
            _ => return None,
        };
        // G2's sums do not fit in registers, and its products are calls.
        let is_in_g2 = coordinate_bytes == 96;
        Some(Self {
            threads,
            blocks,
            most_spill_bytes: if is_in_g2 { 4 * KIB } else { 256 },
            most_code_bytes: if is_in_g2 { 256 * KIB } else { 144 * KIB },
            dynamic_bytes: threads * bytes_per_thread,
            multiprocessor,
        })
    }

    /// For a kernel that has this many registers and this much static shared memory.
    pub fn blocks_that_fit(&self, registers: usize, static_bytes: usize) -> usize {
        let Multiprocessor {
            threads,
            shared_bytes,
            kept_bytes,
        } = self.multiprocessor;
        let block_bytes = static_bytes + self.dynamic_bytes + kept_bytes;
        (REGISTERS / (registers.next_multiple_of(8) * self.threads))
            .min(threads / self.threads)
            .min((shared_bytes + kept_bytes) / block_bytes.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_limited_by_registers_and_by_shared_memory() {
        let blocks = |architecture, registers, kib: usize| {
            let shape = Shape::of("ntt_pass_kernel<true, false, Fr>", architecture).unwrap();
            shape.blocks_that_fit(registers, kib * KIB)
        };
        assert_eq!([75, 86, 90].map(|sm| blocks(sm, 128, 41)), [1, 2, 4]);
        assert_eq!([75, 86, 90].map(|sm| blocks(sm, 128, 16)), [4, 4, 4]);
        assert_eq!(blocks(90, 129, 16), 3);
    }
}
