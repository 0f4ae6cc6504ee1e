//! `cargo xtask test-package`: packs the tests' build, and has `clients/go/package_test.go` install it in a
//! fresh Debian that boots its own systemd.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::clients;
use crate::old_glibc::OldGlibc;
use crate::package::{pack, Packages};
use crate::tools::{self, run};

pub struct PackageTest {
    packages: Packages,
    /// A tar archive of the system.
    system: PathBuf,
}

impl PackageTest {
    /// The program must have been linked with [`OldGlibc::link_arguments`].
    pub fn prepare(programs: &Path, glibc: &OldGlibc) -> Result<Self> {
        let directory = tools::target_directory()?.join("tmp/package");
        let packages = pack(&programs.join("cuzk"), glibc, &directory)?;
        let system = directory.join("debian.tar");
        if !system.exists() {
            let partial = directory.join("partial.tar");
            run(Command::new("mmdebstrap")
                .args(["--quiet", "--variant=apt", "--include=systemd", "bookworm"])
                .arg(&partial))?;
            fs::rename(partial, &system)?;
        }
        Ok(Self { packages, system })
    }

    pub fn run(&self) -> Result<()> {
        run(clients::go("go")
            .args(["test", "-v", "-count=1", "-run=TestPackage"])
            .env("CUZK_DEB", &self.packages.deb)
            .env("CUZK_TARBALL", &self.packages.tarball)
            .env("CUZK_CLEAN_ROOT", &self.system))
    }
}
