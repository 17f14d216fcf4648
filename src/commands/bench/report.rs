//! What a benchmark prints.

use std::path::Path;

use anyhow::Context;
use iacp_load::{Outcome, Progress, Report};
use iacp_proto::files::folder_of;
use serde::Serialize;

use super::Workload;
use super::filter::FilterReport;
use crate::output::{Exit, Failure, Output, row, table};

#[derive(Serialize)]
pub struct Heading {
    pub workload: Workload,
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<FilterReport>,
    pub generator: String,
    #[serde(flatten)]
    pub sessions: Option<SessionFigures>,
}

/// From the benchmark's own node.
#[derive(Clone, Copy, Serialize)]
pub struct SessionFigures {
    /// Live at the end of the run.
    pub sessions: usize,
    /// By how much the node's resident memory has grown.
    pub bytes_per_session: u64,
    /// Frames that it has counted as forged.
    pub dropped_per_s: f64,
}

#[derive(Serialize)]
struct Headed<'a, T> {
    #[serde(flatten)]
    heading: &'a Heading,
    #[serde(flatten)]
    result: &'a T,
}

/// A sweep takes minutes, so a wrong path must not wait for its end.
pub fn check_writable(path: &Path) -> Result<(), Failure> {
    let folder = folder_of(path);
    let trial = tempfile::tempfile_in(folder)
        .with_context(|| format!("--report: cannot write in {}", folder.display()));
    trial.map(drop).map_err(Failure::usage)
}

pub fn run(heading: &Heading, outcome: &Outcome, output: Output) -> Result<(), Failure> {
    let result = Headed { heading, result: outcome };
    if outcome.replies == 0 {
        let exit = if outcome.invalid == 0 { Exit::Unavailable } else { Exit::Failed };
        let cause = format!(
            "no valid reply: {} requests lost, {} refused or answered wrongly",
            outcome.lost, outcome.invalid
        );
        return Err(Failure::new(exit, cause).with(serde_json::json!(result)));
    }
    let rows = [
        row!["node", heading.node],
        row!["generator", heading.generator],
        row![
            "replies",
            format!("{:.0} a second, of {} bytes", outcome.replies_per_s, outcome.reply_bytes)
        ],
        row!["latency", format!("p50 {:.0} us, p99 {:.0} us", outcome.p50_us, outcome.p99_us)],
        row!["lost", format!("{} of {}", outcome.lost, outcome.sent)],
        row!["invalid", outcome.invalid],
    ];
    let dry = outcome.ran_dry.then(|| {
        row!["note", format!("the signed records ran out after {:.1} s", outcome.duration_s)]
    });
    let sessions = heading.sessions.into_iter().flat_map(|it| {
        [
            row!["sessions", format!("{}, of {} bytes each", it.sessions, it.bytes_per_session)],
            row!["dropped", format!("{:.0} spoiled frames a second", it.dropped_per_s)],
        ]
    });
    let notes =
        sessions.chain(dry).chain(busy(outcome.busy)).chain(limit(outcome.generator_limited));
    let filter = heading.filter.map(|filter| row!["filter", filter]);
    output.print(&result, table(rows.into_iter().chain(filter).chain(notes)));
    Ok(())
}

pub fn progress(progress: Progress<'_>) {
    match progress {
        Progress::Peak(peak) => {
            eprintln!("closed loop: {:.0} replies a second", peak.replies_per_s)
        }
        Progress::Step(step) => eprintln!(
            "offered {:>9.0}, answered {:>9.0}, lost {:>7}, p99 {:>7.0} us: {}",
            step.offered_per_s,
            step.outcome.replies_per_s,
            step.outcome.lost,
            step.outcome.p99_us,
            if step.lossless { "holds" } else { "fails" },
        ),
    }
}

pub fn sweep(
    heading: &Heading,
    report: &Report,
    path: Option<&Path>,
    output: Output,
) -> Result<(), Failure> {
    let written = path
        .map(|path| report.write(path).with_context(|| path.display().to_string()))
        .transpose()?;
    let share = match (report.link, report.line_rate_share) {
        (Some(link), Some(share)) => {
            format!("{:.1}% of {} Mbit/s", share * 100.0, link.megabits_per_s)
        }
        _ => "unknown: the interface states no speed; give --link-mbit".to_owned(),
    };
    let rows = [
        row!["node", heading.node],
        row!["generator", heading.generator],
        row!["lossless", format!("{:.0} replies a second", report.highest_lossless_per_s)],
        row!["line rate", share],
    ];
    let refused = report.steps.iter().map(|step| step.outcome.busy).sum::<u64>();
    let notes =
        busy(report.closed_loop.busy + refused).into_iter().chain(limit(report.generator_limited));
    let files = written
        .map(|(json, svg)| row!["report", format!("{} and {}", json.display(), svg.display())]);
    output.print(
        &Headed { heading, result: report },
        table(rows.into_iter().chain(notes).chain(files)),
    );
    Ok(())
}

fn busy(refusals: u64) -> Option<[String; 2]> {
    let cause = "so this measures its [limits] or a full queue; `iacp status` there says which";
    (refusals > 0).then(|| row!["note", format!("the node said busy {refusals} times, {cause}")])
}

fn limit(is_generator_limited: bool) -> Option<[String; 2]> {
    is_generator_limited
        .then(|| row!["note", "the generator was the limit, so the node may do more"])
}
