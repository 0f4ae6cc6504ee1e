//! The true cause of a key file's error, and what to do about it.
//!
//! A key takes hours to download, so no advice here is to delete one. Only a file whose content is
//! known to be wrong is to be moved away.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cuzk_core::{Error, KeyProblem};

use super::downloads::sign_of_download;

/// What `params check` and `params fetch` call the reference string for aggregation.
pub const AGGREGATION_SRS: &str = "aggregation-srs";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Missing,
    DanglingLink,
    /// Nothing is known of its content.
    Unreadable,
    /// Another program has not finished it.
    Downloading,
    NotWhole,
    Unofficial,
}

/// Why a key cannot be used. It displays as one line with the cause and the fix.
#[derive(Debug)]
pub struct Diagnosis {
    pub condition: Condition,
    pub cause: String,
    /// `None` if the cause says what to do, or nothing is known to help.
    pub fix: Option<String>,
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(f, "{}; {fix}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl Diagnosis {
    /// For the stock files of a circuit, or of [`AGGREGATION_SRS`].
    pub fn of_stock_key(error: &Error, name: &str, directory: &Path) -> Self {
        let fetch = fetch_command(&[name], directory);
        Self::new(error, |condition| match condition {
            Condition::Missing => format!("run `{fetch}`"),
            // Either file of the pair may be the good one.
            _ if matches!(problem_of(error), Some(KeyProblem::Unpaired)) => {
                format!("`{fetch}` says which of the two is not the official one")
            }
            _ => format!("move the file away, and run `{fetch}`"),
        })
    }

    /// What keeps the file of a key's error from being read, if the error itself does not say.
    pub fn of_obstacle(error: &Error) -> Option<Self> {
        let Error::Key { path, .. } = error else {
            return None;
        };
        let is_stock = path
            .extension()
            .is_some_and(|extension| extension != "derived");
        let download = || Self::of_download(path).filter(|_| is_stock && path.exists());
        Self::of_path(path)
            .or_else(download)
            .or_else(|| Self::compressed(path))
    }

    /// For a stock file that is not whole, if another program is at work on it.
    pub fn of_download(path: &Path) -> Option<Self> {
        let fix = "wait for the download, or if it has stopped, repeat the command that began it";
        Some(Self {
            condition: Condition::Downloading,
            cause: format!("a download runs for {path:?}: {}", sign_of_download(path)?),
            fix: Some(fix.into()),
        })
    }

    /// For a derived key whose stock key is usable.
    pub fn of_derived_key(error: &Error) -> Self {
        let mut diagnosis = Self::new(error, |_| "move it away and derive it again".into());
        if diagnosis.condition == Condition::Missing {
            diagnosis.fix = None;
        } else if is_damage(error) {
            diagnosis.fix = Some("`cuzk params derive` derives it again".into());
        }
        diagnosis
    }

    /// `replacement` says how to get a file that is missing or has the wrong content.
    fn new(error: &Error, replacement: impl Fn(Condition) -> String) -> Self {
        if let Some(obstacle) = Self::of_obstacle(error) {
            return obstacle;
        }
        let replace = |condition| (condition, Some(replacement(condition)));
        let (condition, fix) = match problem_of(error) {
            Some(KeyProblem::Missing | KeyProblem::MissingSrs) => replace(Condition::Missing),
            Some(KeyProblem::Unofficial { .. }) => replace(Condition::Unofficial),
            Some(
                KeyProblem::Empty
                | KeyProblem::Short { .. }
                | KeyProblem::Damaged(_)
                | KeyProblem::Unpaired
                | KeyProblem::NotDerived,
            ) => replace(Condition::NotWhole),
            Some(KeyProblem::Unreadable(_)) => (
                Condition::Unreadable,
                Some("check the path, its mount and its disk; the key may well be good".into()),
            ),
            _ => (Condition::NotWhole, None),
        };
        Self {
            condition,
            cause: error.to_string(),
            fix,
        }
    }

    /// Finds the first dangling link or lacking permission on the way to a file.
    pub fn of_path(path: &Path) -> Option<Self> {
        let mut reached = PathBuf::new();
        for component in path.components() {
            let directory = reached.clone();
            reached.push(component);
            let Err(error) = reached.metadata() else {
                continue;
            };
            return match (error.kind(), reached.read_link()) {
                (ErrorKind::NotFound, Ok(target)) => Some(Self::dangling(&reached, &target)),
                (ErrorKind::PermissionDenied, Ok(target)) => Self::of_path(&directory.join(target)),
                (ErrorKind::PermissionDenied, Err(_)) => Self::forbidden(&directory),
                _ => None,
            };
        }
        // Opening anything but a regular file could wait for ever.
        let refusal = path.is_file().then(|| File::open(path))?.err()?;
        (refusal.kind() == ErrorKind::PermissionDenied).then(|| Self::forbidden(path))?
    }

    fn compressed(path: &Path) -> Option<Self> {
        let mut start = [0; 16];
        let mut file = path.is_file().then(|| File::open(path))?.ok()?;
        file.read_exact(&mut start).ok()?;
        let program = crate::compression::compression(&start)?;
        Some(Self {
            condition: Condition::NotWhole,
            cause: format!("{path:?} is compressed"),
            fix: Some(format!(
                "unpack it with `{program}`, and give the result this name"
            )),
        })
    }

    fn dangling(link: &Path, target: &Path) -> Self {
        Self {
            condition: Condition::DanglingLink,
            cause: format!("{link:?} is a link to {target:?}, which does not exist"),
            fix: Some("mount or restore the link's target, or correct the link".into()),
        }
    }

    fn forbidden(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let (action, mode) = match metadata.is_dir() {
            true => ("enter", "a+x"),
            false => ("read", "a+r"),
        };
        Some(Self {
            condition: Condition::Unreadable,
            cause: format!(
                "this user (uid {}) may not {action} {path:?}, which has owner {}, group {} and mode {:04o}",
                rustix::process::geteuid().as_raw(),
                metadata.uid(),
                metadata.gid(),
                metadata.mode() & 0o7777,
            ),
            fix: Some(format!(
                "the key may well be good: give the daemon's user access, for example with \
                 `chmod {mode} {}`",
                shell_word(path)
            )),
        })
    }
}

/// Whether an error says that a key file is damaged.
pub fn is_damage(error: &Error) -> bool {
    problem_of(error).is_some_and(KeyProblem::is_damage)
}

fn problem_of(error: &Error) -> Option<&KeyProblem> {
    match error {
        Error::Key { problem, .. } => Some(problem),
        _ => None,
    }
}

/// The command that downloads the keys of these circuits, or [`AGGREGATION_SRS`].
pub fn fetch_command(names: &[&str], directory: &Path) -> String {
    let argument = |&name: &&str| match name {
        AGGREGATION_SRS => format!("--{name}"),
        circuit => circuit.into(),
    };
    let arguments: Vec<_> = names.iter().map(argument).collect();
    format!(
        "cuzk params fetch {} --params {}",
        arguments.join(" "),
        shell_word(directory)
    )
}

/// A path as one word of a command that is shown on one line.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy().replace(char::is_control, "?");
    shlex::try_quote(&text).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_stays_one_word_of_an_advised_command() {
        assert_eq!(
            fetch_command(&["porep-32g", AGGREGATION_SRS], "/my keys/$(x)".as_ref()),
            "cuzk params fetch porep-32g --aggregation-srs --params '/my keys/$(x)'"
        );
    }
}
