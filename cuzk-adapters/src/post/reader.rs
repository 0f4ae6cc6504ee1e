//! Gets the vanilla proofs of many sectors, and checks that each is that of the caller's sector.
//!
//! Reads are bounded for each *place* of storage, so one that hangs holds up only its own sectors.

use std::collections::HashMap;
use std::future::Future;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cuzk_filecoin::untrusted::one_line;
use cuzk_filecoin::ProvedSector;
use futures_util::future::try_join_all;
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{timeout, timeout_at, Instant};

/// With 50 ms for a read, a full partition in one place takes two seconds. One hard disk, which gives
/// about three sectors a second, still answers each read within half a minute.
const READS_PER_PLACE: usize = 64;
const MOST_READS: usize = 1024;

/// Why a sector has no vanilla proof.
pub(crate) enum Unreadable {
    /// The sector or its storage is at fault.
    Sector(String),
    /// Nothing is known about the sector, so it must not be reported as bad.
    Lookup(String),
}

/// Where the sectors of one task lie.
pub(crate) trait Storage: Sync {
    /// The places that have a copy of a sector, in the order in which to try them.
    fn places(&self, sector: u64) -> impl Future<Output = Result<Vec<String>, Unreadable>> + Send;

    /// The vanilla proof of the sector's copy in one place.
    fn read(
        &self,
        sector: u64,
        place: &str,
    ) -> impl Future<Output = Result<Vec<u8>, String>> + Send;
}

/// Why it is not known where the sectors lie.
#[derive(Debug, thiserror::Error)]
#[error("cannot find the sectors: {0}")]
pub(crate) struct LookupError(String);

pub(super) struct Reader {
    time_limit: Duration,
    reads_per_place: usize,
    by_place: Mutex<HashMap<String, Weak<Semaphore>>>,
    overall: Semaphore,
}

impl Reader {
    pub fn new(time_limit: Duration, most_reads: usize) -> Self {
        let most_reads = most_reads.clamp(1, MOST_READS);
        Self {
            time_limit,
            reads_per_place: READS_PER_PLACE.min(most_reads.div_ceil(4)),
            by_place: Mutex::default(),
            overall: Semaphore::new(most_reads),
        }
    }

    /// For each sector's number and CommR, its vanilla proof or the reason why there is none by `end`.
    pub async fn read_all(
        &self,
        storage: &impl Storage,
        sectors: &[(u64, [u8; 32])],
        end: Instant,
    ) -> Result<Vec<Result<Vec<u8>, String>>, LookupError> {
        let read = |(number, comm_r)| async move {
            match timeout_at(end, self.read_sector(storage, number, comm_r)).await {
                Ok(Ok(proof)) => Ok(Ok(proof)),
                Ok(Err(Unreadable::Sector(reason))) => Ok(Err(reason)),
                Ok(Err(Unreadable::Lookup(reason))) => Err(LookupError(reason)),
                Err(_) => Ok(Err("it was not read within half of --post-timeout".into())),
            }
        };
        try_join_all(Vec::from_iter(sectors.iter().copied().map(read))).await
    }

    async fn read_sector(
        &self,
        storage: &impl Storage,
        number: u64,
        comm_r: [u8; 32],
    ) -> Result<Vec<u8>, Unreadable> {
        let mut reasons = Vec::new();
        for place in storage.places(number).await? {
            let proof = self.read_copy(storage, number, &place).await;
            match proof.and_then(|proof| check_identity(&proof, number, comm_r).map(|()| proof)) {
                Ok(proof) => return Ok(proof),
                Err(reason) => reasons.push(format!("{place}: {reason}")),
            }
        }
        Err(Unreadable::Sector(match reasons.is_empty() {
            true => "no storage has it".into(),
            false => one_line(reasons.join("; ")),
        }))
    }

    async fn read_copy(
        &self,
        storage: &impl Storage,
        number: u64,
        place: &str,
    ) -> Result<Vec<u8>, String> {
        let turns = self.turns_at(place);
        let _permits = (turns.acquire().await, self.overall.acquire().await);
        // A sector that is left out costs its owner a fee, and one broken connection is no proof of damage.
        let twice = async {
            match storage.read(number, place).await {
                Err(_) => storage.read(number, place).await,
                proof => proof,
            }
        };
        let hung = |_| format!("no answer within {}", format_duration(self.time_limit));
        timeout(self.time_limit, twice).await.map_err(hung)?
    }

    fn turns_at(&self, place: &str) -> Arc<Semaphore> {
        let mut by_place = self.by_place.lock();
        by_place
            .get(place)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let turns = Arc::new(Semaphore::new(self.reads_per_place));
                by_place.retain(|_, turns| turns.strong_count() > 0);
                by_place.insert(place.into(), Arc::downgrade(&turns));
                turns
            })
    }
}

/// The daemon proves the sector that a vanilla proof names, and the chain checks the caller's.
fn check_identity(proof: &[u8], number: u64, comm_r: [u8; 32]) -> Result<(), String> {
    let sector = ProvedSector::read(proof).map_err(|fault| fault.to_string())?;
    if sector.number != number {
        return Err(format!("it gives the proof of sector {}", sector.number));
    }
    match sector.comm_r == Some(comm_r) {
        true => Ok(()),
        false => Err("its files do not have the sector's CommR".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use cuzk_filecoin::Request;

    use super::*;

    const READ_TIME: Duration = Duration::from_millis(50);
    const TIME_LIMIT: Duration = Duration::from_secs(120);

    /// Gives one sector's proof under any number. The sectors below `hung` lie in a place that hangs.
    struct Disks {
        proof: Vec<u8>,
        hung: u64,
        reading: AtomicUsize,
        most_reading: AtomicUsize,
    }

    impl Storage for Disks {
        async fn places(&self, sector: u64) -> Result<Vec<String>, Unreadable> {
            Ok(vec![if sector < self.hung { "hung" } else { "good" }.into()])
        }

        async fn read(&self, sector: u64, place: &str) -> Result<Vec<u8>, String> {
            if place == "hung" {
                std::future::pending::<()>().await;
            }
            let reading = self.reading.fetch_add(1, SeqCst) + 1;
            self.most_reading.fetch_max(reading, SeqCst);
            tokio::time::sleep(READ_TIME).await;
            self.reading.fetch_sub(1, SeqCst);
            Ok([&sector.to_le_bytes(), &self.proof[8..]].concat())
        }
    }

    /// The clock is tokio's, which jumps whenever all reads wait.
    #[tokio::test(start_paused = true)]
    async fn a_place_that_hangs_costs_only_its_own_sectors_and_the_time_for_reading() {
        let mut sample = Request::sample("wpost-2k".parse().unwrap(), 0);
        let disks = Disks {
            proof: sample.vanilla_proofs.remove(0),
            hung: 2000,
            reading: 0.into(),
            most_reading: 0.into(),
        };
        let comm_r = ProvedSector::read(&disks.proof).unwrap().comm_r.unwrap();
        let sectors: Vec<_> = (0..2349).map(|number| (number, comm_r)).collect();
        let end = Instant::now() + 7 * TIME_LIMIT + READ_TIME;
        let reader = Reader::new(TIME_LIMIT, usize::MAX);
        let reads = reader.read_all(&disks, &sectors, end).await.unwrap();

        assert!(Instant::now() - end < READ_TIME);
        assert_eq!(reads[0], Err("hung: no answer within 2m".into()));
        assert!(reads[..2000].iter().all(Result::is_err));
        assert!(reads[2000..].iter().all(Result::is_ok));
        assert_eq!(disks.most_reading.into_inner(), READS_PER_PLACE);
    }
}
