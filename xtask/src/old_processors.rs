//! `cargo xtask old-processors`: `cuzk` must not depend on the processor that built it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::sandbox::{Sandbox, KEYS};
use crate::tools::run;

/// Haswell has AVX2 and BMI2, but neither ADX nor the SHA extensions; the flags take away what qemu
/// cannot emulate and would warn of. `qemu64` without SSE3 and `cmpxchg16b` is the first x86-64.
const MODELS: [&str; 2] = [
    "Haswell,-pcid,-x2apic,-tsc-deadline,-hle,-invpcid,-rtm",
    "qemu64,-pni,-cx16",
];

/// Has each model write a request, prove it and verify the proof, under qemu-user.
pub fn check(programs: PathBuf) -> Result<()> {
    let sandbox = Sandbox::new("old-processors", programs)?;
    run(&mut sandbox.command(&format!("cuzk params generate wpost-2k {KEYS}")))?;
    for model in MODELS {
        for line in [
            "cuzk request wpost-2k --output request.json",
            "cuzk prove request.json --output proof",
            "cuzk verify request.json proof",
        ] {
            run(&mut sandbox.emulated(model, &format!("{line} {KEYS}")))
                .with_context(|| format!("`{line}` fails on the processor {model}"))?;
        }
    }
    Ok(())
}
