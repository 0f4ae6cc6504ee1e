//! Times bellperson with whichever prover it was built with, and prints the seconds as JSON.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::Result;
use bellperson::groth16::{self, create_random_proof_batch, VerifyingKey};
use blstrs::Bls12;
use clap::Parser;
use cuzk_bellperson::Task;
use log::{Level, Log, Metadata, Record};
use rand::rngs::OsRng;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    task: Task,
    /// The circuit's key
    key: PathBuf,
}

/// bellperson only warns when it leaves the GPU for the CPU, and that time must not count as the GPU's.
struct ExitOnWarning;

impl Log for ExitOnWarning {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        eprintln!("bellperson warns: {}", record.args());
        std::process::exit(1);
    }

    fn flush(&self) {}
}

fn main() -> Result<()> {
    let Arguments { task, key } = Arguments::parse();
    log::set_logger(&ExitOnWarning).map_err(anyhow::Error::msg)?;
    log::set_max_level(Level::Warn.to_level_filter());
    let verifying_key = VerifyingKey::<Bls12>::read(BufReader::new(File::open(&key)?))?;
    #[cfg(feature = "supraseal")]
    let parameters = groth16::SuprasealParameters::<Bls12>::new(key)?;
    #[cfg(not(feature = "supraseal"))]
    let parameters = groth16::Parameters::<Bls12>::read(BufReader::new(File::open(key)?), false)?;
    let seconds = task.time(&verifying_key, |chains| {
        Ok(create_random_proof_batch(chains, &parameters, &mut OsRng)?)
    })?;
    println!(r#"{{"seconds": {seconds}}}"#);
    Ok(())
}
