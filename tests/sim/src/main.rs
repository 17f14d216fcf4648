//! The simulator's command line.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, Parser, ValueEnum};
use iacp_sim::check::{Tally, Violation};
use iacp_sim::experiment::{self, Churn, ChurnResult, Deceit, percent};
use iacp_sim::scenario::{self, Scenario, Stage};
use iacp_sim::world::{Lie, Settings, Traffic, Verbosity, Volume};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LOOKUPS: usize = 1000;

/// Runs iacp's state machines under a virtual clock, network and disk.
#[derive(Parser)]
enum Command {
    /// Run many random scenarios, and list those that break an invariant.
    Seeds {
        #[arg(long, default_value_t = 0)]
        from: u64,
        #[arg(long, default_value_t = 10_000)]
        count: u64,
        #[command(flatten)]
        subject: Subject,
    },
    /// Replay one scenario with a trace.
    Seed {
        seed: u64,
        #[arg(long, default_value = "events")]
        trace: Verbosity,
        #[command(flatten)]
        subject: Subject,
    },
    /// Replace nodes of an open overlay; count lost records and confirmed resolves, and measure
    /// lookups before and after.
    Churn {
        #[command(flatten)]
        overlay: Overlay,
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        span: Duration,
        /// The share of the nodes that is replaced in an hour.
        #[arg(long, default_value_t = 0.1)]
        hourly: f64,
        #[arg(long, default_value_t = 5000)]
        agents: usize,
        #[arg(long, default_value_t = 20_000)]
        operations: u64,
    },
    /// Count anti-entropy's traffic when one node of a roster of seven has missed some writes.
    Repair {
        #[arg(long, default_value_t = 10_000)]
        records: usize,
        #[arg(long, default_value_t = 100)]
        missed: usize,
    },
    /// Count hops and queries per lookup.
    Hops {
        #[command(flatten)]
        overlay: Overlay,
        #[arg(long, default_value_t = LOOKUPS)]
        lookups: usize,
    },
    /// Let a share of the nodes lie; count correct lookups and resolves.
    Liars {
        #[command(flatten)]
        overlay: Overlay,
        #[arg(long, default_value_t = 0.2)]
        share: f64,
        /// The default is each in turn.
        #[arg(long, value_delimiter = ',')]
        lies: Vec<Lie>,
        #[arg(long, default_value_t = 1000)]
        agents: usize,
    },
}

#[derive(Args)]
struct Subject {
    /// Revocations and offences while two nodes lie, instead of reads and writes.
    #[arg(long)]
    trust: bool,
    /// Rival claims to names while two members of their quorum lie.
    #[arg(long, conflicts_with = "trust")]
    names: bool,
}

impl Subject {
    fn scenario(&self) -> Scenario {
        match self {
            Self { trust: true, .. } => scenario::run_trial,
            Self { names: true, .. } => scenario::run_race,
            _ => scenario::run,
        }
    }
}

/// A timer that is not given has the product's default.
#[derive(Args)]
struct Overlay {
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The least time between the first nodes' joins. Slow growth needs less memory for tickets.
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    join_gap: Duration,
    #[arg(long, value_parser = humantime::parse_duration)]
    heartbeat_interval: Option<Duration>,
    #[arg(long, value_parser = humantime::parse_duration)]
    sync_interval: Option<Duration>,
    #[arg(long, value_parser = humantime::parse_duration)]
    refresh_interval: Option<Duration>,
}

impl Overlay {
    fn build(&self) -> Stage {
        let mut settings = Settings::default();
        for (timer, given) in [
            (&mut settings.repair.heartbeat_interval, self.heartbeat_interval),
            (&mut settings.repair.sync_interval, self.sync_interval),
            (&mut settings.routing.refresh_interval, self.refresh_interval),
        ] {
            *timer = given.unwrap_or(*timer);
        }
        let began = Instant::now();
        let stage = experiment::overlay(self.seed, settings, self.nodes, self.join_gap);
        eprintln!(
            "{} nodes joined in {:.1?}: {}",
            self.nodes,
            began.elapsed(),
            stage.world.traffic
        );
        stage
    }
}

fn main() -> ExitCode {
    let began = Instant::now();
    let outcome = run(Command::parse());
    eprintln!("took {:.1?}", began.elapsed());
    outcome.inspect_err(|violation| println!("{violation}")).unwrap_or(ExitCode::FAILURE)
}

fn run(command: Command) -> Result<ExitCode, Violation> {
    match command {
        Command::Seeds { from, count, subject } => {
            let reports = scenario::run_all(subject.scenario(), from..from + count);
            let failed = reports.iter().filter(|report| report.verdict.is_err()).count();
            println!("{failed} of {count} seeds failed");
            return Ok(u8::from(failed > 0).into());
        }
        Command::Repair { records, missed } => {
            let Volume { datagrams, bytes } = experiment::repair_cost(records, missed)?;
            println!(
                "{missed} of {records} records repaired: {datagrams} datagrams, {bytes} bytes"
            );
        }
        Command::Seed { seed, trace, subject } => {
            let report = subject.scenario()(seed, trace);
            println!("trace hash {:016x}", report.trace_hash);
            report.verdict?;
        }
        Command::Churn { overlay, span, hourly, agents, operations } => {
            let mut stage = overlay.build();
            look_up(&mut stage, LOOKUPS);
            stage.world.traffic = Traffic::default();
            let show = |when: &str, ChurnResult { replaced, lost, tally }| {
                println!(
                    "{when}: {replaced} nodes replaced, {lost} records lost, {}",
                    describe(tally)
                );
            };
            let progress = |hours, so_far| show(&format!("after {hours} h"), so_far);
            show("in all", Churn { hourly, span, agents, operations }.run(&mut stage, progress)?);
            println!("{}", stage.world.traffic);
            look_up(&mut stage, LOOKUPS);
        }
        Command::Hops { overlay, lookups } => look_up(&mut overlay.build(), lookups),
        Command::Liars { overlay, share, lies, agents } => {
            for &lie in if lies.is_empty() { Lie::value_variants() } else { &lies } {
                let mut stage = overlay.build();
                let tally = experiment::deceive(&mut stage, Deceit { share, lie, agents })?;
                println!("{lie:?}: no forged answer, {}", describe(tally));
                look_up(&mut stage, agents);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn look_up(stage: &mut Stage, count: usize) {
    let sums = experiment::look_up(&mut stage.world, count);
    let [hops, queries, millis] =
        [sums.hops, sums.queries, sums.millis].map(|sum| sum as f64 / sums.count as f64);
    let (exact, most) = (percent(sums.exact, sums.count), sums.most_hops);
    println!(
        "{count} lookups: {exact:.1}% exact; on average {hops:.2} hops (at most {most}), {queries:.1} queries, {millis:.0} ms"
    );
}

fn describe(Tally { writes, acknowledged, reads, confirmed, stale }: Tally) -> String {
    let (stored, answered) = (percent(acknowledged, writes), percent(confirmed, reads));
    format!(
        "{stored:.2}% of {writes} writes acknowledged, {answered:.2}% of {reads} resolves confirmed, {stale} of them stale"
    )
}
