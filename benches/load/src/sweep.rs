//! The search for the highest rate that a server answers without loss.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::{Error, Generator, Link, Load, Outcome, Plan, plot};

/// The rungs of the latency curve, as shares of the closed-loop peak. They go on past it because
/// a window that is small for the path's delay understates the peak.
const LADDER: [f64; 14] = [0.1, 0.25, 0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2., 3., 5., 10., 30., 100.];
const MAX_BISECTIONS: usize = 8;
/// The search stops when it has the rate to within this share.
const PRECISION: f64 = 0.02;
/// Deep buffers can hide a short overload, so a rate must also be answered at this share of it.
const KEPT_UP_SHARE: f64 = 0.98;

/// A sweep's settings.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    /// The first run, a closed loop, which gives the scale. Later ones differ only in load.
    pub plan: Plan,
    /// Runs at one rate before it counts as lossy, so that one hiccup does not end the search.
    pub attempts: u32,
    pub link: Option<Link>,
}

/// One run at a fixed rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub offered_per_s: f64,
    /// Every request was validly answered, at the rate offered.
    pub lossless: bool,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// A run of the sweep that has just ended.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Peak(&'a Outcome),
    Step(&'a Step),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Zero if every rate tried lost something.
    pub highest_lossless_per_s: f64,
    pub link: Option<Link>,
    /// What the link could carry at these request and reply sizes.
    pub line_rate_per_s: Option<f64>,
    pub line_rate_share: Option<f64>,
    /// The next higher rate failed through the generator, so the server may do more.
    pub generator_limited: bool,
    pub closed_loop: Outcome,
    /// Every open-loop run, by rising rate.
    pub steps: Vec<Step>,
}

impl Sweep {
    pub fn new(step_duration: Duration, link: Option<Link>) -> Self {
        Self { plan: Plan::new(Load::Window(128), step_duration), attempts: 2, link }
    }

    pub fn run(
        &self,
        generator: &mut Generator,
        mut progress: impl FnMut(Progress<'_>),
    ) -> Result<Report, Error> {
        let closed_loop = generator.run(&self.plan)?;
        progress(Progress::Peak(&closed_loop));
        if closed_loop.replies_per_s == 0.0 {
            return Err(Error::NoReplies { sent: closed_loop.sent, invalid: closed_loop.invalid });
        }

        let mut steps = Vec::new();
        let mut path_delay_us = closed_loop.p50_us;
        let highest_lossless_per_s = search(closed_loop.replies_per_s, |rate| {
            for _ in 0..self.attempts.max(1) {
                let outcome = generator.run(&Plan { load: Load::Rate(rate), ..self.plan })?;
                if outcome.replies > 0 {
                    path_delay_us = path_delay_us.min(outcome.p50_us);
                }
                let step = Step::new(rate, outcome, path_delay_us);
                progress(Progress::Step(&step));
                if steps.push_mut(step).lossless {
                    return Ok(true);
                }
            }
            Ok(false)
        })?;
        steps.sort_by(|a, b| a.offered_per_s.total_cmp(&b.offered_per_s));

        let next_higher = steps.iter().find(|step| step.offered_per_s > highest_lossless_per_s);
        let line_rate_per_s = self
            .link
            .map(|link| link.line_rate_per_s(closed_loop.request_bytes, closed_loop.reply_bytes));
        Ok(Report {
            highest_lossless_per_s,
            link: self.link,
            line_rate_per_s,
            line_rate_share: line_rate_per_s.map(|line_rate| highest_lossless_per_s / line_rate),
            generator_limited: next_higher
                .is_none_or(|step| step.outcome.generator_limited || step.outcome.ran_dry),
            closed_loop,
            steps,
        })
    }
}

/// Climbs the ladder until a rate fails, then bisects the last gap.
fn search(peak: f64, mut holds: impl FnMut(f64) -> Result<bool, Error>) -> Result<f64, Error> {
    let mut good = 0.0;
    let mut bad = None;
    for rate in LADDER.map(|share| share * peak) {
        if !holds(rate)? {
            bad = Some(rate);
            break;
        }
        good = rate;
    }
    let Some(mut bad) = bad else { return Ok(good) };
    for _ in 0..MAX_BISECTIONS {
        if bad - good <= bad * PRECISION {
            break;
        }
        let middle = good.midpoint(bad);
        if holds(middle)? { good = middle } else { bad = middle }
    }
    Ok(good)
}

impl Step {
    fn new(offered_per_s: f64, outcome: Outcome, path_delay_us: f64) -> Self {
        // What is on the wire when a run ends says nothing against the server.
        let answerable_share = 1.0 - path_delay_us / 1e6 / outcome.duration_s;
        let lossless = outcome.lost == 0
            && outcome.invalid == 0
            && !outcome.ran_dry
            && outcome.replies_per_s >= offered_per_s * answerable_share * KEPT_UP_SHARE;
        Self { offered_per_s, lossless, outcome }
    }
}

impl Report {
    fn to_svg(&self) -> io::Result<String> {
        plot::sweep(self).map_err(io::Error::other)
    }

    /// Writes the JSON to `path` and the plot beside it, or the other way round if `path` ends
    /// in `.svg`. Returns the two paths, the JSON's first.
    pub fn write(&self, path: &Path) -> io::Result<(PathBuf, PathBuf)> {
        let svg = path.with_extension("svg");
        let json = if svg == path { path.with_extension("json") } else { path.to_owned() };
        fs::write(&json, serde_json::to_string_pretty(self)? + "\n")?;
        fs::write(&svg, self.to_svg()?)?;
        Ok((json, svg))
    }
}
