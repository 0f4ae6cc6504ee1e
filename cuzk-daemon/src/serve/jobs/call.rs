//! Who made a call, when, and how long they will wait.

use std::time::{Duration, Instant, SystemTime};

use axum::http::HeaderMap;
use cuzk_client::history::Record;

use super::peer::Peer;

/// A caller's clock starts before ours, so a caller that leaves this shortly before its deadline is
/// taken to have reached it.
const DEADLINE_TOLERANCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Call {
    pub peer: Peer,
    received: SystemTime,
    pub start: Instant,
    pub timeout: Option<Duration>,
}

impl Call {
    pub fn new(peer: Peer, headers: &HeaderMap) -> Self {
        let timeout = headers.get("grpc-timeout");
        Self {
            peer,
            received: SystemTime::now(),
            start: Instant::now(),
            timeout: timeout.and_then(|value| parse_timeout(value.to_str().ok()?)),
        }
    }

    /// A record that says only who called, and when.
    pub fn record(&self) -> Record {
        Record {
            caller: self.peer.name.clone(),
            received: humantime::format_rfc3339_millis(self.received).to_string(),
            ..Record::default()
        }
    }

    pub fn has_reached_deadline(&self) -> bool {
        self.timeout.is_some_and(|timeout| {
            self.start.elapsed() + DEADLINE_TOLERANCE.min(timeout / 4) >= timeout
        })
    }

    /// Why the call is being dropped without an answer.
    pub fn reason_for_leaving(&self) -> String {
        match self.timeout.filter(|_| self.has_reached_deadline()) {
            Some(timeout) => format!("the caller's deadline of {timeout:.1?} passed"),
            None => "its last caller went away".into(),
        }
    }
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanoseconds = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1_000,
        "n" => 1,
        _ => return None,
    };
    Duration::from_nanos(nanoseconds).checked_mul(number.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts() {
        assert_eq!(parse_timeout("30M"), Some(Duration::from_secs(1800)));
        assert_eq!(parse_timeout("1500m"), Some(Duration::from_millis(1500)));
        assert_eq!(["", "S", "5", "é", "-1S"].map(parse_timeout), [None; 5]);
    }
}
