//! Admits calls as jobs.
//!
//! A call waits in `holding` until the `gate` is open, the `table` has a place and the `request_budget` has
//! room for its `class`. The table then hands it to the engine, and keeps its result.

pub mod call;
pub mod class;
pub mod gate;
pub mod held_calls;
pub mod holding;
pub mod job;
pub mod peer;
pub mod request_budget;
pub mod table;
