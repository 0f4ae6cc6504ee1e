//! The worker's parsers, for the fuzz targets.

use cuzk_filecoin::{Kind, Request};
use uuid::Uuid;

use super::post_tasks::PostCall;
use super::store;
use super::tasks::{Call, CallId, SectorId, Task};

/// What each task makes of a call's parameters.
pub fn requests(params: &[u8]) -> Vec<Request> {
    let sector = SectorId {
        miner: 1000,
        number: 1,
    };
    let id = CallId {
        sector,
        uuid: Uuid::nil(),
    };
    let request = |task| Call { task, id }.request(params).ok();
    let post = |kind| Some(PostCall::parse(kind, params).ok()?.task.request);
    let posts = [Kind::WindowPoSt, Kind::WinningPoSt].map(post);
    Task::ALL
        .map(request)
        .into_iter()
        .chain(posts)
        .flatten()
        .collect()
}

/// Decodes a call's file.
pub fn stored_call(file: &[u8]) {
    let _ = store::decode(file.into());
}
