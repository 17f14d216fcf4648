//! The files of a node that exists to be measured.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use iacp_control::{Commit, Store};
use iacp_proto::routing::{RoutingConfig, RoutingTable};
use iacp_proto::wire::{Contact, Items, Kind};
use iacp_proto::{Eid, Identity, Key, Member, Network, RosterDraft};

use crate::{Population, Target};

const OVERLAY_NODES: u32 = 10_000;
const ROWS_PER_COMMIT: usize = 1 << 16;
/// Every guard still runs, and none is ever hit.
const LIMITS: &str = "[limits]
prefix_rate = 1_000_000_000
ticket_rate = 1_000_000_000
unproven_rate = 1_000_000_000
error_rate = 1_000_000_000
";

/// The routing table that `node` would have in an overlay of ten thousand. Nobody calls these.
pub fn synthetic_contacts(node: Eid) -> RoutingTable {
    let mut table = RoutingTable::new(node.key(), RoutingConfig::default());
    for number in 0..OVERLAY_NODES {
        let address = (Ipv4Addr::new(127, 0, 0, 1), 9).into();
        let contact =
            Contact { eid: Eid(Key::of(&number.to_be_bytes()).0), address, generation: 1 };
        table.insert(Duration::ZERO, contact);
    }
    table
}

/// A roster of one with one listed publisher, and a store that holds a population.
pub struct Fixture {
    dir: PathBuf,
}

impl Fixture {
    pub fn at(dir: &Path) -> Self {
        Self { dir: dir.to_owned() }
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir.join("iacp.toml")
    }

    /// Fills the folder, which must be empty.
    pub fn create(&self, listen: SocketAddr, population: &Population) -> Result<()> {
        let (network, node, publisher) =
            (Network::default(), Identity::generate(), Identity::generate());
        node.save(self.dir.join("node.key"))?;
        publisher.save(self.dir.join("publisher.key"))?;
        let draft = RosterDraft::new(vec![Member { eid: node.eid(), addresses: Vec::new() }]);
        let roster =
            RosterDraft { publishers: vec![publisher.eid()], ..draft }.sign(&node, &network)?;
        roster.save(self.dir.join("roster.pem"))?;
        let config =
            format!("data_dir = '.'\nlisten = ['{listen}']\n[admission]\nroster = 'roster.pem'\n");
        fs::write(self.config_path(), config + LIMITS)?;

        let mut store = Store::open(&self.dir, &network)?;
        for first in (0..population.len()).step_by(ROWS_PER_COMMIT) {
            let row = |index| {
                (index as u64, Some(Items::encode([(Kind::Locator, population.bytes(index))])))
            };
            store.commit(&Commit {
                rows: (first..population.len()).take(ROWS_PER_COMMIT).map(row).collect(),
                ..Commit::default()
            })?;
        }
        Ok(())
    }

    pub fn target(&self) -> Result<Target> {
        Ok(Target {
            network: Network::default(),
            node: Identity::load(self.dir.join("node.key"))?.eid(),
            caller: Some(Identity::load(self.dir.join("publisher.key"))?),
        })
    }
}
