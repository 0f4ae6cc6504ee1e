//! `cuzk serve`, run as an operator runs it.

mod access;
mod bench;
mod browser;
mod calls;
mod client;
mod contract;
mod damocles;
mod damocles_post;
mod deployment;
mod derived_keys;
mod doctor;
mod harness;
mod health;
mod history;
mod holding;
mod interop;
mod keys;
mod lifecycle;
mod limits;
mod machines;
mod manual;
mod page;
mod reload;
mod restarts;
