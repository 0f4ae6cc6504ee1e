//! The constraint system that turns a circuit's calls into blocks.

use std::collections::HashMap;

use bellpepper_core::{
    Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable,
};
use ff::PrimeField;

use crate::block::Link;
use crate::variables::{check_allocated, check_size};
use crate::{Block, Side, SynthError, Term};

/// Namespaces nested deeper than this are never asked for their names, which is slow.
const NAMED_DEPTH: usize = 2;

/// Describes a circuit that is a prefix followed by copies of one block.
///
/// Nothing here is verified while compiling; [`crate::check_conformance`] does that.
pub struct Repetition<'a> {
    /// The namespace, at most two deep, with which the first copy starts.
    pub first: &'a str,
    /// The namespace with which the second copy starts. Synthesis stops there.
    pub second: &'a str,
    /// The number of copies.
    pub count: usize,
    /// The variable that a copy reads in place of one that the first copy reads.
    pub import: &'a dyn Fn(Import) -> Variable,
}

/// A prefix variable that the first copy of a repeated block reads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Import {
    /// The variable.
    pub variable: Variable,
    /// The copy whose counterpart is wanted, from 0.
    pub copy: usize,
    /// The number of auxiliary variables in the prefix.
    pub prefix_aux: usize,
}

/// Returns the whole circuit as one block or, given a repetition, its prefix and first copy.
pub(crate) fn record<F: PrimeField>(
    circuit: impl Circuit<F>,
    repetition: Option<&Repetition<'_>>,
) -> Result<Vec<Block<F>>, SynthError> {
    let mut recorder = Recorder {
        boundaries: repetition.map(|r| (r.first, r.second)),
        prefix: None,
        open: OpenBlock::starting_at(1, 0),
        depth: 0,
        stopped: false,
        error: None,
    };
    let outcome = circuit.synthesize(&mut recorder);
    if let Some(error) = recorder.error {
        return Err(error);
    }
    if !recorder.stopped {
        outcome?;
    }
    if let (Some(repetition), None) = (repetition, &recorder.prefix) {
        return Err(SynthError::NoSuchNamespace(repetition.first.into()));
    }
    let blocks = recorder.prefix.into_iter().chain([recorder.open.block]);
    Ok(blocks.collect())
}

/// The block being recorded, with the indices that find its coefficients and links.
struct OpenBlock<F> {
    block: Block<F>,
    first_input: usize,
    first_aux: usize,
    coefficients: HashMap<Vec<u8>, u32>,
    links: HashMap<Index, u32>,
}

impl<F: PrimeField> OpenBlock<F> {
    fn starting_at(first_input: usize, first_aux: usize) -> Self {
        Self {
            block: Block::default(),
            first_input,
            first_aux,
            coefficients: HashMap::new(),
            links: HashMap::new(),
        }
    }

    fn next_input(&self) -> usize {
        self.first_input + self.block.inputs
    }

    fn next_aux(&self) -> usize {
        self.first_aux + self.block.aux
    }

    fn push_row(&mut self, side: Side, row: &LinearCombination<F>) -> Result<(), SynthError> {
        // A zero coefficient does not make its variable occur, for bellperson's keys either.
        for (variable, value) in row.iter().filter(|(_, value)| !value.is_zero_vartime()) {
            check_allocated(variable, self.next_input(), self.next_aux())?;
            let term = Term {
                column: self.column(variable),
                coefficient: self.coefficient(value),
            };
            self.block.matrices[side as usize].terms.push(term);
        }
        let matrix = &mut self.block.matrices[side as usize];
        check_size("terms in one block", matrix.terms.len())?;
        matrix.starts.push(matrix.terms.len() as u32);
        Ok(())
    }

    fn column(&mut self, variable: Variable) -> u32 {
        let index = variable.get_unchecked();
        let link = match index {
            Index::Aux(aux) if aux >= self.first_aux => return (aux - self.first_aux) as u32,
            Index::Input(n) if n >= self.first_input => Link::Input(n - self.first_input),
            _ => Link::Import(variable),
        };
        let links = &mut self.block.links;
        *self.links.entry(index).or_insert_with(|| {
            links.push(link);
            Term::LINK | (links.len() - 1) as u32
        })
    }

    fn coefficient(&mut self, value: &F) -> u32 {
        let table = &mut self.block.coefficients;
        if let Some(unit) = table[..2].iter().position(|unit| unit == value) {
            return unit as u32;
        }
        let repr = value.to_repr();
        if let Some(&index) = self.coefficients.get(repr.as_ref()) {
            return index;
        }
        let index = table.len() as u32;
        table.push(*value);
        self.coefficients.insert(repr.as_ref().to_vec(), index);
        index
    }
}

struct Recorder<'a, F> {
    boundaries: Option<(&'a str, &'a str)>,
    prefix: Option<Block<F>>,
    open: OpenBlock<F>,
    depth: usize,
    stopped: bool,
    error: Option<SynthError>,
}

impl<F> Recorder<'_, F> {
    /// An error from an allocation is the only way to make a circuit return early.
    fn proceed(&self) -> Result<(), SynthesisError> {
        if self.stopped {
            return Err(SynthesisError::Unsatisfiable);
        }
        Ok(())
    }
}

impl<F: PrimeField> ConstraintSystem<F> for Recorder<'_, F> {
    type Root = Self;

    fn alloc<V, A, AR>(&mut self, _: A, _: V) -> Result<Variable, SynthesisError> {
        self.proceed()?;
        let index = Index::Aux(self.open.next_aux());
        self.open.block.aux += 1;
        Ok(Variable::new_unchecked(index))
    }

    fn alloc_input<V, A, AR>(&mut self, _: A, _: V) -> Result<Variable, SynthesisError> {
        self.proceed()?;
        let index = Index::Input(self.open.next_input());
        self.open.block.inputs += 1;
        Ok(Variable::new_unchecked(index))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<F>) -> LinearCombination<F>,
        LB: FnOnce(LinearCombination<F>) -> LinearCombination<F>,
        LC: FnOnce(LinearCombination<F>) -> LinearCombination<F>,
    {
        if self.stopped {
            return;
        }
        let zero = LinearCombination::zero;
        let rows = [a(zero()), b(zero()), c(zero())];
        let mut sides = Side::ALL.into_iter().zip(&rows);
        self.error = sides.find_map(|(side, row)| self.open.push_row(side, row).err());
        self.stopped = self.error.is_some();
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        self.depth += 1;
        let Some((first, second)) = self.boundaries.filter(|_| self.depth <= NAMED_DEPTH) else {
            return;
        };
        let name = name().into();
        if self.prefix.is_some() {
            self.stopped |= name == second;
        } else if name == first {
            let next = OpenBlock::starting_at(self.open.next_input(), self.open.next_aux());
            self.prefix = Some(std::mem::replace(&mut self.open, next).block);
        }
    }

    fn pop_namespace(&mut self) {
        self.depth = self.depth.saturating_sub(1);
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
