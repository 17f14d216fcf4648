//! Puts the datagrams of a ticketed message together again, in bounded memory.

use std::time::Duration;

use super::{Header, MAX_MESSAGE_BYTES, PART_BYTES, Sealing, TicketId};

const TIMEOUT: Duration = Duration::from_secs(2);
/// So that one sender's unfinished messages push out its own, and not everybody's.
const SLOTS_PER_TICKET: usize = 8;

/// The parts of one sending have consecutive counters, so a retransmission never mixes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct MessageId {
    ticket: TicketId,
    first_counter: u64,
    request_id: u64,
    message_type: u8,
    last: u8,
}

#[derive(Debug, Default)]
struct Slot {
    message: Option<MessageId>,
    started: Duration,
    received: u16,
    message_bytes: usize,
    buffer: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reassembled<'a> {
    Whole(&'a [u8]),
    Incomplete,
    TooLong,
}

/// When all slots are taken, the oldest unfinished message is lost and its sender tries again.
#[derive(Debug)]
pub struct Reassembler {
    slots: Vec<Slot>,
    most_slots: usize,
    most_bytes: usize,
}

impl Reassembler {
    /// Takes its memory when it first needs it.
    pub fn new(most_slots: usize) -> Self {
        Self { slots: Vec::new(), most_slots, most_bytes: MAX_MESSAGE_BYTES }
    }

    /// Takes its memory now, and never allocates again.
    pub fn preallocated(most_slots: usize) -> Self {
        Self::for_messages_of(MAX_MESSAGE_BYTES, most_slots)
    }

    /// The same, with another limit on a message.
    pub fn for_messages_of(most_bytes: usize, most_slots: usize) -> Self {
        let slot = |_| Slot { buffer: Vec::with_capacity(most_bytes), ..Slot::default() };
        Self { slots: (0..most_slots).map(slot).collect(), most_slots, most_bytes }
    }

    /// Takes the body of an authentic datagram with a header that [`Header::parse`] gave.
    #[inline]
    pub fn add<'a>(
        &'a mut self,
        now: Duration,
        header: &Header,
        body: &'a [u8],
    ) -> Reassembled<'a> {
        match header.sealing {
            Some(sealing) if sealing.part.last > 0 => {
                self.add_part(now, (header.message_type as u8, header.request_id), sealing, body)
            }
            _ => Reassembled::Whole(body),
        }
    }

    /// One of several parts. Only those that agree in type and id are joined.
    pub fn add_part(
        &mut self,
        now: Duration,
        (message_type, request_id): (u8, u64),
        Sealing { ticket, counter, part }: Sealing,
        body: &[u8],
    ) -> Reassembled<'_> {
        let start = usize::from(part.index) * PART_BYTES;
        let end = start + body.len();
        let most_bytes = self.most_bytes;
        if end > most_bytes {
            return Reassembled::TooLong;
        }
        let slot = self.slot_for(
            now,
            MessageId {
                ticket,
                first_counter: counter - u64::from(part.index),
                request_id,
                message_type,
                last: part.last,
            },
        );
        slot.buffer.resize(most_bytes, 0);
        slot.buffer[start..end].copy_from_slice(body);
        slot.received |= 1 << part.index;
        slot.message_bytes = slot.message_bytes.max(end);
        if slot.received.count_ones() <= part.last.into() {
            return Reassembled::Incomplete;
        }
        slot.message = None;
        Reassembled::Whole(&slot.buffer[..slot.message_bytes])
    }

    fn slot_for(&mut self, now: Duration, message: MessageId) -> &mut Slot {
        for slot in self.slots.iter_mut().filter(|slot| slot.started + TIMEOUT < now) {
            slot.message = None;
        }
        if let Some(at) = self.slots.iter().position(|slot| slot.message == Some(message)) {
            return &mut self.slots[at];
        }
        let is_own = |slot: &Slot| slot.message.is_some_and(|held| held.ticket == message.ticket);
        let at_quota = self.slots.iter().filter(|slot| is_own(slot)).count() >= SLOTS_PER_TICKET;
        if self.slots.len() < self.most_slots && self.slots.iter().all(|s| s.message.is_some()) {
            self.slots.push(Slot::default());
        }
        let slot = (self.slots.iter_mut())
            .filter(|slot| !at_quota || is_own(slot))
            .min_by_key(|slot| (slot.message.is_some(), slot.started))
            .expect("there is at least one slot");
        (slot.message, slot.started, slot.received, slot.message_bytes) =
            (Some(message), now, 0, 0);
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::super::{MessageType, Part, Token};
    use super::*;

    fn header(ticket: u64, first_counter: u64, index: u8, last: u8) -> Header {
        let (ticket, counter) = (TicketId(ticket), first_counter + u64::from(index));
        Header {
            message_type: MessageType::Store,
            network: [0; 4],
            request_id: 1,
            token: Token::NONE,
            sealing: Some(Sealing { ticket, counter, part: Part { index, last } }),
        }
    }

    const FULL: &[u8] = &[1; PART_BYTES];
    const START: Duration = Duration::ZERO;

    #[test]
    fn parts_join_in_any_order_but_never_across_sendings() {
        let mut parts = Reassembler::new(4);
        assert_eq!(parts.add(START, &header(1, 0, 1, 1), b"old"), Reassembled::Incomplete);
        assert_eq!(parts.add(START, &header(1, 0, 1, 1), b"old"), Reassembled::Incomplete);
        assert_eq!(parts.add(START, &header(1, 2, 0, 1), FULL), Reassembled::Incomplete);
        let whole = [FULL, b"old"].concat();
        assert_eq!(parts.add(START, &header(1, 0, 0, 1), FULL), Reassembled::Whole(&whole));
    }

    #[test]
    fn one_sender_cannot_push_out_another() {
        let mut parts = Reassembler::new(SLOTS_PER_TICKET + 1);
        parts.add(START, &header(1, 0, 0, 1), FULL);
        for message in 0..100 {
            parts.add(START, &header(2, 2 * message, 0, 1), FULL);
        }
        assert!(matches!(parts.add(START, &header(1, 0, 1, 1), b"end"), Reassembled::Whole(_)));
    }

    #[test]
    fn late_and_oversized_parts_complete_nothing() {
        let mut parts = Reassembler::new(4);
        parts.add(START, &header(1, 0, 0, 1), FULL);
        assert_eq!(parts.add(TIMEOUT * 2, &header(1, 0, 1, 1), b"end"), Reassembled::Incomplete);
        let room = MAX_MESSAGE_BYTES - 14 * PART_BYTES;
        assert_eq!(parts.add(START, &header(1, 9, 14, 14), &FULL[..room]), Reassembled::Incomplete);
        assert_eq!(parts.add(START, &header(1, 9, 14, 14), &FULL[..=room]), Reassembled::TooLong);
    }

    #[test]
    fn the_oldest_unfinished_message_gives_way_only_past_the_limits() {
        let survives = |others: u64, ticket_of: fn(u64) -> u64| {
            let mut parts = Reassembler::new(64);
            for message in 0..=others {
                let now = Duration::from_millis(message);
                parts.add(now, &header(ticket_of(message), 2 * message, 0, 1), FULL);
            }
            let last = header(ticket_of(0), 0, 1, 1);
            matches!(parts.add(TIMEOUT / 2, &last, b"end"), Reassembled::Whole(_))
        };
        assert_eq!([7, 8].map(|others| survives(others, |_| 1)), [true, false]);
        assert_eq!([63, 64].map(|others| survives(others, |message| message + 1)), [true, false]);
    }
}
