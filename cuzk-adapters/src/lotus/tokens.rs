//! Checks the token of each call with the miner, which alone can.

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::miner::{Miner, MinerError};
use crate::backoff::Backoff;

/// Each question takes a file descriptor here, and time on the miner.
const CONCURRENT_QUESTIONS: usize = 16;
/// One for sealing, and one for each PoSt.
const REGISTRATIONS: usize = 3;

pub struct Tokens {
    /// The last tokens that had the permission `admin`. The miner uses one for a whole registration, so its
    /// tasks need no question. Hashes are compared in constant time.
    verified: Mutex<[Option<blake2b_simd::Hash>; REGISTRATIONS]>,
    questions: Semaphore,
}

impl Tokens {
    pub fn new() -> Self {
        Self {
            verified: Mutex::default(),
            questions: Semaphore::new(CONCURRENT_QUESTIONS),
        }
    }

    /// A miner that restarts may have a new secret.
    pub fn forget(&self) {
        self.verified.lock().fill(None);
    }

    /// Whether a token has the permission `admin`. A miner that does not answer is waited for as long as
    /// the caller waits, because a task that is refused costs its sector.
    pub async fn is_admin(&self, miner: &Miner, token: &str) -> Result<bool, MinerError> {
        let hash = blake2b_simd::blake2b(token.as_bytes());
        if self.verified.lock().contains(&Some(hash)) {
            return Ok(true);
        }
        let _permit = self.questions.acquire().await;
        let mut backoff = Backoff::brief();
        let permissions = loop {
            match miner.permissions(token).await {
                Err(error) if !error.is_lasting() => backoff.pause(error).await,
                outcome => break outcome?,
            }
        };
        let is_admin = permissions.iter().any(|permission| permission == "admin");
        if is_admin {
            let mut verified = self.verified.lock();
            verified.rotate_right(1);
            verified[0] = Some(hash);
        }
        Ok(is_admin)
    }
}
