//! Which build of the program this is.

use std::sync::LazyLock;

use cuzk_client::snapshot::Build;
use cuzk_core::{CUDA_ARCHITECTURES, CUDA_VERSION};

/// What `--version` prints after the program's name.
pub static DESCRIPTION: LazyLock<String> = LazyLock::new(|| build().to_string());

pub fn build() -> Build {
    let capabilities = CUDA_ARCHITECTURES.iter().flat_map(|list| list.split(','));
    Build {
        version: env!("CARGO_PKG_VERSION").into(),
        commit: option_env!("CUZK_BUILT_COMMIT").map(Into::into),
        cuda: CUDA_VERSION.map(Into::into),
        architectures: capabilities.map(|number| format!("sm_{number}")).collect(),
    }
}
