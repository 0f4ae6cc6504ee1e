//! `cuzk serve`, run as an operator runs it.

mod calls;
mod contract;
mod interop;
mod life;
mod limits;
mod rig;
