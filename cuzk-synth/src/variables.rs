//! How variables are numbered, and how many there may be.

use bellpepper_core::{Index, Variable};

use crate::{SynthError, Term};

/// The column of `variable` in a circuit with `inputs` public variables.
pub(crate) fn column_of(variable: Variable, inputs: usize) -> usize {
    match variable.get_unchecked() {
        Index::Input(index) => index,
        Index::Aux(index) => inputs + index,
    }
}

/// Checks that `variable` is among the first `inputs` public or `aux` auxiliary ones.
pub(crate) fn check_allocated(
    variable: Variable,
    inputs: usize,
    aux: usize,
) -> Result<(), SynthError> {
    let (kind, index, allocated) = match variable.get_unchecked() {
        Index::Input(index) => ("public", index, inputs),
        Index::Aux(index) => ("auxiliary", index, aux),
    };
    if index < allocated {
        return Ok(());
    }
    Err(SynthError::UnknownVariable {
        kind,
        index,
        allocated,
    })
}

/// Checks that `count` of `what` can be indexed by a [`Term`].
pub(crate) fn check_size(what: &'static str, count: usize) -> Result<(), SynthError> {
    let limit = Term::LINK as usize - 1;
    if count > limit {
        return Err(SynthError::TooLarge { what, count, limit });
    }
    Ok(())
}
