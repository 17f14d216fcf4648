//! Who votes, when, and what becomes of evidence that gets no votes.

use iacp_planes::{ClockState, ConflictEvent};
use iacp_proto::call::{Failure, Task, WriteError};
use iacp_proto::trust::{Cause, Evidence, EvidenceKind, Filing, Jury, Slot, Standing};
use iacp_proto::wire::{Reason, Reply, Request};
use iacp_proto::{Eid, Key};
use iacp_sim::check::Verdict;
use iacp_sim::scenario::Stage;
use iacp_sim::secs;
use iacp_sim::world::{Host, Partition};

use super::{
    NOBODY, ask, file, final_revocation, holders, perform, refused, resolve, seven, staged,
    standing, submit,
};

fn cut_off(stage: &mut Stage, nodes: std::ops::Range<usize>, client: usize) {
    let island = nodes.map(Host::Node).chain([Host::Client(client)]).collect();
    stage.partition(Some(Partition { island, is_one_way: false }));
}

fn conflict_log(stage: &Stage, node: usize) -> Vec<(ConflictEvent, Option<Eid>, usize)> {
    let lines = stage.world.nodes[node].tables().unwrap().conflicts.load();
    lines.iter().map(|line| (line.event, line.target, line.unreachable.len())).collect()
}

#[test]
fn replicas_file_the_conflicts_that_they_see_and_slash_after_the_third_challenge() -> Verdict {
    let (mut stage, client) = staged(Stage::roster, 7, |it| it.quorum.challenge_window = secs(30))?;
    let eid = stage.key(0).eid();
    for count in 1..=3 {
        let offence = stage.offend(0);
        for record in offence.records() {
            perform(&mut stage, client, Task::Store(record.clone()));
        }
        stage.run_for(secs(2))?;
        let answer = resolve(&mut stage, client, eid).unwrap();
        let offences = answer.ledger.offences();
        assert_eq!((answer.standing, offences.len()), (Standing::Conflict, count));
        let submitter = offences[count - 1].1.submission.submitter;
        assert!(stage.world.nodes.iter().any(|node| node.eid == submitter));
    }
    stage.serve(1, Stage::write)?;
    assert_eq!(standing(&mut stage, client, eid), Standing::Challenged);
    stage.run_for(secs(32))?;
    let answer = resolve(&mut stage, client, eid).unwrap();
    assert_eq!((answer.standing, answer.record), (Standing::Slashed, None));
    assert_eq!(holders(&stage, &answer.ledger.get(&Slot::Slash).unwrap().evidence).1.len(), 7);
    let fourth = Evidence::Offence(stage.offend(0));
    assert_eq!(file(&mut stage, client, &fourth), refused(Reason::AlreadySlashed));
    stage.settle()
}

#[test]
fn a_replayed_ticket_changes_neither_date_nor_count() -> Verdict {
    let (mut stage, client) = seven()?;
    let offence = Evidence::Offence(stage.offend(0));
    let first = file(&mut stage, client, &offence).unwrap();
    stage.run_for(secs(10))?;
    let second = file(&mut stage, client, &offence).unwrap();
    assert_eq!((first.is_new, second.is_new, &second.entry), (true, false, &first.entry));
    assert_eq!(resolve(&mut stage, client, offence.eid()).unwrap().ledger.offences().len(), 1);
    Ok(())
}

#[test]
fn replicas_finish_for_a_submitter_that_dies_between_vote_and_commit() -> Verdict {
    let (mut stage, client) = seven()?;
    let revocation = final_revocation(&mut stage, 0);
    stage.world.fuses.insert(Host::Client(client), 0);
    stage.file(client, revocation.clone());
    stage.run_for(secs(1))?;
    assert_eq!(stage.world.blown_fuses, 1);
    assert_eq!(holders(&stage, &revocation), (stage.members(), vec![]));
    let reader = stage.add_client();
    assert_eq!(standing(&mut stage, reader, revocation.eid()), Standing::Revoked, "on sight");
    stage.run_for(secs(3))?;
    assert_eq!(holders(&stage, &revocation).1, stage.members());
    stage.settle()
}

#[test]
fn four_of_seven_certify_and_three_do_not_and_neither_says_done() -> Verdict {
    let (mut stage, inside) = seven()?;
    let outside = stage.add_client();
    stage.run_for(secs(1))?;
    cut_off(&mut stage, 0..3, inside);
    let [few, many] = [0, 1].map(|agent| final_revocation(&mut stage, agent));
    assert!(matches!(file(&mut stage, inside, &few), Err(WriteError::Unavailable(_))));
    assert!(matches!(file(&mut stage, outside, &many), Err(WriteError::Unavailable(_))));
    stage.run_for(secs(120))?;
    assert_eq!(holders(&stage, &few), (vec![0, 1, 2], vec![]));
    assert_eq!(holders(&stage, &many).1, [3, 4, 5, 6]);
    stage.partition(None);
    stage.settle()?;
    assert_eq!([few, many].map(|evidence| holders(&stage, &evidence).1.len()), [7, 7]);
    Ok(())
}

#[test]
fn a_minority_certifies_nothing_logs_it_durably_and_waits_after_healing() -> Verdict {
    // With short retries, nothing but the wait can hold the filing back.
    let (mut stage, client) = staged(Stage::roster, 7, |it| it.quorum.last_retry = secs(4))?;
    cut_off(&mut stage, 0..3, client);
    stage.world.unplugged.insert(Host::Node(6));
    stage.run_for(secs(20))?;
    let revocation = final_revocation(&mut stage, 0);
    assert!(matches!(file(&mut stage, client, &revocation), Err(WriteError::Unavailable(_))));
    stage.run_for(secs(60))?;
    assert_eq!(holders(&stage, &revocation), (vec![0, 1, 2], vec![]));

    stage.world.unplugged.clear();
    stage.partition(None);
    stage.run_for(stage.world.settings.quorum.recovery_wait - secs(1))?;
    assert_eq!(holders(&stage, &revocation), (stage.members(), vec![]));
    stage.run_for(secs(20))?;
    assert_eq!(holders(&stage, &revocation).1, stage.members());

    let log = conflict_log(&stage, 0);
    let uncertified = (ConflictEvent::Uncertified, Some(revocation.eid()), 4);
    assert_eq!(log[..2], [(ConflictEvent::CutOff, None, 4), uncertified]);
    assert_eq!(log[2].0, ConflictEvent::Healed);
    stage.world.crash(0);
    stage.world.start(0);
    assert_eq!(conflict_log(&stage, 0), log);
    stage.settle()
}

#[test]
fn a_node_with_a_bad_clock_routes_says_so_and_does_not_vote_until_it_has_waited() -> Verdict {
    let (mut stage, client) = seven()?;
    let (quorum, mut agents) = (stage.world.settings.quorum, 1..);
    let mut assert_state = |stage: &mut Stage, state| {
        let is_sound = state == ClockState::Sound;
        assert_eq!(stage.world.nodes[0].tables().unwrap().clock(), state);
        let pong = ask(stage, client, 0, Request::Ping);
        assert!(matches!(pong, Ok(Reply::Pong(pong)) if pong.is_clock_unsynchronised != is_sound));
        let nodes = ask(stage, client, 0, Request::FindNode(Key::default()));
        assert!(matches!(nodes, Ok(Reply::Nodes(contacts)) if !contacts.is_empty()));
        let revocation = final_revocation(stage, agents.next().unwrap());
        let filing = stage.filing(revocation.clone()).encode();
        match ask(stage, client, 0, Request::Submit(filing.into())) {
            Ok(Reply::Ballot { .. }) if is_sound => {}
            Err(Failure::Refused(it)) if it.reason == Reason::ClockUnsynchronised && !is_sound => {}
            other => panic!("{other:?} while {state:?}"),
        }
        assert!(holders(stage, &revocation).0.contains(&0), "it keeps the evidence");
    };
    stage.world.nodes[0].skew_ms = 6000;
    stage.run_for(quorum.clock_fails_after - secs(5))?;
    assert_state(&mut stage, ClockState::Sound);
    stage.run_for(secs(30))?;
    assert_state(&mut stage, ClockState::Unsynchronised);
    let mut others = stage.world.nodes[1..].iter().map(|node| node.tables().unwrap().clock());
    assert!(others.all(|clock| clock == ClockState::Sound));
    stage.world.nodes[0].skew_ms = 0;
    stage.run_for(quorum.clock_recovery_wait - secs(5))?;
    assert_state(&mut stage, ClockState::Recovering);
    stage.run_for(secs(30))?;
    assert_state(&mut stage, ClockState::Sound);
    stage.settle()
}

#[test]
fn stale_and_postdated_filings_are_refused_and_an_old_certificate_is_not() -> Verdict {
    let (mut stage, client) = seven()?;
    let (revocation, submitter) = (final_revocation(&mut stage, 0), stage.world.new_identity());
    stage.run_for(secs(400))?;
    let dated = |stage: &mut Stage, offset_s: i64| {
        let date_ms = stage.world.clock().unix_ms.saturating_add_signed(offset_s * 1000);
        let filing = Filing::sign(&stage.world.network, &submitter, revocation.clone(), date_ms);
        submit(stage, client, filing)
    };
    assert_eq!(dated(&mut stage, -306), refused(Reason::StaleFiling));
    assert_eq!(dated(&mut stage, 306), refused(Reason::StaleFiling));
    assert_eq!(holders(&stage, &revocation).0, NOBODY);
    assert!(dated(&mut stage, -304).unwrap().is_new);
    stage.settle()
}

#[test]
fn a_reversal_is_taken_within_its_window_and_refused_after_it() -> Verdict {
    let (mut stage, client) = staged(Stage::roster, 7, |it| it.quorum.reversal_window = secs(20))?;
    let (key, heir) = (stage.key(0), stage.world.new_identity());
    let [first, second] = [1, 2]
        .map(|number| stage.revocation(&key, Cause::OperationalRotation, Some(&heir), number));
    file(&mut stage, client, &first).unwrap();
    assert_eq!(resolve(&mut stage, client, key.eid()).unwrap().successor, Some(heir.eid()));
    stage.run_for(secs(18))?;
    let timely = stage.reversal(&first, &heir);
    file(&mut stage, client, &timely).unwrap();
    assert_eq!(standing(&mut stage, client, key.eid()), Standing::Nominal);
    assert_eq!(file(&mut stage, client, &first), refused(Reason::Reversed));
    stage.serve(1, Stage::write)?;

    file(&mut stage, client, &second).unwrap();
    stage.run_for(secs(21))?;
    let late = stage.reversal(&second, &heir);
    assert_eq!(file(&mut stage, client, &late), refused(Reason::Irreversible));
    assert_eq!(standing(&mut stage, client, key.eid()), Standing::Revoked);
    stage.settle()
}

#[test]
fn a_stand_in_votes_for_a_failed_member_but_three_members_must_remain() -> Verdict {
    let (mut stage, client) = staged(Stage::roster, 20, |_| ())?;
    let placement = stage.current_roster().unwrap().placement().clone();
    // A key whose replicas can do without five of its members.
    let (agent, jury, outsiders) = (1..100)
        .map(|agent| {
            let key = stage.key(agent).eid().key();
            let jury = Jury::of(&placement, &key, EvidenceKind::Revocation);
            let mut outsiders = jury.members().to_vec();
            outsiders.retain(|member| !placement.is_replica(member, &key));
            (agent, jury, outsiders)
        })
        .find(|(.., outsiders)| outsiders.len() >= 5)
        .unwrap();
    let index = |eid: &Eid| stage.world.nodes.iter().position(|node| node.eid == *eid).unwrap();
    let down: Vec<_> = outsiders[..5].iter().map(index).collect();
    down.iter().for_each(|&node| stage.world.crash(node));
    let revocation = final_revocation(&mut stage, agent);
    assert!(matches!(file(&mut stage, client, &revocation), Err(WriteError::Unavailable(_))));
    stage.run_for(secs(60))?;
    assert_eq!(holders(&stage, &revocation).1, NOBODY);

    stage.world.start(down[0]);
    let certificate = file(&mut stage, client, &revocation).unwrap().entry.certificate.unwrap();
    let seats = |of: &[Eid]| certificate.votes.iter().filter(|it| of.contains(&it.voter)).count();
    assert_eq!((seats(jury.members()), seats(jury.stand_ins())), (3, 1));
    down.iter().for_each(|&node| stage.world.start(node));
    stage.settle()
}
