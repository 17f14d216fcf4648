//! The signatures and stamps on deeds, lines and votes.

use iacp_planes::{
    EndorseRequest, NameJob, NameStep, NameWork, Offer, Origin, Requester, Verified, View,
};
use iacp_proto::names::{ClaimVote, Deed, Grant, Line, Message, Page, RootClaim};
use iacp_proto::record::stamp::require;
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Reason, Refusal, Reply};
use iacp_proto::{Key, Now};

use super::Verifier;

impl Verifier {
    pub(super) fn examine_names(&self, now: Now, jobs: impl Iterator<Item = NameJob>) {
        let mut jobs = jobs.peekable();
        let Some(view) = jobs.peek().map(|_| self.tables.view()) else { return };
        let (mut posts, mut grants) = (Vec::new(), Vec::new());
        for NameJob { requester, step, bytes } in jobs {
            let examined = match step {
                NameStep::Post => self
                    .screen_line(&view, &bytes)
                    .map(|(key, it)| posts.push((requester, key, it))),
                NameStep::Submit { owes_work } => match Deed::parse(&bytes) {
                    Ok(Deed::Claim(claim)) => self.check_claim(requester, claim),
                    Ok(Deed::Grant(grant)) => self
                        .screen_grant(now, &view, &grant, owes_work)
                        .map(|()| grants.push((requester, grant))),
                    Err(_) => Err(Reason::Malformed.into()),
                },
                NameStep::Deliberate(sender) => match Message::parse(&bytes) {
                    Ok(message) if message.voter == sender => {
                        self.check_message(&view, requester, message)
                    }
                    _ => Err(Reason::Malformed.into()),
                },
            };
            examined.unwrap_or_else(|refusal| self.fabric.reply(requester, Reply::Error(refusal)));
        }
        self.endorse_all(&view, grants);
        let verdicts =
            self.authority(&view).check_signed(posts.iter().map(|(.., dossier)| dossier));
        for ((requester, key, Dossier { page, .. }), is_authentic) in
            posts.into_iter().zip(verdicts)
        {
            let origin = Origin::Submitted(requester);
            if !is_authentic {
                self.fabric.reply(requester, Reason::BadCertificate.into());
            } else if !self.fabric.verified.push(Verified {
                key,
                offer: Offer::Page(page),
                origin,
                owes_work: false,
            }) {
                self.fabric.reply(requester, Reason::Busy.into());
            }
        }
        self.fabric.control_bell.ring();
    }

    pub(super) fn check_fetched_page(&self, page: Page) -> Result<Page, Reason> {
        let (view, dossier) = (self.tables.view(), Dossier::from(page));
        let authority = self.authority(&view);
        authority.missing_roster(&dossier).map_or(Ok(()), |_| Err(Reason::Unavailable))?;
        authority.check_signed([&dossier].into_iter())[0]
            .then_some(dossier.page)
            .ok_or(Reason::BadSignature)
    }

    /// A line needs no stamp: those that attested it have asked for one.
    fn screen_line(&self, view: &View, bytes: &[u8]) -> Result<(Key, Dossier), Refusal> {
        let line = Line::parse(bytes).map_err(|_| Reason::Malformed)?;
        let key = line.key();
        self.check_duty(view, &key)?;
        self.authority(view).roster(line.roster_version()).ok_or(Reason::Unavailable)?;
        Ok((key, Page::from_iter([line]).into()))
    }

    fn check_claim(&self, requester: Requester, claim: RootClaim) -> Result<(), Refusal> {
        require(claim.work(&self.network), self.quorum.claim_bits)?;
        claim.is_authentic(&self.network).then_some(()).ok_or(Reason::BadSignature)?;
        self.pass_on(NameWork::Claim(requester, claim))
    }

    /// Everything that is cheaper than the signature.
    fn screen_grant(
        &self,
        now: Now,
        view: &View,
        grant: &Grant,
        owes_work: bool,
    ) -> Result<(), Refusal> {
        view.takes_writes(&self.eid, &grant.name().key())
            .then_some(())
            .ok_or(Reason::NotReplica)?;
        if grant.generation() > now.after(self.policy.clock_skew).unix_ms {
            return Err(Reason::FutureGeneration.into());
        }
        require(grant.work(&self.network), if owes_work { self.policy.work_bits } else { 0 })
    }

    /// Through the memo, since each comes back in a line.
    fn endorse_all(&self, view: &View, grants: Vec<(Requester, Grant)>) {
        let claims = Vec::from_iter(grants.iter().map(|(_, grant)| grant.claim(&self.network)));
        for ((requester, grant), holds) in grants.into_iter().zip(self.memo.check_batch(&claims)) {
            let endorsed = holds.then_some(()).ok_or(Reason::BadSignature.into()).and_then(|()| {
                let roster_version = view.membership.version();
                let signature =
                    Line::endorse(&self.network, &self.identity, &grant, roster_version);
                let request = EndorseRequest { requester, grant, roster_version, signature };
                self.pass_on(NameWork::Endorse(request))
            });
            endorsed.unwrap_or_else(|refusal| self.fabric.reply(requester, Reply::Error(refusal)));
        }
    }

    fn check_message(
        &self,
        view: &View,
        requester: Requester,
        message: Message,
    ) -> Result<(), Refusal> {
        let Message { vote: ClaimVote { roster_version, .. }, claim, lock, .. } = &message;
        // One from another roster is dropped. Its sender will repeat what still matters.
        if *roster_version == view.membership.version() {
            if let Some(claim) = claim.as_ref().filter(|_| lock.is_none()) {
                require(claim.work(&self.network), self.quorum.claim_bits)?;
            }
            message.is_authentic(self.authority(view)).then_some(()).ok_or(Reason::BadSignature)?;
            self.pass_on(NameWork::Deliberate(Box::new(message)))?;
        }
        self.fabric.reply(requester, Reply::Accepted);
        Ok(())
    }

    fn pass_on(&self, work: NameWork) -> Result<(), Refusal> {
        self.fabric.verified_names.push(Box::new(work)).then_some(()).ok_or(Reason::Busy.into())
    }
}
