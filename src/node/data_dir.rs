//! The data directory, which one node holds at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use iacp_proto::Identity;

pub struct DataDir {
    path: PathBuf,
    /// The kernel releases the lock however the process ends.
    _lock: File,
}

impl DataDir {
    pub fn create(path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let lock_path = path.join("lock");
        let open = || {
            Self::create(path)
                .and_then(|()| File::options().create(true).append(true).open(&lock_path))
        };
        let context = || format!("cannot use the data directory {}", path.display());
        let mut lock = open().with_context(context)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let holder = std::fs::read_to_string(&lock_path).unwrap_or_default();
                bail!(
                    "the data directory {} is already in use by process {}",
                    path.display(),
                    holder.trim()
                );
            }
            other => other.with_context(context)?,
        }
        // Only for the message above, so a full disk need not stop the node.
        _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub fn load_or_create_key(path: &Path) -> anyhow::Result<Identity> {
    if !path.exists() {
        Identity::generate().save(path)?;
    }
    Ok(Identity::load(path)?)
}
