use bellpepper_core::SynthesisError;

/// Why a circuit could not be compiled, or a witness does not belong to it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SynthError {
    /// The circuit's own `synthesize` failed.
    #[error("the circuit failed to synthesize: {0}")]
    Synthesis(#[from] SynthesisError),
    /// The circuit does not fit the 31-bit indices of the matrices.
    #[error("the circuit has {count} {what}; at most {limit} are supported")]
    TooLarge {
        /// Rows, variables or terms.
        what: &'static str,
        /// How many the circuit has.
        count: usize,
        /// How many fit.
        limit: usize,
    },
    /// A row names a variable that was not allocated before it.
    #[error("a row uses {kind} variable {index}, but only {allocated} were allocated before it")]
    UnknownVariable {
        /// Public or auxiliary.
        kind: &'static str,
        /// The variable's index among its kind.
        index: usize,
        /// How many of that kind existed.
        allocated: usize,
    },
    /// The circuit never opens the namespace that should start its repeated block.
    #[error("the circuit has no namespace {0:?}")]
    NoSuchNamespace(String),
    /// The witness has other variable counts than the circuit.
    #[error(
        "the witness has {inputs} public and {aux} auxiliary variables, \
         but the circuit has {expected_inputs} and {expected_aux}"
    )]
    WitnessShape {
        /// Public variables of the witness, with the constant.
        inputs: usize,
        /// Auxiliary variables of the witness.
        aux: usize,
        /// Public variables of the circuit, with the constant.
        expected_inputs: usize,
        /// Auxiliary variables of the circuit.
        expected_aux: usize,
    },
}
