//! `iacp doctor`: checks the host against a node's config. It changes nothing.

mod cpus;
mod finding;
mod kernel;
mod network;
mod patient;
#[cfg(test)]
mod tests;

use serde_json::json;

use self::finding::{Finding, Verdict};
use self::patient::Patient;
use crate::config::ConfigSource;
use crate::output::{Failure, Output};

type Check = fn(&Patient) -> Vec<Finding>;

const CHECKS: [(&str, Check); 16] = [
    ("kernel", kernel::version),
    ("io-uring", kernel::io_uring),
    ("capabilities", kernel::capabilities),
    ("memlock", kernel::memlock),
    ("buffers", network::buffers),
    ("conntrack", network::conntrack),
    ("queues", network::queues),
    ("irqbalance", network::irqbalance),
    ("interrupts", network::interrupts),
    ("siblings", cpus::siblings),
    ("numa", cpus::numa),
    ("isolated", cpus::isolated),
    ("governor", cpus::governor),
    ("huge-pages", kernel::huge_pages),
    ("clocksource", kernel::clocksource),
    ("clock", kernel::clock),
];

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    source: ConfigSource,
    /// Print a shell script of the mends that last until a reboot, and the others as comments
    #[arg(long)]
    script: bool,
}

impl Doctor {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let patient = Patient::admit(&self.source)?;
        let findings = examine(&patient);
        let count = |verdict| findings.iter().filter(|it| it.verdict == verdict).count();
        let (warnings, failures) = (count(Verdict::Warn), count(Verdict::Fail));
        let mut fields = json!({
            "warnings": warnings, "failures": failures, "pid": patient.node_pid,
            "cores": patient.cores, "checks": findings,
        });
        if self.script {
            let script = script(&findings);
            fields["script"] = script.as_str().into();
            output.print(&fields, script);
            return Ok(());
        }
        let mut text = report(&findings, warnings + failures);
        if self.source.file.is_none() && patient.config.is_loopback_only() {
            text += "\nThis was for a node on loopback. For the network's checks, give its config with -c.";
        }
        let Some(first) = findings.iter().find(|it| it.verdict == Verdict::Fail) else {
            output.print(&fields, text);
            return Ok(());
        };
        output.print_for_people(text);
        let cause = format!("the node cannot run as configured: {}", first.detail);
        Err(Failure::failed(cause).with(fields))
    }
}

fn examine(patient: &Patient) -> Vec<Finding> {
    let run = |(check, run): (&'static str, Check)| {
        run(patient).into_iter().map(move |finding| Finding { check, ..finding })
    };
    CHECKS.into_iter().flat_map(run).collect()
}

fn report(findings: &[Finding], to_mend: usize) -> String {
    let mut text = String::new();
    for Finding { check, verdict, detail, mend, .. } in findings {
        text += &format!("{verdict:4}  {check:12}  {detail}\n");
        text.extend(mend.iter().map(|command| format!("{:20}  {command}\n", "")));
    }
    text + &match to_mend {
        0 => "\nNothing to mend.".to_owned(),
        count => format!("\n{count} to mend, with the indented commands, as root."),
    }
}

fn script(findings: &[Finding]) -> String {
    // Line by line, so that no name with a line break in it can end a comment.
    let comment = |text: &str| text.lines().map(|line| format!("# {line}\n")).collect::<String>();
    let mut script = "#!/bin/sh\n# Made by `iacp doctor --script`. Run it as root.\n".to_owned();
    for finding in findings.iter().filter(|finding| !finding.mend.is_empty()) {
        script += &format!("\n{}", comment(&format!("{}: {}", finding.check, finding.detail)));
        for command in &finding.mend {
            script += &if finding.until_reboot { format!("{command}\n") } else { comment(command) };
        }
    }
    script
}
