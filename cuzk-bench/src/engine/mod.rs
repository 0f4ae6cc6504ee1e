//! The benchmarks and checks of whole proofs, on an engine in this process.

pub mod ablate;
pub mod choice;
pub mod conformance;
pub mod headline;
pub mod library;
pub mod load;
pub mod neighbour;
pub mod non_interactive;
pub mod peers;
pub mod proofs;
pub mod sweep;
pub mod waterfall;
