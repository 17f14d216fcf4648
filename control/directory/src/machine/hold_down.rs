//! Keeps a node that comes and goes out of an open overlay's table, for longer each time. Every
//! change makes its neighbours recount their keys and catch up again.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_proto::Eid;

/// A restart or two cost nothing.
const FREE_DEPARTURES: u32 = 2;
const FIRST_HOLD: Duration = Duration::from_secs(10);
const MEMORY: Duration = Duration::from_secs(3600);
const MAX_NODES: usize = 1024;

/// For each node: when it last went, and how often it has.
#[derive(Default)]
pub(super) struct HoldDown(BTreeMap<Eid, (Duration, u32)>);

impl HoldDown {
    pub fn note_departure(&mut self, now: Duration, node: Eid) {
        self.0.retain(|_, (last, _)| now < *last + MEMORY);
        let departures = self.0.remove(&node).map_or(1, |(_, departures)| departures + 1);
        if self.0.len() == MAX_NODES
            && let Some((&mildest, _)) =
                self.0.iter().min_by_key(|(_, (last, departures))| (*departures, *last))
        {
            self.0.remove(&mildest);
        }
        self.0.insert(node, (now, departures));
    }

    pub fn holds(&self, now: Duration, node: &Eid) -> bool {
        let until = |&(last, departures): &(Duration, u32)| {
            Some(last + FIRST_HOLD * (1 << departures.checked_sub(FREE_DEPARTURES + 1)?.min(8)))
        };
        self.0.get(node).and_then(until).is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hold_doubles_after_two_free_departures_and_is_forgotten() {
        let (mut hold_down, node, mut now) = (HoldDown::default(), Eid([1; 32]), Duration::ZERO);
        for expected_s in [0, 0, 10, 20, 40] {
            hold_down.note_departure(now, node);
            let held_s =
                (0..).find(|&s| !hold_down.holds(now + Duration::from_secs(s), &node)).unwrap();
            assert_eq!(held_s, expected_s);
            now += Duration::from_secs(held_s);
        }
        hold_down.note_departure(now + MEMORY, node);
        assert!(!hold_down.holds(now + MEMORY, &node));
    }
}
