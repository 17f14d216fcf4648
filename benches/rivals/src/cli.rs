//! The arguments, and one run from installation to report.

use std::fs;
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use regex_lite::Regex;

use crate::clusters::{self, Clusters};
use crate::flood::Flood;
use crate::interrupt::Interrupt;
use crate::machine::{Cores, Hardware};
use crate::report::Report;
use crate::rounds::Method;
use crate::stage::Stage;
use crate::{chart, echo, lineup, rounds, summary};

/// Measures UDP servers on one core each, and clusters of iacp and etcd on two, in network
/// namespaces with no route out. Needs root.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// How many times to measure each case
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one measurement
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Run only the cases whose names match this regular expression, and those that they need
    #[arg(long, value_name = "PATTERN")]
    only: Option<Regex>,
    /// Print the names of the cases and stop
    #[arg(long)]
    list: bool,
    /// Where to write rivals.json and rivals.svg [default: target/rivals]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The servers' CPU [default: the first one allowed]
    #[arg(long, value_name = "CPU")]
    server_cpu: Option<usize>,
    /// The generator's CPU, best not a sibling thread of the servers' [default: the next one]
    #[arg(long, value_name = "CPU")]
    generator_cpu: Option<usize>,
    /// The round trip between the two CPUs above which the machine is in its slow state
    #[arg(long, default_value_t = 250, value_name = "NANOSECONDS")]
    slow_above_ns: u32,
    #[command(flatten)]
    clusters: clusters::Options,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Flood one iacp node at twice its capacity, and measure an honest client and its upkeep
    Flood(Flood),
    /// Be an echo server. The runner starts these itself.
    #[command(hide = true)]
    Echo { backend: echo::Backend, address: SocketAddrV4, interface: String },
}

pub fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(Role::Echo { backend, address, interface }) = &arguments.role {
        return echo::serve(*backend, *address, interface);
    }
    if arguments.list {
        lineup::cases().for_each(|(name, _)| println!("{name}"));
        return Ok(());
    }
    if cfg!(debug_assertions) {
        eprintln!("warning: built without --release, so the generator and the echoes are slow");
    }

    let cache = cache_folder()?;
    let out = arguments.out.as_ref().unwrap_or(&cache);
    for folder in [&cache, out] {
        fs::create_dir_all(folder).with_context(|| format!("creating {}", folder.display()))?;
    }
    if let Some(Role::Flood(flood)) = &arguments.role {
        return flood.run(&cache, Cores::choose(None, None)?);
    }
    let report = measure(&arguments, &cache)?;
    println!("{report}");
    let json = serde_json::to_string_pretty(&report)? + "\n";
    for (name, contents) in [("rivals.json", json), ("rivals.svg", chart::draw(&report)?)] {
        let path = out.join(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        println!("wrote {}", path.display());
    }
    ensure!(report.failures.is_empty(), "left out:\n{}", report.failures.join("\n"));
    Ok(())
}

/// `rivals` in the target folder that this program was built in.
fn cache_folder() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).context("finding the target folder")?.join("rivals"))
}

fn measure(arguments: &Arguments, cache: &Path) -> Result<Report> {
    let wanted = |name: &str| {
        let only = arguments.only.as_ref();
        only.map_or(!name.starts_with(lineup::ON_REQUEST), |only| only.is_match(name))
    };
    let (contenders, paced) = lineup::select(wanted);
    let duels =
        Vec::from_iter(lineup::DUELS.iter().filter(|duel| duel.cases.into_iter().any(wanted)));
    ensure!(
        !contenders.is_empty() || !duels.is_empty(),
        "no case matches --only; --list prints their names"
    );
    ensure!(!arguments.duration.is_zero(), "--duration must be greater than zero");
    ensure!(nix::unistd::geteuid().is_root(), "making network namespaces needs root");
    let method = Method {
        rounds: arguments.rounds.into(),
        sample_s: arguments.duration.as_secs_f64(),
        slow_above_ns: arguments.slow_above_ns.into(),
        cores: Cores::choose(arguments.server_cpu, arguments.generator_cpu)?,
    };
    let interrupt = Interrupt::catch()?;

    // One rival that this host cannot run should not cost the figures of all the others.
    let mut failures = Vec::new();
    let mut note_failure = |name: &str, error: anyhow::Error| {
        interrupt.check().map(|()| eprintln!("{}", failures.push_mut(format!("{name}: {error:#}"))))
    };
    // Installing comes before pinning, which compilers would inherit.
    let mut installed = Vec::new();
    for contender in contenders {
        match contender.server.installed_in(cache, contender.records) {
            Ok(folder) => installed.push((contender, folder)),
            Err(error) => note_failure(contender.name, error)?,
        }
        interrupt.check()?;
    }
    let mut clusters = None;
    if !duels.is_empty() {
        match Clusters::install(&arguments.clusters, cache) {
            Ok(installed) => clusters = Some(installed),
            Err(error) => note_failure("clusters", error)?,
        }
    }
    method.cores.take_generator_core()?;
    let mut stages = Vec::new();
    for (contender, folder) in installed {
        eprintln!("starting {}", contender.name);
        match Stage::start(contender, folder, cache, method.cores, &interrupt) {
            Ok(stage) => stages.push(stage),
            Err(error) => note_failure(contender.name, error)?,
        }
    }

    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let contenders = stages.iter().map(Stage::entrant).collect::<Result<_>>()?;
    let mut samples = Vec::new();
    if !stages.is_empty() {
        samples = rounds::run(&mut stages, &paced, &method, &interrupt)?;
    }
    // The clusters get the machine to themselves.
    drop(stages);
    let mut setting = None;
    match clusters.map(|clusters| clusters.measure(&duels, &method, &interrupt)) {
        Some(Ok((found, taken))) => {
            setting = Some(found);
            samples.extend(taken);
        }
        Some(Err(error)) => note_failure("clusters", error)?,
        None => {}
    }
    ensure!(!samples.is_empty(), "nothing could be measured");
    Ok(Report {
        started,
        hardware: Hardware::read()?,
        method,
        contenders,
        clusters: setting,
        failures,
        cases: summary::cases(&samples),
        ratios: summary::ratios(&samples, lineup::RATIOS),
        samples,
    })
}
