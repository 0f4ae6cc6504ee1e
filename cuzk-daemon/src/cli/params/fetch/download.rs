//! Downloads one file of the manifest, resuming as often as that brings new bytes, and going on to the
//! next gateway after any failure.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use bytesize::ByteSize;

use super::error::FetchError;
use super::gateway::Gateway;
use super::manifest::ManifestEntry;
use super::partial::{Hashed, PartialFile};
use crate::engine::key_advice::Diagnosis;
use crate::engine::progress::ProgressDisplay;

/// How many attempts in a row may bring no new byte.
pub const FRUITLESS_ATTEMPTS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The official file was there already.
    Present,
    /// `bytes` does not count what an earlier run had left.
    Fetched { bytes: u64 },
}

impl Outcome {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Present => 0,
            Self::Fetched { bytes } => bytes,
        }
    }
}

pub struct Downloader<'a> {
    gateways: Vec<Gateway>,
    /// The index of the gateway that is asked first, so that a dead one delays only one file.
    last_good: Cell<usize>,
    pub directory: &'a Path,
    progress: ProgressDisplay,
}

impl<'a> Downloader<'a> {
    pub fn new(gateways: Vec<Gateway>, directory: &'a Path) -> Self {
        Self {
            gateways,
            last_good: Cell::new(0),
            directory,
            progress: ProgressDisplay::new(),
        }
    }

    /// Sees to it that the directory has the entry's file. That appears whole and with the right
    /// digest or not at all, and replaces nothing. `label` is a short name for it in messages.
    pub async fn download(
        &self,
        entry: &ManifestEntry,
        label: &str,
    ) -> Result<Outcome, FetchError> {
        let target = self.directory.join(&entry.name);
        // Asked before anything is created, because a complete directory may be read-only.
        if self.is_present(entry, &target, label)? {
            return Ok(Outcome::Present);
        }
        fs::create_dir_all(self.directory).map_err(FetchError::file("create", self.directory))?;
        let waiting = format!("waiting for another fetch of {label}");
        let mut partial = PartialFile::lock(&target, || self.progress.say(&waiting))?;
        if self.is_present(entry, &target, label)? {
            return Ok(Outcome::Present);
        }

        let task = format!("resuming {label}");
        partial.read_content(|done, total| self.progress.update(&task, done, total))?;
        let mut kept = partial.content.length;
        let mut failures = Vec::new();
        let count = self.gateways.len();
        for index in (0..count).map(|offset| (self.last_good.get() + offset) % count) {
            if let Some(failure) = failures.last() {
                self.progress
                    .say(&format!("trying the next gateway for {label}: {failure}"));
            }
            let gateway = &self.gateways[index];
            match self
                .complete_and_check(gateway, entry, &mut partial, &mut kept, label)
                .await
            {
                Ok(()) => {
                    self.last_good.set(index);
                    let bytes = partial.content.length - kept;
                    partial.finish(&target)?;
                    return Ok(Outcome::Fetched { bytes });
                }
                // The disk is the same for every gateway.
                Err(failure @ FetchError::File { .. }) => return Err(failure),
                Err(failure) => failures.push(failure),
            }
            kept = kept.min(partial.content.length);
        }
        Err(match failures.len() {
            1 => failures.remove(0),
            _ => FetchError::EveryGateway(failures),
        })
    }

    /// Has one gateway make the partial file the official one. `kept` is how much of it an earlier run
    /// has left, and becomes zero if that is discarded.
    async fn complete_and_check(
        &self,
        gateway: &Gateway,
        entry: &ManifestEntry,
        partial: &mut PartialFile,
        kept: &mut u64,
        label: &str,
    ) -> Result<(), FetchError> {
        while partial.content.digest() != entry.digest {
            let is_resumed = partial.content.length > 0;
            self.complete(gateway, entry, partial, label).await?;
            let found = partial.content.digest();
            if found == entry.digest {
                break;
            }
            let bytes = partial.content.length;
            partial.clear()?;
            *kept = 0;
            if !is_resumed {
                return Err(FetchError::WrongDigest {
                    url: gateway.shown_url(&entry.cid),
                    bytes,
                    found,
                    official: entry.digest.clone(),
                });
            }
            // The fault may lie in what an earlier run or gateway left, and not with this one.
            let notice = format!("the resumed {label} has the wrong digest; starting it again");
            self.progress.say(&notice);
        }
        Ok(())
    }

    /// Whether `target` is the official file. It is an error if something else has its name.
    fn is_present(
        &self,
        entry: &ManifestEntry,
        target: &Path,
        label: &str,
    ) -> Result<bool, FetchError> {
        if let Some(obstacle) = Diagnosis::of_path(target) {
            return Err(FetchError::Hidden(obstacle));
        }
        let task = format!("checking {label}");
        let progress = |done, total| self.progress.update(&task, done, total);
        let leave_to_others = || Diagnosis::of_download(target).map(FetchError::Hidden);
        let content = match target.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return leave_to_others().map_or(Ok(false), Err)
            }
            Err(error) => Err(error),
            Ok(metadata) if !metadata.is_file() => Err(io::Error::other("not a regular file")),
            Ok(_) => File::open(target).and_then(|file| Hashed::read(&file, progress)),
        };
        let content = content.map_err(FetchError::file("read", target))?;
        match content.digest() {
            found if found == entry.digest => Ok(true),
            found => Err(leave_to_others().unwrap_or(FetchError::Occupied {
                path: target.into(),
                bytes: content.length,
                found,
                official: entry.digest.clone(),
            })),
        }
    }

    /// Makes attempts until the partial file is as long as the gateway's.
    async fn complete(
        &self,
        gateway: &Gateway,
        entry: &ManifestEntry,
        partial: &mut PartialFile,
        label: &str,
    ) -> Result<(), FetchError> {
        let task = format!("fetching {label}");
        let mut fruitless = 0;
        loop {
            let length_before = partial.content.length;
            let outcome = self.attempt(gateway, entry, partial, &task).await;
            self.progress.end(&task);
            let Err(FetchError::Interrupted(cause)) = outcome else {
                return outcome;
            };
            if partial.content.digest() == entry.digest {
                return Ok(());
            }
            fruitless = match partial.content.length > length_before {
                true => 0,
                false => fruitless + 1,
            };
            if fruitless == FRUITLESS_ATTEMPTS {
                return Err(FetchError::GaveUp {
                    url: gateway.shown_url(&entry.cid),
                    attempts: fruitless,
                    cause,
                });
            }
            let pause = gateway.timeouts.first_pause * (1 << fruitless.saturating_sub(1));
            self.progress.say(&format!(
                "{task}: {cause}; going on from {} in {}",
                ByteSize(partial.content.length),
                humantime::format_duration(pause)
            ));
            tokio::time::sleep(pause).await;
        }
    }

    /// Asks once for the rest of the file, and appends what comes.
    async fn attempt(
        &self,
        gateway: &Gateway,
        entry: &ManifestEntry,
        partial: &mut PartialFile,
        task: &str,
    ) -> Result<(), FetchError> {
        let url = gateway.shown_url(&entry.cid);
        let kept = partial.content.length;
        let transfer = gateway.request(&entry.cid, kept).await?;
        match transfer.length {
            // What was kept may have taken hours, and this answer may be a stray one.
            Some(length) if length < kept => {
                return Err(FetchError::Shorter {
                    url,
                    length,
                    partial: partial.path.clone(),
                    kept,
                })
            }
            Some(length) => partial.check_room_for(length)?,
            None => {}
        }
        let Some(mut body) = transfer.body else {
            return Ok(());
        };

        let interruption = |error| gateway.interruption(&error);
        let mut position = transfer.start;
        while let Some(chunk) = body.chunk().await.map_err(interruption)? {
            if position == 0 && infer::text::is_html(&chunk) {
                return Err(FetchError::WebPage { url });
            }
            // A gateway that ignores the range sends again what the file has already.
            let repeated = kept.saturating_sub(position).min(chunk.len() as u64);
            partial.append(&chunk[repeated as usize..])?;
            position += chunk.len() as u64;
            if position > entry.most_bytes {
                partial.clear()?;
                let most_bytes = entry.most_bytes;
                return Err(FetchError::TooLong { url, most_bytes });
            }
            match transfer.length {
                Some(length) => self.progress.update(task, position, length),
                None => self.progress.update_bytes_so_far(task, position),
            }
        }
        match position < transfer.length.unwrap_or(kept) {
            true => Err(FetchError::Interrupted("the answer ended early".into())),
            false => Ok(()),
        }
    }
}
