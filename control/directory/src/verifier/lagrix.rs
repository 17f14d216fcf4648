//! Wallets' credentials, in handshakes and for clients, and super-nodes' routing records.

use iacp_planes::{HandshakeJob, Offer, Requester, SuperNodeJob, SuperNodeStep, ToWorker};
use iacp_proto::lagrix::{Credential, Judgement, RoutingRecord};
use iacp_proto::ticket::Granted;
use iacp_proto::wire::{Reason, Reply};
use iacp_proto::{Eid, Key, Now};

use super::Verifier;

impl Verifier {
    /// The ticket is held by the NodeID, for as long as its node key speaks for that.
    pub(super) fn grant_to_wallet(
        &self,
        job: &HandshakeJob,
        granted: Granted,
        credential: &Credential,
    ) -> ToWorker {
        let (holder, node_key) = (Some(credential.node_id()), Some(credential.node_key.into()));
        match self.judge(job.requester, credential) {
            Ok(()) => {
                ToWorker::Grant(job.requester, Box::new(Granted { holder, node_key, ..granted }))
            }
            Err(reason) => ToWorker::Reply(job.requester, reason.into()),
        }
    }

    pub(super) fn serve_super_node(&self, now: Now, job: &SuperNodeJob) {
        let requester = job.requester;
        let served = match &job.step {
            SuperNodeStep::Vouch(credential) => self
                .judge(requester, credential)
                .map(|()| self.fabric.reply(requester, Reply::Accepted)),
            SuperNodeStep::Store(member, record) => {
                self.check_record(now, member, record).and_then(|()| {
                    self.send_offer(
                        requester,
                        Key(member.0),
                        Offer::RoutingRecord(Box::new(*record)),
                    )
                })
            }
        };
        served.unwrap_or_else(|reason| self.fabric.reply(requester, reason.into()));
    }

    fn judge(&self, requester: Requester, credential: &Credential) -> Result<(), Reason> {
        let view = self.tables.view();
        let book = view.membership.super_nodes().ok_or(Reason::NotMember)?;
        if self.tables.barred.contains(&credential.node_key) {
            return Err(Reason::NotMember);
        }
        match book.judge(credential, requester.path.peer.ip()) {
            Judgement::Active => Ok(()),
            Judgement::Refused => Err(Reason::NotMember),
            Judgement::Pending => Err(Reason::Busy),
        }
    }

    /// A member stores only its own record, so the table is no larger than the registry.
    fn check_record(&self, now: Now, member: &Eid, record: &RoutingRecord) -> Result<(), Reason> {
        let view = self.tables.view();
        let book = view.membership.super_nodes().ok_or(Reason::NotMember)?;
        let latest_ms = now.after(RoutingRecord::TTL + self.policy.clock_skew).unix_ms;
        if record.credential.node_id() != *member || record.credential.registry != book.registry() {
            Err(Reason::NotMember)
        } else if record.expires_ms <= now.unix_ms {
            Err(Reason::Expired)
        } else if record.expires_ms > latest_ms {
            Err(Reason::ExpiryTooFar)
        } else if !record.is_authentic(&self.network) {
            Err(Reason::BadSignature)
        } else {
            Ok(())
        }
    }
}
