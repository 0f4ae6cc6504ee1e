//! The kernels. Field elements are in Montgomery form; `cuda-src/kernels` gives the layouts.

mod columns;
mod g1_ntt;
mod key;
mod msm;
mod ntt;
mod rows;
mod sparse;

pub use columns::{ColumnRange, ColumnSet, DeviceWitness};
pub use msm::Msm;
pub use rows::{BlockRows, RowOutput};
