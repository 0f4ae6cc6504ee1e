//! glibc 2.28, which Debian 10 and RHEL 8 have. The packaged program is linked against it, and has the C++
//! runtime and the unwinder built in, so that it needs no other library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::tools::{from_conda_forge, run};

/// The C++ runtime must be as new as the compiler, and CUDA 12 takes none after GCC 14.
const PACKAGES: &str = "sysroot_linux-64=2.28 libstdcxx-devel_linux-64=14 libgcc-devel_linux-64=14";
pub const TRIPLE: &str = "x86_64-conda-linux-gnu";

pub struct OldGlibc {
    prefix: PathBuf,
    sysroot: PathBuf,
}

impl OldGlibc {
    pub fn install() -> Result<Self> {
        let prefix = from_conda_forge("tools-glibc", PACKAGES)?;
        let sysroot = prefix.join(TRIPLE).join("sysroot");
        Ok(Self { prefix, sysroot })
    }

    /// The value of `CUZK_LINK_ARGS`, which the build script of `cuzk-daemon` reads.
    pub fn link_arguments(&self) -> Result<String> {
        let mut versions = self.prefix.join("lib/gcc").join(TRIPLE).read_dir()?;
        let runtime = versions.next().context("GCC's runtime is missing")??.path();
        // The linker takes an archive from the first directory that has no shared library of that name.
        let archives = self.prefix.join("archives");
        fs::create_dir_all(&archives)?;
        for (archive, name) in [
            ("libstdc++.a", "libstdc++.a"),
            ("libgcc_eh.a", "libgcc_s.a"),
        ] {
            fs::copy(runtime.join(archive), archives.join(name))?;
        }
        let (sysroot, archives) = (self.sysroot.display(), archives.display());
        Ok(format!(
            "--sysroot={sysroot}\n-B{sysroot}/usr/lib64\n-L{archives}\n-L{sysroot}/usr/lib64"
        ))
    }

    /// Starts the program with this glibc's loader, which finds none of the machine's libraries.
    pub fn check(&self, program: &Path) -> Result<()> {
        let libraries = self.sysroot.join("lib64");
        run(Command::new(libraries.join("ld-linux-x86-64.so.2"))
            .args(["--inhibit-cache", "--library-path"])
            .args([&libraries, program])
            .arg("--version"))
        .context("the program does not start with glibc 2.28 alone")
    }
}
