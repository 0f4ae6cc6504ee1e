//! The scheduler on host devices, with injected delays and faults.

mod faults;
mod harness;
mod keys;
mod order;
mod random;

use std::sync::atomic::Ordering::SeqCst;

use self::harness::{circuit, Harness};
use crate::Priority::{Critical, High, Low, Normal};
use crate::{Config, Error, ErrorKind, Stage};
