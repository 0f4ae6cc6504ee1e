//! Finds the files that nvcc compiles. The build script and `xtask` share this file.

use std::path::{Path, PathBuf};

/// Every `launch/*.cu` under `cuda_src`, in a fixed order.
pub fn find(cuda_src: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in cuda_src.join("launch").read_dir()? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "cu"));
    files.sort();
    Ok(files)
}
