//! The files of a node that exists to be measured.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use iacp_control::{Commit, QuorumConfig, Store};
use iacp_proto::routing::{RoutingConfig, RoutingTable};
use iacp_proto::trust::{Cause, Dossier, Entry, Evidence, Filing, Revocation};
use iacp_proto::wire::{Contact, Items, Kind};
use iacp_proto::{Eid, Identity, Key, Member, Network, Now, RosterDraft};

use crate::population::sign_on_all_cpus;
use crate::{Population, Recipe, Target};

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
        let config = format!(
            "data_dir = '.'\nkey = 'node.key'\nlisten = ['{listen}']\n[admission]\nroster = 'roster.pem'\n"
        );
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

    /// Adds `count` agents that have published and then revoked, after the store's `held` rows.
    pub fn add_revoked(&self, held: usize, count: usize) -> Result<()> {
        let node = Identity::load(self.dir.join("node.key"))?;
        let mut store = Store::open(&self.dir, &Network::default())?;
        for done in (0..count).step_by(ROWS_PER_COMMIT) {
            let round = ROWS_PER_COMMIT.min(count - done);
            let dossiers = sign_on_all_cpus(round, || Some(revoked_agent(&node).encode()));
            let rows = ((held + done) as u64..).zip(dossiers).collect();
            store.commit(&Commit { rows, ..Commit::default() })?;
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

/// With the certificate that `node`, a roster of one, would have given.
fn revoked_agent(node: &Identity) -> Dossier {
    let (recipe, agent, now_ms) = (Recipe::default(), Identity::generate(), Now::read().unix_ms);
    let (network, terms) = (&recipe.network, QuorumConfig::default().terms());
    let revocation = Revocation::sign(network, &agent, Cause::KeyCompromise, None, 1, now_ms);
    let evidence = Evidence::Revocation(revocation.expect("it names no successor"));
    let filing = Filing::sign(network, &agent, evidence, now_ms);
    let vote = filing.vote(network, node, 1, terms, now_ms).vote;
    let certificate = Some(filing.certified_by(1, terms, vec![vote]));
    let mut dossier = Dossier::default();
    dossier.take_record(&recipe.record_of(&agent));
    dossier.ledger.merge([&Entry { evidence: filing.evidence, certificate }]);
    dossier
}
