//! Confirmed reads of every kind, through the library.

use iacp_client::{Client, Evidence, RouteState, Standing, Target};
use rand::seq::IteratorRandom;

use super::{Role, SECOND, Stage, busy_agents, serial_of};
use crate::harness::*;
use crate::meshline;
use crate::soak::eventually;
use crate::soak::history::{Act, Failure, Feature, History, Kind, Outcome, Subject, Value, YES};

/// Whether it got an answer.
pub fn read(history: &History, client: &mut Client, feature: Feature, subject: Subject) -> bool {
    let began = history.now();
    let outcome = ask(history, client, &subject);
    history.saw(feature, subject, began, outcome)
}

fn ask(history: &History, client: &mut Client, Subject(kind, name): &Subject) -> Outcome<Value> {
    let eid = identity(name).eid();
    Ok(match kind {
        Kind::Record => serial_of(&client.resolve(eid)?),
        Kind::Revocation => {
            let standing = client.resolve(eid)?.standing;
            YES.filter(|_| standing == Standing::Revoked)
        }
        Kind::Offence => {
            let ledger = client.resolve(eid)?.ledger;
            YES.filter(|_| ledger.entries().any(|it| matches!(it.evidence, Evidence::Offence(_))))
        }
        Kind::Root | Kind::Binding => {
            let began = history.now();
            let found = client.resolve_name(&name.parse().unwrap())?;
            if let Some(link) = found.chain.0.first() {
                let owned = Act::Owned { root: link.name.clone(), owner: link.key };
                history.note(Feature::ResolveName, began, owned);
            }
            match found.target {
                Target::Broken(broken) => return Err(Failure::Other(broken.to_string())),
                Target::Unregistered => None,
                Target::Unbound => YES.filter(|_| *kind == Kind::Root),
                Target::Agent(_) => {
                    found.chain.0.last().unwrap().grant.as_ref().map(|it| it.generation())
                }
            }
        }
        Kind::Route => {
            let found = client.resolve_route(&meshline::context(), &meshline::account(name))?;
            match found.state {
                RouteState::Usable(_) | RouteState::Absent => found.revision,
                other => return Err(Failure::Other(format!("{other:?}"))),
            }
        }
        Kind::Echo => unreachable!("only a session reads an echo"),
    })
}

pub fn read_records(history: &History, client: &mut Client, feature: Feature, names: &[String]) {
    let began = history.now();
    let answers = client.resolve_all(names.iter().map(|name| identity(name).eid()));
    for (answer, name) in answers.zip(names) {
        let outcome = answer.map(|found| serial_of(&found)).map_err(Into::into);
        history.saw(feature, Kind::Record.of(name), began, outcome);
    }
}

/// On each side of a partition, one for the busy agents.
pub fn record_readers(stage: &Stage) -> [Role<'_>; 2] {
    let sides = [(Feature::Resolve, stage.client()), (Feature::ResolveAfar, stage.client_afar())];
    sides.map(|(feature, mut client)| {
        let names = Vec::from_iter(busy_agents());
        Role::new(SECOND / 2, move |_| read_records(&stage.history, &mut client, feature, &names))
    })
}

/// On each side, one for the other kinds: in turn what was written last, and anything older.
pub fn roaming_readers(stage: &Stage) -> [Role<'_>; 2] {
    const KINDS: [(Kind, Feature); 5] = [
        (Kind::Revocation, Feature::ReadLedger),
        (Kind::Offence, Feature::ReadLedger),
        (Kind::Root, Feature::ResolveName),
        (Kind::Binding, Feature::ResolveName),
        (Kind::Route, Feature::ResolveRoute),
    ];
    [stage.client(), stage.client_afar()].map(|mut client| {
        Role::new(SECOND / 5, move |round| {
            let ((kind, feature), log) = (KINDS[round as usize % KINDS.len()], stage.history.log());
            let any = || log.written.iter().filter(|it| it.0 == kind).choose(&mut rand::rng());
            let subject = if round % 2 == 0 { log.last_written.get(&kind) } else { any() }.cloned();
            drop(log);
            if let Some(subject) = subject {
                read(&stage.history, &mut client, feature, subject);
            }
        })
    })
}

/// At the end, all that was ever written must be readable.
pub fn audit(stage: &Stage) {
    let (history, mut client) = (&stage.history, stage.client());
    let written = history.log().written.clone();
    for subject in written.into_iter().filter(|subject| subject.0 != Kind::Echo) {
        eventually(&format!("an answer about {subject:?}"), || {
            read(history, &mut client, Feature::Audit, subject.clone())
        });
    }
}
