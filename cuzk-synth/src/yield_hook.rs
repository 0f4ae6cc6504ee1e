//! Lets the owner of a thread pause the long computations that run on it.

use std::cell::Cell;

thread_local! {
    static HOOK: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Has `hook` called often while this thread traces hashes or evaluates rows: once for each SHA-256
/// block, each Poseidon hash and each 1,024 rows. It may sleep to let other work go first.
pub fn set_yield_hook(hook: fn()) {
    HOOK.set(Some(hook));
}

#[inline]
pub(crate) fn yield_point() {
    if let Some(hook) = HOOK.get() {
        hook();
    }
}
