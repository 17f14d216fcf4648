//! The requests about Meshline routes, other than reads.

use iacp_planes::{Outcome, RouteJob, RouteStep};
use iacp_proto::Now;
use iacp_proto::wire::Reason;

use super::{Asker, Response, Service, later, malformed, refuse, unavailable};

impl Service {
    /// Out of line, since a job is larger than the rest of a request's stack.
    #[inline(never)]
    pub(super) fn route_job(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        step: RouteStep,
        bytes: &[u8],
        body: &mut Vec<u8>,
    ) -> Response {
        let Ok(bytes) = bytes.try_into() else {
            return malformed(body);
        };
        let membership = &self.view.membership;
        if step == RouteStep::Submit
            && !membership.publishers().is_empty()
            && !membership.lists_publisher(asker.holder)
        {
            return refuse(Outcome::Forbidden, Reason::NotPublisher, body);
        }
        if !self.takes_writes(now) {
            return unavailable(body);
        }
        self.has_work_for_verify = true;
        let (requester, holder) = (self.requester(asker), asker.holder.copied());
        let job = RouteJob { requester, holder, step, bytes };
        later(self.lanes().routes.push(job), Outcome::Route, body)
    }
}
