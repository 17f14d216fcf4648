//! The backup's disk. For the folder `D`, a stream is unpacked in `D.migration/partial`, is renamed
//! to `D.migration/stored` once it is whole and synced, and becomes `D` when the move is committed.

use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use iacp_proto::Eid;
use iacp_session::Portable;
use iacp_session::stream::{Inbox, Queue};
use walkdir::WalkDir;

use crate::{Error, Heading, at, moved_mark, state};

pub struct Berth {
    destination: PathBuf,
    work: PathBuf,
    /// The kernel releases the lock however the process ends.
    _lock: File,
}

fn sync(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|file| file.sync_all()).map_err(at(path))
}

fn remove(folder: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(at(folder)(error)),
        _ => Ok(()),
    }
}

fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to).map_err(at(to))?;
    to.parent().map_or(Ok(()), sync)
}

impl Berth {
    pub fn claim(destination: &Path) -> Result<Self, Error> {
        let destination = std::path::absolute(destination).map_err(at(destination))?;
        if destination.symlink_metadata().is_ok() {
            return Err(at(&destination)(
                "exists, and is never overwritten. If the agent has arrived there, start its gateway",
            ));
        }
        let work = destination.components().as_path().with_added_extension("migration");
        state::make_folder(&work)?;
        work.parent().map_or(Ok(()), sync)?;
        let lock = File::open(&work).map_err(at(&work))?;
        lock.try_lock().map_err(|_| at(&work)("another process is receiving there"))?;
        Ok(Self { destination, work, _lock: lock })
    }

    /// On disk when it returns. An earlier copy stays until then.
    pub fn store(
        &self,
        stream: impl Read,
        agent: Eid,
        limit: u64,
    ) -> Result<(Heading, u64), Error> {
        let (partial, stored) = (self.work.join("partial"), self.work.join("stored"));
        remove(&partial)?;
        let unpacked =
            unpack(stream, agent, limit, &partial).inspect_err(|_| _ = remove(&partial))?;
        remove(&stored)?;
        rename(&partial, &stored).map(|()| unpacked)
    }

    /// They leave the disk first, so that no crash lets them be imported twice.
    pub fn take_sessions(&self) -> Result<impl Iterator<Item = Portable>, Error> {
        let path = self.work.join("stored/sessions");
        let (mut file, mut inbox) = (File::open(&path).map_err(at(&path))?, Inbox::default());
        fs::remove_file(&path).map_err(at(&path))?;
        sync(&self.work.join("stored"))?;
        Ok(std::iter::from_fn(move || {
            inbox.fill(&mut file).ok()?;
            inbox.pop()?.ok()
        }))
    }

    pub fn release(&self) -> Result<(), Error> {
        // The agent may have left a folder of this name before.
        _ = fs::remove_file(moved_mark(&self.destination));
        rename(&self.work.join("stored/state"), &self.destination)?;
        _ = remove(&self.work);
        Ok(())
    }
}

fn unpack(
    stream: impl Read,
    agent: Eid,
    limit: u64,
    folder: &Path,
) -> Result<(Heading, u64), Error> {
    let (files, path) = (folder.join("state"), folder.join("sessions"));
    state::make_folder(&files)?;
    let (mut sessions, mut queue) = (BufWriter::new(state::create(&path)?), Queue::default());
    let unpacked = state::read(stream, agent, limit, &files, |session| {
        queue.push(&session);
        queue.flush(&mut sessions).map(drop).map_err(at(&path))
    })?;
    sessions.flush().map_err(at(&path))?;
    WalkDir::new(folder)
        .into_iter()
        .try_for_each(|entry| sync(entry.map_err(at(folder))?.path()))?;
    Ok(unpacked)
}
