//! The commands. `program` reads the `arguments`, runs one command, and prints its `report`.

mod adapters;
mod arguments;
mod doctor;
mod params;
pub mod program;
mod proofs;
mod remote;
mod report;
mod stock_verifier;
