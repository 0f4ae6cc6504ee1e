//! Vectors of gigabytes. They are filled in parallel and in huge pages, because touching fresh pages is
//! slow.

use rayon::prelude::*;

/// A shorter part is not worth a parallel task.
const ITEMS_PER_TASK: usize = 1 << 11;

/// Collects the items in parallel, into huge pages if they are many.
pub fn collect_large<T: Send>(items: impl IndexedParallelIterator<Item = T>) -> Vec<T> {
    let mut vector = Vec::new();
    cuzk_synth::reserve_in_huge_pages(&mut vector, items.len());
    vector.par_extend(items.with_min_len(ITEMS_PER_TASK));
    vector
}

/// Copies a slice as [`collect_large`] collects.
pub fn copy_large<T: Copy + Send + Sync>(items: &[T]) -> Vec<T> {
    collect_large(items.par_iter().copied())
}
