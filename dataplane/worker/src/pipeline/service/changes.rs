//! The watchers' question: which keys have changed?

use arrayvec::ArrayVec;
use iacp_planes::Outcome;
use iacp_proto::Now;
use iacp_proto::wire::{Changes, Hint, Reply};

use super::{Response, Service, answer, unavailable};

impl Service {
    /// Out of line, so that its page is no part of the stack frame of a read.
    #[inline(never)]
    pub(super) fn changes(&self, now: Now, position: u64, body: &mut Vec<u8>) -> Response {
        if self.is_control_stalled(now) {
            return unavailable(body);
        }
        let log = &self.node.tables.changes;
        let mut page = ArrayVec::<u8, { Hint::PER_PAGE * Hint::BYTES }>::new();
        let is_held = log.read(position, |hint| page.extend(hint.0.to_be_bytes()));
        let end = log.end();
        let (first, hints) = if is_held { (position, &page[..]) } else { (end, &[][..]) };
        let (roster_version, epoch) = (self.view.membership.version(), self.node.generation);
        let changes = Changes { roster_version, epoch, first, end, hints };
        answer(Outcome::GetChanges, &Reply::Changes(changes), body)
    }
}
