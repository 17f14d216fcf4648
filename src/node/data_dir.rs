//! The data directory, which one node holds at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use iacp_control::{Charter, Note, Saved, Store};
use iacp_proto::{Eid, Identity};

use crate::config::Config;

pub struct DataDir {
    path: PathBuf,
    /// The kernel releases the lock however the process ends.
    _lock: File,
}

impl DataDir {
    pub const LOCK: &str = "lock";

    pub fn create(path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let lock_path = path.join(Self::LOCK);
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

/// A key that is made here has acknowledged nothing yet. The store notes that, so that a founding
/// member of a roster can be told from one that has lost its disk.
pub fn load_or_create_node_key(config: &Config) -> anyhow::Result<Identity> {
    let path = config.key_path();
    if !path.exists() {
        DataDir::create(&config.data_dir).with_context(|| {
            format!("cannot make the data directory {}", config.data_dir.display())
        })?;
        let mut store = Store::open(&config.data_dir, &config.network)?;
        Identity::generate_worth(config.key_bits(), &mut rand::rng()).save(&path)?;
        store.mark([Note::Newborn])?;
    }
    Ok(Identity::load(path)?)
}

/// Notes what the store cannot know by itself: that it has taken the place of a lost one, and that
/// the operator calls this node the whole overlay.
pub(super) fn settle_past(
    config: &Config,
    own: Eid,
    is_alone: bool,
    store: &mut Store,
    saved: &mut Saved,
) -> anyhow::Result<()> {
    // The key in the data directory was made together with a store, which was never this empty.
    if config.key.is_none() && saved.notes.is_empty() && saved.next_row == 0 {
        let notes = [Note::Restored, Note::Storeless];
        saved.notes.extend(notes.clone().map(|note| (note, Vec::new())));
        if !is_alone {
            ensure_company(config, own, saved).context("the node has its key and not its store")?;
        }
        store.mark(notes)?;
    }
    if is_alone {
        saved.notes.insert(Note::Peers, Vec::new());
        store.mark([Note::Peers])?;
    }
    Ok(())
}

/// A roster's only member has nobody to catch up from, and shuts out the members of later versions.
pub(super) fn ensure_company(config: &Config, own: Eid, saved: &Saved) -> anyhow::Result<()> {
    let Some(file) = &config.admission.roster else { return Ok(()) };
    let Some(admission) = config.load_admission()? else { return Ok(()) };
    let charter = Charter::open(own, admission, saved, &config.network);
    ensure!(
        charter.view().membership.roster().is_none_or(|roster| roster.members().len() > 1),
        "the newest roster here lists only this node, which would vouch at once. If the overlay has grown, copy its newest roster to {}; if not, give --alone",
        file.display()
    );
    Ok(())
}
