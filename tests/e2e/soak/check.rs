//! Judges a history. "Unavailable" is always allowed, and a wrong answer never.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_client::{Eid, Name};

use super::faults::Fault;
use super::history::{Act, Event, Feature, Kind, Subject, Value};

/// How often each feature must have succeeded.
pub const LEAST_SUCCESSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    LostWrite,
    StaleRead,
    UndoneRevocation,
    OwnedTwice,
    /// A read has shown what nobody had written.
    Invented,
    Failed,
    TooLittle,
    Growth,
}

pub type Finding = (Breach, String);

struct Write {
    began: Duration,
    acknowledged: Option<Duration>,
    value: Value,
}

pub fn breaches(events: &[Event]) -> Vec<Finding> {
    let mut writes = BTreeMap::<&Subject, Vec<Write>>::new();
    for Event { began, ended, act, .. } in events {
        if let Act::Write { subject, value, is_acknowledged } = act {
            let acknowledged = is_acknowledged.then_some(*ended);
            let write = Write { began: *began, acknowledged, value: *value };
            writes.entry(subject).or_default().push(write);
        }
    }
    writes.values_mut().for_each(|writes| writes.sort_by_key(|write| write.began));

    let mut owners = Vec::new();
    let judge = |event: &Event| {
        let (breach, cause) = match &event.act {
            Act::Write { .. } => None,
            Act::Read { subject, value } => {
                judge_read(event, subject.0, *value, writes.get(subject).map_or(&[], Vec::as_slice))
            }
            Act::Owned { root, owner } => judge_owner(&mut owners, root, *owner),
            Act::Failed(cause) => Some((Breach::Failed, cause.clone())),
        }?;
        Some((breach, format!("{event:?}: {cause}")))
    };
    events.iter().filter_map(judge).collect()
}

/// A read may show the last write that was acknowledged before it began, or any later one.
fn judge_read(read: &Event, kind: Kind, value: Value, writes: &[Write]) -> Option<Finding> {
    let begun = &writes[..writes.partition_point(|write| write.began <= read.ended)];
    let shown = begun.iter().rposition(|write| write.value == value);
    if shown.is_none() && value.is_some() {
        return Some((Breach::Invented, "no such write had begun".to_owned()));
    }
    let later = &begun[shown.map_or(0, |at| at + 1)..];
    let missed = later.iter().rfind(|it| it.acknowledged.is_some_and(|at| at < read.began))?;
    let breach = match (kind, read.feature) {
        (Kind::Revocation, _) if value.is_none() => Breach::UndoneRevocation,
        (_, Feature::Audit) => Breach::LostWrite,
        _ => Breach::StaleRead,
    };
    Some((breach, format!("{:?} was acknowledged at {:?}", missed.value, missed.acknowledged?)))
}

fn judge_owner(owners: &mut Vec<(Name, Eid)>, root: &Name, owner: Eid) -> Option<Finding> {
    if owners.iter().any(|known| (&known.0, known.1) == (root, owner)) {
        return None;
    }
    owners.push((root.clone(), owner));
    let covers = |upper: &Name, lower: &Name| lower.prefixes().any(|prefix| prefix == *upper);
    let (other, rival) = owners
        .iter()
        .find(|(other, rival)| *rival != owner && (covers(other, root) || covers(root, other)))?;
    Some((Breach::OwnedTwice, format!("{other} belongs to {rival}")))
}

pub fn unused(features: &[Feature], successes: &BTreeMap<Feature, usize>) -> Vec<Finding> {
    let count = |feature| successes.get(feature).copied().unwrap_or(0);
    let rare = features.iter().filter(|feature| count(*feature) < LEAST_SUCCESSES);
    rare.map(|it| (Breach::TooLittle, format!("{it:?} succeeded {} times", count(it)))).collect()
}

pub fn uninjected(faults: &[Fault], injected: &BTreeMap<Fault, usize>) -> Vec<Finding> {
    let missing = faults.iter().filter(|fault| !injected.contains_key(fault));
    missing.map(|fault| (Breach::TooLittle, format!("{fault:?} was never injected"))).collect()
}

mod tests {
    use std::ops::Range;

    use super::Breach::*;
    use super::*;
    use crate::harness::identity;
    use crate::soak::history::YES;

    fn event(feature: Feature, span: Range<u64>, act: Act) -> Event {
        let [began, ended] = [span.start, span.end].map(Duration::from_secs);
        Event { feature, began, ended, act }
    }

    fn write(kind: Kind, span: Range<u64>, value: Value, is_acknowledged: bool) -> Event {
        event(Feature::Store, span, Act::Write { subject: kind.of("a"), value, is_acknowledged })
    }

    fn read(kind: Kind, span: Range<u64>, value: Value) -> Event {
        event(Feature::Resolve, span, Act::Read { subject: kind.of("a"), value })
    }

    fn verdict(before: &[Event], last: Event) -> Vec<Breach> {
        assert_eq!(breaches(before), []);
        breaches(&[before, &[last]].concat()).into_iter().map(|(breach, _)| breach).collect()
    }

    #[test]
    fn a_read_shows_the_last_acknowledged_write_or_a_later_one() {
        // Out of order, as threads may record them.
        let writes = [
            write(Kind::Record, 20..25, Some(2), true),
            write(Kind::Record, 10..15, Some(1), true),
            write(Kind::Record, 30..35, Some(3), false),
            write(Kind::Record, 40..45, None, true),
            write(Kind::Binding, 0..1, Some(9), true),
        ];
        for (span, value, expected) in [
            (5..6, None, None),
            (14..50, None, None),
            (16..17, None, Some(StaleRead)),
            (24..28, Some(1), None),
            (21..22, Some(2), None),
            (26..27, Some(1), Some(StaleRead)),
            (16..17, Some(2), Some(Invented)),
            (36..37, Some(2), None),
            (36..37, Some(3), None),
            (36..37, Some(9), Some(Invented)),
            (46..47, Some(3), Some(StaleRead)),
            (46..47, None, None),
        ] {
            let found = verdict(&writes, read(Kind::Record, span.clone(), value));
            assert_eq!(found, Vec::from_iter(expected), "{value:?} in {span:?}");
        }
        let audit = Event { feature: Feature::Audit, ..read(Kind::Binding, 90..91, None) };
        assert_eq!(verdict(&writes, audit), [LostWrite]);
    }

    #[test]
    fn only_a_reversal_undoes_a_revocation() {
        let writes = [(10..15, YES, true), (20..25, None, false), (30..35, YES, true)]
            .map(|(span, value, is_done)| write(Kind::Revocation, span, value, is_done));
        let judge = |span, value| verdict(&writes, read(Kind::Revocation, span, value));
        assert_eq!(judge(5..6, YES), [Invented]);
        assert_eq!(judge(16..17, None), [UndoneRevocation]);
        assert_eq!(judge(26..27, None), []);
        assert_eq!(judge(36..37, None), [UndoneRevocation]);
    }

    #[test]
    fn no_two_owners_have_roots_that_overlap() {
        let owned = |root: &str, owner| {
            let (root, owner) = (root.parse().unwrap(), identity(owner).eid());
            event(Feature::Claim, 0..1, Act::Owned { root, owner })
        };
        let first = [owned("org.shop", "ann")];
        for root in ["org", "org.shop", "org.shop.till"] {
            assert_eq!(verdict(&first, owned(root, "bob")), [OwnedTwice]);
            assert_eq!(verdict(&first, owned(root, "ann")), []);
        }
        assert_eq!(verdict(&first, owned("org.shopping", "bob")), []);
    }

    #[test]
    fn a_refusal_and_an_idle_run_fail() {
        let refused = event(Feature::Publish, 0..1, Act::Failed("superseded".to_owned()));
        assert_eq!(verdict(&[], refused), [Failed]);
        let successes = [(Feature::Store, LEAST_SUCCESSES), (Feature::Bind, LEAST_SUCCESSES - 1)];
        let features = [Feature::Store, Feature::Bind, Feature::Xds];
        assert_eq!(unused(&features[..1], &successes.into()), []);
        assert_eq!(unused(&features, &successes.into()).len(), 2);
        let missing = uninjected(&[Fault::Kill, Fault::Pause], &[(Fault::Kill, 1)].into());
        assert_eq!(missing, [(TooLittle, "Pause was never injected".to_owned())]);
    }
}
