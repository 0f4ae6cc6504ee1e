//! `cuzk-bench kernels` with its GPU peers. It is a program of its own because supraseal-c2 has
//! other instances of sppark's templates.
//!
//! `unsafe` is needed because the peers take raw pointers.

#![allow(unsafe_code)]

mod contenders;

use anyhow::Result;
use clap::Parser;
use cuzk_bench::kernels::{self, gpu::Gpu};
use cuzk_bench::table::Output;
// Its library holds what `bls.cu` calls.
use sppark as _;

use crate::contenders::{Generated, Sppark};

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Kernels(kernels::Arguments),
}

fn main() -> Result<()> {
    let Arguments {
        output,
        command: Command::Kernels(arguments),
    } = Arguments::parse();
    let gpu = Gpu::new(vec![Box::new(Sppark), Box::new(Generated::new()?)])?;
    output.run(|| Ok(vec![kernels::run(&arguments, &gpu)?]))
}
