//! Authority over a name, from pages and standings that are set by hand.

use std::collections::{BTreeMap, BTreeSet};

use iacp_proto::Key;
use iacp_proto::call::{Completion, Failure, Resolution, Task, Unavailable};
use iacp_proto::names::{Break, Fault, Page, Question, Role, Survey, Target};
use iacp_proto::trust::Standing;

use super::*;

const ROOT: &str = "org.example";
const SHOP: &str = "org.example.shop";
const TILL: &str = "org.example.shop.till";
const OUTAGE: Unavailable = Unavailable { answered: 4, needed: 5, cause: Failure::Silent };

/// It takes any line, as if every replica had endorsed it.
#[derive(Default)]
struct Zone {
    pages: BTreeMap<Key, Page>,
    standings: BTreeMap<Eid, Standing>,
    unavailable: BTreeSet<Key>,
    /// For heights and generations.
    count: u64,
}

impl Zone {
    /// The owner delegates `SHOP`, and the delegate binds `TILL`.
    fn shop() -> Self {
        let mut zone = Self::default();
        zone.register(OWNER, ROOT);
        zone.grant(OWNER, delegation(SHOP, DELEGATE));
        zone.grant(DELEGATE, binding(TILL, AGENT));
        zone
    }

    fn post(&mut self, line: Line) {
        self.pages.entry(line.key()).or_default().merge(&[line]);
    }

    fn register(&mut self, owner: u32, text: &str) {
        self.count += 1;
        let lines = Line::of_decision(&unvoted(claim(owner, text), self.count));
        lines.into_iter().for_each(|line| self.post(line));
    }

    fn grant(&mut self, curator: u32, draft: GrantDraft) -> Line {
        self.count += 1;
        let line = unattested(sign(curator, draft, self.count));
        self.post(line.clone());
        line
    }

    fn survey(&self, question: Question) -> Survey {
        let reach = |key: &Key| (!self.unavailable.contains(key)).then_some(()).ok_or(OUTAGE);
        let (mut survey, mut tasks) = Survey::begin(vec![question]);
        while !tasks.is_empty() {
            for task in tasks {
                let completion = match task {
                    Task::Read(key) => Completion::Read(
                        reach(&key).map(|()| self.pages.get(&key).cloned().unwrap_or_default()),
                    ),
                    Task::Resolve(eid) => {
                        Completion::Resolved(reach(&eid.key()).map(|()| Resolution {
                            eid,
                            standing: *self.standings.get(&eid).unwrap_or(&Standing::Nominal),
                            record: None,
                            versions: Default::default(),
                            ledger: Default::default(),
                            successor: None,
                            answered: 5,
                            needed: 5,
                        }))
                    }
                    _ => panic!("a survey only reads"),
                };
                survey.absorb(&task, completion);
            }
            tasks = survey.next_tasks(T0);
        }
        survey
    }

    fn try_resolve(&self, text: &str) -> Result<Target<(Eid, Standing)>, Unavailable> {
        Ok(match self.survey(Question::Resolve(name(text))).target(&name(text))?.1 {
            Target::Agent(found) => Target::Agent((found.eid, found.standing)),
            Target::Broken(broken) => Target::Broken(broken),
            Target::Unbound => Target::Unbound,
            Target::Unregistered => Target::Unregistered,
        })
    }

    fn resolve(&self, text: &str) -> Target<(Eid, Standing)> {
        self.try_resolve(text).unwrap()
    }

    fn may_sign(&self, signer: u32, role: Role, text: &str) -> Result<bool, Fault> {
        let survey = self.survey(Question::Sign(name(text), role, eid(signer)));
        survey.may_sign(&name(text), role, eid(signer)).unwrap().map_err(|broken| broken.fault)
    }

    /// The root that settles the claim, and its owner.
    fn obstacle(&self, owner: u32, text: &str) -> Option<(Name, Eid)> {
        let survey = self.survey(Question::Claim(name(text)));
        let found = survey.obstacle(&claim(owner, text)).unwrap()?;
        Some((found.name().clone(), found.claim.curator()))
    }
}

fn agent(key: u32) -> Target<(Eid, Standing)> {
    Target::Agent((eid(key), Standing::Nominal))
}

fn broken(text: &str, role: Option<Role>, key: u32, fault: Fault) -> Target<(Eid, Standing)> {
    Target::Broken(Break { name: name(text), role, key: eid(key), fault })
}

#[test]
fn a_chain_leads_from_the_root_to_the_agent() {
    let mut zone = Zone::shop();
    let (chain, _) = zone.survey(Question::Resolve(name(TILL))).target(&name(TILL)).unwrap();
    let links = Vec::from_iter(chain.0.into_iter().map(|link| (link.name, link.key)));
    assert_eq!(
        links,
        [(ROOT, OWNER), (SHOP, DELEGATE), (TILL, AGENT)].map(|(at, key)| (name(at), eid(key)))
    );
    assert_eq!(
        [TILL, SHOP, "org"].map(|it| zone.resolve(it)),
        [agent(AGENT), Target::Unbound, Target::Unregistered]
    );
    assert_eq!(zone.may_sign(OWNER, Role::Binding, "org.other"), Ok(false));
    zone.grant(OWNER, binding(TILL, CLERK));
    assert_eq!(zone.resolve(TILL), agent(CLERK), "a curator keeps its authority");
    zone.standings.insert(eid(CLERK), Standing::Revoked);
    assert_eq!(zone.resolve(TILL), Target::Agent((eid(CLERK), Standing::Revoked)));
}

#[test]
fn a_link_holds_only_within_its_window() {
    for (window, fault) in [
        (T0..T0 + 1, None),
        (0..T0, Some(Fault::Expired(T0))),
        (T0 + 1..u64::MAX, Some(Fault::NotYetValid(T0 + 1))),
    ] {
        let mut zone = Zone::shop();
        zone.grant(OWNER, GrantDraft { window: window.clone(), ..delegation(SHOP, DELEGATE) });
        let at =
            |text, role, key| fault.map_or(agent(AGENT), |it| broken(text, Some(role), key, it));
        assert_eq!(zone.resolve(TILL), at(SHOP, Role::Delegation, DELEGATE));
        assert_eq!(zone.may_sign(DELEGATE, Role::Binding, TILL), fault.map_or(Ok(true), Err));
        zone.grant(OWNER, GrantDraft { window, ..binding(TILL, AGENT) });
        assert_eq!(zone.resolve(TILL), at(TILL, Role::Binding, AGENT));
    }
}

#[test]
fn a_chain_with_a_link_that_no_curator_has_signed_fails() {
    let mut zone = Zone::shop();
    zone.pages.remove(&name(SHOP).key());
    assert_eq!(
        zone.resolve(TILL),
        broken(TILL, Some(Role::Binding), DELEGATE, Fault::Unauthorised)
    );
    zone.grant(THIEF, delegation(SHOP, DELEGATE));
    assert_eq!(
        zone.resolve(TILL),
        broken(SHOP, Some(Role::Delegation), THIEF, Fault::Unauthorised)
    );
}

#[test]
fn a_delegate_has_no_authority_outside_its_subtree() {
    let mut zone = Zone::shop();
    assert_eq!(zone.may_sign(DELEGATE, Role::Binding, SHOP), Ok(true));
    for outside in ["org.example.shopping", "org.example.shopping.till", "org.example.shop-2", ROOT]
    {
        assert_eq!(zone.may_sign(DELEGATE, Role::Binding, outside), Err(Fault::Unauthorised));
        zone.grant(DELEGATE, binding(outside, THIEF));
        assert_eq!(
            zone.resolve(outside),
            broken(outside, Some(Role::Binding), DELEGATE, Fault::Unauthorised)
        );
    }
}

#[test]
fn a_delegate_cannot_rewrite_its_own_delegation() {
    let mut zone = Zone::shop();
    assert_eq!(zone.may_sign(DELEGATE, Role::Delegation, TILL), Ok(true));
    assert_eq!(zone.may_sign(DELEGATE, Role::Delegation, SHOP), Err(Fault::Unauthorised));
    zone.grant(DELEGATE, delegation(SHOP, DELEGATE));
    assert_eq!(
        zone.resolve(TILL),
        broken(SHOP, Some(Role::Delegation), DELEGATE, Fault::Unauthorised)
    );
}

#[test]
fn a_withdrawal_voids_all_below_it_and_no_replay_undoes_it() {
    let mut zone = Zone::shop();
    let old = zone.grant(OWNER, delegation(SHOP, DELEGATE));
    zone.grant(DELEGATE, delegation(TILL, CLERK));
    zone.grant(CLERK, binding(TILL, AGENT));
    assert_eq!(zone.resolve(TILL), agent(AGENT));
    zone.grant(OWNER, GrantDraft::withdrawal(name(SHOP)));
    zone.post(old);
    assert_eq!(zone.resolve(TILL), broken(SHOP, Some(Role::Delegation), CLERK, Fault::Withdrawn));
    let may_sign = [OWNER, DELEGATE, CLERK].map(|key| zone.may_sign(key, Role::Binding, TILL));
    assert_eq!(may_sign, [Ok(true), Err(Fault::Withdrawn), Err(Fault::Withdrawn)]);
}

#[test]
fn a_replayed_binding_changes_nothing() {
    let mut zone = Zone::shop();
    let old = zone.grant(DELEGATE, binding(TILL, THIEF));
    for (to, target) in [(Some(eid(AGENT)), agent(AGENT)), (None, Target::Unbound)] {
        zone.grant(DELEGATE, GrantDraft::binding(name(TILL), to));
        zone.post(old.clone());
        assert_eq!(zone.resolve(TILL), target);
    }
}

#[test]
fn two_bindings_of_one_generation_lead_nowhere() {
    let mut zone = Zone::shop();
    zone.post(unattested(sign(DELEGATE, binding(TILL, THIEF), zone.count)));
    assert_eq!(zone.resolve(TILL), broken(TILL, Some(Role::Binding), DELEGATE, Fault::Conflict));
}

#[test]
fn eight_delegations_work_and_nine_do_not() {
    let (mut zone, mut text, mut curator) = (Zone::shop(), ROOT.to_owned(), OWNER);
    for depth in 1..=9 {
        text.push_str(".x");
        let verdict = if depth <= 8 { Ok(true) } else { Err(Fault::TooDeep) };
        assert_eq!(zone.may_sign(curator, Role::Delegation, &text), verdict);
        zone.grant(curator, delegation(&text, 10 + depth));
        zone.grant(10 + depth, binding(&text, AGENT));
        let refused = |fault| broken(&text, Some(Role::Delegation), curator, fault);
        assert_eq!(zone.resolve(&text), verdict.map_or_else(refused, |_| agent(AGENT)));
        curator = 10 + depth;
    }
}

#[test]
fn a_challenged_curator_freezes_all_below_it_and_its_names_still_resolve() {
    let frozen = Err(Fault::Quarantined);
    for (challenged, owner_may) in [(OWNER, frozen), (DELEGATE, Ok(true))] {
        let mut zone = Zone::shop();
        zone.standings.insert(eid(challenged), Standing::Challenged);
        assert_eq!(zone.resolve(TILL), agent(AGENT));
        for role in [Role::Binding, Role::Delegation] {
            assert_eq!(
                [OWNER, DELEGATE].map(|key| zone.may_sign(key, role, TILL)),
                [owner_may, frozen]
            );
        }
    }
}

#[test]
fn a_slashed_or_revoked_curator_voids_all_below_it() {
    for (standing, fault) in
        [(Standing::Slashed, Fault::Slashed), (Standing::Revoked, Fault::Revoked)]
    {
        let mut zone = Zone::shop();
        zone.standings.insert(eid(DELEGATE), standing);
        assert_eq!(zone.resolve(TILL), broken(SHOP, Some(Role::Delegation), DELEGATE, fault));
        assert_eq!(zone.may_sign(DELEGATE, Role::Binding, TILL), Err(fault));
        zone.grant(OWNER, binding(TILL, AGENT));
        assert_eq!(zone.resolve(TILL), agent(AGENT));
        zone.standings.insert(eid(OWNER), standing);
        assert_eq!(zone.resolve(TILL), broken(ROOT, None, OWNER, fault));
        assert_eq!(
            zone.obstacle(RIVAL, ROOT),
            Some((name(ROOT), eid(OWNER))),
            "a root is for good"
        );
    }
}

#[test]
fn no_root_lies_above_or_below_another_owners() {
    let (mut zone, taken) = (Zone::shop(), Some((name(ROOT), eid(OWNER))));
    for overlapping in ["org", ROOT, TILL] {
        assert_eq!(zone.obstacle(RIVAL, overlapping), taken);
    }
    assert_eq!(["org", ROOT, TILL].map(|it| zone.obstacle(OWNER, it)), [None, taken.clone(), None]);
    assert_eq!(
        ["org.examples", "org.exam", "net"].map(|it| zone.obstacle(RIVAL, it)),
        [None, None, None]
    );
    ["org.a", "org.b", "org.c"].into_iter().for_each(|it| zone.register(RIVAL, it));
    assert_eq!(zone.obstacle(RIVAL, "org"), taken, "its own later roots do not hide it");
    assert_eq!(zone.obstacle(OWNER, "org"), Some((name("org.c"), eid(RIVAL))));
    zone.register(RIVAL, "org");
    assert_eq!(zone.resolve(TILL), broken(ROOT, None, RIVAL, Fault::Disputed));
}

#[test]
fn an_outage_on_the_chain_is_never_taken_for_an_answer() {
    let pages = [ROOT, SHOP, TILL].map(|it| name(it).key());
    for key in pages.into_iter().chain([OWNER, DELEGATE, AGENT].map(|it| eid(it).key())) {
        let zone = Zone { unavailable: [key].into(), ..Zone::shop() };
        assert_eq!(zone.try_resolve(TILL), Err(OUTAGE));
    }
    let zone = Zone { unavailable: [name("org").key()].into(), ..Zone::shop() };
    assert_eq!(zone.resolve(TILL), agent(AGENT));
    let survey = zone.survey(Question::Claim(name("org.new")));
    assert_eq!(survey.obstacle(&claim(RIVAL, "org.new")), Err(OUTAGE));
}
