//! Times features on seven local nodes, through the library and the command line.
#![forbid(unsafe_code)]

mod envoy;
mod http;
mod names;
mod revocations;
mod scrapes;
mod survey;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use iacp_timings::overlay;

const LOCATOR: &str = "192.0.2.7:443";

#[derive(Parser)]
#[command(about)]
struct Options {
    #[command(subcommand)]
    subject: Subject,
    /// Node i listens on this port plus i
    #[arg(long, default_value_t = 14700)]
    port: u16,
    /// The program to measure [default: the iacp beside this one]
    #[arg(long, value_name = "FILE")]
    iacp: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Every feature through every interface, beside what its cryptography and I/O cost
    Survey(survey::Options),
    /// A revocation beside a publish, and how soon a watcher hears of it
    Revocations(revocations::Options),
    /// A name three links deep beside an EID, as its zone grows
    Names(names::Options),
    /// What watched agents cost while idle, and how soon a real Envoy follows a change
    Envoy(envoy::Options),
    /// Resolves over HTTP beside the library's
    Http(http::Options),
    /// One node's read rate with a scrape every second, and without
    Scrapes(scrapes::Options),
}

fn main() -> Result<()> {
    let options = Options::parse();
    let iacp = options.iacp.clone().unwrap_or(std::env::current_exe()?.with_file_name("iacp"));
    let iacp = iacp.canonicalize().with_context(|| format!("build {} first", iacp.display()))?;
    match &options.subject {
        Subject::Survey(subject) => survey::run(subject, &iacp, options.port),
        Subject::Revocations(subject) => revocations::run(subject, &iacp, options.port),
        Subject::Envoy(subject) => envoy::run(subject, &iacp, options.port),
        Subject::Names(subject) => names::run(subject, &iacp, options.port),
        Subject::Http(subject) => http::run(subject, &iacp, options.port),
        Subject::Scrapes(subject) => scrapes::run(subject, &iacp, options.port),
    }
}

fn timed(act: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    act().map(|()| started.elapsed())
}

fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

/// The median and the 99th, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort_unstable();
    [50, 99].map(|share| times[(times.len() * share).div_ceil(100) - 1].as_secs_f64() * 1e3)
}
