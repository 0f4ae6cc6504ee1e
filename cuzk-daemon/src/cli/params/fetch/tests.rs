//! Downloads from a gateway of the test's own, which misbehaves as real ones do.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::download::FRUITLESS_ATTEMPTS;
use super::*;

const LENGTH: usize = 100_000;

fn content() -> Vec<u8> {
    (0..LENGTH).map(|index| (index % 251) as u8).collect()
}

/// What the gateway does with one request.
#[derive(Clone, Copy)]
enum Reply {
    Whole,
    IgnoringRange,
    CutAfter(usize),
    Stalling,
    WrongBytes,
    Endless,
    Verbatim(&'static str),
}

struct Setup {
    directory: tempfile::TempDir,
    address: String,
    /// The offset that each request has asked for.
    offsets: Arc<Mutex<Vec<usize>>>,
}

impl Setup {
    /// Requests beyond `replies` find no one listening.
    fn new(replies: &[Reply]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!(
            "http://user:secret@{}/ipfs/",
            listener.local_addr().unwrap()
        );
        let offsets = Arc::<Mutex<Vec<usize>>>::default();
        let (replies, seen) = (replies.to_vec(), offsets.clone());
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for (reply, stream) in replies.into_iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                assert_eq!(head[0], "GET /ipfs/Qm1 HTTP/1.1");
                let range = head
                    .iter()
                    .find_map(|line| line.strip_prefix("range: bytes="));
                let offset = range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
                seen.lock().push(offset);
                let _ = stream.write_all(&answer(reply, offset));
                while matches!(reply, Reply::Endless) && stream.write_all(&content()).is_ok() {}
                stalled.extend(matches!(reply, Reply::Stalling).then_some(stream));
            }
        });
        Self {
            directory: tempfile::tempdir().unwrap(),
            address,
            offsets,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn files(&self) -> Vec<String> {
        let entries = self.directory.path().read_dir().unwrap();
        entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect()
    }

    async fn download(&self) -> Result<Outcome, FetchError> {
        let timeouts = Timeouts {
            stall: Duration::from_secs(3),
            first_pause: Duration::from_millis(1),
        };
        let client = reqwest::Client::builder().no_proxy();
        let gateways = Gateway::all(&self.address, client, timeouts)?;
        let downloader = Downloader::new(gateways, self.directory.path());
        let entry = ManifestEntry {
            name: "key.params".into(),
            cid: "Qm1".into(),
            most_bytes: LENGTH as u64,
            digest: cuzk_filecoin::KeyFile::digest_of(blake2b_simd::blake2b(&content())),
        };
        downloader.download(&entry, "key").await
    }

    fn has_only_the_key(&self) -> bool {
        self.files() == ["key.params"] && fs::read(self.path("key.params")).unwrap() == content()
    }
}

fn answer(reply: Reply, offset: usize) -> Vec<u8> {
    let start = match reply {
        Reply::Verbatim(text) => return format!("HTTP/1.1 {text}").into(),
        Reply::Endless => return "HTTP/1.1 200 OK\r\n\r\n".into(),
        Reply::IgnoringRange => 0,
        _ => offset,
    };
    let mut body = content().split_off(start);
    let status = match start {
        0 => "200 OK".into(),
        _ => format!(
            "206 Partial Content\r\nContent-Range: bytes {start}-{}/{LENGTH}",
            LENGTH - 1
        ),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    match reply {
        Reply::CutAfter(bytes) => body.truncate(bytes),
        Reply::Stalling => body.truncate(1000),
        Reply::WrongBytes => body[10] ^= 1,
        _ => {}
    }
    [head.into_bytes(), body].concat()
}

#[tokio::test]
async fn cuts_stalls_errors_and_ignored_ranges_cost_only_time() {
    use Reply::*;
    let busy = Verbatim("503 Busy\r\nConnection: close\r\n\r\n");
    let setup = Setup::new(&[CutAfter(30_000), busy, Stalling, CutAfter(0), IgnoringRange]);
    let bytes = LENGTH as u64;
    assert_eq!(setup.download().await.unwrap(), Outcome::Fetched { bytes });
    assert_eq!(*setup.offsets.lock(), [0, 30_000, 30_000, 31_000, 31_000]);
    assert!(setup.has_only_the_key());
    assert_eq!(setup.download().await.unwrap(), Outcome::Present);
}

#[tokio::test]
async fn a_later_run_resumes_and_starts_anew_if_what_was_left_is_wrong() {
    let mut replies = vec![Reply::CutAfter(0); 1 + FRUITLESS_ATTEMPTS as usize];
    replies[0] = Reply::CutAfter(40_000);
    replies.extend([Reply::Whole; 3]);
    let setup = Setup::new(&replies);
    let error = setup.download().await.unwrap_err();
    assert!(matches!(error, FetchError::GaveUp { .. }) && !error.to_string().contains("secret"));
    assert_eq!(setup.files(), ["key.params.download"]);
    assert_eq!(
        setup.download().await.unwrap(),
        Outcome::Fetched { bytes: 60_000 }
    );
    assert!(setup.has_only_the_key());

    fs::remove_file(setup.path("key.params")).unwrap();
    fs::write(setup.path("key.params.download"), "wrong").unwrap();
    setup.download().await.unwrap();
    assert!(setup.offsets.lock().ends_with(&[40_000, 5, 0]) && setup.has_only_the_key());
}

#[tokio::test]
async fn what_is_not_the_key_is_named_and_leaves_no_file() {
    for (reply, words) in [
        (Reply::WrongBytes, "not the official"),
        (Reply::Endless, "gives more than"),
        (Reply::Verbatim("404 Not Found\r\n\r\n"), "answers 404"),
        (
            Reply::Verbatim("200 OK\r\nContent-Type: text/html\r\n\r\nLog in"),
            "a web page",
        ),
        (
            Reply::Verbatim("200 OK\r\n\r\n<!DOCTYPE html><html>Log in</html>"),
            "a web page",
        ),
        (
            Reply::Verbatim("200 OK\r\nContent-Length: 4000000000000000000\r\n\r\n"),
            "of disk space",
        ),
    ] {
        let setup = Setup::new(&[reply]);
        let error = setup.download().await.unwrap_err().to_string();
        assert!(
            error.contains(words) && !error.contains("secret"),
            "{error}"
        );
        assert_eq!(setup.files(), [""; 0]);
    }
}

#[tokio::test]
async fn after_any_failure_the_next_gateway_goes_on() {
    use Reply::*;
    let mut dying = vec![CutAfter(0); 1 + FRUITLESS_ATTEMPTS as usize];
    dying[0] = CutAfter(40_000);
    let not_found = Verbatim("404 Not Found\r\n\r\n");
    let login = Verbatim("200 OK\r\nContent-Type: text/html\r\n\r\nLog in");
    for (replies, offset) in [
        (&dying[..], 40_000),
        (&[not_found], 0),
        (&[login], 0),
        (&[WrongBytes], 0),
        (&[Endless], 0),
    ] {
        let mut good = Setup::new(&[Whole]);
        good.address = format!("{},{}", Setup::new(replies).address, good.address);
        let bytes = LENGTH as u64;
        assert_eq!(good.download().await.unwrap(), Outcome::Fetched { bytes });
        assert!(*good.offsets.lock() == [offset] && good.has_only_the_key());
    }

    let mut last = Setup::new(&[login]);
    last.address = format!("{},{}", Setup::new(&[not_found]).address, last.address);
    let error = last.download().await.unwrap_err().to_string();
    assert!(
        error.contains("answers 404") && error.contains("a web page"),
        "{error}"
    );
}

#[tokio::test]
async fn nothing_that_has_the_keys_name_is_replaced() {
    let setup = Setup::new(&[Reply::Whole]);
    fs::write(setup.path("key.params"), "mine").unwrap();
    assert!(matches!(
        setup.download().await,
        Err(FetchError::Occupied { bytes: 4, .. })
    ));
    assert_eq!(fs::read(setup.path("key.params")).unwrap(), b"mine");

    fs::remove_file(setup.path("key.params")).unwrap();
    std::os::unix::fs::symlink("unmounted", setup.path("key.params")).unwrap();
    let error = setup.download().await.unwrap_err().to_string();
    assert!(error.contains("a link to \"unmounted\""), "{error}");
    assert!(setup.offsets.lock().is_empty());
}

#[test]
fn the_manifest_lists_every_file_that_can_be_asked_for() {
    let of_circuits = CircuitId::all().flat_map(|id| [id.proving_key(), id.verifying_key()]);
    for file in of_circuits.chain([KeyFile::aggregation_srs()]) {
        let entry = ManifestEntry::of(&file).unwrap();
        assert!(entry.cid.starts_with("Qm") && file.official_digest() == Some(&entry.digest));
    }
}

#[test]
fn the_limit_of_each_download_is_a_little_above_its_size() {
    let proving_key = |name: &str| name.parse::<CircuitId>().unwrap().proving_key();
    for (file, bytes) in [
        (proving_key("porep-2k"), 1_114_707_768),
        (proving_key("snap-2k"), 655_789_464),
        (proving_key("wpost-2k"), 11_501_496),
        (proving_key("winning-2k"), 47_299_128),
        (KeyFile::aggregation_srs(), 301_990_192),
    ] {
        let limit = ManifestEntry::of(&file).unwrap().most_bytes;
        assert!((bytes..bytes + bytes / 5).contains(&limit), "{file:?}");
    }
}
