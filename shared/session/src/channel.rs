//! One end of an open session: its keys, its sequence numbers and its replay window.

use std::fmt;
use std::net::SocketAddr;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use iacp_proto::Eid;
use iacp_proto::ticket::{ReplayWindow, nonce_of};
use iacp_proto::wire::{Malformed, Outbox, PART_BYTES, Part, Path, Reader, TAG_BYTES};
use zeroize::Zeroizing;

use crate::stream::Field;
use crate::{Data, FrameType, Header, SessionId};

/// The sequence numbers that a host keeps when it hands a session on, in case the move fails.
const KEPT_SEQUENCES: u64 = 1 << 32;

/// It keeps bare keys and expands them for each frame: expanded, the two would take over a
/// kilobyte, and miss the cache a dozen times.
pub struct Channel {
    pub id: SessionId,
    pub flags: u8,
    network: [u8; 4],
    send_key: Zeroizing<[u8; 32]>,
    receive_key: Zeroizing<[u8; 32]>,
    /// This end alone may seal with `next..limit`.
    next: u64,
    limit: u64,
    window: ReplayWindow,
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.id).finish()
    }
}

impl Channel {
    /// `neg` is the header of the NEG that made the keys.
    pub(crate) fn new(neg: &Header, send_key: [u8; 32], receive_key: [u8; 32]) -> Self {
        Self {
            id: neg.id,
            flags: neg.flags,
            network: neg.network,
            send_key: send_key.into(),
            receive_key: receive_key.into(),
            next: 1,
            limit: u64::MAX,
            window: ReplayWindow::closed_at(0),
        }
    }

    /// Ask before [`Channel::open`].
    #[inline]
    pub fn is_fresh(&self, header: &Header) -> bool {
        self.window.is_fresh(header.sequence)
    }

    /// Decrypts in place and gives the body, if the frame is fresh and authentic. Only then does
    /// the window move.
    #[inline]
    pub fn open<'a>(&mut self, header: &Header, datagram: &'a mut [u8]) -> Option<&'a [u8]> {
        if !self.is_fresh(header) {
            return None;
        }
        let (associated, sealed) = datagram.split_at_mut_checked(Header::BYTES)?;
        let (body, tag) = sealed.split_last_chunk_mut::<TAG_BYTES>()?;
        Aes256Gcm::new((&*self.receive_key).into())
            .decrypt_inout_detached(
                &nonce_of(header.sequence).into(),
                associated,
                (&mut *body).into(),
                (&*tag).into(),
            )
            .ok()?;
        self.window.mark(header.sequence);
        Some(body)
    }

    /// Gives `false`, and sends nothing, once the sequence numbers have run out.
    pub fn send(
        &mut self,
        path: Path,
        frame_type: FrameType,
        body: &[u8],
        outbox: &mut Outbox,
    ) -> bool {
        self.seal(path, frame_type, &[body], outbox)
    }

    /// [`Channel::send`] for a message, in as many frames as it takes.
    #[inline]
    pub fn send_data(&mut self, path: Path, data: Data<'_>, outbox: &mut Outbox) -> bool {
        let length = (data.envelope().len() as u16).to_be_bytes();
        self.seal(path, FrameType::Data, &[&length, data.envelope(), data.payload()], outbox)
    }

    fn seal<const N: usize>(
        &mut self,
        path: Path,
        frame_type: FrameType,
        body: &[&[u8]; N],
        outbox: &mut Outbox,
    ) -> bool {
        let mut pieces = *body;
        let last = (pieces.iter().map(|piece| piece.len()).sum::<usize>().saturating_sub(1)
            / PART_BYTES) as u8;
        if self.limit - self.next <= last.into() {
            return false;
        }
        let cipher = Aes256Gcm::new((&*self.send_key).into());
        for index in 0..=last {
            let Self { id, flags, network, next: sequence, .. } = *self;
            let header =
                Header { frame_type, flags, part: Part { index, last }, network, id, sequence }
                    .to_bytes();
            self.next += 1;
            outbox.push_with(path, |out| {
                out.extend_from_slice(&header);
                let start = out.len();
                for piece in &mut pieces {
                    let (taken, rest) =
                        piece.split_at(piece.len().min(start + PART_BYTES - out.len()));
                    out.extend_from_slice(taken);
                    *piece = rest;
                }
                let tag = cipher.encrypt_inout_detached(
                    &nonce_of(sequence).into(),
                    &header,
                    (&mut out[start..]).into(),
                );
                out.extend_from_slice(&tag.expect("a datagram always seals"));
            });
        }
        true
    }

    /// The same session for another host. The two share out the unused sequence numbers, so none
    /// is used twice however often, and with whatever success, a session is handed on.
    #[must_use]
    pub fn split_off(&mut self) -> Self {
        let border = self.next + KEPT_SEQUENCES.min((self.limit - self.next) / 2);
        Self {
            send_key: self.send_key.clone(),
            receive_key: self.receive_key.clone(),
            next: border,
            limit: std::mem::replace(&mut self.limit, border),
            window: ReplayWindow::closed_at(self.window.highest()),
            ..*self
        }
    }
}

/// A session as it passes between threads and between hosts. It holds the keys.
#[derive(Debug)]
pub struct Portable {
    pub agent: Eid,
    pub caller: Eid,
    /// Whom the caller asked for: the agent, or the revoked key that it has succeeded.
    pub addressed: Eid,
    /// The caller's last proven address.
    pub address: SocketAddr,
    pub channel: Channel,
}

impl Field<'_> for Portable {
    fn put(&self, out: &mut Vec<u8>) {
        let Self { agent, caller, addressed, address, channel: it } = self;
        [agent, caller, addressed].iter().for_each(|eid| eid.put(out));
        address.put(out);
        it.flags.put(out);
        out.extend_from_slice(&it.network);
        out.extend_from_slice(&*it.send_key);
        out.extend_from_slice(&*it.receive_key);
        [it.id.caller, it.id.host, it.next, it.limit, it.window.highest()]
            .iter()
            .for_each(|number| number.put(out));
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (agent, caller, addressed) = (reader.eid()?, reader.eid()?, reader.eid()?);
        let address = reader.address()?;
        let channel = Channel {
            flags: reader.u8()?,
            network: reader.array()?,
            send_key: reader.array()?.into(),
            receive_key: reader.array()?.into(),
            id: SessionId { caller: reader.u64()?, host: reader.u64()? },
            next: reader.u64()?,
            limit: reader.u64()?,
            window: ReplayWindow::closed_at(reader.u64()?),
        };
        (channel.next <= channel.limit)
            .then_some(Self { agent, caller, addressed, address, channel })
            .ok_or(Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends() -> (Channel, Channel) {
        let neg = Header::open(FrameType::Neg, [1; 4], SessionId { caller: 2, host: 3 });
        (Channel::new(&neg, [4; 32], [5; 32]), Channel::new(&neg, [5; 32], [4; 32]))
    }

    fn ack(channel: &mut Channel) -> Option<(Header, Vec<u8>)> {
        let (mut outbox, path) = (Outbox::default(), Path::to(([127, 0, 0, 1], 1).into()));
        channel.send(path, FrameType::Ack, &[], &mut outbox);
        let bytes = outbox.transmits().next()?.bytes;
        Some((Header::parse(bytes).unwrap(), bytes.to_vec()))
    }

    #[test]
    fn no_two_copies_of_a_session_share_a_sequence_number() {
        let mut copies = vec![ends().0];
        for round in 0..300_usize {
            // Mostly the oldest again, as when moves keep failing, until it has nothing left.
            let giver = if round % 3 == 0 { round * 7 % copies.len() } else { 0 };
            let copy = copies[giver].split_off();
            copies.push(copy);
        }
        let mut ranges: Vec<_> = copies.iter().map(|copy| (copy.next, copy.limit)).collect();
        ranges.sort_unstable();
        assert!(ranges.windows(2).all(|pair| pair[0].1 <= pair[1].0));
        assert!(ack(&mut copies[0]).is_none(), "one that has run out sends nothing");
    }

    #[test]
    fn a_moved_session_takes_nothing_that_the_old_host_could_have_seen() {
        let (mut caller, mut old) = ends();
        let mut frames: Vec<_> = (0..200).map(|_| ack(&mut caller).unwrap()).collect();
        let (header, bytes) = &mut frames[99].clone();
        assert!(old.open(header, bytes).is_some());
        let mut new = old.split_off();
        let taken = frames.iter_mut().map(|(header, bytes)| new.open(header, bytes).is_some());
        assert!(taken.eq((0..200).map(|index| index > 99)));
        let (header, mut bytes) = ack(&mut new).unwrap();
        assert!(caller.open(&header, &mut bytes).is_some());
    }
}
