//! The commands that Lotus and damocles run.

use clap::Subcommand;

use crate::arguments::Options;
use crate::failure::Failure;
use crate::report::Report;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(&self, _options: &Options) -> Result<Report, Failure> {
        match *self {}
    }
}
