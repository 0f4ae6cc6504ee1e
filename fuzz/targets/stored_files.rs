//! The files that cuzk keeps for itself: digest notes, the history and the Lotus worker's calls.
//!
//! A fuzzer cannot guess a checksum, so a record and a call are also tried with the right one.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use cuzk_client::history::Record;
use cuzk_core::filecoin::fuzzing::{digest_note, read_digest_note};
use cuzk_fuzz::{for_parser, seed};
use tempfile::TempDir;

const DIGEST: &str = "0123456789abcdef0123456789abcdef";

static DIRECTORY: LazyLock<TempDir> =
    LazyLock::new(|| tempfile::tempdir().expect("there is a temporary directory"));

fn history(json: &[u8]) -> Vec<u8> {
    let start = format!("cuzk history 1\n{:08x} ", crc32fast::hash(json));
    [start.as_bytes(), json, b"\n"].concat()
}

fn call(checked: &[u8]) -> Vec<u8> {
    [
        b"CUZKCALL",
        &crc32fast::hash(checked).to_le_bytes()[..],
        checked,
    ]
    .concat()
}

fn seeds() -> [Vec<u8>; 5] {
    let record = serde_json::json!(Record::default()).to_string();
    let input = b"\x01\0\0\0\0[1]";
    [
        for_parser(0, digest_note(DIGEST)),
        for_parser(1, history(record.as_bytes())),
        for_parser(2, record),
        for_parser(3, call(input)),
        for_parser(4, input),
    ]
}

fn as_file(content: &[u8]) -> PathBuf {
    let path = DIRECTORY.path().join("file");
    fs::write(&path, content).expect("it can be written");
    path
}

libfuzzer_sys::fuzz_target!(init: seed("stored_files", seeds()), |input: &[u8]| {
    match input {
        [0, note @ ..] => {
            let digest = read_digest_note(&as_file(note));
            assert!(digest.is_none_or(|digest| digest == DIGEST), "a changed note was believed");
        }
        [1, file @ ..] => cuzk_daemon::fuzzing::history(&as_file(file)),
        [2, json @ ..] => cuzk_daemon::fuzzing::history(&as_file(&history(json))),
        [3, file @ ..] => cuzk_adapters::lotus::fuzzing::stored_call(file),
        [4, checked @ ..] => cuzk_adapters::lotus::fuzzing::stored_call(&call(checked)),
        _ => {}
    }
});
