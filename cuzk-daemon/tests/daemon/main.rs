//! `cuzk serve`, run as an operator runs it.

mod calls;
mod contract;
mod derived_keys;
mod harness;
mod interop;
mod lifecycle;
mod limits;
