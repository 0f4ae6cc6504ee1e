//! The kernels. Field elements are in Montgomery form; `cuda-src/kernels` gives the layouts.

mod columns;
mod convolution;
mod g1_ntt;
mod key;
mod msm;
mod ntt;
mod rows;
mod sparse;
mod traffic;

pub use columns::{ColumnRange, ColumnSet, DeviceWitness};
pub use convolution::TwiddleMatrices;
pub use msm::Msm;
pub use rows::BlockRows;
