//! The signed list of an overlay's nodes. It alone decides which nodes hold a key.

mod amendment;

use std::net::SocketAddr;
use std::sync::Arc;

pub use self::amendment::{Amendment, Change};
use crate::signature::Claim;
use crate::wire::{Malformed, Reader, encode_address};
use crate::{DEFAULT_REPLICAS, Eid, Identity, Key, Network, Placement};

const FORMAT: u8 = 1;
const PURPOSE: &str = "roster";

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Member {
    pub eid: Eid,
    /// Where to try first. A member with none, or one that has moved, is found by a lookup.
    pub addresses: Vec<SocketAddr>,
}

impl Member {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.eid.0);
        out.push(self.addresses.len() as u8);
        out.extend(self.addresses.iter().copied().flat_map(encode_address));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let eid = reader.eid()?;
        let addresses = (0..reader.u8()?).map(|_| reader.address());
        Ok(Self { eid, addresses: addresses.collect::<Result<_, _>>()? })
    }
}

/// A roster's content, before it is signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RosterDraft {
    pub version: u32,
    /// How many members hold each key, if there are that many.
    pub replicas: u8,
    pub members: Vec<Member>,
    /// If there are any: the only keys that may submit records. Theirs need no work stamp.
    pub publishers: Vec<Eid>,
}

/// A roster whose signature has been checked.
#[derive(Debug)]
pub struct Roster {
    admin: Eid,
    /// Members are in the order of their node ids, which is the order of `placement`.
    content: RosterDraft,
    placement: Arc<Placement>,
    bytes: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RosterError {
    #[error("the roster is cut short or malformed")]
    Malformed(#[from] Malformed),
    #[error("the roster has format {0}, and this program reads format {FORMAT}")]
    Format(u8),
    #[error("a roster needs from {} to {} {what}, not {count}", range.start(), range.end())]
    Count { what: &'static str, count: usize, range: std::ops::RangeInclusive<usize> },
    #[error("the roster lists {0} twice or out of order")]
    Order(Eid),
    #[error("the roster's signature is not valid for network \"{0}\"")]
    Signature(Network),
}

impl RosterDraft {
    /// Version 1, with the draft's replication factor and open to all publishers.
    pub fn new(members: Vec<Member>) -> Self {
        Self { version: 1, replicas: DEFAULT_REPLICAS, members, publishers: Vec::new() }
    }

    pub fn sign(self, admin: &Identity, network: &Network) -> Result<Roster, RosterError> {
        let mut bytes = self.encode(admin.eid())?;
        bytes.extend(admin.sign(&network.bind(PURPOSE, &bytes)));
        Roster::verify(&bytes, network)
    }

    /// All that is signed.
    fn encode(mut self, admin: Eid) -> Result<Vec<u8>, RosterError> {
        self.members.sort_by_cached_key(|member| member.eid.key());
        self.publishers.sort();
        self.check_counts()?;
        let mut bytes = vec![FORMAT];
        bytes.extend(admin.0);
        bytes.extend(self.version.to_be_bytes());
        bytes.push(self.replicas);
        bytes.extend((self.members.len() as u16).to_be_bytes());
        self.members.iter().for_each(|member| member.write(&mut bytes));
        bytes.extend((self.publishers.len() as u16).to_be_bytes());
        bytes.extend(self.publishers.iter().flat_map(|eid| eid.0));
        Ok(bytes)
    }

    fn check_counts(&self) -> Result<(), RosterError> {
        let addresses = self.members.iter().map(|m| m.addresses.len()).max().unwrap_or(0);
        let counts = [
            ("as its version", self.version as usize, 1..=u32::MAX as usize - 1),
            ("members", self.members.len(), 1..=Roster::MAX_MEMBERS),
            ("publishers", self.publishers.len(), 0..=Roster::MAX_PUBLISHERS),
            ("addresses for a member", addresses, 0..=Roster::MAX_ADDRESSES),
            ("replicas", self.replicas.into(), 1..=Roster::MAX_REPLICAS),
        ];
        match counts.into_iter().find(|(_, count, range)| !range.contains(count)) {
            Some((what, count, range)) => Err(RosterError::Count { what, count, range }),
            None => Ok(()),
        }
    }
}

impl Roster {
    pub const MAX_MEMBERS: usize = 16_384;
    pub const MAX_PUBLISHERS: usize = 1024;
    pub const MAX_ADDRESSES: usize = 4;
    pub const MAX_REPLICAS: usize = 20;
    /// Above the largest roster that the other limits allow.
    pub const MAX_BYTES: usize = 2 << 20;

    /// Parses `bytes` and checks them against the admin key that they name. Whether that key is
    /// the right one is for the caller to say.
    pub fn verify(bytes: &[u8], network: &Network) -> Result<Self, RosterError> {
        let (signed, signature) = bytes.split_last_chunk().ok_or(Malformed)?;
        let mut reader = Reader::new(signed);
        match reader.u8()? {
            FORMAT => {}
            other => return Err(RosterError::Format(other)),
        }
        let admin = reader.eid()?;
        let (version, replicas) = (reader.u32()?, reader.u8()?);
        let members = (0..reader.u16()?)
            .map(|_| Member::read(&mut reader))
            .collect::<Result<Vec<_>, Malformed>>()?;
        let publishers = (0..reader.u16()?).map(|_| reader.eid()).collect::<Result<Vec<_>, _>>()?;
        reader.finish()?;
        let content = RosterDraft { version, replicas, members, publishers };
        content.check_counts()?;

        let ids: Vec<_> = content.members.iter().map(|member| member.eid.key()).collect();
        if let Some(at) = ids.windows(2).position(|pair| pair[0] >= pair[1]) {
            return Err(RosterError::Order(content.members[at + 1].eid));
        }
        if let Some(pair) = content.publishers.windows(2).find(|pair| pair[0] >= pair[1]) {
            return Err(RosterError::Order(pair[1]));
        }
        let message = network.bind(PURPOSE, signed);
        if !(Claim { signer: admin, message, signature: *signature }).holds() {
            return Err(RosterError::Signature(network.clone()));
        }
        let nodes = ids.into_iter().zip(content.members.iter().map(|member| member.eid));
        let placement = Arc::new(Placement::new(nodes, replicas));
        Ok(Self { admin, content, placement, bytes: bytes.to_vec() })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn admin(&self) -> Eid {
        self.admin
    }

    pub fn version(&self) -> u32 {
        self.content.version
    }

    pub fn members(&self) -> &[Member] {
        &self.content.members
    }

    pub fn member(&self, eid: &Eid) -> Option<&Member> {
        self.placement.position(eid).map(|at| &self.content.members[at])
    }

    pub fn publishers(&self) -> &[Eid] {
        &self.content.publishers
    }

    pub fn lists_publisher(&self, submitter: Option<&Eid>) -> bool {
        submitter.is_some_and(|eid| self.content.publishers.binary_search(eid).is_ok())
    }

    pub fn placement(&self) -> &Arc<Placement> {
        &self.placement
    }

    /// n: how many members hold each key. It never shrinks because some are silent.
    pub fn replica_count(&self) -> usize {
        self.placement.replica_count()
    }

    /// q: how many of a key's replicas must answer.
    pub fn needed(&self) -> usize {
        self.placement.needed()
    }

    pub fn is_replica(&self, node: &Eid, key: &Key) -> bool {
        self.placement.is_replica(node, key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(size: u8) -> RosterDraft {
        let address = "[2001:db8::1]:4700".parse().unwrap();
        let member = |n| Member { eid: Eid([n; 32]), addresses: vec![address; usize::from(n % 3)] };
        RosterDraft::new((0..size).map(member).collect())
    }

    fn signed(draft: RosterDraft) -> Result<Roster, RosterError> {
        draft.sign(&Identity::from_seed([1; 32]), &Network::default())
    }

    #[test]
    fn thresholds_follow_the_roster_size() {
        let expected =
            [(1, 1, 1), (2, 2, 2), (3, 3, 2), (4, 4, 3), (6, 6, 4), (7, 7, 5), (30, 7, 5)];
        for (size, replicas, needed) in expected {
            let roster = signed(draft(size)).unwrap();
            assert_eq!((roster.replica_count(), roster.needed()), (replicas, needed));
            assert_eq!(roster.placement().replicas(&Key::of(b"key")).count(), replicas);
        }
    }

    #[test]
    fn every_byte_and_the_network_are_signed() {
        let roster = signed(RosterDraft { publishers: vec![Eid([9; 32])], ..draft(3) }).unwrap();
        for at in 0..roster.as_bytes().len() {
            let mut bytes = roster.as_bytes().to_vec();
            bytes[at] ^= 1;
            assert!(Roster::verify(&bytes, &Network::default()).is_err(), "byte {at}");
        }
        let staging: Network = "staging".parse().unwrap();
        let error = Roster::verify(roster.as_bytes(), &staging).unwrap_err();
        assert_eq!(error, RosterError::Signature(staging));
    }

    #[test]
    fn a_member_cannot_count_twice() {
        let mut draft = draft(3);
        draft.members.push(draft.members[1].clone());
        assert_eq!(signed(draft).unwrap_err(), RosterError::Order(Eid([1; 32])));
        assert!(matches!(signed(RosterDraft::new(vec![])), Err(RosterError::Count { .. })));
    }
}
