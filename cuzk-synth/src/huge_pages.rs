//! Huge pages for vectors of gigabytes, which otherwise take long to touch and to free.

use rustix::mm::{madvise, Advice};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// glibc maps an allocation of this size on its own, so the advice ends when the vector is freed.
const FEWEST_BYTES: usize = 32 << 20;

/// Makes room for `additional` elements, and asks the kernel to put that room in huge pages. Many
/// distributions give those only to memory that asks.
#[allow(
    unsafe_code,
    reason = "there is no safe way to advise on a vector's memory"
)]
pub fn reserve_in_huge_pages<T>(vector: &mut Vec<T>, additional: usize) {
    vector.reserve_exact(additional);
    let room = vector.spare_capacity_mut();
    let bytes = size_of_val(room);
    if bytes < FEWEST_BYTES {
        return;
    }
    let start = room.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().next_multiple_of(HUGE_PAGE_BYTES) - start.addr();
    let whole_pages = (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    let first_page = start.wrapping_add(skipped).cast();
    // SAFETY: the range lies in the vector's allocation, and this advice changes no content.
    // If the kernel refuses it, ordinary pages serve.
    let _ = unsafe { madvise(first_page, whole_pages, Advice::LinuxHugepage) };
}
