//! The problems found so far, in bounded memory.

use std::fmt;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::format::names::QueueKey;

const LISTED_MAX: usize = 10_000;

/// One damaged place.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    #[serde(serialize_with = "crate::inspect::serialize_path")]
    pub path: PathBuf,
    /// The byte in it.
    pub at: u64,
    /// What is wrong there.
    pub reason: String,
    /// How many entries in a row are wrong, from that one on.
    pub count: u64,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at byte {}: {}", self.path.display(), self.at, self.reason)?;
        match self.count - 1 {
            0 => Ok(()),
            more => write!(formatter, ", and {more} more after it"),
        }
    }
}

/// What a problem concerns. What the log shows later can excuse it.
#[derive(Clone, Default)]
pub struct Subject {
    pub queue: Option<QueueKey>,
    pub log_offset: Option<u64>,
}

/// Consecutive faults, which make one problem. A check resets it when it passes.
#[derive(Clone, Copy, Default)]
pub struct Streak(Option<usize>);

#[derive(Default)]
pub struct Findings {
    listed: Vec<Option<(Problem, Subject)>>,
    unlisted: u64,
    pub notes: Vec<String>,
}

impl Findings {
    /// Notes damage. Any other error is handed back.
    pub fn add(&mut self, error: Error) -> Result<()> {
        self.extend(&mut Streak::default(), || (error, Subject::default()))
    }

    /// The value of `result`, or else notes its damage.
    pub fn check<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        result.map(Some).or_else(|error| self.add(error).map(|()| None))
    }

    /// Counts one more fault of `streak`. Only its first is described.
    pub fn extend(
        &mut self,
        streak: &mut Streak,
        describe: impl FnOnce() -> (Error, Subject),
    ) -> Result<()> {
        if let Some(index) = streak.0 {
            if let Some(Some((problem, _))) = self.listed.get_mut(index) {
                problem.count += 1;
            }
            return Ok(());
        }
        streak.0 = Some(self.listed.len());
        match describe() {
            (Error::Damaged { .. }, _) if self.listed.len() == LISTED_MAX => self.unlisted += 1,
            (Error::Damaged { path, at, reason }, subject) => {
                self.listed.push(Some((Problem { path, at, reason, count: 1 }, subject)));
            }
            (other, _) => return Err(other),
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub fn excuse(&mut self, mut is_excused: impl FnMut(&Subject) -> bool) {
        for finding in &mut self.listed {
            finding.take_if(|(_, subject)| is_excused(subject));
        }
    }

    /// The problems, how many more there were, and the notes.
    pub fn finish(self) -> (Vec<Problem>, u64, Vec<String>) {
        let problems = self.listed.into_iter().flatten().map(|(problem, _)| problem);
        (problems.collect(), self.unlisted, self.notes)
    }
}
