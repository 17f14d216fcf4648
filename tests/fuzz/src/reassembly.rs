//! The reassembler beside a model. An input is the number of slots, then one datagram in each
//! four bytes: its sending, its part, the length of its sending's last part, and a pause.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_proto::wire::{
    MAX_MESSAGE_BYTES, PART_BYTES, Part, Reassembled, Reassembler, Sealing, TicketId,
};

use crate::{Parser, Target};

pub const TARGET: Target = Target(&[Parser { check: script, seeds }]);

const TIMEOUT: Duration = Duration::from_secs(2);
const SLOTS_A_TICKET: usize = 8;
const MAX_DATAGRAMS: usize = 256;

/// Each bit of `number` goes into one of the fields that keep sendings apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sending {
    number: u8,
    last: u8,
}

impl Sending {
    fn ticket(self) -> u64 {
        u64::from(self.number & 3)
    }

    fn type_and_id(self) -> (u8, u64) {
        (self.number >> 2 & 1, u64::from(self.number >> 3 & 1))
    }

    fn first_counter(self) -> u64 {
        u64::from(self.number >> 4)
    }

    fn body(self, index: u8, last_bytes: usize) -> Vec<u8> {
        let mut body = [self.number, self.last << 4 | index].repeat(PART_BYTES / 2);
        body.truncate(if index == self.last { last_bytes } else { PART_BYTES });
        body
    }
}

fn script(bytes: &[u8]) -> Option<()> {
    let (&slots, steps) = bytes.split_first()?;
    let slots = usize::from(slots % 16) + 1;
    let (mut real, mut now) = (Reassembler::new(slots), Duration::ZERO);
    let mut unfinished = BTreeMap::<Sending, (Duration, BTreeSet<u8>)>::new();
    let mut last_lengths = BTreeMap::new();
    // Once a message may have been pushed out, the model knows only what must not come out.
    let (mut is_crowded, mut has_joined) = (false, false);

    for &[number, part, length, pause] in steps.as_chunks().0.iter().take(MAX_DATAGRAMS) {
        now += Duration::from_millis(10 * u64::from(pause));
        let (sending, index) = (Sending { number, last: part & 15 }, part >> 4);
        // A counter is never used twice, so a part always has the same body.
        let last_bytes =
            *last_lengths.entry(sending).or_insert(usize::from(length) * PART_BYTES / 255);
        let (body, counter) =
            (sending.body(index, last_bytes), sending.first_counter() + u64::from(index));
        let Ok(part) = Part::read(part, counter, body.len()) else { continue };
        let sealing = Sealing { ticket: TicketId(sending.ticket()), counter, part };
        let outcome = real.add_part(now, sending.type_and_id(), sealing, &body);

        if usize::from(index) * PART_BYTES + body.len() > MAX_MESSAGE_BYTES {
            assert_eq!(outcome, Reassembled::TooLong);
            continue;
        }
        unfinished.retain(|_, (started, _)| is_crowded || now - *started <= TIMEOUT);
        let (_, parts) = unfinished.entry(sending).or_insert((now, BTreeSet::new()));
        parts.insert(index);
        let is_complete = parts.len() > sending.last.into();
        let of_ticket = unfinished.keys().filter(|it| it.ticket() == sending.ticket()).count();
        is_crowded |= unfinished.len() > slots || of_ticket > SLOTS_A_TICKET;

        if let Reassembled::Whole(whole) = outcome {
            let sent = Vec::from_iter((0..=sending.last).map(|at| sending.body(at, last_bytes)));
            assert!(is_complete && whole == sent.concat());
            unfinished.remove(&sending);
            has_joined = true;
        } else {
            assert!(outcome == Reassembled::Incomplete && (is_crowded || !is_complete));
        }
    }
    has_joined.then_some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let parts = |number: u8, last: u8| (0..=last).map(move |at| [number, at << 4 | last, 99, 1]);
    let interleaved = parts(0, 3).zip(parts(16, 3).rev()).flat_map(<[_; 2]>::from);
    let crowd = (0..12).flat_map(|number| parts(number << 4, 1).take(1)).chain(parts(1, 2));
    [Vec::from_iter(parts(0, 13)), interleaved.collect(), crowd.collect()]
        .map(|steps| [&[9], steps.as_flattened()].concat())
        .into()
}
