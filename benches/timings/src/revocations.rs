//! A revocation beside a publish, and how soon a watcher hears of it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use iacp_client::{Cause, Client, Content, DEFAULT_TTL, Identity, Standing};

use crate::overlay::Overlay;
use crate::{LOCATOR, percentiles, timed};

#[derive(clap::Args)]
pub struct Options {
    /// Agents that are published and then revoked, for each row
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Revocations that a watcher waits for
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    watches: u32,
}

pub fn run(options: &Options, iacp: &Path, port: u16) -> Result<()> {
    println!("{:28}{:>20}{:>20}{:>8}", "ms", "publish p50, p99", "revoke p50, p99", "ratio");
    for (name, publisher) in [("listed publisher", Some(Identity::generate())), ("stamps", None)] {
        let overlay = Overlay::start(iacp, port, publisher)?;
        let mut client = overlay.connect()?;
        // The client's handshakes are no part of either.
        by_library(&mut client, &Identity::generate())?;
        compare(&format!("library, {name}"), options.rounds, &mut client, by_library)?;
        compare(&format!("CLI, {name}"), options.rounds, &mut client, |_, it| {
            by_cli(&overlay, it)
        })?;
        let waits = (0..options.watches).map(|_| until_heard(&overlay, &mut client));
        let [median, p99] = percentiles(waits.collect::<Result<_>>()?);
        println!("{:48}{median:10.2}{p99:10.2}", format!("watcher, {name}"));
    }
    Ok(())
}

/// Publishes and revocations alternate, so that both meet the same machine.
fn compare(
    name: &str,
    rounds: u32,
    client: &mut Client,
    round: impl Fn(&mut Client, &Identity) -> Result<(Duration, Duration)>,
) -> Result<()> {
    let checked = |_| {
        let agent = Identity::generate();
        let times = round(client, &agent)?;
        ensure!(client.resolve(agent.eid())?.standing == Standing::Revoked, "it is not revoked");
        Ok(times)
    };
    let (publishes, revocations) =
        (0..rounds).map(checked).collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let (publish, revoke) = (percentiles(publishes), percentiles(revocations));
    let cells: String = [publish, revoke].concat().iter().map(|ms| format!("{ms:10.2}")).collect();
    println!("{name:28}{cells}{:8.2}", revoke[0] / publish[0]);
    Ok(())
}

fn by_library(client: &mut Client, agent: &Identity) -> Result<(Duration, Duration)> {
    Ok((timed(|| publish(client, agent))?, timed(|| revoke(client, agent))?))
}

fn by_cli(overlay: &Overlay, agent: &Identity) -> Result<(Duration, Duration)> {
    let name = agent.eid().to_string();
    overlay.save(&name, agent)?;
    Ok((
        timed(|| overlay.run(&format!("publish --key {name}.key --locator {LOCATOR}")))?,
        timed(|| overlay.run(&format!("revoke --key {name}.key --reason key-compromise")))?,
    ))
}

/// From the start of a revocation until `resolve --watch` has printed it.
fn until_heard(overlay: &Overlay, client: &mut Client) -> Result<Duration> {
    let agent = Identity::generate();
    publish(client, &agent)?;
    let mut watcher = overlay.stream(&format!("resolve {} --watch", agent.eid()))?;
    watcher.expect("\"standing\":\"nominal\"")?;
    // At any point between two of its questions.
    std::thread::sleep(Duration::from_millis(rand::random_range(0..200)));
    timed(|| revoke(client, &agent).and_then(|()| watcher.expect("\"standing\":\"revoked\"")))
}

fn publish(client: &mut Client, agent: &Identity) -> Result<()> {
    Ok(client.publish(agent, &Content::at(LOCATOR.parse()?), DEFAULT_TTL).map(drop)?)
}

fn revoke(client: &mut Client, agent: &Identity) -> Result<()> {
    Ok(client.revoke(agent, Cause::KeyCompromise, None).map(drop)?)
}
