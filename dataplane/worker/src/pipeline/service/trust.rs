//! The requests about evidence, reputation and the revocation filter.

use arrayvec::ArrayVec;
use iacp_planes::{EvidenceJob, EvidenceStep, Outcome};
use iacp_proto::wire::{FILTER_CHUNK_BYTES, Reply};
use iacp_proto::{Eid, Now};

use super::{Asker, Response, Service, answer, later, malformed, unavailable};

impl Service {
    pub(super) fn evidence(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        step: EvidenceStep,
        bytes: &[u8],
        body: &mut Vec<u8>,
    ) -> Response {
        let Ok(bytes) = bytes.try_into() else {
            return malformed(body);
        };
        if !self.takes_writes(now) {
            return unavailable(body);
        }
        let is_trusted = self.view.membership.roster().is_some_and(|roster| {
            roster.lists_publisher(asker.holder)
                || asker.holder.is_some_and(|holder| roster.member(holder).is_some())
        });
        self.has_work_for_verify = true;
        let job =
            EvidenceJob { requester: self.requester(asker), step, owes_work: !is_trusted, bytes };
        later(self.lanes().evidence.push(job), Outcome::Evidence, body)
    }

    pub(super) fn reputation(
        &mut self,
        asker: &Asker<'_>,
        eid: Eid,
        body: &mut Vec<u8>,
    ) -> Response {
        self.has_work_for_control = true;
        later(
            self.lanes().opinions.push((self.requester(asker), eid)),
            Outcome::GetReputation,
            body,
        )
    }

    pub(super) fn filter(&self, offset: u32, body: &mut Vec<u8>) -> Response {
        let barred = &self.node.tables.barred;
        let (filter, is_empty) = (barred.filter(), barred.is_empty());
        let total_bytes = if is_empty { 0 } else { filter.len_bytes() };
        let wanted = FILTER_CHUNK_BYTES.min(total_bytes);
        let chunk: ArrayVec<u8, FILTER_CHUNK_BYTES> =
            filter.bytes_from(offset as usize).take(wanted).collect();
        let (salt, total_bytes) = (filter.salt(), total_bytes as u32);
        answer(Outcome::GetFilter, &Reply::Filter { salt, total_bytes, chunk: &chunk }, body)
    }
}
