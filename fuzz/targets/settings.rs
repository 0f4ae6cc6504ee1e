//! The configuration file with all its kinds of values, a daemon's address, and `MINER_API_INFO`.

#![no_main]

use cuzk_adapters::lotus::ApiInfo;
use cuzk_client::Address;
use cuzk_fuzz::seed;

const EXAMPLE: &str = include_str!("../../cuzk-daemon/cuzk.example.toml");

/// The example, and each of its settings in a file of its own.
fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let mut seeds = vec![EXAMPLE.to_owned()];
    let mut section = "";
    for line in EXAMPLE.lines().filter(|line| !line.starts_with("# ")) {
        if line.starts_with('[') {
            section = line;
        } else if line.contains(" = ") {
            seeds.push(format!("{section}\n{}", line.trim_start_matches('#')));
        }
    }
    let others = [
        "unix:///run/cuzk.sock",
        "[::1]:9820",
        "a.b.c:/ip4/127.0.0.1/tcp/2345/http",
        "a.b.c:ws://localhost:2345",
    ];
    seeds
        .into_iter()
        .chain(others.map(String::from))
        .map(Vec::from)
}

libfuzzer_sys::fuzz_target!(init: seed("settings", seeds()), |input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Err(message) = cuzk_daemon::fuzzing::settings(text) {
        assert!(!message.contains(char::is_control), "{message:?} is not one plain line");
    }
    let _ = text.parse::<Address>();
    let _ = text.parse::<ApiInfo>();
});
