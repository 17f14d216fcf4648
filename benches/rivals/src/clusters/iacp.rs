//! Seven nodes, and the client library as a listed publisher, with its default window.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use iacp_client::{
    Client, Config, Content, DEFAULT_TTL, Identity, Publication, Record, Resolution,
};
use iacp_timings::overlay::{NO_LIMITS, Overlay};

use super::{Access, Cluster, Counts};

const FIRST_PORT: u16 = 4700;
/// With a locator, it makes a record as long as those of the other cases.
const ENDPOINT: &str = "https://agent-0000000.example.net/a2a";

pub struct Iacp {
    client: Client,
    pub overlay: Overlay,
    nodes: Vec<u32>,
    agents: Vec<Identity>,
    content: Content,
    /// The last that was acknowledged for each agent.
    pub records: Vec<Option<Record>>,
}

impl Iacp {
    /// The nodes get the calling thread's namespace and CPUs.
    pub fn start(program: &Path, agents: usize) -> Result<Self> {
        let overlay =
            Overlay::start_with(program, FIRST_PORT, Some(Identity::generate()), NO_LIMITS)?;
        Ok(Self {
            client: overlay.connect()?,
            nodes: overlay.process_ids()?,
            overlay,
            agents: (0..agents).map(|_| Identity::generate()).collect(),
            content: Content::at(([192, 0, 2, 1], 443).into()).with_endpoint(ENDPOINT),
            records: vec![None; agents],
        })
    }

    fn resolve(&mut self, keys: &mut dyn Iterator<Item = usize>) -> Counts {
        let (asked, answered) = std::sync::mpsc::channel();
        let eids = keys.inspect(|&key| _ = asked.send(key)).map(|key| self.agents[key].eid());
        let mut counts = Counts::default();
        for (resolution, key) in self.client.resolve_all(eids).zip(&answered) {
            let check = |resolution| ensure_current(resolution, self.records[key].as_ref());
            counts.add(resolution.map_err(Into::into).and_then(check));
        }
        counts
    }

    fn publish(&mut self, keys: &mut dyn Iterator<Item = usize>) -> Counts {
        let (mut counts, content) = (Counts::default(), &self.content);
        loop {
            let round = Vec::from_iter(keys.take(self.client.round_size().min(self.agents.len())));
            if round.is_empty() {
                return counts;
            }
            let publication =
                |&key: &usize| Publication { agent: &self.agents[key], content, ttl: DEFAULT_TTL };
            let results = self.client.publish_all(&Vec::from_iter(round.iter().map(publication)));
            for (key, result) in round.into_iter().zip(results) {
                counts
                    .add(result.map(|it| self.records[key] = Some(it.record)).map_err(Into::into));
            }
        }
    }
}

fn ensure_current(resolution: Resolution, acknowledged: Option<&Record>) -> Result<()> {
    let (found, acknowledged) =
        resolution.record.zip(acknowledged).context("an agent is absent")?;
    // A write that failed may have spread all the same.
    let is_later =
        found.eid() == acknowledged.eid() && found.generation() > acknowledged.generation();
    ensure!(found == *acknowledged || is_later, "a stale record of {}", acknowledged.eid());
    Ok(())
}

impl Cluster for Iacp {
    fn run(&mut self, access: Access, keys: &mut dyn Iterator<Item = usize>) -> Result<Counts> {
        let before = self.client.signatures_checked();
        let counts = match access {
            Access::Read => self.resolve(keys),
            Access::Write => self.publish(keys),
        };
        Ok(Counts { signatures: self.client.signatures_checked() - before, ..counts })
    }

    fn window(&self, _: Access) -> usize {
        Config::default().window
    }

    fn process_ids(&self) -> Vec<u32> {
        self.nodes.clone()
    }
}
