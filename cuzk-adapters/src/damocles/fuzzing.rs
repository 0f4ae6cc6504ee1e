//! The processor's parsers, for the fuzz targets.

use cuzk_core::filecoin::Request;

use super::tasks::{request_id, Stage};

/// What each stage makes of a line.
pub fn requests(line: &[u8]) -> Vec<Request> {
    let request = |stage: Stage| stage.request(request_id(line)?, line).ok();
    [Stage::C2, Stage::SnapProve]
        .into_iter()
        .filter_map(request)
        .collect()
}
