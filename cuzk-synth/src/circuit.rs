//! A whole circuit, laid out as instances of blocks.

use bellpepper_core::{Circuit, Index, Variable};
use ff::PrimeField;

use crate::block::Link;
use crate::record::record;
use crate::variables::{check_allocated, check_size, column_of};
use crate::{BitVec, Block, Import, RankedSet, Repetition, Side, SynthError, Term, Witness};

/// One occurrence of a block.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instance {
    /// An index into [`CompiledCircuit::blocks`].
    pub block: usize,
    /// The circuit's row that is the block's row 0.
    pub first_row: usize,
    /// The column of the block's first auxiliary variable.
    pub first_column: usize,
    /// The column of each of the block's links: an input, or a variable of an earlier instance.
    pub links: Vec<u32>,
}

impl Instance {
    /// The circuit's column that `term` means in this instance.
    #[inline]
    pub fn column(&self, term: Term) -> usize {
        match term.link() {
            Some(link) => self.links[link] as usize,
            None => self.first_column + term.column as usize,
        }
    }
}

/// The matrices of a circuit, with the row per public input that bellperson appends.
#[derive(Debug)]
pub struct CompiledCircuit<F> {
    blocks: Vec<Block<F>>,
    instances: Vec<Instance>,
    inputs: usize,
    aux: usize,
    rows: usize,
}

impl<F: PrimeField> CompiledCircuit<F> {
    /// Compiles any circuit. Its values are never asked for, so it may be blank.
    pub fn compile(circuit: impl Circuit<F>) -> Result<Self, SynthError> {
        Self::lay_out(record(circuit, None)?, &[0], &|_, variable| variable)
    }

    /// Compiles a circuit that ends in a repeated block, synthesizing that block only once.
    pub fn compile_repeated(
        circuit: impl Circuit<F>,
        repetition: &Repetition<'_>,
    ) -> Result<Self, SynthError> {
        let blocks = record(circuit, Some(repetition))?;
        let prefix_aux = blocks[0].aux;
        let mut order = vec![1; 1 + repetition.count];
        order[0] = 0;
        Self::lay_out(blocks, &order, &|position, variable| match position {
            0 => variable,
            _ => (repetition.import)(Import {
                variable,
                copy: position - 1,
                prefix_aux,
            }),
        })
    }

    fn lay_out(
        mut blocks: Vec<Block<F>>,
        order: &[usize],
        import: &dyn Fn(usize, Variable) -> Variable,
    ) -> Result<Self, SynthError> {
        let total = |of: fn(&Block<F>) -> usize| order.iter().map(|&b| of(&blocks[b])).sum();
        let own_inputs: usize = total(|block| block.inputs);
        let aux = total(|block| block.aux);
        let own_rows = total(Block::rows);
        let inputs = 1 + own_inputs;
        let rows = own_rows + inputs;
        check_size("variables", inputs + aux)?;
        check_size("rows", rows)?;

        let mut instances = Vec::with_capacity(order.len() + 1);
        let mut next_row = 0;
        let mut next_input = 1;
        let mut next_aux = 0;
        for (position, &index) in order.iter().enumerate() {
            let block = &blocks[index];
            let column = |link: &Link| match *link {
                Link::Input(n) => Ok((next_input + n) as u32),
                Link::Import(variable) => {
                    let variable = import(position, variable);
                    check_allocated(variable, next_input, next_aux)?;
                    Ok(column_of(variable, inputs) as u32)
                }
            };
            let links: Result<_, SynthError> = block.links.iter().map(column).collect();
            instances.push(Instance {
                block: index,
                first_row: next_row,
                first_column: inputs + next_aux,
                links: links?,
            });
            next_row += block.rows();
            next_input += block.inputs;
            next_aux += block.aux;
        }

        instances.push(Instance {
            block: blocks.len(),
            first_row: next_row,
            first_column: inputs + aux,
            links: (0..inputs as u32).collect(),
        });
        blocks.push(input_rows(inputs));
        Ok(Self {
            blocks,
            instances,
            inputs,
            aux,
            rows,
        })
    }

    /// The distinct blocks.
    pub fn blocks(&self) -> &[Block<F>] {
        &self.blocks
    }

    /// The instances, in the order of their rows and columns.
    pub fn instances(&self) -> &[Instance] {
        &self.instances
    }

    /// The number of public variables, with the constant one.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// The number of auxiliary variables.
    pub fn aux(&self) -> usize {
        self.aux
    }

    /// The number of variables.
    pub fn columns(&self) -> usize {
        self.inputs + self.aux
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of the evaluation domain: the rows, rounded up to a power of two.
    pub fn domain_size(&self) -> usize {
        self.rows.next_power_of_two()
    }

    /// The columns that occur in a matrix.
    pub fn density(&self, side: Side) -> RankedSet {
        let used_in = |block: &Block<F>| {
            let mut own = BitVec::zeros(block.aux);
            let mut linked = BitVec::zeros(block.links.len());
            for term in block.matrix(side).terms() {
                match term.link() {
                    Some(link) => linked.set(link),
                    None => own.set(term.column as usize),
                }
            }
            (own, linked)
        };
        let used: Vec<_> = self.blocks.iter().map(used_in).collect();
        let mut bits = BitVec::zeros(self.inputs);
        for instance in &self.instances {
            let (own, linked) = &used[instance.block];
            bits.append(own);
            for link in linked.ones() {
                bits.set(instance.links[link] as usize);
            }
        }
        RankedSet::new(bits)
    }

    /// Checks that `witness` has a value for each variable, and no more.
    pub fn check_shape(&self, witness: &Witness<F>) -> Result<(), SynthError> {
        if (witness.inputs(), witness.aux()) == (self.inputs, self.aux) {
            return Ok(());
        }
        Err(SynthError::WitnessShape {
            inputs: witness.inputs(),
            aux: witness.aux(),
            expected_inputs: self.inputs,
            expected_aux: self.aux,
        })
    }
}

/// The rows `input · 0 = 0`, which make the inputs' polynomials independent.
fn input_rows<F: PrimeField>(inputs: usize) -> Block<F> {
    let mut block = Block::default();
    for input in 0..inputs {
        let variable = Variable::new_unchecked(Index::Input(input));
        block.links.push(Link::Import(variable));
        block.matrices[Side::A as usize].terms.push(Term {
            column: Term::LINK | input as u32,
            coefficient: Term::PLUS_ONE,
        });
        for matrix in &mut block.matrices {
            matrix.starts.push(matrix.terms.len() as u32);
        }
    }
    block
}
