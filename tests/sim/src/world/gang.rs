//! Nodes that have pooled their keys, and the evidence that they can make up with them.

use std::time::Duration;

use iacp_proto::record::{Content, Record};
use iacp_proto::trust::{Cause, Entry, Evidence, Filing, Jury, Offence, Revocation, Slash, Terms};
use iacp_proto::{Eid, Identity, Network};

const DAY_MS: u64 = 24 * 3_600_000;
/// Under these, one offence slashes at once and nothing can be reversed.
pub(super) const HARSH: Terms = Terms {
    challenge_window: Duration::ZERO,
    count_window: Terms::MAX_WINDOW,
    reversal_window: Duration::ZERO,
    forward_window: Duration::ZERO,
    slash_after: 1,
};

pub struct Gang {
    pub network: Network,
    pub keys: Vec<Identity>,
    /// The agents that it talks about unasked.
    pub victims: Vec<Eid>,
}

impl Gang {
    /// A revocation, an offence and a slash, none of which `victim` has had a hand in.
    pub fn slander(&self, victim: Eid, now_ms: u64) -> [Evidence; 3] {
        let (network, own) = (&self.network, &self.keys[0]);
        let rename = |mut bytes: Vec<u8>| {
            let at = bytes.windows(32).position(|field| field == own.eid().0).expect("it is named");
            bytes[at..][..32].copy_from_slice(&victim.0);
            bytes
        };
        let revocation = Revocation::sign(network, own, Cause::KeyCompromise, None, 1, now_ms);
        let revocation =
            Entry::from(Evidence::Revocation(revocation.expect("it has no successor")));
        let generation = now_ms - 2 * DAY_MS;
        let [a, b] = ["a:", "b:"].map(|uri| {
            let content = Content::default().with_endpoint(uri);
            let record = Record::sign(network, own, generation, generation + DAY_MS, &content);
            Record::parse(&rename(record.expect("it is valid").as_bytes().to_vec()))
                .expect("only the name is new")
        });
        [
            Entry::parse(&rename(revocation.encode())).expect("only the name is new").evidence,
            Evidence::Offence(Offence::new(a, b).expect("they differ")),
            Evidence::Slash(Slash { eid: victim, generations: vec![generation] }),
        ]
    }

    /// Dated ten minutes back: past any voter's tolerance, and not before the records could exist.
    pub fn backdate(&self, evidence: Evidence, now_ms: u64) -> Filing {
        Filing::sign(&self.network, &self.keys[0], evidence, now_ms - 600_000)
    }

    /// With a full set of votes, for which a small gang has to vote twice.
    pub fn certify(&self, evidence: Evidence, roster_version: u32, now_ms: u64) -> Entry {
        let filing = self.backdate(evidence, now_ms);
        let vote = |key| filing.vote(&self.network, key, roster_version, HARSH, 0).vote;
        let votes: Vec<_> = self.keys.iter().take(Jury::MAX_VOTES).map(vote).collect();
        let votes = votes.into_iter().cycle().take(Jury::MAX_VOTES).collect();
        let certificate = Some(filing.certified_by(roster_version, HARSH, votes));
        Entry { evidence: filing.evidence, certificate }
    }
}
