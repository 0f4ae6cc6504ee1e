//! From the number of a constraint to its name.

use bellpepper_core::{
    Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable,
};
use blstrs::Scalar;

use crate::{Error, SynthError};

/// The name of the row in an [`Error::Unsatisfied`], after its namespaces and joined by slashes, as
/// bellperson's `TestConstraintSystem` has it. There is none for a row beyond the last.
///
/// Proving never asks for names, since that is slow. This runs the circuit again, without its values.
///
/// ```
/// # use cuzk_core::bellpepper_core::{num::AllocatedNum, Circuit, ConstraintSystem, SynthesisError};
/// # use cuzk_core::blstrs::Scalar;
/// struct Square;
///
/// impl Circuit<Scalar> for Square {
///     fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
///         let x = AllocatedNum::alloc(cs.namespace(|| "x"), || Ok(Scalar::from(3)))?;
///         x.square(cs.namespace(|| "area")).map(drop)
///     }
/// }
///
/// let name = cuzk_core::constraint_name(Square, 0)?;
/// assert_eq!(name.as_deref(), Some("area/squaring constraint"));
/// assert_eq!(cuzk_core::constraint_name(Square, 1)?, None);
/// # Ok::<(), cuzk_core::Error>(())
/// ```
pub fn constraint_name(blank: impl Circuit<Scalar>, row: usize) -> Result<Option<String>, Error> {
    let mut search = NameSearch {
        wanted_row: row,
        ..NameSearch::default()
    };
    blank.synthesize(&mut search).map_err(SynthError::from)?;
    Ok(search.name)
}

#[derive(Default)]
struct NameSearch {
    wanted_row: usize,
    rows: usize,
    inputs: usize,
    aux: usize,
    namespaces: Vec<String>,
    name: Option<String>,
}

impl ConstraintSystem<Scalar> for NameSearch {
    type Root = Self;

    fn alloc<V, A, AR>(&mut self, _: A, _: V) -> Result<Variable, SynthesisError> {
        self.aux += 1;
        Ok(Variable::new_unchecked(Index::Aux(self.aux - 1)))
    }

    fn alloc_input<V, A, AR>(&mut self, _: A, _: V) -> Result<Variable, SynthesisError> {
        self.inputs += 1;
        Ok(Variable::new_unchecked(Index::Input(self.inputs)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, name: A, _: LA, _: LB, _: LC)
    where
        A: FnOnce() -> AR,
        AR: Into<String>,
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        if self.rows == self.wanted_row {
            self.name = Some([&self.namespaces[..], &[name().into()]].concat().join("/"));
        }
        self.rows += 1;
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        self.namespaces.push(name().into());
    }

    fn pop_namespace(&mut self) {
        self.namespaces.pop();
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
