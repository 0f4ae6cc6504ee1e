//! Why a request is refused, or a call of the stock crates failed.

use std::fmt;

use crate::untrusted::one_line;
use crate::Kind;

/// Why a request cannot be proved. Each message is one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The request is longer than any valid one.
    #[error("the request is larger than the limit of {limit} bytes")]
    TooLarge {
        /// The limit in bytes.
        limit: usize,
    },
    /// The text is not a request at all.
    #[error("not a proof request: {0}")]
    NotARequest(String),
    /// A `c1.json` was given without the miner, which it does not contain.
    #[error("a c1.json does not name its miner; give the miner's number")]
    MinerNeeded,
    /// The kind of proof has no type of that number.
    #[error("registered_proof: {number} is not a {kind} type; those are {first} to {last}")]
    UnknownProofType {
        /// The request's kind.
        kind: Kind,
        /// The request's type.
        number: u64,
        /// The lowest number of that kind.
        first: u64,
        /// The highest number of that kind.
        last: u64,
    },
    /// The payload belongs to another proof type than the request names.
    #[error("registered_proof: type {number} disagrees with the request's content: {evidence}")]
    TypeMismatch {
        /// The request's type.
        number: u64,
        /// The evidence that the payload has another type.
        evidence: String,
    },
    /// A PoSt request lists no sector.
    #[error("vanilla_proofs: the list of sectors is empty")]
    NoSectors,
    /// A PoSt request lists a sector twice.
    #[error("vanilla_proofs: sector {0} is listed more than once")]
    DuplicateSector(u64),
    /// The randomness is not below the field's modulus.
    #[error("randomness: not a field element; clear the top two bits of its last byte")]
    Randomness,
    /// Sectors of a PoSt request, by number, whose vanilla proofs do not hold.
    #[error("bad sectors: {}", list(.0))]
    BadSectors(Vec<(u64, Fault)>),
    /// One field is wrong.
    #[error(transparent)]
    Field(#[from] Fault),
}

/// Names every sector, and explains the first few.
fn list(sectors: &[(u64, Fault)]) -> String {
    let entry = |(position, (sector, fault)): (usize, &(u64, Fault))| match position {
        0..8 => format!("{sector} ({fault})"),
        _ => sector.to_string(),
    };
    let entries: Vec<String> = sectors.iter().enumerate().map(entry).collect();
    entries.join(", ")
}

/// A field of a request, and what is wrong with it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Fault {
    field: String,
    problem: String,
}

impl Fault {
    pub(crate) fn new(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self {
            field: one_line(field),
            problem: one_line(problem),
        }
    }
}

/// An error from the stock Filecoin crates.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StockError(String);

impl From<anyhow::Error> for StockError {
    fn from(error: anyhow::Error) -> Self {
        Self(one_line(format_args!("{error:#}")))
    }
}

/// Extends a fault's field path on the way out of a nested structure.
pub(crate) trait Within {
    fn within(self, parent: impl fmt::Display) -> Self;
}

impl<T> Within for Result<T, Fault> {
    fn within(self, parent: impl fmt::Display) -> Self {
        self.map_err(|Fault { field, problem }| Fault {
            field: format!("{parent}.{field}"),
            problem,
        })
    }
}

pub(crate) fn ensure(holds: bool, field: &str, problem: &str) -> Result<(), Fault> {
    match holds {
        true => Ok(()),
        false => Err(Fault::new(field, problem)),
    }
}

pub(crate) fn ensure_count(field: &str, found: usize, expected: usize) -> Result<(), Fault> {
    match found == expected {
        true => Ok(()),
        false => Err(Fault::new(
            field,
            format_args!("has {found} entries, but needs {expected}"),
        )),
    }
}

pub(crate) fn ensure_number(field: &str, found: u64, expected: u64) -> Result<(), Fault> {
    match found == expected {
        true => Ok(()),
        false => Err(Fault::new(
            field,
            format_args!("is {found}, but must be {expected}"),
        )),
    }
}
