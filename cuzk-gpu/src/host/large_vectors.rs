//! Vectors of gigabytes. They are filled in parallel and in huge pages, because touching fresh pages is
//! slow.

use rayon::prelude::*;

/// A shorter part is not worth a parallel task.
const ITEMS_PER_TASK: usize = 1 << 11;

/// Collects the items.
pub fn collect_large<T: Send>(items: impl IndexedParallelIterator<Item = T>) -> Vec<T> {
    let mut vector = Vec::new();
    cuzk_synth::reserve_in_huge_pages(&mut vector, items.len());
    vector.par_extend(items.with_min_len(ITEMS_PER_TASK));
    vector
}

/// Copies the items.
pub fn copy_large<T: Copy + Send + Sync>(items: &[T]) -> Vec<T> {
    collect_large(items.par_iter().copied())
}
