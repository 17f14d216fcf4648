//! The results, as JSON and as tables for the terminal.

use std::fmt;

use serde::Serialize;

use crate::clusters::{Costs, Setting, Trial};
use crate::lineup::Metric;
use crate::machine::Hardware;
use crate::rounds::{Method, Sample};
use crate::summary::{ByState, CaseSummary, RatioSummary};

#[derive(Serialize)]
pub struct Report {
    pub started: String,
    pub hardware: Hardware,
    pub method: Method,
    pub contenders: Vec<Entrant>,
    pub clusters: Option<Setting>,
    /// What could not be installed, started or measured, and why.
    pub failures: Vec<String>,
    pub cases: Vec<CaseSummary>,
    pub ratios: Vec<RatioSummary>,
    pub samples: Vec<Sample>,
}

#[derive(Serialize)]
pub struct Entrant {
    pub name: &'static str,
    pub server: &'static str,
    pub version: &'static str,
    pub generator: String,
    pub records: usize,
    /// After the warm-up.
    pub resident_bytes: u64,
    /// From the start of the process until it serves, where it says so.
    pub start_s: Option<f64>,
}

fn cell(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

fn cells(values: ByState<Option<f64>>, scale: f64, decimals: usize) -> String {
    let [all, fast, slow] = [values.all, values.fast, values.slow]
        .map(|value| cell(value.map(|value| value * scale), decimals));
    format!("{all:>7} {fast:>7} {slow:>7}")
}

fn caveats(case: &CaseSummary) -> String {
    let counts = [
        (case.invalid as usize, "invalid replies"),
        (case.generator_limited, "generator-limited rounds"),
        (case.ran_dry, "rounds that ran dry"),
        (case.disturbed, "disturbed rounds"),
    ];
    let present = counts.iter().filter(|(count, _)| *count > 0);
    present.map(|(count, what)| format!("  {what}: {count}")).collect()
}

fn write_clusters(
    out: &mut fmt::Formatter<'_>,
    setting: &Setting,
    cases: &[CaseSummary],
) -> fmt::Result {
    let Setting { etcd_version, keys, few_keys, record_bytes, etcd_calibration } = setting;
    writeln!(
        out,
        "\nEach cluster holds {keys} keys and the few {few_keys}, with values of {record_bytes} bytes."
    )?;
    writeln!(
        out,
        "{:30} servers' CPU us  client's CPU us  client's signature checks",
        "for each reply"
    )?;
    for (case, costs) in cases.iter().filter_map(|case| Some((case.case, case.costs?))) {
        let Costs { servers_cpu_us, client_cpu_us, client_signature_checks } = costs;
        writeln!(
            out,
            "{case:30} {servers_cpu_us:15.1} {client_cpu_us:16.1} {client_signature_checks:26.2}"
        )?;
    }
    writeln!(
        out,
        "\nCalibration of the client for etcd {etcd_version}, without TLS, in replies a second:"
    )?;
    for Trial { access, tuning, replies_per_s, chosen } in etcd_calibration {
        let target = if tuning.leader_only { "the leader" } else { "all members" };
        let (window, mark) = (tuning.window, if *chosen { " (chosen)" } else { "" });
        writeln!(out, "{replies_per_s:7.0}  {access:?}, {window} in flight to {target}{mark}")?;
    }
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Method { rounds, sample_s, .. } = self.method;
        writeln!(
            out,
            "{}, Linux {}. A lone server has one core, and a cluster shares two with its client.",
            self.hardware.processor, self.hardware.kernel
        )?;
        writeln!(
            out,
            "Medians of {rounds} rounds of {sample_s} s. Scaling across cores is not measured.\n"
        )?;

        let states = format!("{:>7} {:>7} {:>7}", "all", "fast", "slow");
        writeln!(
            out,
            "{:30} {:>23} {:>23} {:>9}",
            "", "thousand replies/s", "p99 in us", "rounds"
        )?;
        writeln!(
            out,
            "{:30} {states} {states} fast/slow  window  sent/s  bytes  core %  lost %",
            "case"
        )?;
        for case in &self.cases {
            writeln!(
                out,
                "{:30} {} {} {:>9} {:>7} {:>7} {:>6} {:>7} {:>7.2}{}",
                case.case,
                cells(case.replies_per_s, 1e-3, 1),
                cells(case.p99_us, 1.0, 0),
                format!("{}/{}", case.samples.fast, case.samples.slow),
                cell(case.window.map(|window| window as f64), 0),
                cell(case.sent_per_s, 0),
                cell(case.reply_bytes, 0),
                cell(case.server_core_use.map(|share| share * 100.0), 0),
                case.lost_share * 100.0,
                caveats(case),
            )?;
        }

        if let Some(setting) = &self.clusters {
            write_clusters(out, setting, &self.cases)?;
        }
        if !self.ratios.is_empty() {
            writeln!(out, "\n{states}  ratio of medians")?;
        }
        for RatioSummary { ratio, value, generator_limited } in &self.ratios {
            let metric = if ratio.metric == Metric::P99Us { "p99 of " } else { "" };
            let best = if ratio.over.len() > 1 { "the better of " } else { "" };
            let goal = ratio.goal.map_or(String::new(), |goal| format!(" (goal: {goal})"));
            let goal = if *generator_limited > 0 {
                format!("{goal}; generator-limited samples: {generator_limited}")
            } else {
                goal
            };
            let (values, others) = (cells(*value, 1.0, 2), ratio.over.join(" and "));
            writeln!(out, "{values}  {metric}{} over {best}{others}{goal}", ratio.case)?;
        }
        Ok(())
    }
}
