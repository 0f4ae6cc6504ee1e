//! The recent jobs and refusals, in memory and in a file that outlasts the process.

mod file;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{sync_channel, Receiver, SyncSender};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;

use cuzk_client::history::{Outcome, Record};
use cuzk_client::Address;
use parking_lot::Mutex;

use self::file::{HistoryError, HistoryFile};
pub use self::summary::Summary;
use crate::serve::jobs::class::Class;

/// The most records that each category keeps, and the most bytes that they take in the file.
const CATEGORY_RECORDS: usize = 500;
const CATEGORY_BYTES: usize = 512 << 10;
const MAX_REQUEST_ID_CHARS: usize = 200;
const MAX_CAUSE_CHARS: usize = 1000;
/// The lines that may wait for a slow disk.
const WAITING_LINES: usize = 1024;
/// The numbers that a daemon leaves to its predecessor, if that still writes the file.
const PREDECESSORS_NUMBERS: u64 = 1 << 20;

const FILE_PREFIX: &str = "history-";

/// A history's file is named for its daemon's address, so that one user can run several daemons.
pub fn path(directory: &Path, address: &Address) -> PathBuf {
    let checksum = crc32fast::hash(address.to_string().as_bytes());
    directory.join(format!("{FILE_PREFIX}{checksum:08x}"))
}

/// Reads each history in a state directory, whether or not its daemon runs, and changes nothing.
pub fn read_saved(directory: &Path) -> Vec<Result<Vec<Record>, HistoryError>> {
    let is_history = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(FILE_PREFIX) && path.extension().is_none()
    };
    let read = |path: PathBuf| {
        let (_, mut records) = HistoryFile::read(&path)?;
        // Looking at the lock takes it for a moment, so that is done only where it matters.
        let has_running = records
            .iter()
            .any(|record| record.outcome == Outcome::Running);
        if has_running && !file::has_writer(&path) {
            records = records.into_iter().map(as_ended).collect();
        }
        let mut kept = Records::default();
        kept.insert_saved(records);
        Ok(kept.all())
    };
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    paths.filter(is_history).map(read).collect()
}

/// A saved record of a daemon that has ended.
fn as_ended(record: Record) -> Record {
    match record.outcome {
        Outcome::Running => as_lost(record),
        _ => record,
    }
}

/// The record of a job that was running when its daemon ended.
pub fn as_lost(record: Record) -> Record {
    Record {
        outcome: Outcome::Failed,
        cause: Some("the daemon was killed or crashed while the job ran".into()),
        ..record
    }
}

/// A caller's name for a request, cut to a length that can be logged.
pub fn shortened_request_id(text: &str) -> String {
    text.chars().take(MAX_REQUEST_ID_CHARS).collect()
}

pub struct History {
    records: Arc<Mutex<Records>>,
    writer: Mutex<Option<Writer>>,
}

/// Where lines are sent, and the thread that takes them.
type Writer = (SyncSender<String>, JoinHandle<()>);

#[derive(Default)]
struct Records {
    last_number: u64,
    running: BTreeMap<u64, Record>,
    /// Sealing and PoSt, each with what went well and what did not. They are bounded separately, so
    /// that a flood of refused PoReps does not push out the PoSt that failed last night.
    categories: [Category; 4],
    /// Whether the file lacks a record, because the disk was too slow or refused it.
    is_file_behind: bool,
    /// Why the file cannot be read or written.
    problem: Option<String>,
}

/// Records that have ended, oldest first, each with its bytes in the file.
#[derive(Default)]
struct Category {
    records: VecDeque<(Record, usize)>,
    bytes: usize,
}

impl Records {
    /// Notes whether the file works, and warns when it ceases to.
    fn set_problem(&mut self, error: Option<&HistoryError>) {
        let problem = error.map(HistoryError::to_string);
        if problem.is_some() && self.problem.is_none() {
            tracing::warn!(
                error = problem,
                "the history will not outlast this process; daemon.state_directory says where it is kept"
            );
        }
        self.problem = problem;
    }

    fn insert(&mut self, record: Record, bytes: usize) {
        self.last_number = self.last_number.max(record.number);
        if record.outcome == Outcome::Running {
            self.running.insert(record.number, record);
            return;
        }
        self.running.remove(&record.number);
        let is_post = Class::of(record.proof_kind()) != Class::Sealing;
        let category =
            &mut self.categories[2 * usize::from(is_post) + usize::from(record.went_wrong())];
        category.bytes += bytes;
        category.records.push_back((record, bytes));
        while category.records.len() > CATEGORY_RECORDS || category.bytes > CATEGORY_BYTES {
            category.bytes -= category.records.pop_front().map_or(0, |(_, bytes)| bytes);
        }
    }

    fn insert_saved(&mut self, saved: impl IntoIterator<Item = Record>) {
        for record in saved {
            let bytes = file::line(&record).len();
            self.insert(record, bytes);
        }
    }

    /// The newest `count` that have ended of each category.
    fn ended(&self, count: usize) -> impl Iterator<Item = &Record> {
        let categories = self.categories.iter();
        let newest = categories.flat_map(move |category| category.records.iter().rev().take(count));
        newest.map(|(record, _)| record)
    }

    fn all(&self) -> Vec<Record> {
        in_order(self.ended(usize::MAX).chain(self.running.values()))
    }
}

fn in_order<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<Record> {
    let mut records: Vec<Record> = records.cloned().collect();
    records.sort_by_key(|record| record.number);
    records
}

impl History {
    /// Reads the history at `path`, and keeps it there. If that cannot be done, a warning says why and
    /// the history lasts as long as the process.
    pub fn open(path: Option<&Path>) -> Self {
        let records = Arc::<Mutex<Records>>::default();
        let writer = path.and_then(|path| {
            let started = keep_in_file(path, records.clone());
            started
                .inspect_err(|error| records.lock().set_problem(Some(error)))
                .ok()
        });
        Self {
            records,
            writer: Mutex::new(writer),
        }
    }

    /// Adds a record and gives it its number or, if it has one, replaces the running record with it.
    /// It never waits for the disk.
    pub fn add(&self, record: &mut Record) {
        if let Some(cause) = &mut record.cause {
            *cause = cause.chars().take(MAX_CAUSE_CHARS).collect();
        }
        let mut records = self.records.lock();
        if record.number == 0 {
            record.number = records.last_number.saturating_add(1);
        }
        let line = file::line(record);
        records.insert(record.clone(), line.len());
        if let Some((lines, _)) = &*self.writer.lock() {
            records.is_file_behind |= lines.try_send(line).is_err();
        }
    }

    pub fn running(&self) -> Vec<Record> {
        self.records.lock().running.values().cloned().collect()
    }

    /// Every record, oldest first.
    pub fn all(&self) -> Vec<Record> {
        self.records.lock().all()
    }

    /// Its `recent` are the newest `count` of each category of records that have ended.
    pub fn summary(&self, count: usize) -> Summary {
        let records = self.records.lock();
        let recent = in_order(records.ended(count));
        let ended = Vec::from_iter(records.ended(usize::MAX));
        Summary {
            earlier_records: ended.len() - recent.len(),
            recent,
            problem: records.problem.clone(),
            speeds: summary::speeds(&ended),
            post_trouble: summary::post_trouble(&ended, SystemTime::now()),
        }
    }

    /// Waits until the file has every record. Later ones are not saved.
    pub fn close(&self) {
        let writer = self.writer.lock().take();
        if let Some((lines, thread)) = writer {
            drop(lines);
            let _ = thread.join();
        }
    }
}

/// Reads the file into `records`, and starts the thread that writes it. While a daemon that drains still
/// has the file, its running jobs are not lost, so its records are taken over only when it has ended.
fn keep_in_file(path: &Path, records: Arc<Mutex<Records>>) -> Result<Writer, HistoryError> {
    let lock = file::open_lock(path);
    let is_held = |lock: &File| matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
    let has_predecessor = lock.as_ref().is_ok_and(is_held);
    let (file, saved) = HistoryFile::read(path)?;
    if has_predecessor {
        let last_number = saved.last().map_or(0, |record| record.number);
        records.lock().last_number = last_number.saturating_add(PREDECESSORS_NUMBERS);
    } else {
        records.lock().insert_saved(saved);
    }

    let (sender, lines) = sync_channel(WAITING_LINES);
    let own_path = path.to_owned();
    let write = move || {
        if has_predecessor {
            let _ = lock.as_ref().map(File::lock);
            let ended = match HistoryFile::read(&own_path) {
                Ok((_, saved)) => saved.into_iter().map(as_ended),
                Err(error) => return records.lock().set_problem(Some(&error)),
            };
            let mut records = records.lock();
            let own = records.all();
            records.categories = Default::default();
            records.insert_saved(ended.chain(own));
        }
        write_lines(file, &records, &lines);
        drop(lock);
    };
    let thread = std::thread::Builder::new().name("cuzk-history".into());
    let thread = thread.spawn(write);
    let thread = thread.map_err(|error| HistoryError::Io(path.into(), error))?;
    Ok((sender, thread))
}

/// Appends lines to the file until there are no more. It writes the file anew at the start, when most
/// of its lines are of forgotten records, and when it lacks some.
fn write_lines(mut file: HistoryFile, records: &Mutex<Records>, lines: &Receiver<String>) {
    let mut next = None::<String>;
    loop {
        let is_behind = std::mem::take(&mut records.lock().is_file_behind);
        let written = match next.filter(|_| !is_behind && !file.is_bloated()) {
            Some(line) => file.append(&line),
            None => {
                let records = records.lock();
                // No line is sent without this lock, so all that wait are among the records.
                lines.try_iter().for_each(drop);
                let all = records.all();
                drop(records);
                file.replace(&all)
            }
        };
        records.lock().is_file_behind |= written.is_err();
        records.lock().set_problem(written.as_ref().err());
        let Ok(line) = lines.recv() else { return };
        next = Some(line);
    }
}
