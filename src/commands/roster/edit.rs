//! `iacp roster new`, `add` and `remove`: all that needs the admin's key.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use iacp_proto::{Change, DEFAULT_REPLICAS, Eid, Member, Roster, RosterDraft};

use super::member::{self, MemberArg};
use super::{RosterFile, report};
use crate::commands::connection::load_key;
use crate::output::{Failure, Output};

#[derive(clap::Args)]
struct Signing {
    #[command(flatten)]
    roster: RosterFile,
    /// The admin's private key
    #[arg(long, value_name = "KEY_FILE")]
    key: PathBuf,
    /// A key that may submit records; while any is listed, no other may. Repeatable
    #[arg(long = "publisher", value_name = "EID")]
    publishers: Vec<Eid>,
}

#[derive(clap::Args)]
pub struct New {
    #[command(flatten)]
    signing: Signing,
    /// Each is EID[@HOST:PORT[,HOST:PORT]...]; names are resolved now
    #[arg(value_name = "MEMBER", required = true)]
    members: Vec<MemberArg>,
    /// How many members hold each record; it cannot be changed later
    #[arg(long, value_name = "N", default_value_t = DEFAULT_REPLICAS)]
    replicas: u8,
}

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    signing: Signing,
    /// Each is EID[@HOST:PORT[,HOST:PORT]...]; a listed member's addresses are replaced
    #[arg(value_name = "MEMBER", required_unless_present = "publishers")]
    members: Vec<MemberArg>,
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    signing: Signing,
    /// Each is an EID; addresses after it are ignored
    #[arg(value_name = "MEMBER", required_unless_present = "publishers")]
    members: Vec<MemberArg>,
}

impl New {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let Signing { roster: RosterFile { file, network }, key, publishers } = self.signing;
        let admin = load_key(&key)?;
        let members = member::resolve_all(&self.members).map_err(Failure::usage)?;
        let draft =
            RosterDraft { replicas: self.replicas, publishers, ..RosterDraft::new(members) };
        let roster = draft.sign(&admin, &network).map_err(Failure::usage)?;
        let _held = lock(&file)?;
        if file.symlink_metadata().is_ok() {
            let cause = format!("{} exists, and is never overwritten", file.display());
            return Err(Failure::failed(cause));
        }
        roster.save(&file).map_err(anyhow::Error::from)?;
        report::signed(&[roster], &file, output);
        Ok(())
    }
}

impl Add {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let members = member::resolve_all(&self.members).map_err(Failure::usage)?;
        let publishers = self.signing.publishers.iter().copied().map(Change::AddPublisher);
        self.signing.amend(members.into_iter().map(Change::SetMember).chain(publishers), output)
    }
}

impl Remove {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let publishers = self.signing.publishers.iter().copied().map(Change::RemovePublisher);
        let members = self.members.iter().map(|member| Change::RemoveMember(member.eid));
        self.signing.amend(members.chain(publishers), output)
    }
}

impl Signing {
    /// Signs a version for each change, and saves all of them or none.
    fn amend(&self, changes: impl Iterator<Item = Change>, output: Output) -> Result<(), Failure> {
        let RosterFile { file, network } = &self.roster;
        let admin = load_key(&self.key)?;
        // Saving replaces the file, which must not turn a link into a second history.
        let target = file.canonicalize().with_context(|| file.display().to_string());
        let target = target.map_err(Failure::usage)?;
        let _held = lock(&target)?;
        let mut versions = self.roster.load()?;
        let base = versions.len() - 1;
        self.check_admin(&versions[base], admin.eid())?;
        let mut bytes = versions[base].as_bytes().len();
        for (count, change) in changes.enumerate() {
            let newest = &versions[versions.len() - 1];
            check_change(newest, &change)?;
            let next =
                newest.changed(&change).sign(&admin, network).map_err(anyhow::Error::from)?;
            bytes += next.as_bytes().len();
            // Or the file would lose the version that a push must start from.
            if bytes > Roster::MAX_HISTORY_BYTES {
                return Err(Failure::usage(format!(
                    "a roster's file keeps {} bytes of versions, which is enough for {count} of these changes; push them before you make the rest",
                    Roster::MAX_HISTORY_BYTES
                )));
            }
            versions.push(next);
        }
        Roster::save_versions(&versions, &target).map_err(anyhow::Error::from)?;
        report::signed(&versions[base..], file, output);
        Ok(())
    }

    fn check_admin(&self, roster: &Roster, signer: Eid) -> anyhow::Result<()> {
        let (admin, key) = (roster.admin(), self.key.display());
        ensure!(signer == admin, "the roster's admin is {admin}, and {key} is the key of {signer}");
        Ok(())
    }
}

fn check_change(roster: &Roster, change: &Change) -> anyhow::Result<()> {
    let has_addresses_of = |new: &Member| {
        let mut listed = roster.member(&new.eid)?.addresses.clone();
        listed.sort();
        Some(listed == new.addresses)
    };
    match change {
        Change::SetMember(member) if has_addresses_of(member) == Some(true) => {
            bail!("{} is already a member, with the same addresses", member.eid)
        }
        Change::RemoveMember(eid) if roster.member(eid).is_none() => bail!("{eid} is not a member"),
        Change::RemoveMember(eid) if roster.members().len() == 1 => {
            bail!("{eid} is the last member; add another first")
        }
        Change::AddPublisher(eid) if roster.lists_publisher(Some(eid)) => {
            bail!("{eid} is already a publisher")
        }
        Change::RemovePublisher(eid) if !roster.lists_publisher(Some(eid)) => {
            bail!("{eid} is not a publisher")
        }
        _ => Ok(()),
    }
}

/// Two edits at once would sign two rosters of one version. The lock is a file of its own, since
/// each save replaces the roster's.
fn lock(roster: &Path) -> anyhow::Result<File> {
    let path = roster.with_added_extension("lock");
    let file = File::options().create(true).append(true).open(&path);
    let locked = file.and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {}", path.display()))
}
