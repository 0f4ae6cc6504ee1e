//! Which records `cuzk jobs` lists.

use std::time::SystemTime;

use clap::{Args, ValueEnum};
use cuzk_client::history::Record;
use cuzk_core::filecoin::Kind;

#[derive(Args)]
pub struct Filter {
    /// Only those that failed, were refused or cancelled, or came late
    #[arg(long)]
    failed: bool,
    /// Only those received since then: an age like 12h, or a UTC time like 2027-01-31T22:00
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only those received before then
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<SystemTime>,
    /// Only these kinds, separated by commas
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kinds>,
    /// Only those of this miner, as 1000 or f01000
    #[arg(long, value_parser = miner)]
    miner: Option<u64>,
}

/// The aliases are the names in statuses and in metrics.
#[derive(Clone, Copy, ValueEnum)]
enum Kinds {
    #[value(aliases = ["porep-c2", "porep_c2"])]
    Porep,
    #[value(aliases = ["snap-update", "snap_update"])]
    Snap,
    #[value(aliases = ["window", "window-post", "window_post"])]
    Wpost,
    #[value(aliases = ["winning-post", "winning_post"])]
    Winning,
    Sealing,
    Post,
}

impl Kinds {
    fn members(self) -> &'static [Kind] {
        match self {
            Self::Porep => &[Kind::PoRep],
            Self::Snap => &[Kind::Snap],
            Self::Wpost => &[Kind::WindowPoSt],
            Self::Winning => &[Kind::WinningPoSt],
            Self::Sealing => &[Kind::PoRep, Kind::Snap],
            Self::Post => &[Kind::WindowPoSt, Kind::WinningPoSt],
        }
    }
}

impl Filter {
    pub fn admits(&self, record: &Record) -> bool {
        let received = humantime::parse_rfc3339(&record.received).ok();
        let mut kinds = self.kind.iter().flat_map(|kinds| kinds.members());
        (!self.failed || record.went_wrong())
            && self.since.is_none_or(|since| received >= Some(since))
            && self.until.is_none_or(|until| received < Some(until))
            && (self.kind.is_empty() || kinds.any(|&kind| Some(kind) == record.proof_kind()))
            && self.miner.is_none_or(|miner| record.miner == Some(miner))
    }
}

fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let age = humantime::parse_duration(text.trim_end_matches(" ago")).ok();
    let by_age = age.and_then(|age| SystemTime::now().checked_sub(age));
    // A time may lack its seconds, or be only a date.
    let completed =
        |rest| humantime::parse_rfc3339_weak(&format!("{}{rest}", text.trim_end_matches('Z'))).ok();
    let moment = by_age.or_else(|| ["", ":00", "T00:00:00"].into_iter().find_map(completed));
    moment.ok_or("write an age like 12h or 2days, or a time in UTC like 2027-01-31T22:00")
}

pub fn miner(text: &str) -> Result<u64, &'static str> {
    let number = ["f0", "t0"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix));
    number
        .unwrap_or(text)
        .parse()
        .map_err(|_| "write a number, or an address like f01000")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_cut_short_but_not_be_of_another_zone() {
        let midnight = humantime::parse_rfc3339("2027-01-31T00:00:00Z").ok();
        for text in [
            "2027-01-31",
            "2027-01-31 00:00",
            "2027-01-31T00:00Z",
            "2027-01-31T00:00:00Z",
        ] {
            assert_eq!(moment(text).ok(), midnight, "{text}");
        }
        for text in ["yesterday", "12", "2027-01-31T00:00:00+02:00"] {
            assert!(moment(text).is_err(), "{text}");
        }
    }
}
