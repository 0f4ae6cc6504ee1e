//! The daemon's parsers, for the fuzz targets.

use std::path::Path;

use cuzk_client::history::Record;
use cuzk_core::filecoin::Request;
use prost::bytes::Bytes;

use super::net::submission::{describe, identify, Method};
use super::report::history::History;
use crate::config::file;

/// What each method that submits a proof makes of a message.
pub fn submissions(message: &[u8]) -> Vec<Request> {
    let request = |method: Method| {
        describe(&mut Record::default(), &method.peek(message), false);
        let decoded = method.decode(Bytes::copy_from_slice(message)).ok()?;
        identify(decoded).ok().map(|(_, request)| request)
    };
    [Method::SubmitProof, Method::Prove]
        .into_iter()
        .filter_map(request)
        .collect()
}

/// Reads a configuration, and makes the engine's of it.
pub fn settings(text: &str) -> Result<(), String> {
    file::parse(text, "cuzk.toml").map(|settings| drop(settings.engine()))
}

/// Opens a history and adds to it, as a daemon that starts and gets a call does.
pub fn history(path: &Path) {
    let history = History::open(Some(path));
    history.add(&mut Record::default());
    history.close();
}
