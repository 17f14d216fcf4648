//! The largest roster, and its history.

use std::net::SocketAddr;

use iacp_client::{Eid, Network, Roster};
use iacp_proto::{Member, RosterDraft};

use super::*;

fn eid(number: usize) -> Eid {
    identity(&number.to_string()).eid()
}

/// Only ever written to a file.
fn addresses(count: usize) -> Vec<SocketAddr> {
    (1..=count).map(|port| ([192, 0, 2, 1], port as u16).into()).collect()
}

#[test]
fn a_new_roster_has_its_most_replicas_addresses_and_publishers() {
    let site = Site::new(Backend::Auto);
    let admin = site.key("admin");
    type Flags = fn(usize) -> String;
    let cases: [(usize, Flags); 3] = [
        (20, |count| format!("--replicas {count}")),
        (1024, |count| (0..count).map(|n| format!(" --publisher {}", eid(n))).collect()),
        (4, |count| {
            let all = Vec::from_iter(addresses(count).iter().map(SocketAddr::to_string));
            format!("{}@{}", eid(0), all.join(","))
        }),
    ];
    for (limit, flags) in cases {
        on_both_sides(limit, |count| {
            capped(
                &site,
                &format!("roster new r{count}.pem --key admin.key {admin} {}", flags(count)),
            )
        });
    }
}

#[test]
fn the_largest_roster_is_edited_and_keeps_the_version_that_a_push_starts_from() {
    let site = Site::new(Backend::Auto);
    site.key("admin");
    let members = (1..16_384).map(|n| Member { eid: eid(n), addresses: addresses(4) }).collect();
    let draft =
        RosterDraft { publishers: (0..1024).map(eid).collect(), ..RosterDraft::new(members) };
    let (path, network) = (site.path("roster.pem"), Network::default());
    draft.sign(&identity("admin"), &network).unwrap().save(&path).unwrap();
    let edit = |verb, members: &[usize]| {
        let members = Vec::from_iter(members.iter().map(|&n| eid(n).to_string())).join(" ");
        capped(&site, &format!("roster {verb} roster.pem --key admin.key {members}"))
    };
    edit("add", &[0]).ok();
    edit("add", &[16_384]).fails(exit::FAILED, &["16384 members"]);
    edit("remove", &[1, 2]).fails(exit::USAGE, &["4194304 bytes", "1 of these changes"]);
    edit("remove", &[1]).ok();
    let kept = Roster::load_versions(&path, &network).unwrap();
    let kept = Vec::from_iter(kept.iter().map(|it| (it.version(), it.members().len())));
    assert_eq!(kept, [(2, 16_384), (3, 16_383)]);
}

#[test]
fn a_node_runs_under_the_most_members_and_hands_a_client_all_of_them() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    overlay.draft.members.extend((1..16_384).map(|n| Member { eid: eid(n), addresses: vec![] }));
    overlay.start(0..1);
    overlay.nodes[0].process().limit_memory(MEMORY_BYTES);
    assert_eq!(overlay.client(0).roster().unwrap().as_bytes(), overlay.roster().as_bytes());
}
