//! The cache that processes share through the state directory.
//!
//! It is one sparse file of fixed slots, in sets of eight. An agent's hash picks its set, so every
//! operation reads one set, and eviction is least-recently-used within it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};

use iacp_proto::files::FileError;
use iacp_proto::wire::{Malformed, Reader};
use iacp_proto::{Key, Now};

use super::rules::{Cache, Confirmation, Entry, Shelf};
use super::{DEFAULT_ENTRIES, Resolved};
use crate::state_file::StateFile;
use crate::{Config, Eid, Error, Network, Record, Resolution};

const WAYS: usize = 8;
const SETS: usize = DEFAULT_ENTRIES.get() / WAYS;
/// A slot: the agent's tag, its turn in the set's order of use, then the entry.
const TAG_BYTES: usize = 32;
const ENTRY_AT: usize = TAG_BYTES + 8;
const SLOT_BYTES: usize = 128 + Record::MAX_BYTES;

/// What `iacp resolve --cached` uses. It follows the rules of
/// [`Client::resolve_cached`](crate::Client::resolve_cached), and needs no connection.
///
/// An entry is served only to a `Config` with the same network and the same `trust`, or, without
/// `trust`, the same `via`. Every [`Client`](crate::Client) tells it of what it publishes.
#[derive(Clone, Copy, Debug)]
pub struct SavedCache<'a>(&'a Config);

impl<'a> SavedCache<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self(config)
    }

    /// The record's signature is checked again.
    pub fn get(self, eid: Eid) -> Result<Option<Resolved>, Error> {
        Ok(self.open(false)?.and_then(|mut cache| cache.get(Now::read().unix_ms, eid)))
    }

    /// Takes in what the replicas have just said.
    pub fn admit(self, resolution: &Resolution) -> Result<(), Error> {
        self.open(true)?.iter_mut().for_each(|cache| cache.admit(Now::read().unix_ms, resolution));
        Ok(())
    }

    /// [`SavedCache::admit`], only if the agent has an entry.
    pub fn update(self, resolution: &Resolution) -> Result<(), Error> {
        self.open(false)?
            .iter_mut()
            .for_each(|cache| cache.update(Now::read().unix_ms, resolution));
        Ok(())
    }

    /// As [`Client::witness`](crate::Client::witness), for each.
    pub fn witness<'r>(self, records: impl IntoIterator<Item = &'r Record>) -> Result<(), Error> {
        if let Some(mut cache) = self.open(false)? {
            records.into_iter().for_each(|record| cache.witness(Now::read().unix_ms, record));
        }
        Ok(())
    }

    pub(crate) fn taint(self, eid: Eid) -> Result<(), Error> {
        self.open(false)?.iter_mut().for_each(|cache| cache.taint(Now::read().unix_ms, eid));
        Ok(())
    }

    /// The file is locked until the result is dropped.
    pub(super) fn open(self, may_create: bool) -> Result<Option<Cache<Slots>>, Error> {
        let path = StateFile::new(self.0.state_dir.as_deref(), "cache")?.path;
        let open = || {
            path.parent().filter(|_| may_create).map_or(Ok(()), fs::create_dir_all)?;
            let mut options = File::options();
            // It tells whom its owner has looked up.
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            let file = options.read(true).write(true).create(may_create).open(&path)?;
            file.lock().map(|()| file)
        };
        match open() {
            Ok(file) => {
                Ok(Some(Cache::new(Slots { file, network: self.0.network.clone() }, self.0)))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && !may_create => Ok(None),
            Err(error) => Err(FileError::new(&path, error).into()),
        }
    }
}

pub(super) struct Slots {
    file: File,
    network: Network,
}

struct Set {
    tag: Key,
    offset: u64,
    bytes: Vec<u8>,
}

impl Set {
    fn slots(&self) -> &[[u8; SLOT_BYTES]] {
        self.bytes.as_chunks().0
    }

    fn own_way(&self) -> Option<usize> {
        self.slots().iter().position(|slot| slot.starts_with(&self.tag.0))
    }

    fn turn(&self, way: usize) -> u64 {
        u64::from_be_bytes(*self.slots()[way][TAG_BYTES..].first_chunk().expect("a slot is longer"))
    }
}

impl Slots {
    fn read_set(&mut self, eid: Eid) -> io::Result<Set> {
        let tag = Key::of(&self.network.bind("cache slot", &eid.0));
        let index =
            u32::from_be_bytes(*tag.0.first_chunk().expect("a key is longer")) as usize % SETS;
        let length = WAYS * SLOT_BYTES;
        let (offset, mut bytes) = ((index * length) as u64, Vec::with_capacity(length));
        self.file.seek(SeekFrom::Start(offset))?;
        (&self.file).take(length as u64).read_to_end(&mut bytes)?;
        bytes.resize(length, 0);
        Ok(Set { tag, offset, bytes })
    }

    fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let set = self.read_set(entry.record.eid())?;
        let way = set.own_way().or_else(|| (0..WAYS).min_by_key(|&way| set.turn(way))).unwrap_or(0);
        let turn = (0..WAYS).map(|way| set.turn(way)).fold(0, u64::max).saturating_add(1);
        self.file.seek(SeekFrom::Start(set.offset + (way * SLOT_BYTES) as u64))?;
        self.file.write_all(&[&set.tag.0[..], &turn.to_be_bytes(), &encode(entry)].concat())
    }
}

/// Nothing is synced: a slot that a crash has torn fails its signature check, and is a miss.
impl Shelf for Slots {
    fn peek(&mut self, eid: Eid) -> Option<Entry> {
        let set = self.read_set(eid).ok()?;
        let entry = decode(&set.slots()[set.own_way()?][ENTRY_AT..]).ok()?;
        (entry.record.eid() == eid && entry.record.is_authentic(&self.network)).then_some(entry)
    }

    fn put(&mut self, entry: Entry) {
        // What could not be overwritten may be stale, and an empty cache is never wrong.
        _ = self.write(&entry).or_else(|_| self.file.set_len(0));
    }
}

fn encode(Entry { record, since_ms, confirmation, is_tainted }: &Entry) -> Vec<u8> {
    let mut bytes = since_ms.to_be_bytes().to_vec();
    bytes.extend((record.as_bytes().len() as u16).to_be_bytes());
    bytes.extend(record.as_bytes());
    bytes.extend([*is_tainted, confirmation.is_some()].map(u8::from));
    if let Some(Confirmation { source, answered, needed }) = *confirmation {
        bytes.extend(source.0);
        bytes.extend([answered, needed].into_iter().flat_map(|count| (count as u16).to_be_bytes()));
    }
    bytes
}

fn decode(bytes: &[u8]) -> Result<Entry, Malformed> {
    let mut reader = Reader::new(bytes);
    let since_ms = reader.u64()?;
    let record = Record::parse(reader.counted()?).map_err(|_| Malformed)?;
    let is_tainted = reader.u8()? != 0;
    let confirmation = match reader.u8()? {
        0 => None,
        _ => Some(Confirmation {
            source: Key(reader.array()?),
            answered: reader.u16()?.into(),
            needed: reader.u16()?.into(),
        }),
    };
    Ok(Entry { record, since_ms, confirmation, is_tainted })
}
