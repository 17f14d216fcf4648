//! What a scrape every second takes from the read rate.
//!
//! All the node's threads share one CPU here, which is the worst case: whatever a scrape uses, the
//! worker loses. Rates vary by more than that, so the CPU time of a scrape is measured too.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::median;
use crate::overlay::{NO_LIMITS, Overlay};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// Pairs of runs, one with scrapes and one without
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(options: &Options, iacp: &Path, port: u16) -> Result<()> {
    let flags = format!("{NO_LIMITS} --nodes 1 --set records.work_bits=0");
    let overlay = Overlay::start_with(iacp, port, None, &flags)?;
    let bench =
        format!("bench --workload find-value --sources 256 --duration {}s", options.seconds);
    let rate = || overlay.ask(&bench)?["replies_per_s"].as_f64().context("there is no rate");
    let scraped_rate = || {
        std::thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let api = overlay.api;
            let scraper = scope.spawn(move || {
                while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    scrape(api)?;
                }
                anyhow::Ok(())
            });
            let rate = rate();
            drop(running);
            scraper.join().expect("it does not panic").and(rate)
        })
    };
    // The order alternates, so that a drift favours neither.
    let pair = |round: u32| match round % 2 {
        0 => Ok((rate()?, scraped_rate()?)),
        _ => scraped_rate().and_then(|scraped| Ok((rate()?, scraped))),
    };
    let (plain, scraped) = (0..options.rounds).map(pair).collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let ratios = Vec::from_iter(scraped.iter().zip(&plain).map(|(with, without)| with / without));
    let [least, most] =
        [f64::min, f64::max].map(|pick| ratios.iter().copied().fold(ratios[0], pick));
    println!(
        "FIND_VALUE replies/s: {:.0} alone, {:.0} with a scrape every second",
        median(plain),
        median(scraped)
    );
    println!("ratio: median {:.4}, from {least:.4} to {most:.4}", median(ratios));

    // At a leisurely pace, so that caches are as cold as they are for a real scrape.
    let (pid, scrapes) =
        (overlay.ask("status -c nodes/node-0/iacp.toml")?["pid"].clone(), options.rounds * 5);
    let mut bytes = scrape(overlay.api)?;
    let before = cpu_time(&pid)?;
    for _ in 0..scrapes {
        std::thread::sleep(INTERVAL / 10);
        bytes = scrape(overlay.api)?;
    }
    let each = cpu_time(&pid)?.saturating_sub(before) / scrapes;
    let share = each.div_duration_f64(INTERVAL) * 100.0;
    println!("a scrape of {bytes} bytes takes the node {each:.0?} of CPU: {share:.3}% of one core");
    Ok(())
}

fn scrape(api: SocketAddr) -> Result<usize> {
    let (mut stream, mut response) = (TcpStream::connect(api)?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    ensure!(response.contains("iacp_packets_total"), "the node said {response:.200}");
    Ok(response.len())
}

/// Of all the process's threads.
fn cpu_time(pid: &impl std::fmt::Display) -> Result<Duration> {
    let of_thread = |task: std::io::Result<std::fs::DirEntry>| {
        let line = std::fs::read_to_string(task?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(line.split(' ').next().unwrap_or_default().parse()?))
    };
    std::fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}
