//! What a node keeps for good: evidence, names and routes.

use std::time::Duration;

use iacp_client::{Cause, Client, Error, GrantDraft, Name, Network, Offence};
use iacp_proto::Now;

use super::reading::read;
use super::{Role, SECOND, Stage, content};
use crate::harness::*;
use crate::meshline;
use crate::soak::history::{Act, Feature, History, Kind, YES};

/// In each round a new key offends, is revoked and reinstated, and is then revoked for good.
pub fn mortals(stage: &Stage, rest: Duration) -> Role<'_> {
    let (history, mut client) = (&stage.history, stage.client());
    Role::new(rest, move |round| {
        let name = format!("mortal-{round}");
        let [key, heir, accuser] = [name.as_str(), "heir", "accuser"].map(identity);
        let (offended, revoked) = (Kind::Offence.of(&name), Kind::Revocation.of(&name));
        let [one, other] = [1, 2].map(|serial| record(&key, 1, &content(serial)));
        let offence = Offence::new(one, other).unwrap();
        history.write(Feature::Accuse, offended, YES, || client.accuse(offence, &accuser));

        let rotate = || client.revoke(&key, Cause::OperationalRotation, Some(&heir));
        if history.write(Feature::Revoke, revoked.clone(), YES, rotate) {
            read(history, &mut client, Feature::ReadLedger, revoked.clone());
            let reverse = || client.unrevoke(key.eid(), &heir);
            history.write(Feature::Unrevoke, revoked.clone(), None, reverse);
            read(history, &mut client, Feature::ReadLedger, revoked.clone());
        }
        let end = || client.revoke(&key, Cause::KeyCompromise, None);
        history.write(Feature::Revoke, revoked.clone(), YES, end);
        // Whatever becomes of a thief's record, it must not bring the key back.
        _ = client.store(record(&key, 2, &content(3)));
        read(history, &mut client, Feature::ReadLedger, revoked);
    })
}

/// From both sides of a partition they race for roots that overlap, and then for each other's.
pub fn rivals(stage: &Stage, rest: Duration) -> Role<'_> {
    let mut rivals = [("ann", stage.client()), ("bob", stage.client_afar())];
    Role::new(rest, move |round| {
        let zone = format!("zone-{}", round.div_ceil(2));
        let shop = format!("{zone}.shop");
        let roots = [&zone, if round % 4 == 1 { &zone } else { &shop }];
        std::thread::scope(|scope| {
            for ((rival, client), root) in rivals.iter_mut().zip(roots) {
                scope.spawn(|| claim(&stage.history, client, rival, root.parse().unwrap(), &shop));
            }
        });
        rivals.reverse();
    })
}

/// Whoever wins, `covered` then has a root.
fn claim(history: &History, client: &mut Client, rival: &str, root: Name, covered: &str) {
    let (began, key, subject) = (history.now(), identity(rival), Kind::Root.of(covered));
    let result = client.register(&key, root.clone(), |_| {});
    if let Err(Error::NameTaken { root, owner }) = result {
        history.note(Feature::LoseClaim, began, Act::Owned { root, owner });
        return history.count(Feature::LoseClaim);
    }
    if history.wrote(Feature::Claim, subject, YES, began, result.map(drop).map_err(Into::into)) {
        history.note(Feature::Claim, began, Act::Owned { root, owner: key.eid() });
    }
}

/// A delegate binds a few names again and again.
pub fn binder<'a>(stage: &'a Stage, patient: &mut Client) -> Role<'a> {
    let [owner, manager] = ["owner", "manager"].map(identity);
    patient.register(&owner, "org.example".parse().unwrap(), |_| {}).unwrap();
    let shop = "org.example.shop".parse().unwrap();
    patient.grant(&owner, GrantDraft::delegation(shop, manager.eid(), 0..u64::MAX)).unwrap();
    let mut client = stage.client();
    Role::new(SECOND, move |round| {
        let name = format!("org.example.shop.till-{}", round % 4);
        let agent = identity(&format!("busy-{}", round % 7)).eid();
        let draft = GrantDraft::binding(name.parse().unwrap(), Some(agent));
        let grant = draft.sign(&Network::default(), &manager, round, Now::read().unix_ms);
        let bind = || client.submit_grant(grant);
        stage.history.write(Feature::Bind, Kind::Binding.of(&name), Some(round), bind);
    })
}

pub fn router(stage: &Stage) -> Role<'_> {
    let mut client = stage.client();
    Role::new(SECOND, move |round| {
        let account = format!("account-{}", round % 4);
        let publish = || client.publish_route(&meshline::route(&account, round), None);
        stage.history.write(Feature::PublishRoute, Kind::Route.of(&account), Some(round), publish);
    })
}
