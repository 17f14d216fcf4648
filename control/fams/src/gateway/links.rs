//! Connections: which are let in, which survives a collision (5.6), and how each ends.

use std::net::IpAddr;
use std::time::Duration;

use iacp_proto::Now;

use super::export::Feed;
use super::import::Stage;
use super::peers::MESSAGE_BURST;
use super::{Action, Count, Gateway, LinkId};
use crate::directory::PeerId;
use crate::jws::PublicKey;
use crate::message::{Code, Message};
use crate::pace::Bucket;
use crate::session::{End, Event, Session, State};

/// Of incoming connections that have not yet said who they are.
const MAX_STRANGERS: usize = 256;
const MAX_STRANGERS_OF_ADDRESS: usize = 32;

/// What a TLS handshake has proved.
#[derive(Clone)]
pub struct Credentials {
    /// The certificate's names, less those of peers for which it is not trusted.
    pub ids: Vec<String>,
    pub key: PublicKey,
}

pub(super) struct Link {
    pub session: Session,
    /// Known from the start if we dialled, else from the OPEN.
    pub peer: Option<PeerId>,
    /// Set if the peer dialled.
    caller: Option<IpAddr>,
    pub key: Option<PublicKey>,
    /// Part of a message, or what waits for a merge.
    inbox: Vec<u8>,
    /// `None` once the peer's full sync is complete.
    pub stage: Option<Stage>,
    /// Of further full syncs. Even an empty one costs a walk over the peer's records.
    pub resyncs: Bucket,
    /// `None` until ours has begun.
    pub feed: Option<Feed>,
    pub bad_signatures: u32,
    pub opened_at: Duration,
}

impl Gateway {
    /// Whether to take an incoming connection (9.5).
    pub fn accept(&mut self, now: Now, from: IpAddr) -> Option<LinkId> {
        let strangers = self.links.values().filter(|link| link.peer.is_none());
        let has_room = strangers.clone().count() < MAX_STRANGERS
            && strangers.filter(|link| link.caller == Some(from)).count()
                < MAX_STRANGERS_OF_ADDRESS;
        let is_taken = has_room && !self.is_stopping && self.handshakes.take(now.uptime);
        self.refused_connections += u64::from(!is_taken);
        is_taken.then(|| self.open_link(now, None, Some(from)))
    }

    pub(super) fn open_link(
        &mut self,
        now: Now,
        peer: Option<PeerId>,
        caller: Option<IpAddr>,
    ) -> LinkId {
        let link = Link {
            session: Session::new(now.uptime, &self.config),
            peer,
            caller,
            key: None,
            inbox: Vec::new(),
            stage: Some(Stage::default()),
            resyncs: Bucket::new(1, MESSAGE_BURST),
            feed: None,
            bad_signatures: 0,
            opened_at: now.uptime,
        };
        self.next_link += 1;
        self.links.insert(self.next_link, Box::new(link));
        self.next_link
    }

    /// The TLS handshake is complete.
    pub fn secured(&mut self, now: Now, id: LinkId, Credentials { ids, key }: Credentials) {
        self.with_link(now, id, |gateway, link| {
            link.key = Some(key);
            link.session.handle(now.uptime, &gateway.config, Event::TlsEstablished(ids))
        });
    }

    /// Ends the session unless `ids`, which its certificate proves under a new config, has its peer.
    pub fn recertify(&mut self, now: Now, id: LinkId, ids: &[String]) {
        self.with_link(now, id, |gateway, link| {
            let peer = link.peer.map(|peer| &*gateway.peers[&peer].config.gateway_id);
            if peer.is_some_and(|peer| ids.iter().any(|id| id == peer)) {
                return Ok(());
            }
            Err(Code::ADMINISTRATIVE_SHUTDOWN.because("the certificate is trusted no more").into())
        });
    }

    /// The connection has failed or ended.
    pub fn lost(&mut self, now: Now, id: LinkId, cause: String) {
        self.close(now, id, End::Lost(cause));
    }

    /// While this is false the driver must leave the connection's bytes with TCP.
    pub fn wants_input(&self, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| !self.is_merging(link))
    }

    fn is_merging(&self, link: &Link) -> bool {
        link.session.state >= State::OpenConfirm
            && self.merges.iter().any(|it| Some(it.peer) == link.peer)
    }

    pub fn receive(&mut self, now: Now, id: LinkId, bytes: &[u8]) {
        self.with_link(now, id, |gateway, link| {
            let mut inbox = std::mem::take(&mut link.inbox);
            inbox.extend_from_slice(bytes);
            let mut rest = &inbox[..];
            while !gateway.is_merging(link)
                && let Some(message) = Message::take(&mut rest)?
            {
                gateway.handle(now, id, link, &message)?;
            }
            inbox.drain(..inbox.len() - rest.len());
            link.inbox = inbox;
            Ok(())
        });
    }

    fn handle(
        &mut self,
        now: Now,
        id: LinkId,
        link: &mut Link,
        message: &Message<'_>,
    ) -> Result<(), End> {
        let before = link.session.state;
        link.session.handle(now.uptime, &self.config, Event::Received(message))?;
        if let Message::Open { gateway_id, .. } = message {
            return self.admit(now, id, link, gateway_id);
        }
        let id = link.peer.expect("only an OPEN passes before the peer is known");
        let peer = self.peer_mut(id);
        peer.counts.add(Count::Messages);
        if before != State::Established {
            peer.counts.add(Count::Sessions);
            tracing::info!(
                "federation: the session with {} is established",
                peer.config.gateway_id
            );
        }
        if !peer.messages.take(now.uptime) {
            let reason = format!("more than {} messages a second", self.config.message_rate);
            return Err(self.bar(now, id, reason));
        }
        match *message {
            Message::FullSync { more, records } => self.full_sync(now, id, link, records, more),
            Message::Update(record) => self.update(now, id, link, record),
            _ => Ok(()),
        }
    }

    /// The OPEN is valid and the certificate is `name`'s.
    fn admit(&mut self, now: Now, id: LinkId, link: &mut Link, name: &str) -> Result<(), End> {
        let named = self.peer_named(name);
        if link.peer.is_some() && link.peer != named {
            return Err(Code::CERTIFICATE_MISMATCH
                .because(format!("{name} was not dialled"))
                .into());
        }
        let Some(peer) = named else {
            return Err(Code::IMPORT_POLICY.because(format!("{name} is not a peer here")).into());
        };
        if now.uptime < self.peers[&peer].barred_until {
            return Err(Code::IMPORT_POLICY
                .because(format!("{name} has just broken a limit"))
                .into());
        }
        link.peer = Some(peer);
        // 5.6. Of two from the same side, the older is what a restart has left behind.
        if let Some(other) = self.peers[&peer].session {
            let rival = self.links.get_mut(&other).expect("a session has a link");
            let is_ours = link.caller.is_none();
            let is_from_larger = is_ours == (*self.config.gateway_id > *name);
            if rival.caller.is_none() != is_ours && !is_from_larger {
                rival.session.probe(now.uptime);
                return Err(End::Collision);
            }
            self.close(now, other, End::Collision);
        }
        let peer = self.peer_mut(peer);
        peer.dial.take_if(|dial| *dial == id);
        (peer.session, peer.retry_at) = (Some(id), now.uptime);
        Ok(())
    }

    /// For a peer that has broken a limit.
    pub(super) fn bar(&mut self, now: Now, peer: PeerId, reason: String) -> End {
        self.peer_mut(peer).barred_until = now.uptime + self.config.backoff;
        Code::IMPORT_POLICY.because(reason).into()
    }

    pub(super) fn tend_links(&mut self, now: Now) {
        let is_all_signed = self.origin.is_settled();
        let mut ends = Vec::new();
        for (&id, link) in &mut self.links {
            let owes_records = link.session.state == State::Established
                && !(is_all_signed && link.feed.as_ref().is_some_and(Feed::is_empty));
            if let Err(end) = link.session.handle(now.uptime, &self.config, Event::Tick) {
                ends.push((id, end));
            } else if self.is_stopping && !owes_records {
                ends.push((id, Code::ADMINISTRATIVE_SHUTDOWN.because("the gateway stops").into()));
            }
        }
        ends.into_iter().for_each(|(id, end)| self.close(now, id, end));
    }

    pub(super) fn close(&mut self, now: Now, id: LinkId, end: End) {
        self.with_link(now, id, |_, _| Err(end));
    }

    /// Lends the link to `act`, and ends it if that fails. What it had staged goes with it (5.4).
    fn with_link(
        &mut self,
        now: Now,
        id: LinkId,
        act: impl FnOnce(&mut Self, &mut Link) -> Result<(), End>,
    ) {
        let Some(mut link) = self.links.remove(&id) else { return };
        let Err(end) = act(self, &mut link) else {
            self.links.insert(id, link);
            return;
        };
        let mut farewell = std::mem::take(&mut link.session.unsent);
        if let End::Sent(notification) = &end
            && link.session.state >= State::OpenSent
        {
            Message::Notification(notification.clone()).write(&mut farewell);
        }
        self.actions.push_back(Action::Close { link: id, farewell });
        match (link.peer, link.caller) {
            (Some(peer), _) => self.part(now, peer, id, now.uptime - link.opened_at, &end),
            (None, caller) => {
                self.refused_connections += 1;
                self.last_stranger = caller.map(|caller| format!("{caller}: {end}"));
            }
        }
    }

    fn part(&mut self, now: Now, id: PeerId, link: LinkId, age: Duration, end: &End) {
        let has_lasted = age > self.config.connect_retry;
        let peer = self.peer_mut(id);
        peer.dial.take_if(|dial| *dial == link);
        if peer.session.take_if(|session| *session == link).is_some() && has_lasted {
            peer.attempts = 0;
        }
        // Beside a live session, this was the spare connection of a collision.
        if peer.session.is_some() {
            return;
        }
        let error = Some(end.to_string());
        if !matches!(end, End::Collision) && peer.last_error != error {
            tracing::warn!("federation: {}: {end}", peer.config.gateway_id);
            peer.last_error = error;
        }
        self.back_off(now, id, end);
    }
}
