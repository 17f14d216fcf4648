//! The requests that change names.

use iacp_planes::{NameJob, NameStep, Outcome, WorkerLanes};
use iacp_proto::Now;
use iacp_proto::wire::Reason;

use super::{Asker, Response, Service, later, malformed, refuse, unavailable};

impl Service {
    pub(super) fn deed(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        deed: &[u8],
        body: &mut Vec<u8>,
    ) -> Response {
        let owes_work = !self.view.membership.lists_publisher(asker.holder);
        if owes_work && !self.view.membership.publishers().is_empty() {
            return refuse(Outcome::Forbidden, Reason::NotPublisher, body);
        }
        self.name_job(now, asker, NameStep::Submit { owes_work }, deed, body)
    }

    pub(super) fn name_job(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        step: NameStep,
        bytes: &[u8],
        body: &mut Vec<u8>,
    ) -> Response {
        let Ok(bytes) = bytes.try_into() else {
            return malformed(body);
        };
        if self.is_open() {
            return refuse(Outcome::Forbidden, Reason::NoRoster, body);
        }
        if !self.takes_writes(now) {
            return unavailable(body);
        }
        self.has_work_for_verify = true;
        let is_member = asker.holder.is_some_and(|holder| self.view.membership.admits(holder));
        let WorkerLanes { member_names, names, .. } = self.lanes();
        let lane = if is_member { member_names } else { names };
        later(
            lane.push(NameJob { requester: self.requester(asker), step, bytes }),
            Outcome::Name,
            body,
        )
    }
}
