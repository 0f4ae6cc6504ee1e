//! Translates the constants of `cuda-src/geometry.h` into Rust.

use std::error::Error;
use std::fs;
use std::path::Path;

const HEADER: &str = "../cuda-src/geometry.h";

/// `constexpr int kPointThreads = 128;` becomes `pub const POINT_THREADS: usize = 128;`.
pub fn translate(out_directory: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={HEADER}");
    let mut constants = String::new();
    for line in fs::read_to_string(HEADER)?.lines() {
        if let ["constexpr", _, name, "=", value] = Vec::from_iter(line.split(' '))[..] {
            let words = name[1..].chars().flat_map(|letter| {
                let separator = letter.is_ascii_uppercase().then_some('_');
                separator.into_iter().chain([letter.to_ascii_uppercase()])
            });
            let name: String = words.skip(1).collect();
            constants += &format!("pub const {name}: usize = {value}\n");
        }
    }
    Ok(fs::write(out_directory.join("geometry.rs"), constants)?)
}
