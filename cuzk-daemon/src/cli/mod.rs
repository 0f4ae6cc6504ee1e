//! The commands. `program` reads the `arguments`, runs one command, and prints its `report`.

mod adapters;
mod arguments;
mod bench;
mod doctor;
mod documentation;
mod params;
mod presence;
pub mod program;
mod proof_file;
mod proofs;
mod remote;
mod report;
mod stock_verifier;
