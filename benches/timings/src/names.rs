//! A name three links deep beside an EID, as its zone grows.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use iacp_client::{Client, Content, DEFAULT_TTL, Eid, GrantDraft, Identity, Name, Target};

use crate::overlay::Overlay;
use crate::{LOCATOR, percentiles, timed};

#[derive(clap::Args)]
pub struct Options {
    /// The sizes of the zone at which to measure, ascending
    #[arg(long, value_delimiter = ',', default_value = "100,100000", value_parser = clap::value_parser!(u32).range(1..))]
    zones: Vec<u32>,
    /// Resolves of each sort, for each row
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// Gives the time of the part that counts.
type Way<'a> = &'a mut dyn FnMut(&str) -> Result<Duration>;

pub fn run(options: &Options, iacp: &Path, port: u16) -> Result<()> {
    let overlay = Overlay::start(iacp, port, Some(Identity::generate()))?;
    let (mut client, [owner, delegate, agent]) =
        (overlay.connect()?, [(); 3].map(|()| Identity::generate()));
    client.publish(&agent, &Content::at(LOCATOR.parse()?), DEFAULT_TTL)?;
    let claim = timed(|| Ok(client.register(&owner, "org.example".parse()?, |_| {}).map(drop)?))?;
    println!("registered a root in {claim:.1?}");
    client.grant(
        &owner,
        GrantDraft::delegation("org.example.shop".parse()?, delegate.eid(), 0..u64::MAX),
    )?;
    let mut bound = 0;
    for &size in &options.zones {
        let draft = |number| Ok(GrantDraft::binding(name(number).parse()?, Some(agent.eid())));
        let drafts = (bound..size).map(draft).collect::<Result<Vec<_>>>()?;
        let took = timed(|| {
            Ok(client.grant_all(&delegate, &drafts).into_iter().try_for_each(|it| it.map(drop))?)
        })?;
        bound = size.max(bound);
        println!(
            "\n{bound} names, bound at {:.0} a second",
            drafts.len() as f64 / took.as_secs_f64()
        );
        measure(&overlay, agent.eid(), bound, options.rounds)?;
    }
    Ok(())
}

fn measure(overlay: &Overlay, agent: Eid, size: u32, rounds: u32) -> Result<()> {
    println!("{:28}{:>20}{:>20}{:>8}", "ms", "EID p50, p99", "name p50, p99", "ratio");
    // The two sorts alternate, so that both meet the same machine.
    let compare = |title: &str, size: u32, way: Way<'_>| -> Result<()> {
        let round = |_| Ok((way(&agent.to_string())?, way(&name(rand::random_range(0..size)))?));
        let (eids, names) = (0..rounds).map(round).collect::<Result<(Vec<_>, Vec<_>)>>()?;
        let (eids, names) = (percentiles(eids), percentiles(names));
        let cells: String = [eids, names].concat().iter().map(|ms| format!("{ms:10.2}")).collect();
        println!("{title:28}{cells}{:8.2}", names[0] / eids[0]);
        Ok(())
    };
    compare("CLI", size, &mut |subject| timed(|| overlay.run(&format!("resolve {subject}"))))?;
    compare("library, new client", size, &mut |subject| {
        timed(|| resolve(&mut overlay.connect()?, subject))
    })?;
    compare("library, with tickets", size, &mut |subject| {
        let mut client = overlay.connect()?;
        client.resolve(Identity::generate().eid())?;
        client.settle(Duration::from_secs(1))?;
        timed(|| resolve(&mut client, subject))
    })?;
    let mut client = overlay.connect()?;
    resolve(&mut client, &name(0))?;
    client.settle(Duration::from_secs(1))?;
    let cold = client.signatures_checked();
    compare("library, warm", 1, &mut |subject| timed(|| resolve(&mut client, subject)))?;
    println!(
        "signatures checked: {cold} cold, {} in all warm resolves",
        client.signatures_checked() - cold
    );
    Ok(())
}

fn name(number: u32) -> String {
    format!("org.example.shop.till-{number}")
}

fn resolve(client: &mut Client, subject: &str) -> Result<()> {
    let found = match subject.parse::<Name>() {
        Err(_) => client.resolve(subject.parse()?)?,
        Ok(name) => match client.resolve_name(&name)?.target {
            Target::Agent(found) => found,
            other => bail!("{name} leads to {other:?}"),
        },
    };
    ensure!(found.record.is_some(), "{subject} has no record");
    Ok(())
}
