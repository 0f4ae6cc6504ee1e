//! The size of this process's heap.

/// Tells a leak from pages that the allocator keeps. Only glibc knows this, and no crate wraps it.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn allocated_bytes() -> Option<u64> {
    // SAFETY: it takes no arguments, and locks the allocator's state while it reads it.
    let heap = unsafe { nix::libc::mallinfo2() };
    Some((heap.uordblks + heap.hblkhd) as u64)
}

#[cfg(not(target_env = "gnu"))]
pub fn allocated_bytes() -> Option<u64> {
    None
}
