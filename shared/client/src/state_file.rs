//! A small text file that several processes may update.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use iacp_proto::files::{FileError, Mode, write_durably};

use crate::Error;

/// A disk writes this much whole or not at all.
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub(crate) struct StateFile {
    pub path: PathBuf,
}

impl StateFile {
    pub fn new(state_dir: Option<&Path>, name: &str) -> Result<Self, Error> {
        Ok(Self { path: state_dir.ok_or(Error::NoStateDir)?.join(name) })
    }

    /// A file that does not exist yet is empty.
    pub fn read(&self) -> Result<String, Error> {
        match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            other => Ok(other.map_err(|error| FileError::new(&self.path, error))?),
        }
    }

    /// Changes the text under a lock. It is on disk when this returns.
    pub fn update<R>(
        &self,
        change: impl FnOnce(&mut String) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let lock_path = self.path.with_extension("lock");
        let lock = || -> io::Result<File> {
            lock_path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = File::create(&lock_path)?;
            file.lock().map(|()| file)
        };
        let hint = |error| {
            format!("{error}; IACP_STATE_DIR can name a folder that this user may write to")
        };
        let _held = lock().map_err(|error| FileError::new(&lock_path, hint(error)))?;
        let mut text = self.read()?;
        let former_bytes = text.len();
        let result = change(&mut text)?;
        // Replacing a file takes two commits of the file system's journal, and this takes none.
        if text.len() == former_bytes && (1..=SECTOR_BYTES).contains(&former_bytes) {
            self.overwrite(&text).map_err(|error| FileError::new(&self.path, error))?;
        } else {
            write_durably(&self.path, text.as_bytes(), Mode::Replace)?;
        }
        Ok(result)
    }

    fn overwrite(&self, text: &str) -> io::Result<()> {
        let mut file = File::options().write(true).open(&self.path)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_data())
    }
}
