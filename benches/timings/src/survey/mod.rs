//! Every feature through every interface, at two sizes, beside what its cryptography and I/O cost.

mod agents;
mod federation;
mod floor;
mod migration;
mod names;
mod operating;
mod routes;
mod sessions;
mod trust;
mod web;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use iacp_client::{Agent, Client, Content, DEFAULT_TTL, Eid, Identity};
use rand::RngExt;
use rand::distr::{Alphanumeric, SampleString};

use self::floor::Floor;
use crate::overlay::{NO_LIMITS, Overlay};
use crate::{median, timed};

type Feature = fn(&mut Stage) -> Result<()>;

const FEATURES: [(&str, Feature); 8] = [
    ("agents", agents::survey),
    ("trust", trust::survey),
    ("names", names::survey),
    ("routes", routes::survey),
    ("sessions", sessions::survey),
    ("migration", migration::survey),
    ("federation", federation::survey),
    ("operating", operating::survey),
];
/// Agents in the directory, for each unit of scale.
const AGENTS: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    /// At scale 1 the directory has 1,000 agents. All other sizes grow with it
    #[arg(long, value_delimiter = ',', default_value = "1,100", value_parser = clap::value_parser!(u8).range(1..=100))]
    scales: Vec<u8>,
    /// Calls in each row that times them one by one
    #[arg(long, default_value_t = 101, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Survey these features alone
    #[arg(long, value_delimiter = ',', value_parser = FEATURES.map(|(name, _)| name))]
    only: Vec<String>,
}

struct Stage {
    overlay: Overlay,
    client: Client,
    floor: Floor,
    scale: usize,
    rounds: usize,
    published: Vec<Eid>,
}

pub fn run(options: &Options, iacp: &Path, port: u16) -> Result<()> {
    let relay = routes::listed_relay()?;
    // Work stamps are hashing and luck, so a listed publisher submits, and a root is cheap.
    let flags = format!(
        "{NO_LIMITS} --set api.write_rate=1000000 --set quorum.claim_bits=0 \
         --set api.publisher_key=../../publisher.key --set sessions.socket=gateway.sock {}",
        routes::flags(relay.path())
    );
    for &scale in &options.scales {
        let overlay = Overlay::start_with(iacp, port, Some(Identity::generate()), &flags)?;
        let (mut client, floor) = (overlay.connect()?, Floor::measure(iacp, overlay.folder())?);
        let (scale, rounds) = (scale.into(), options.rounds.into());
        let published = publish(&mut client, &fleet(AGENTS * scale))?;
        println!("\nscale {scale}, in microseconds: {floor:.4?}");
        println!("{:44}{:10}{:>12}{:>12}{:>8}", "", "", "us each", "floor", "ratio");
        let mut stage = Stage { overlay, client, floor, scale, rounds, published };
        for (name, survey) in FEATURES {
            if options.only.is_empty() || options.only.iter().any(|it| it == name) {
                // Anew for each, since the machine changes from one second to the next.
                stage.floor = Floor::measure(iacp, stage.overlay.folder())?;
                survey(&mut stage)?;
            }
        }
    }
    Ok(())
}

impl Stage {
    /// `round` gives the time of its part that counts.
    fn one_by_one(
        &mut self,
        title: [&str; 2],
        floor: f64,
        mut round: impl FnMut(&mut Self) -> Result<Duration>,
    ) -> Result<()> {
        let times = (0..self.rounds).map(|_| round(self)).collect::<Result<Vec<_>>>()?;
        print_row(title, median(times.iter().map(Duration::as_secs_f64)), floor);
        Ok(())
    }

    /// `arguments` prepares a command, which alone is timed.
    fn command(
        &mut self,
        title: &str,
        floor: f64,
        mut arguments: impl FnMut(&mut Self) -> Result<String>,
    ) -> Result<()> {
        self.one_by_one([title, "CLI"], floor, |stage| {
            let arguments = arguments(stage)?;
            timed(|| stage.overlay.run(&arguments))
        })
    }

    /// `round` handles `count` items. The floor and the figure are for each.
    fn in_bulk(
        &mut self,
        [title, interface]: [&str; 2],
        count: usize,
        floor: f64,
        mut round: impl FnMut(&mut Self) -> Result<Duration>,
    ) -> Result<()> {
        let times = (0..3).map(|_| round(self)).collect::<Result<Vec<_>>>()?;
        let each = median(times.iter().map(Duration::as_secs_f64)) / count as f64;
        print_row([&format!("{title}, each of {count}"), interface], each, floor);
        Ok(())
    }

    fn any_agent(&self) -> Eid {
        self.published[rand::random_range(0..self.published.len())]
    }

    /// A client that has its tickets, and remembers no signature.
    fn fresh_client(&self) -> Result<Client> {
        let mut client = self.overlay.connect()?;
        client.resolve(Identity::generate().eid())?;
        client.settle(Duration::from_secs(1))?;
        Ok(client)
    }

    /// A new agent that is published, and whose key is in `EID.key`.
    fn new_agent(&mut self) -> Result<Identity> {
        let agent = self.new_key()?;
        self.client.publish(&agent, &content(), DEFAULT_TTL)?;
        Ok(agent)
    }

    fn new_key(&self) -> Result<Identity> {
        let key = Identity::generate();
        self.overlay.save(&key.eid().to_string(), &key)?;
        Ok(key)
    }
}

fn print_row([title, interface]: [&str; 2], seconds: f64, floor: f64) {
    let micros = seconds * 1e6;
    println!("{title:44}{interface:10}{micros:12.1}{floor:12.1}{:8.2}", micros / floor);
}

fn fleet(count: usize) -> Vec<Agent> {
    Vec::from_iter((0..count).map(|_| Agent { identity: Identity::generate(), content: content() }))
}

fn publish(client: &mut Client, agents: &[Agent]) -> Result<Vec<Eid>> {
    let publications = Vec::from_iter(agents.iter().map(|it| it.publication(DEFAULT_TTL)));
    client.publish_all(&publications).into_iter().map(|it| Ok(it?.record.eid())).collect()
}

/// An address of either family, and up to three endpoints of varying length.
fn content() -> Content {
    let mut rng = rand::rng();
    let ip = match rng.random() {
        true => IpAddr::from([198, 51, 100, rng.random()]),
        false => IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, rng.random(), rng.random()]),
    };
    let endpoint = |_| format!("https://{}.example/{}", word(20), word(60));
    let endpoints = (0..rng.random_range(0..=3)).map(endpoint).collect();
    Content { endpoints, ..Content::at(SocketAddr::new(ip, rng.random_range(1..=u16::MAX))) }
}

/// Random, and long enough never to come twice.
fn word(longest: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), rand::random_range(10..=longest)).to_lowercase()
}
