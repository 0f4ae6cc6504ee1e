//! The results of a sweep, as the lines of a chart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::support::clients::SteadyState;

/// What the points of one line share.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    pub circuit: String,
    pub devices: String,
    pub through_grpc: bool,
    pub workers: usize,
}

impl Series {
    pub fn name(&self) -> String {
        let workers = if self.workers == 1 {
            "worker"
        } else {
            "workers"
        };
        format!(
            "{} {workers}{}",
            self.workers,
            if self.through_grpc { ", gRPC" } else { "" }
        )
    }
}

/// For each series, the steady state at each concurrency.
pub type Lines = BTreeMap<Series, BTreeMap<usize, SteadyState>>;
