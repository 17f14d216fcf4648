//! `iacp name`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use iacp_client::{
    Client, Deed, Eid, Error, Grant, GrantDraft, Granted, Identity, Name, Progress, Registered,
    Role, RootClaim,
};
use iacp_proto::Now;
use iacp_proto::record::stamp;
use serde_json::{Value, json};

use super::connection::{Connection, load_key};
use crate::output::{Failure, Output, replicas_row, row, table, timestamp};

#[derive(clap::Subcommand)]
pub enum NameCommand {
    /// Claim a root, for good. It costs some seconds of work
    Register(Signing),
    /// Let another key manage a name and all below it
    Delegate {
        #[command(flatten)]
        change: Change,
        /// The delegate's EID
        #[arg(long, value_name = "EID")]
        to: Eid,
        /// How long the delegation is valid. Delegate again to renew it
        #[arg(long, value_name = "T", default_value = "365d", value_parser = lifetime)]
        ttl: Duration,
        /// When it begins, in UTC, such as 2030-01-31T00:00:00Z [default: at once]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_rfc3339_weak)]
        from: Option<SystemTime>,
    },
    /// End a delegation, and with it all that the delegate has signed there
    Withdraw(Change),
    /// Point a name at an agent, or at another one
    Bind {
        #[command(flatten)]
        change: Change,
        /// The agent's EID
        #[arg(long, value_name = "EID")]
        to: Eid,
    },
    /// Point a name at nothing
    Unbind(Change),
    /// Submit a file that was signed with -o. It needs no key
    Submit {
        /// The signed file
        file: PathBuf,
        #[command(flatten)]
        submitter: Submitter,
    },
}

#[derive(clap::Args)]
pub struct Submitter {
    /// Submit as this key, where the roster lists its publishers [default: the curator's key]
    #[arg(long, env = "IACP_PUBLISHER_KEY", value_name = "FILE")]
    publisher_key: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Signing {
    /// Labels of ASCII letters, digits and '-', the most general first
    name: Name,
    /// The curator's private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Only sign, without any network, for `iacp name submit`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    submitter: Submitter,
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    signing: Signing,
    /// Sign this generation as given, instead of a new one
    #[arg(long, value_name = "N")]
    generation: Option<u64>,
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let span =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write 12h or 90d"))?;
    let range = Duration::from_millis(1)..=Duration::from_hours(100 * 8766);
    range
        .contains(&span)
        .then_some(span)
        .ok_or_else(|| "it must be from 1ms to 100 years".to_owned())
}

impl NameCommand {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Register(signing) => signing.register(output),
            Self::Delegate { change, to, ttl, from } => {
                let unix_ms = |time: SystemTime| {
                    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis()
                        as u64
                };
                // Without --from it has no start, so that no difference between clocks delays it.
                let end_ms = unix_ms(from.unwrap_or_else(SystemTime::now) + ttl);
                change.grant(
                    |name| GrantDraft::delegation(name, to, from.map_or(0, unix_ms)..end_ms),
                    output,
                )
            }
            Self::Withdraw(change) => change.grant(GrantDraft::withdrawal, output),
            Self::Bind { change, to } => {
                change.grant(|name| GrantDraft::binding(name, Some(to)), output)
            }
            Self::Unbind(change) => change.grant(|name| GrantDraft::binding(name, None), output),
            Self::Submit { file, submitter } => {
                submitter.submit(Deed::load(file).map_err(Failure::usage)?, None, output)
            }
        }
    }
}

impl Signing {
    fn register(self, output: Output) -> Result<(), Failure> {
        let (curator, network) = (load_key(&self.key)?, &self.submitter.connection.network);
        let claim = RootClaim::sign(network, &curator, self.name.clone());
        match &self.output {
            // The work is left to the submitter, which knows how much the overlay wants.
            Some(path) => save(&Deed::Claim(claim), path, output),
            None => self.submitter.submit(Deed::Claim(claim), Some(curator), output),
        }
    }
}

impl Change {
    fn grant(self, draft: impl FnOnce(Name) -> GrantDraft, output: Output) -> Result<(), Failure> {
        let Signing { name, key, output: file, submitter } = self.signing;
        let (curator, draft) = (load_key(&key)?, draft(name.clone()));
        if file.is_none() && self.generation.is_none() {
            let mut client = submitter.connect(&name, Some(curator.clone()))?;
            return client
                .grant(&curator, draft)
                .map(|it| granted(&it, output))
                .map_err(failure(&name));
        }
        let (network, generation) =
            (&submitter.connection.network, super::publish::generation(self.generation)?);
        let grant = draft.sign(network, &curator, generation, Now::read().unix_ms);
        match file {
            Some(path) => {
                save(&Deed::Grant(grant.stamped(network, stamp::DEFAULT_BITS)), &path, output)
            }
            None => submitter.submit(Deed::Grant(grant), Some(curator), output),
        }
    }
}

impl Submitter {
    fn connect(&self, name: &Name, curator: Option<Identity>) -> Result<Client, Failure> {
        let publisher = self.publisher_key.as_deref().map(load_key).transpose()?;
        self.connection.connect(publisher.or(curator)).map_err(failure(name))
    }

    fn submit(&self, deed: Deed, curator: Option<Identity>, output: Output) -> Result<(), Failure> {
        let name = deed.name().clone();
        let mut client = self.connect(&name, curator)?;
        match deed {
            Deed::Claim(claim) => {
                let mut meter = Meter::default();
                let result = client.submit_claim(claim, |progress| meter.show(progress));
                drop(meter);
                result.map(|it| registered(&it, output))
            }
            Deed::Grant(grant) => client.submit_grant(grant).map(|it| granted(&it, output)),
        }
        .map_err(failure(&name))
    }
}

/// Shows the work on stderr: in one line on a terminal, and once a second elsewhere.
#[derive(Default)]
struct Meter {
    last_shown: Option<Instant>,
}

impl Meter {
    fn show(&mut self, Progress { tried, expected }: Progress) {
        let is_terminal = std::io::stderr().is_terminal();
        if is_terminal || self.last_shown.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
            self.last_shown = Some(Instant::now());
            let (start, end) = if is_terminal { ("\r", "") } else { ("", "\n") };
            eprint!("{start}working: {tried} hashes tried, of {expected} on average{end}");
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.last_shown.is_some() && std::io::stderr().is_terminal() {
            eprintln!();
        }
    }
}

fn failure(name: &Name) -> impl Fn(Error) -> Failure {
    move |error| Failure::from(error).with(json!({ "name": name }))
}

fn save(deed: &Deed, path: &Path, output: Output) -> Result<(), Failure> {
    deed.save(path).map_err(Failure::failed)?;
    let fields = match deed {
        Deed::Claim(claim) => json!({ "name": claim.name(), "curator": claim.curator() }),
        Deed::Grant(grant) => grant_fields(grant),
    };
    let rows = [row!["signed", deed.name()], row!["file", path.display()]];
    output.print(
        &fields,
        table(rows)
            + "Nothing has changed yet. Anyone can submit the file, with `iacp name submit`.",
    );
    Ok(())
}

fn registered(
    Registered { claim, escrow_index, is_new, votes, replicas }: &Registered,
    output: Output,
) {
    let (name, curator, escrow_index) = (claim.name(), claim.curator(), Eid(escrow_index.0));
    let earlier = if *is_new { "" } else { "; this key had it already" };
    output.print(
        &json!({ "name": name, "curator": curator, "escrow_index": escrow_index, "new": is_new, "votes": votes, "replicas": replicas }),
        table([
            row!["registered", name],
            row!["curator", curator],
            row!["escrow index", escrow_index],
            row!["decided", format!("by {votes} votes{earlier}")],
        ]),
    );
}

fn granted(Granted { grant, replicas, needed }: &Granted, output: Output) {
    let verb = match (grant.role(), grant.says().to) {
        (Role::Delegation, Some(_)) => "delegated",
        (Role::Delegation, None) => "withdrawn",
        (Role::Binding, Some(_)) => "bound",
        (Role::Binding, None) => "unbound",
    };
    let mut fields = grant_fields(grant);
    let mut rows = vec![row![verb, grant.name()]];
    rows.extend(
        ["to", "from", "expires"]
            .into_iter()
            .filter_map(|name| Some(row![name, fields[name].as_str()?])),
    );
    rows.push(row!["generation", grant.generation()]);
    rows.push(replicas_row(*replicas, *needed));
    (fields["replicas"], fields["needed"]) = (json!(replicas), json!(needed));
    output.print(&fields, table(rows));
}

pub fn grant_fields(grant: &Grant) -> Value {
    let GrantDraft { role, name, to, window } = grant.says();
    let time = |unix_ms, never| (unix_ms != never).then(|| timestamp(unix_ms).to_string());
    json!({
        "name": name,
        "role": role,
        "signer": grant.signer(),
        "to": to,
        "generation": grant.generation(),
        "signed": timestamp(grant.signed_ms()).to_string(), "from": time(window.start, 0),
        "expires": time(window.end, u64::MAX),
    })
}
