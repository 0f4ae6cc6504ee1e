//! The scheduler on host devices, with injected delays and faults.

mod faults;
mod keys;
mod order;
mod random;
mod rig;

use std::sync::atomic::Ordering::SeqCst;

use self::rig::{circuit, Rig};
use crate::Priority::{Critical, High, Low, Normal};
use crate::{Config, Error, ErrorKind, Stage};
