//! The processor's parsers, for the fuzz targets.

use cuzk_filecoin::{Kind, Request};

use super::post;
use super::tasks::{request_id, SealingStage};

/// What each stage makes of a line. A PoSt's request has no vanilla proofs yet.
pub fn requests(line: &[u8]) -> Vec<Request> {
    let sealing = |stage: SealingStage| stage.request(request_id(line)?, line).ok();
    let post = |kind| Some(post::parse(kind, line, Default::default()).ok()?.0.request);
    let sealing = [SealingStage::C2, SealingStage::SnapProve].map(sealing);
    let posts = [Kind::WindowPoSt, Kind::WinningPoSt].map(post);
    sealing.into_iter().chain(posts).flatten().collect()
}
