//! What a backup holds: who made it and when, the node's key, and a snapshot of each store.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, ensure};
use iacp_backup::{Reader, Writer};
use iacp_control::{Snapshot, Snapshots};
use iacp_proto::{Eid, Identity, Now};
use serde::{Deserialize, Serialize};

use super::status::Observatory;

const NODE_PART: &str = "node";

#[derive(Debug, Serialize, Deserialize)]
pub struct Label {
    pub eid: Eid,
    pub network: String,
    /// Of the program.
    pub version: String,
    pub taken_ms: u64,
    pub federation: bool,
}

impl Label {
    /// Reads a backup's first part.
    pub fn read(backup: &mut Reader<'_>) -> anyhow::Result<(Self, Identity)> {
        backup.part(NODE_PART)?;
        let (label, seed) = backup.row()?.context("the backup has no label")?;
        let label: Self = serde_json::from_slice(label).context("the backup's label")?;
        let identity = Identity::from_seed(seed.try_into().context("the backup's key")?);
        ensure!(identity.eid() == label.eid, "the backup's key is not its node's");
        Ok((label, identity))
    }
}

pub(super) struct Backups {
    identity: Identity,
    /// Locked for a whole backup: while a snapshot lives, its store cannot use freed pages again.
    store: Mutex<Snapshots>,
    observatory: Arc<Observatory>,
}

pub(super) struct Backup<'a> {
    label: Label,
    identity: &'a Identity,
    store: Snapshot,
    federation: Option<iacp_federation::Snapshot>,
    turn: MutexGuard<'a, Snapshots>,
}

impl Backups {
    pub fn new(identity: Identity, store: Snapshots, observatory: Arc<Observatory>) -> Self {
        Self { identity, store: Mutex::new(store), observatory }
    }

    /// Takes the snapshots, which hold all that the node has acknowledged so far.
    pub fn begin(&self) -> anyhow::Result<Backup<'_>> {
        let turn = self.store.try_lock().ok().context("another backup is under way")?;
        let Observatory { facts, federation: gateway, .. } = &*self.observatory;
        let label = Label {
            eid: self.identity.eid(),
            network: facts.network.to_string(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            taken_ms: Now::read().unix_ms,
            federation: gateway.is_some(),
        };
        let federation = gateway.as_ref().map(|gateway| gateway.snapshot()).transpose()?;
        Ok(Backup { label, identity: &self.identity, store: turn.take()?, federation, turn })
    }
}

impl Backup<'_> {
    pub fn write(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let mut backup = Writer::new(out)?;
        backup.part(NODE_PART)?;
        backup.row(&serde_json::to_vec(&self.label)?, &self.identity.seed())?;
        self.store.write(&mut backup)?;
        self.federation.into_iter().try_for_each(|snapshot| snapshot.write(&mut backup))?;
        // So that whoever has got the last byte can begin the next backup.
        drop(self.turn);
        Ok(backup.finish()?)
    }
}
