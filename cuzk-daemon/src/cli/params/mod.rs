//! `cuzk params fetch`, `check`, `derive` and `generate`.

mod check;
mod command;
mod derive;
mod fetch;
mod generate;
mod key_settings;

pub use self::command::Command;
pub use self::generate::generate;
