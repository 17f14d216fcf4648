//! Measures a real node's gateway while this program plays a partner with many agents.
#![forbid(unsafe_code)]

mod node;
mod partner;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use iacp_fams::{Page, Query};

use crate::node::Node;
use crate::partner::{LABELS, Partner, RARE, RARE_AGENTS};

const PING_SECONDS: u64 = 2;

#[derive(Parser)]
struct Cli {
    /// The executable to measure [default: the `iacp` beside this program]
    #[arg(long)]
    iacp: Option<PathBuf>,
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1000..=4_000_000))]
    records: u32,
    /// Records in the one large sync
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1000..=4_000_000))]
    large: u32,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

fn main() -> Result<()> {
    let Cli { iacp, records, large, rounds } = Cli::parse();
    let iacp =
        std::path::absolute(iacp.unwrap_or(std::env::current_exe()?.with_file_name("iacp")))?;
    let (records, large) = (records as usize, large as usize);
    let partner = Partner::new(records.max(large))?;
    println!(
        "Ed25519 records of {} bytes, with one of {LABELS} capabilities",
        partner.record_bytes()
    );
    for count in std::iter::repeat_n(records, rounds).chain([large]) {
        sync(&Node::start(&iacp, &partner)?, &partner, count)?;
    }
    (0..rounds)
        .try_for_each(|_| worker(&Node::start(&iacp, &partner)?, &partner, records.max(large)))
}

fn sync(node: &Node, partner: &Partner, count: usize) -> Result<()> {
    let (empty, before) = (node.memory("VmRSS")?, partner.bare_rate()?);
    let first = timed_sync(node, partner, count)?;
    let (held, peak) = (node.memory("VmRSS")? - empty, node.memory("VmHWM")? - empty);
    let (rate, bare) =
        (count as f64 / first.took.as_secs_f64(), (before + partner.bare_rate()?) / 2.0);
    println!(
        "\nfull sync of {count}: {:.2?}, {rate:.0}/s, {:.1}% of {bare:.0} bare checks/s",
        first.took,
        100.0 * rate / bare
    );
    println!("  memory: {} bytes a record, {} at the peak", held / count, peak / count);
    println!("  longest wait for a keepalive: {:.2?}, of the 10s allowed", first.longest_silence);

    let again = timed_sync(node, partner, count)?;
    println!("  resync: {:.2?}, {} signatures checked", again.took, again.checks);

    let query = Query { capabilities: vec![RARE.into()], ..Query::default() };
    let mut times = Vec::new();
    let mut steps = 0;
    for _ in 0..101 {
        let started = Instant::now();
        let page: Page = node.ask(serde_json::json!({ "search": query }))?;
        times.push(started.elapsed());
        ensure!(page.agents.len() == RARE_AGENTS, "the search found {} agents", page.agents.len());
        steps = page.steps;
    }
    times.sort();
    println!(
        "  search for {RARE_AGENTS} agents: {steps} index steps, median {:.0?} over the private socket",
        times[50]
    );
    Ok(())
}

struct Synced {
    took: Duration,
    checks: u64,
    longest_silence: Duration,
}

/// From the dial until every record is in the directory.
fn timed_sync(node: &Node, partner: &Partner, count: usize) -> Result<Synced> {
    use iacp_fams::Count::{FullSyncs, SignatureChecks};
    let (before, started) = (node.status()?.sessions.remove(0).counts, Instant::now());
    let mut session = partner.dial(node.gateway)?;
    session.sync(count, || true)?;
    loop {
        let mut status = node.status()?;
        let counts = status.sessions.remove(0).counts;
        if counts[&FullSyncs] > before[&FullSyncs] {
            ensure!(status.records == count, "only {} records have arrived", status.records);
            let checks = counts[&SignatureChecks] - before[&SignatureChecks];
            return Ok(Synced {
                took: started.elapsed(),
                checks,
                longest_silence: session.longest_silence(),
            });
        }
        session.listen()?;
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The same pings, without and with a sync that lasts beyond them.
fn worker(node: &Node, partner: &Partner, count: usize) -> Result<()> {
    let quiet = node.worker_time_a_reply(PING_SECONDS)?;
    let mut session = partner.dial(node.gateway)?;
    let busy = std::thread::scope(|scope| {
        let pings = scope.spawn(|| node.worker_time_a_reply(PING_SECONDS));
        let is_complete = session.sync(count, || !pings.is_finished())?;
        ensure!(!is_complete, "the sync ended before the pings: raise --large");
        pings.join().ok().context("the pings failed")?
    })?;
    println!("\nworker's CPU time a reply: {quiet:.2?} quiet, {busy:.2?} during a sync");
    Ok(())
}
