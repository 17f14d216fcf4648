//! The step from one roster version to the next. It fits a datagram, however long the roster is.

use super::{Member, Roster, RosterDraft, RosterError};
use crate::signature::Signature;
use crate::wire::{Malformed, Reader};
use crate::{Eid, Network};

/// All that one version may change, so that a key never loses more than one replica at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Adds a member, or replaces its addresses.
    SetMember(Member),
    RemoveMember(Eid),
    AddPublisher(Eid),
    RemovePublisher(Eid),
}

/// A change, with the admin's signature on the roster that results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amendment {
    pub version: u32,
    pub change: Change,
    signature: Signature,
}

impl Roster {
    /// The next version, still to be signed.
    pub fn changed(&self, change: &Change) -> RosterDraft {
        let mut draft = self.content.clone();
        draft.version = draft.version.saturating_add(1);
        match change {
            Change::SetMember(member) => {
                draft.members.retain(|other| other.eid != member.eid);
                draft.members.push(member.clone());
            }
            Change::RemoveMember(eid) => draft.members.retain(|member| member.eid != *eid),
            Change::AddPublisher(eid) => draft.publishers.push(*eid),
            Change::RemovePublisher(eid) => draft.publishers.retain(|publisher| publisher != eid),
        }
        draft
    }

    pub fn amended(&self, amendment: &Amendment, network: &Network) -> Result<Self, RosterError> {
        let mut bytes = self.changed(&amendment.change).encode(self.admin)?;
        bytes.extend(amendment.signature);
        Self::verify(&bytes, network)
    }

    /// The step from `previous` to this roster, if one step leads there.
    pub fn amendment_of(&self, previous: &Self) -> Option<Amendment> {
        let set = self.members().iter().find(|member| previous.member(&member.eid) != Some(member));
        let removed =
            || previous.members().iter().find(|member| self.member(&member.eid).is_none());
        let only_in = |a: &Self, b: &Self| {
            a.publishers().iter().copied().find(|eid| !b.lists_publisher(Some(eid)))
        };
        let change = (set.cloned().map(Change::SetMember))
            .or_else(|| Some(Change::RemoveMember(removed()?.eid)))
            .or_else(|| only_in(self, previous).map(Change::AddPublisher))
            .or_else(|| only_in(previous, self).map(Change::RemovePublisher))?;
        let (signed, signature) = self.bytes.split_last_chunk()?;
        let leads_here =
            previous.changed(&change).encode(previous.admin).is_ok_and(|bytes| bytes == signed);
        leads_here.then_some(Amendment { version: self.version(), change, signature: *signature })
    }
}

impl Amendment {
    /// Above a member with all its addresses.
    pub const MAX_BYTES: usize = 192;

    /// Whether `roster` is the one that this led to.
    pub fn made(&self, roster: &Roster) -> bool {
        roster.version() == self.version && roster.bytes.ends_with(&self.signature)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.version.to_be_bytes().to_vec();
        let mut put = |number: u8, eid: &Eid| out.extend([number].into_iter().chain(eid.0));
        match &self.change {
            Change::SetMember(member) => {
                out.push(1);
                member.write(&mut out);
            }
            Change::RemoveMember(eid) => put(2, eid),
            Change::AddPublisher(eid) => put(3, eid),
            Change::RemovePublisher(eid) => put(4, eid),
        }
        out.extend(self.signature);
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let version = reader.u32()?;
        let change = match reader.u8()? {
            1 => Change::SetMember(Member::read(&mut reader)?),
            2 => Change::RemoveMember(reader.eid()?),
            3 => Change::AddPublisher(reader.eid()?),
            4 => Change::RemovePublisher(reader.eid()?),
            _ => return Err(Malformed),
        };
        let signature = reader.array()?;
        reader.finish().map(|()| Self { version, change, signature })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Identity;

    #[test]
    fn each_change_travels_and_only_the_admin_can_make_one() {
        let (admin, network) = (Identity::from_seed([1; 32]), Network::default());
        let member = |n, addresses| Member {
            eid: Eid([n; 32]),
            addresses: vec!["[::1]:1".parse().unwrap(); addresses],
        };
        let draft = RosterDraft {
            publishers: vec![Eid([8; 32])],
            ..RosterDraft::new(vec![member(1, 1), member(2, 0)])
        };
        let first = draft.sign(&admin, &network).unwrap();
        let changes = [
            Change::SetMember(member(3, Roster::MAX_ADDRESSES)),
            Change::SetMember(member(2, 1)),
            Change::RemoveMember(Eid([1; 32])),
            Change::AddPublisher(Eid([7; 32])),
            Change::RemovePublisher(Eid([8; 32])),
        ];
        for change in changes {
            let next = first.changed(&change).sign(&admin, &network).unwrap();
            let bytes = next.amendment_of(&first).unwrap().encode();
            assert!(bytes.len() <= Amendment::MAX_BYTES);
            let amendment = Amendment::parse(&bytes).unwrap();
            assert_eq!(first.amended(&amendment, &network).unwrap().as_bytes(), next.as_bytes());
            let other = Amendment { change: Change::RemoveMember(Eid([2; 32])), ..amendment };
            assert!(first.amended(&other, &network).is_err());

            let mut two_changes = first.changed(&change);
            two_changes.members.push(member(9, 0));
            assert_eq!(two_changes.sign(&admin, &network).unwrap().amendment_of(&first), None);
            assert_eq!(
                first
                    .changed(&change)
                    .sign(&Identity::from_seed([2; 32]), &network)
                    .unwrap()
                    .amendment_of(&first),
                None
            );
        }
    }
}
