//! The requests of an overlay that admits by a registry.

use iacp_planes::{Outcome, SuperNodeJob, SuperNodeStep};
use iacp_proto::lagrix::{Credential, RoutingRecord};
use iacp_proto::wire::{Items, Malformed, Reply};
use iacp_proto::{Eid, Key, Now};

use super::{Asker, Response, Service, answer, later, malformed, unavailable};

impl Service {
    /// Whether a super-node's key has been revoked, or replaced by its wallet.
    #[inline(never)]
    pub fn is_void(&self, node: Option<Eid>, node_key: &Eid) -> bool {
        let latest = node.and_then(|node| self.view.membership.key_of(&node));
        latest.is_some_and(|latest| latest != *node_key)
            || self.node.tables.barred.contains(node_key)
    }

    pub(super) fn credential(&self, body: &mut Vec<u8>) -> Response {
        match self.view.membership.super_nodes().and_then(|book| book.own_encoded()) {
            Some(own) => answer(Outcome::SuperNode, &Reply::Credential(own), body),
            None => malformed(body),
        }
    }

    pub(super) fn routing_record(&self, now: Now, key: Key, body: &mut Vec<u8>) -> Response {
        let Some(book) = self.view.membership.super_nodes() else {
            return malformed(body);
        };
        let (node, barred) = (Eid(key.0), &self.node.tables.barred);
        let is_barred = book.credential_of(&node).is_some_and(|it| barred.contains(&it.node_key));
        book.read_record(&node, now.unix_ms, |items| {
            let items = if is_barred { Items::EMPTY.as_bytes() } else { items };
            // Just after a start, it may not know yet whose records it has on disk.
            if items == Items::EMPTY.as_bytes() && self.view.duty.earlier.is_none() {
                return unavailable(body);
            }
            answer(Outcome::SuperNode, &Reply::Value { roster_version: 0, items }, body)
        })
    }

    pub(super) fn vouch(
        &mut self,
        asker: &Asker<'_>,
        bytes: &[u8],
        body: &mut Vec<u8>,
    ) -> Response {
        self.super_node_job(asker, Credential::parse(bytes).map(SuperNodeStep::Vouch), body)
    }

    pub(super) fn store_routing_record(
        &mut self,
        asker: &Asker<'_>,
        member: Eid,
        bytes: &[u8],
        body: &mut Vec<u8>,
    ) -> Response {
        let step = RoutingRecord::parse(bytes).map(|record| SuperNodeStep::Store(member, record));
        self.super_node_job(asker, step, body)
    }

    fn super_node_job(
        &mut self,
        asker: &Asker<'_>,
        step: Result<SuperNodeStep, Malformed>,
        body: &mut Vec<u8>,
    ) -> Response {
        let (Some(_), Ok(step)) = (self.view.membership.super_nodes(), step) else {
            return malformed(body);
        };
        self.has_work_for_verify = true;
        let job = SuperNodeJob { requester: self.requester(asker), step };
        later(self.lanes().super_nodes.push(job), Outcome::SuperNode, body)
    }
}
