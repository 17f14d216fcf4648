//! What a worker does for sessions between two batches of packets.

use iacp_planes::Datagram;
use iacp_planes::sessions::{Order, Phase, Report};
use iacp_proto::Now;
use iacp_proto::wire::Outbox;
use iacp_session::Portable;
use iacp_session::gateway::Cause;

use super::table::Session;
use super::{Sessions, has_room};
use crate::pipeline::LANE_BATCH;
use crate::pipeline::guard::{Bucket, Nanos, nanos};

const HALF_OPEN: Nanos = 5_000_000_000;
/// Every session is looked at this often, so that idle ones end too when their keys do.
const SWEEP_INTERVAL: Nanos = 1_000_000_000;
/// Slots that one step of the sweep looks at.
const SWEEP_SLOTS: usize = 256;

impl Sessions {
    pub fn next_handed_over(&self) -> Option<Datagram> {
        self.exchange.handed_over[self.index].pop()
    }

    pub fn has_work(&self) -> bool {
        self.port.can_flush(&self.reports)
            || !self.exchange.handed_over[self.index].is_empty()
            || has_room(&self.reports) && (self.port.has_input() || self.unswept > 0)
    }

    /// Carries out the relay's orders while `outbox` has room, and says how many.
    pub fn serve(&mut self, now: Now, outbox: &mut Outbox) -> usize {
        if self.port.fill() {
            self.node.fabric.relay_bell.ring();
        }
        let (time, mut served) = (nanos(now.uptime), 0);
        while served < LANE_BATCH
            && !outbox.is_full()
            && has_room(&self.reports)
            && self.obey(time, outbox)
        {
            served += 1;
        }
        served + self.sweep(time, outbox)
    }

    pub fn end_batch(&mut self) {
        if self.port.flush(&mut self.reports) {
            self.node.fabric.relay_bell.ring();
        }
        if std::mem::take(&mut self.has_handed_over) {
            let lanes = self.exchange.handed_over.iter().zip(&self.node.fabric.workers);
            lanes
                .filter(|(lane, _)| !lane.is_empty())
                .for_each(|(_, worker)| _ = worker.bell.ring());
        }
    }

    fn obey(&mut self, now: Nanos, outbox: &mut Outbox) -> bool {
        let Some(order) = self.port.inbox.pop() else { return false };
        match order.expect("the relay writes only orders") {
            Order::Send { session: id, data } => {
                if let Some(session) = self.table.get(id) {
                    let cause = session
                        .objection(&self.node.tables.barred, &self.exchange.denied)
                        .or_else(|| {
                            (!session.channel.send_data(session.path, data, outbox))
                                .then_some(Cause::Exhausted)
                        });
                    cause.into_iter().for_each(|cause| self.end_and_report(id, cause, outbox));
                }
            }
            Order::Transmit { path, frame } => outbox.push(path, frame),
            Order::Admit {
                phase,
                path,
                session: Portable { agent, caller, addressed, channel, .. },
            } => {
                let expires_at = now + if phase == Phase::HalfOpen { HALF_OPEN } else { self.idle };
                let bucket = Bucket::default();
                self.table.insert(Session {
                    channel,
                    phase,
                    path,
                    bucket,
                    expires_at,
                    cleared_at: 0,
                    agent,
                    caller,
                    addressed,
                });
            }
            Order::End { session, cause } => self.end(session, cause, outbox),
            Order::Export { round, session } => {
                if let Some(it) = self.table.get(session) {
                    if it.phase != Phase::Moved {
                        it.phase = Phase::Frozen;
                    }
                    let Session { agent, caller, addressed, path, .. } = *it;
                    let session = Portable {
                        agent,
                        caller,
                        addressed,
                        address: path.peer,
                        channel: it.channel.split_off(),
                    };
                    self.reports.push(&Report::Exported { round, session });
                }
            }
            Order::Mark { round, agent } => self.reports.push(&Report::Marked { round, agent }),
            Order::Enter { session, phase } => {
                self.table.get(session).into_iter().for_each(|it| it.phase = phase)
            }
        }
        true
    }

    /// Gives the number of sessions that it has ended.
    fn sweep(&mut self, now: Nanos, outbox: &mut Outbox) -> usize {
        if self.next_sweep <= now {
            (self.next_sweep, self.unswept) = (now + SWEEP_INTERVAL, self.table.slots());
        }
        let mut ended = 0;
        for _ in 0..self.unswept.min(SWEEP_SLOTS) {
            if outbox.is_full() || !has_room(&self.reports) {
                break;
            }
            self.unswept -= 1;
            let Some(session) = self.table.visit() else { continue };
            let objection = session.objection(&self.node.tables.barred, &self.exchange.denied);
            if let Some(cause) = objection.or((session.expires_at <= now).then_some(Cause::Idle)) {
                let id = session.channel.id.host;
                self.end_and_report(id, cause, outbox);
                ended += 1;
            }
        }
        ended
    }
}
