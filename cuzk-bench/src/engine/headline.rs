//! The README's figures, beside the peer: what `cargo xtask bench` gives without arguments.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use bytesize::ByteSize;
use clap::Parser;
use cuzk_bench::table::{print, Table};

use super::{peers, proofs};
use crate::support::memory_holder::gpu_count;

const STOCK_KEY: ByteSize = ByteSize::gib(45);
const DERIVED_KEY: ByteSize = ByteSize::gib(25);
const SMALL_KEY: ByteSize = ByteSize::gib(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the generated key lies meanwhile [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// Where the derived key lies meanwhile, like /dev/shm [default: beside the other]
    #[arg(long, value_name = "DIR")]
    derived_scratch: Option<PathBuf>,
}

#[derive(Parser)]
struct ProofsCommand {
    #[command(flatten)]
    arguments: proofs::Arguments,
}

pub fn run(arguments: &Arguments, with_peer: bool) -> Result<Vec<Table>> {
    let scratch = arguments.scratch.clone().unwrap_or_else(std::env::temp_dir);
    if gpu_count() == 0 {
        print("There is no GPU, so this proves a 2 KiB PoRep on the CPU, beside bellperson. That takes about three minutes on two cores.");
        check_space(&[(&scratch, SMALL_KEY)])?;
        return Ok(vec![peers::host(&scratch, with_peer)?]);
    }
    print("This generates the keys of a 32 GiB PoRep, and proves with each, beside supraseal-c2. That takes about six minutes on an H100, and the peer needs about 100 GiB of host memory.");
    let derived_scratch = arguments.derived_scratch.as_ref().unwrap_or(&scratch);
    check_space(&[(&scratch, STOCK_KEY), (derived_scratch, DERIVED_KEY)])?;
    let (stock, derived) = (
        tempfile::tempdir_in(&scratch)?,
        tempfile::tempdir_in(derived_scratch)?,
    );
    let proofs = |count: &str, more: &[OsString]| {
        let words = ["proofs", "porep-32g", "--wall-clock", count, "--params"].map(OsString::from);
        ProofsCommand::try_parse_from([&words[..], &[stock.path().into()], more].concat())
    };

    let with_derived = proofs("10", &["--derived".into(), derived.path().into()])?;
    let mut tables = proofs::run(&with_derived.arguments, &|harness, circuit, ours, table| {
        // The derived key may lie in the memory that the peer needs.
        std::fs::remove_dir_all(&derived)?;
        match with_peer {
            true => peers::supraseal(harness, circuit, ours, table),
            false => Ok(()),
        }
    })?;
    tables.extend(proofs::run(&proofs("4", &[])?.arguments, &|_, _, _, _| {
        Ok(())
    })?);
    Ok(tables)
}

/// Directories on one file system share its space.
fn check_space(needs: &[(&Path, ByteSize)]) -> Result<()> {
    let mut by_file_system = BTreeMap::new();
    for &(directory, size) in needs {
        let metadata = directory
            .metadata()
            .with_context(|| format!("cannot use {directory:?}"))?;
        let needed = by_file_system.entry(metadata.dev()).or_insert(ByteSize(0));
        *needed += size;
        let space = rustix::fs::statvfs(directory)?;
        let free = ByteSize(space.f_bavail * space.f_frsize);
        ensure!(
            *needed <= free,
            "the keys need {needed} in {directory:?}, but {free} are free; name other places with --scratch and --derived-scratch"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_on_one_disk_must_fit_together() {
        let directory = std::env::temp_dir();
        let space = rustix::fs::statvfs(&directory).unwrap();
        let most = (
            &*directory,
            ByteSize(space.f_bavail * space.f_frsize / 3 * 2),
        );
        check_space(&[most]).unwrap();
        let error = check_space(&[most, most]).unwrap_err().to_string();
        assert!(error.contains("--derived-scratch"), "{error}");
    }
}
