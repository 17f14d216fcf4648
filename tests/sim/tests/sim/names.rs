//! Cases of names that random races seldom reach or do not judge.

use iacp_proto::Eid;
use iacp_proto::call::{Completion, Posted, Task, WriteError};
use iacp_proto::names::{
    Attestation, ClaimVote, Grant, GrantDraft, Line, Message, Name, Page, Question, RootClaim,
    Ruling, Step, Target,
};
use iacp_proto::trust::Evidence;
use iacp_proto::wire::Reason;
use iacp_sim::check::{Verdict, Violation};
use iacp_sim::scenario::Stage;
use iacp_sim::world::Keeping;
use iacp_sim::{millis, secs};

/// The agents.
const OWNER: usize = 0;
const RIVAL: usize = 1;
const AGENT: usize = 2;
const THIEF: usize = 3;

const ROOT: &str = "org.example";
const TILL: &str = "org.example.till";

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn settled(size: usize) -> Result<(Stage, usize), Violation> {
    let mut stage = Stage::roster(crate::world(), size);
    stage.settle()?;
    let client = stage.add_client();
    Ok((stage, client))
}

/// The decision that settles `claim`, if there is one after so many repeats.
fn press(
    stage: &mut Stage,
    client: usize,
    claim: &RootClaim,
    repeats: usize,
) -> Result<Option<Ruling>, Violation> {
    for _ in 0..repeats {
        stage.perform(client, vec![Task::Claim(Box::new(claim.clone()))])?;
        stage.run_for(secs(1))?;
        if let Some(mut decisions) = stage.decisions(client, std::slice::from_ref(claim))? {
            return Ok(decisions.pop());
        }
    }
    Ok(None)
}

fn winner(stage: &mut Stage, client: usize, claim: &RootClaim) -> Result<Ruling, Violation> {
    Ok(press(stage, client, claim, 30)?.expect("the claim is settled"))
}

fn post(stage: &mut Stage, client: usize, task: Task) -> Result<Posted, WriteError> {
    match stage.perform(client, vec![task]).unwrap().remove(0).1 {
        Completion::Posted(result) => result,
        other => panic!("a post ended in {other:?}"),
    }
}

fn binding(stage: &mut Stage, text: &str, agent: usize) -> Grant {
    let (draft, owner) =
        (GrantDraft::binding(name(text), Some(stage.key(agent).eid())), stage.key(OWNER));
    stage.history.contest.note_name(&draft.name);
    let now_ms = stage.world.clock().unix_ms;
    draft.sign(&stage.world.network, &owner, now_ms, now_ms)
}

/// The owner registers `root`, and binds `text` to the agent.
fn found_zone(stage: &mut Stage, client: usize, root: &str, text: &str) -> Verdict {
    let claim = stage.claim(OWNER, root);
    assert_eq!(winner(stage, client, &claim)?.claim, claim);
    let grant = binding(stage, text, AGENT);
    post(stage, client, Task::Endorse(grant)).unwrap();
    Ok(())
}

/// By a new client.
fn resolve(stage: &mut Stage, text: &str) -> Eid {
    let client = stage.add_client();
    let survey = stage.survey(client, vec![Question::Resolve(name(text))]).unwrap();
    match survey.target(&name(text)).unwrap().1 {
        Target::Agent(found) => found.eid,
        other => panic!("{text} leads to {other:?}"),
    }
}

fn replace(stage: &mut Stage, node: usize) -> Verdict {
    stage.join(None);
    stage.settle()?;
    stage.delist(node);
    stage.settle()?;
    stage.world.crash(node);
    Ok(())
}

/// As if the quorum of the first roster had voted so.
fn ruling(stage: &Stage, step: Step, claim: &RootClaim, height: u64) -> Ruling {
    let (registry, value) = (claim.name().first_label().registry_key(), Some(claim.id()));
    let vote = ClaimVote { step, registry, roster_version: 1, height, round: 0, value };
    let sign =
        |node: usize| Message::sign(&stage.world.network, &stage.world.nodes[node].identity, vote);
    let votes = stage.quorum(claim.name()).into_iter().map(sign);
    let attestation = Attestation {
        roster_version: 1,
        signatures: votes.map(|it| (it.voter, it.signature)).collect(),
    };
    Ruling { claim: claim.clone(), height, round: 0, attestation }
}

fn lock(stage: &Stage, claim: &RootClaim, height: u64) -> Line {
    Line::Lock(ruling(stage, Step::Prevote, claim, height))
}

fn show(stage: &mut Stage, line: Line) {
    let turncoats = stage.world.nodes.iter_mut().flat_map(|node| &mut node.turncoat);
    turncoats.for_each(|turncoat| turncoat.shown = Page::from_iter([line.clone()]));
}

#[test]
fn a_decision_that_only_liars_know_outlasts_all_its_honest_voters() -> Verdict {
    let (mut stage, client) = settled(9)?;
    let (own, rival) = (stage.claim(OWNER, ROOT), stage.claim(RIVAL, "org"));
    let (liars, voters) = (stage.turn_coats(own.name(), Keeping::Hiding), stage.quorum(own.name()));
    stage.world.begin(client, Task::Claim(Box::new(own.clone())));
    let deadline = stage.world.now() + secs(9);
    while stage.history.contest.winners().next().is_none() {
        assert!(stage.world.now() < deadline, "three members have not precommitted");
        stage.run_for(millis(1))?;
    }
    stage.power_cut();
    for node in voters.into_iter().filter(|node| !liars.contains(node)) {
        replace(&mut stage, node)?;
    }
    let client = stage.add_client();
    assert_eq!(stage.decisions(client, std::slice::from_ref(&own))?, None);
    let decision = winner(&mut stage, client, &rival)?;
    assert_eq!((decision.claim, decision.attestation.roster_version), (own, 11));
    Ok(())
}

/// The liars' lock is what a late answer could bring, had the first height been decided meanwhile.
#[test]
fn the_next_heights_lock_does_not_hide_the_open_ones() -> Verdict {
    let (mut stage, client) = settled(7)?;
    let [own, rival, next] =
        [(OWNER, ROOT), (RIVAL, ROOT), (OWNER, "org.next")].map(|(by, to)| stage.claim(by, to));
    let (open, later) = (lock(&stage, &own, 1), lock(&stage, &next, 2));
    post(&mut stage, client, Task::Post(Box::new(open))).unwrap();
    stage.turn_coats(own.name(), Keeping::Hiding);
    show(&mut stage, later);
    assert_eq!(press(&mut stage, client, &rival, 5)?.filter(|it| it.claim != own), None);
    let mut votes = stage.world.wiretap.heard.iter().map(|it| it.message.vote);
    assert!(votes.all(|vote| vote.value != Some(rival.id())));
    let decision = Line::of_decision(&ruling(&stage, Step::Precommit, &own, 1));
    stage.perform(client, decision.into_iter().map(|line| Task::Post(Box::new(line))).collect())?;
    assert_eq!(winner(&mut stage, client, &next)?.height, 2);
    Ok(())
}

#[test]
fn the_longest_name_is_proposed_with_its_lock_decided_and_bound() -> Verdict {
    let (mut stage, client) = settled(7)?;
    let longest = [14; 15].map(|length| "x".repeat(length)).join(".") + "." + &"y".repeat(28);
    assert_eq!((longest.len(), name(&longest).depth()), (Name::MAX_BYTES, Name::MAX_LABELS));
    let claim = stage.claim(OWNER, &longest);
    let earlier = lock(&stage, &claim, 1);
    post(&mut stage, client, Task::Post(Box::new(earlier))).unwrap();
    found_zone(&mut stage, client, &longest, &longest)?;
    assert_eq!(resolve(&mut stage, &longest), stage.key(AGENT).eid());
    Ok(())
}

#[test]
fn lying_replicas_cannot_change_a_challenged_curators_zone() -> Verdict {
    let (mut stage, client) = settled(7)?;
    let liars = stage.turn_coats(&name(ROOT), Keeping::Hiding);
    found_zone(&mut stage, client, ROOT, TILL)?;
    let offence = stage.offend(OWNER);
    stage.file(client, Evidence::Offence(offence));
    stage.run_for(secs(5))?;

    let theft = binding(&mut stage, TILL, THIEF);
    let refused = |reason: Reason| Err(WriteError::Refused(reason.into()));
    assert_eq!(post(&mut stage, client, Task::Endorse(theft.clone())), refused(Reason::NotCurator));
    let endorse = |&liar: &usize| {
        let node = &stage.world.nodes[liar];
        (node.eid, Line::endorse(&stage.world.network, &node.identity, &theft, 1))
    };
    let signatures = liars.iter().cycle().take(3).map(endorse).collect();
    let line = Line::Grant(theft, Attestation { roster_version: 1, signatures });
    assert_eq!(
        post(&mut stage, client, Task::Post(Box::new(line.clone()))),
        refused(Reason::BadCertificate)
    );
    show(&mut stage, line);
    for _ in 0..3 {
        assert_eq!(resolve(&mut stage, TILL), stage.key(AGENT).eid());
        stage.run_for(stage.world.settings.repair.sync_interval)?;
    }
    Ok(())
}

#[test]
fn a_zone_outlasts_a_wiped_disk_and_every_member_that_decided_it() -> Verdict {
    let (mut stage, client) = settled(7)?;
    found_zone(&mut stage, client, ROOT, TILL)?;
    stage.world.wipe(0);
    stage.world.start(0);
    stage.settle()?;
    assert_eq!(stage.world.nodes[0].page(&name(TILL).key()).lines().len(), 1);

    stage.gives_old_rosters = false;
    (0..7).try_for_each(|node| replace(&mut stage, node))?;
    for node in stage.members() {
        let page = stage.world.nodes[node].page(&name(ROOT).key());
        assert_eq!(Vec::from_iter(page.lines().iter().map(Line::roster_version)), [1]);
    }
    assert_eq!(resolve(&mut stage, TILL), stage.key(AGENT).eid());
    let (client, rival) = (stage.add_client(), stage.claim(RIVAL, "org"));
    stage.perform(client, vec![Task::Claim(Box::new(rival))])?;
    let beside = stage.claim(RIVAL, "org.other");
    assert_eq!(winner(&mut stage, client, &beside)?.height, 2);
    Ok(())
}
