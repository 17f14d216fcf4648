//! `iacp roster push`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use iacp_client::{Eid, MemberState, PushError, PushOptions, Rollout, push_roster};
use serde_json::{Value, json};

use super::RosterFile;
use crate::commands::connection::{Connection, span};
use crate::output::{Exit, Failure, Output, row, table};

/// Progress is repeated this often, even if nothing changes.
const REMINDER: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Push {
    /// The roster, with all its versions
    file: PathBuf,
    /// How long the members get to take each version and catch up
    #[arg(long, value_name = "T", default_value = "30m", value_parser = span)]
    wait: Duration,
    /// Go on without this member, even if the overlay is unavailable for it; repeatable
    #[arg(long, value_name = "EID")]
    skip: Vec<Eid>,
    #[command(flatten)]
    connection: Connection,
}

impl Push {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let Self { file, wait, skip, connection } = self;
        let name = file.display().to_string();
        let versions = RosterFile { file, network: connection.network.clone() }.load()?;
        let (admin, mut last) = (versions[0].admin(), (String::new(), Instant::now()));
        if let Some(trusted) = connection.trust.filter(|trusted| *trusted != admin) {
            return Err(Failure::usage(format!(
                "--trust is {trusted}, but the admin of {name} is {admin}; check IACP_TRUST too"
            )));
        }
        // A member that a later version removes may well be the one to skip.
        let is_stranger = |eid: &&Eid| versions.iter().all(|roster| roster.member(eid).is_none());
        if let Some(eid) = skip.iter().find(is_stranger) {
            return Err(Failure::usage(format!(
                "--skip {eid}: no version of {name} has that member"
            )));
        }
        let show_progress = |rollout: &Rollout| {
            let line = progress(rollout);
            let is_due = line != last.0 || last.1.elapsed() > REMINDER;
            if is_due && unready(rollout).next().is_some() {
                eprintln!("{line}");
                last = (line, Instant::now());
            }
        };
        let options = PushOptions { wait, skip };
        let rollout = push_roster(connection.config(None), versions, &options, show_progress)?;
        let others = unready(&rollout).map(|(eid, state)| row![eid, state]);
        output.print(&fields(&rollout), format!("{}\n{}", tally(&rollout), table(others)));
        Ok(())
    }
}

impl From<PushError> for Failure {
    fn from(error: PushError) -> Self {
        match &error {
            PushError::Client(error) => error.clone().into(),
            PushError::TooFew(rollout) | PushError::Unfinished(rollout) => {
                let others: Vec<_> =
                    unready(rollout).map(|(eid, state)| format!("{eid}: {state}")).collect();
                Self::new(Exit::Unavailable, format!("{error}\n{}", others.join("\n")))
                    .with(fields(rollout))
            }
            PushError::WouldHalt(rollout) => {
                let silent = rollout.members.iter().filter(|(_, state)| state.version().is_none());
                let flags: String = silent.map(|(eid, _)| format!(" --skip {eid}")).collect();
                let cause = format!("{error}. Start them, or go on all the same with{flags}");
                Self::failed(cause)
            }
            _ => Self::failed(error),
        }
    }
}

fn unready(rollout: &Rollout) -> impl Iterator<Item = (&Eid, &MemberState)> {
    rollout.members.iter().filter(|(_, state)| !state.is_ready(rollout.version))
}

fn tally(rollout: &Rollout) -> String {
    let (version, ready, members) = (rollout.version, rollout.ready(), rollout.members.len());
    format!("version {version}: {ready} of {members} members ready")
}

fn progress(rollout: &Rollout) -> String {
    const MAX_NAMED: usize = 4;
    let name = |(eid, state): (&Eid, _)| format!("; {:.8} {state}", eid.to_string());
    let more = unready(rollout).nth(MAX_NAMED).map(|_| "; ...".to_owned());
    tally(rollout) + &unready(rollout).take(MAX_NAMED).map(name).chain(more).collect::<String>()
}

fn fields(rollout: &Rollout) -> Value {
    let those = |are_silent| -> Vec<_> {
        let chosen =
            unready(rollout).filter(|(_, state)| (**state == MemberState::Silent) == are_silent);
        chosen.map(|(eid, _)| eid).collect()
    };
    json!({
        "version": rollout.version, "previous": rollout.previous, "ready": rollout.ready(),
        "needed": rollout.needed, "silent": those(true), "behind": those(false),
    })
}
