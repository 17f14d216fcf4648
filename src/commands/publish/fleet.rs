//! `iacp publish --manifest`: a round at a time, with a result for each line.

use std::io::Write;
use std::iter::Peekable;
use std::path::Path;
use std::time::{Duration, Instant};

use iacp_client::{Agent, Client, Config, Manifest};

use super::report::Report;
use crate::output::{Exit, Failure, Output};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub struct Fleet {
    lines: Peekable<Manifest>,
    output: Output,
    published: u64,
    failed: u64,
    /// Those of `failed` that another run may mend.
    unavailable: u64,
    started: Instant,
    last_progress: Instant,
}

impl Fleet {
    pub fn open(path: &Path, output: Output) -> Result<Self, Failure> {
        let started = Instant::now();
        let mut lines = Manifest::open(path).map_err(Failure::usage)?.peekable();
        if lines.peek().is_none() {
            return Err(Failure::usage(format!("{} lists no agents", path.display())));
        }
        Ok(Self {
            lines,
            output,
            published: 0,
            failed: 0,
            unavailable: 0,
            started,
            last_progress: started,
        })
    }

    pub fn publish(mut self, config: Config, ttl: Duration) -> Result<(), Failure> {
        let mut client = Client::connect(config)?;
        while !self.is_done() {
            self.take_round(client.round_size(), |agents| {
                let round: Vec<_> = agents.iter().map(|agent| agent.publication(ttl)).collect();
                let results = round.iter().zip(client.publish_all(&round));
                results.map(|(one, result)| Report::of_result(one.agent.eid(), result)).collect()
            });
        }
        let exit = match self.failed {
            0 => return Ok(()),
            failed if failed == self.unavailable => Exit::Unavailable,
            _ => Exit::Failed,
        };
        let total = self.published + self.failed;
        Err(Failure::summary(exit, format!("{} of {total} agents failed", self.failed)))
    }

    pub fn is_done(&mut self) -> bool {
        self.lines.peek().is_none()
    }

    /// Takes up to `size` lines. `publish` gives a report for each of their agents, in order.
    pub fn take_round(&mut self, size: usize, publish: impl FnOnce(Vec<Agent>) -> Vec<Report>) {
        let mut agents = Vec::with_capacity(size);
        let lines: Vec<_> = (self.lines.by_ref().take(size))
            .map(|line| (line.number, line.agent.map(|agent| agents.push(agent))))
            .collect();
        let mut reports = publish(agents).into_iter();
        for (number, loaded) in lines {
            let report = match loaded {
                Ok(()) => reports.next().expect("one for each agent"),
                Err(cause) => Report::of_bad_line(number, &cause),
            };
            self.published += u64::from(report.exit.is_none());
            self.failed += u64::from(report.exit.is_some());
            self.unavailable += u64::from(report.exit == Some(Exit::Unavailable));
            report.print(self.output, Some(number));
        }
        self.show_progress();
    }

    fn show_progress(&mut self) {
        let is_done = self.is_done();
        if is_done || self.last_progress.elapsed() >= PROGRESS_INTERVAL {
            self.last_progress = Instant::now();
            let (published, failed, seconds) =
                (self.published, self.failed, self.started.elapsed().as_secs_f64());
            let (stage, rate) =
                (if is_done { "done" } else { "so far" }, published as f64 / seconds);
            _ = writeln!(
                std::io::stderr(),
                "{stage}: {published} published and {failed} failed in {seconds:.1}s, {rate:.0} agents/s"
            );
        }
    }
}
