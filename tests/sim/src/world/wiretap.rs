//! Hears each vote on a claim as it first leaves a node. One that fills several datagrams is missed.

use std::collections::BTreeSet;

use iacp_control::Note;
use iacp_proto::Eid;
use iacp_proto::names::{ClaimVote, Message};
use iacp_proto::signature::Signature;
use iacp_proto::wire::{Items, Kind, MessageType, Reader, Request};

use super::{Node, primitives};

#[derive(Clone, Debug)]
pub struct Overheard {
    pub message: Message,
    pub quorum: Vec<Eid>,
    /// What its sender had on disk for the label at that moment.
    pub saved: Vec<Message>,
}

#[derive(Default)]
pub struct Wiretap {
    pub heard: Vec<Overheard>,
    known: BTreeSet<Signature>,
}

impl Wiretap {
    pub(super) fn listen(&mut self, sender: &Node, datagram: &[u8]) -> Option<()> {
        (datagram[1] == MessageType::Deliberate as u8).then_some(())?;
        let (header, body) = primitives::read(datagram)?;
        let Request::<&[u8]>::Deliberate(bytes) =
            Request::parse(header.message_type, &body).ok()?
        else {
            return None;
        };
        let message = Message::parse(bytes).ok().filter(|it| self.known.insert(it.signature))?;
        let ClaimVote { registry, roster_version, .. } = message.vote;
        let quorum = ClaimVote::quorum(sender.view()?.roster_from(roster_version)?, &registry);
        let note = sender.disk.note(&Note::Votes(registry)).unwrap_or_default();
        let list = Items::read(&mut Reader::new(note)).unwrap_or(Items::EMPTY);
        let saved = list.of_kind(Kind::Name).flat_map(Message::parse).collect();
        self.heard.push(Overheard { message, quorum, saved });
        Some(())
    }
}
