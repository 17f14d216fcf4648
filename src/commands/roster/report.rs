//! What a roster holds, what its versions change, and what an admin may not have meant.

use std::collections::BTreeMap;
use std::path::Path;

use iacp_proto::{Change, Member, Roster, faulty_of};
use serde_json::{Value, json};

use crate::output::{Output, headed_table, row, table};

/// Takes at least one version, oldest first.
pub fn show(versions: &[Roster], output: Output) {
    let roster = &versions[versions.len() - 1];
    let publishers = roster.publishers().iter().map(|eid| row![eid]);
    let members = roster.members().iter().map(|member| row![member.eid, addresses(member)]);
    let history = changes(versions).map(|(version, change)| row![version, change]);
    let mut text = vec![summary(roster), headed_table(["member", "addresses"], members)];
    if !roster.publishers().is_empty() {
        text.push(headed_table(["publisher"], publishers));
    }
    if versions.len() > 1 {
        text.push(headed_table(["version", "change"], history));
    }
    output.print(&fields(versions), text.join("\n"));
}

/// Takes a new roster alone, or else the version that was the newest and all that follow it.
pub fn signed(versions: &[Roster], file: &Path, output: Output) {
    let (roster, warnings) = (&versions[versions.len() - 1], warnings(versions));
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let (changes, file): (String, _) = (
        changes(versions)
            .map(|(version, change)| format!("version {version} {change}\n"))
            .collect(),
        file.display(),
    );
    let next = match versions {
        [_] => format!("Copy {file} to each member, and start them."),
        _ if newcomers(versions) > 0 => {
            format!("Copy {file} to the new member and start it, then run `iacp roster push`.")
        }
        _ => "Nothing changes in the overlay until `iacp roster push`.".to_owned(),
    };
    let mut fields = fields(versions);
    fields["warnings"] = warnings.into();
    output.print(&fields, format!("{changes}\n{}\n{next}", summary(roster)).trim_start());
}

fn fields(versions: &[Roster]) -> Value {
    let roster = &versions[versions.len() - 1];
    let changes =
        changes(versions).map(|(version, change)| json!({ "version": version, "change": change }));
    json!({
        "admin": roster.admin(), "version": roster.version(),
        "replicas": roster.replica_count(), "needed": roster.needed(),
        "members": roster.members(), "publishers": roster.publishers(),
        "changes": changes.collect::<Vec<_>>(),
    })
}

fn summary(roster: &Roster) -> String {
    let publishers = match roster.publishers().len() {
        0 => "anyone, with a work stamp".to_owned(),
        count => format!("{count} listed"),
    };
    let (replicas, needed, [down, lying]) =
        (roster.replica_count(), roster.needed(), tolerance(roster));
    table([
        row!["admin", roster.admin()],
        row!["version", roster.version()],
        row!["members", roster.members().len()],
        row![
            "replicas",
            format!("{replicas}, {needed} needed: {down} may be down, {lying} may lie")
        ],
        row!["publishers", publishers],
    ])
}

/// How many of a key's replicas may be down, and how many may lie.
fn tolerance(roster: &Roster) -> [usize; 2] {
    [roster.replica_count() - roster.needed(), faulty_of(roster.replica_count())]
}

fn addresses(member: &Member) -> String {
    let addresses: Vec<_> = member.addresses.iter().map(ToString::to_string).collect();
    if addresses.is_empty() { "no address".to_owned() } else { addresses.join(",") }
}

fn changes(versions: &[Roster]) -> impl Iterator<Item = (u32, String)> {
    versions.array_windows().map(|[old, new]| {
        let change = match new.amendment_of(old).map(|amendment| amendment.change) {
            Some(Change::SetMember(member)) => {
                let verb = if old.member(&member.eid).is_some() { "moves" } else { "adds" };
                format!("{verb} member {} ({})", member.eid, addresses(&member))
            }
            Some(Change::RemoveMember(eid)) => format!("removes member {eid}"),
            Some(Change::AddPublisher(eid)) => format!("adds publisher {eid}"),
            Some(Change::RemovePublisher(eid)) => format!("removes publisher {eid}"),
            None => format!("is not one change from version {}", old.version()),
        };
        (new.version(), change)
    })
}

fn newcomers(versions: &[Roster]) -> usize {
    versions[versions.len() - 1].members().len().saturating_sub(versions[0].members().len())
}

fn warnings(versions: &[Roster]) -> Vec<String> {
    let (old, new) = (&versions[0], &versions[versions.len() - 1]);
    let mut warnings = Vec::new();
    let ([was_down, was_lying], [down, lying]) = (tolerance(old), tolerance(new));
    if down < was_down || lying < was_lying {
        warnings.push(format!(
            "fault tolerance drops: of a key's replicas {down} may be down (was {was_down}) and {lying} may lie (was {was_lying})"
        ));
    }
    match (old.publishers(), new.publishers()) {
        ([_, ..], []) => {
            warnings.push("the last publisher is gone, so anyone may submit records".into())
        }
        ([], [_, ..]) => {
            warnings.push("from now on only listed publishers may submit records".into())
        }
        _ => {}
    }
    if newcomers(versions) > 1 {
        warnings.push(
            "several members will catch up at once, and some keys may be unavailable meanwhile"
                .into(),
        );
    }
    let is_given = |member: &Member| versions.len() == 1 || old.member(&member.eid) != Some(member);
    let mut users = BTreeMap::<_, usize>::new();
    for address in new.members().iter().flat_map(|member| &member.addresses) {
        *users.entry(address).or_default() += 1;
    }
    for Member { eid, addresses } in new.members().iter().filter(|member| is_given(member)) {
        if addresses.is_empty() {
            warnings.push(format!("{eid} has no address, so only a lookup finds it"));
        }
        let shared = addresses.iter().filter(|address| users[address] > 1);
        warnings
            .extend(shared.map(|address| format!("{eid} shares {address} with another member")));
    }
    warnings
}
