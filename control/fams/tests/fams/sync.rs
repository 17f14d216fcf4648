//! Section 7.1, and searching what it brings.

use iacp_fams::message::Message;
use iacp_fams::*;

use crate::rig::*;

#[test]
fn a_full_sync_is_sent_in_segments_of_which_only_the_last_lacks_more() {
    let mut rig = Rig::new();
    (0..500).for_each(|n| rig.gateway.put_agent(agent(&n.to_string())));
    let a = rig.establish("a");
    let bytes = rig.drain(a);
    let flags = messages(&bytes).into_iter().filter_map(|message| match message {
        Message::FullSync { more, .. } => Some(more),
        _ => None,
    });
    assert_eq!(Vec::from_iter(flags), [true, true, false]);
    let z = rig.establish("z");
    assert_eq!(rig.exported(z).len(), 500);
}

#[test]
fn a_full_sync_is_staged_and_then_replaces_what_the_peer_had_sent() {
    let (mut rig, [gone, kept, new]) =
        (Rig::new(), ["gone", "kept", "new"].map(|id| announce("a", id, T0)));
    rig.synced("z", &[announce("z", "other", T0)]);
    rig.synced("a", &[gone, kept.clone()]);
    let a = rig.establish("a");
    rig.segment(a, &[new], true);
    assert_eq!(rig.ids(), ["gone", "kept", "other"]);
    rig.segment(a, &[kept], false);
    assert_eq!(rig.ids(), ["kept", "new", "other"]);
    rig.synced("a", &[]);
    assert_eq!(rig.ids(), ["other"]);
}

#[test]
fn a_connection_cut_in_a_full_sync_changes_nothing() {
    let mut rig = Rig::new();
    rig.synced("a", &[announce("a", "old", T0)]);
    let a = rig.establish("a");
    rig.segment(a, &[announce("a", "half", T0)], true);
    rig.gateway.lost(rig.now, a, "cut".into());
    assert_eq!(rig.ids(), ["old"]);
    rig.synced("a", &[announce("a", "new", T0)]);
    assert_eq!(rig.ids(), ["new"]);
}

#[test]
fn no_update_is_accepted_before_the_full_sync() {
    let mut rig = Rig::new();
    let a = rig.establish("a");
    rig.update(a, &announce("a", "early", T0));
    assert!(rig.ids().is_empty());
    rig.segment(a, &[], false);
    assert_eq!(rig.ids(), ["early"]);
}

#[test]
fn a_large_merge_shows_no_part_of_itself_and_keeps_later_messages_in_order() {
    let mut rig = Rig::new();
    let a = rig.establish("a");
    many("a", 5000).chunks(100).for_each(|records| rig.segment(a, records, true));
    let mut bytes = Vec::new();
    Message::FullSync { more: false, records: &[] }.write(&mut bytes);
    Message::Update(withdraw("a", "agent-4999", T0 + 1).bytes()).write(&mut bytes);
    rig.gateway.receive(rig.now, a, &bytes);
    assert!(
        rig.gateway.search(rig.now, &Query::default()).is_none() && !rig.gateway.wants_input(a)
    );
    rig.settle();
    assert_eq!((rig.ids().len(), rig.count("a", Count::Accepted)), (4999, 5001));
}

#[test]
fn a_resync_checks_no_unchanged_record_again() {
    let (mut rig, mut records) = (Rig::new(), many("a", 200));
    rig.synced("a", &records);
    records[7] = announce("a", "agent-7", T0 + 1);
    rig.synced("a", &records);
    assert_eq!((rig.count("a", Count::SignatureChecks), rig.ids().len()), (201, 200));
}

#[test]
fn a_search_takes_steps_for_its_answer_and_not_for_the_directory() {
    let mut rig = Rig::new();
    let labelled = |id: &str, labels: &[&str]| Agent {
        capabilities: labels.iter().map(|it| it.to_string()).collect(),
        ..agent(id)
    };
    for n in 0..2000 {
        let labels = if n % 700 == 1 { &["common", "rare"][..] } else { &["common"] };
        rig.gateway.put_agent(labelled(&n.to_string(), labels));
    }
    let tool = Agent { kind: "tool".into(), ..labelled("tool", &["rare"]) };
    let a = rig.synced("a", &[signed("a", &tool, T0, Flag::Announce)]);
    let search = |rig: &Rig, labels: &[&str], kind: Option<&str>, origin: Option<&str>| {
        let (kind, origin) = (kind.map(Into::into), origin.map(Into::into));
        let query =
            Query { capabilities: labelled("", labels).capabilities, kind, origin, from: 0 };
        let page = rig.gateway.search(rig.now, &query).unwrap();
        assert!(page.steps < 30, "{} steps", page.steps);
        page.agents.len()
    };
    assert_eq!(search(&rig, &["rare"], None, None), 4);
    assert_eq!(search(&rig, &["common", "rare"], Some("agent"), Some("m")), 3);
    assert_eq!(search(&rig, &[], Some("tool"), None), 1);
    assert_eq!(search(&rig, &["common"], None, Some("a")), 0);
    rig.update(a, &announce("a", "tool", T0 + 1));
    assert_eq!(search(&rig, &["rare"], None, None), 3);
}
