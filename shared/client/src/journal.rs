//! Hands out generations, and never the same one twice.

use std::path::Path;
use std::time::Duration;

use iacp_proto::Now;
use iacp_proto::files::FileError;

use crate::Error;
use crate::state_file::StateFile;

/// Nodes refuse a generation that is more than their allowed skew ahead.
const LEAD_MS: u64 = 1000;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// One high-water mark for all of a user's keys. A fleet then costs one disk write, and copies of
/// a key file cannot disagree.
#[derive(Clone, Debug)]
pub struct Journal(StateFile);

impl Journal {
    /// `state_dir` is [`Config::state_dir`](crate::Config::state_dir).
    pub fn new(state_dir: Option<&Path>) -> Result<Self, Error> {
        StateFile::new(state_dir, "generation").map(Self)
    }

    /// A generation above `seen` and above all earlier ones, and at least the time in Unix
    /// milliseconds. It is on disk when this returns. Sign it once for each key.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// let journal = iacp_client::Journal::new(Some(folder.path()))?;
    /// let first = journal.next(0)?;
    /// assert!(journal.next(0)? > first);
    /// assert!(journal.next(first + 500)? > first + 500);
    /// # Ok(())
    /// # }
    /// ```
    pub fn next(&self, seen: u64) -> Result<u64, Error> {
        let (generation, wait) = self.0.update(|text| {
            let now_ms = Now::read().unix_ms;
            let last = self.parse(text)?;
            let generation = last.max(seen).saturating_add(1).max(now_ms);
            let ahead = Duration::from_millis(generation.saturating_sub(now_ms + LEAD_MS));
            if ahead > LONGEST_WAIT {
                let error = Error::ClockBehind { generation, ahead };
                return Err(if last > seen {
                    FileError::new(&self.0.path, error).into()
                } else {
                    error
                });
            }
            *text = format!("{generation}\n");
            Ok((generation, ahead))
        })?;
        std::thread::sleep(wait);
        Ok(generation)
    }

    /// Keeps clear of a generation that was chosen by hand, unless it is too far ahead to meet soon.
    pub fn note(&self, generation: u64) -> Result<(), Error> {
        if generation > Now::read().unix_ms + LONGEST_WAIT.as_millis() as u64 {
            return Ok(());
        }
        self.0.update(|text| {
            *text = format!("{}\n", self.parse(text)?.max(generation));
            Ok(())
        })
    }

    fn parse(&self, text: &str) -> Result<u64, Error> {
        let number = Some(text.trim()).filter(|text| !text.is_empty()).map_or(Ok(0), str::parse);
        Ok(number.map_err(|_| {
            FileError::new(&self.0.path, "expected the last generation signed, as a number")
        })?)
    }
}
