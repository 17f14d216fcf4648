//! The configured peers: when each is dialled, and what a new config does to them.

use std::time::Duration;

use foldhash::HashSet;
use iacp_proto::Now;

use super::status::Counts;
use super::{Action, Gateway, Keys, LinkId};
use crate::config::{Config, MAX_PEERS, PeerConfig};
use crate::directory::PeerId;
use crate::jws::SigningKey;
use crate::message::Code;
use crate::pace::{self, Bucket};
use crate::session::End;

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// More than what TCP can hold back for a while and then deliver at once.
pub(super) const MESSAGE_BURST: Duration = Duration::from_secs(10);

pub(super) struct Peer {
    pub config: PeerConfig,
    /// Our own connection, until its OPEN has come.
    pub dial: Option<LinkId>,
    /// The connection in OpenConfirm or Established.
    pub session: Option<LinkId>,
    /// The ConnectRetry timer. It always runs, and matters when there is no connection.
    pub retry_at: Duration,
    /// After it has broken a limit, its own connections are refused too.
    pub barred_until: Duration,
    /// Dials since a session last lasted.
    pub attempts: usize,
    pub messages: Bucket,
    pub has_ever_synced: bool,
    pub last_error: Option<String>,
    pub counts: Counts,
}

impl Gateway {
    pub(super) fn peer_mut(&mut self, peer: PeerId) -> &mut Peer {
        self.peers.get_mut(&peer).expect("a peer's links and merges end before it does")
    }

    pub(super) fn peer_named(&self, id: &str) -> Option<PeerId> {
        self.peers.iter().find(|(_, peer)| *peer.config.gateway_id == *id).map(|(&peer, _)| peer)
    }

    pub(super) fn dial(&mut self, now: Now) {
        let is_due =
            |peer: &Peer| peer.dial.or(peer.session).is_none() && peer.retry_at <= now.uptime;
        let due = self.peers.iter().filter(|(_, peer)| !self.is_stopping && is_due(peer));
        let due = due.filter_map(|(&id, peer)| Some((id, peer.config.address.clone()?)));
        for (id, address) in Vec::from_iter(due) {
            let link = self.open_link(now, Some(id), None);
            let peer = self.peer_mut(id);
            let (attempt, name) = (peer.attempts, peer.config.gateway_id.clone());
            (peer.dial, peer.attempts) = (Some(link), attempt + 1);
            self.actions.push_back(Action::Dial { link, peer: name, address, attempt });
        }
    }

    /// Sets the ConnectRetry timer after a connection's end (5.4, 5.7).
    pub(super) fn back_off(&mut self, now: Now, id: PeerId, end: &End) {
        let Config { connect_retry, backoff, error_backoff, .. } = self.config;
        let doublings = self.peers[&id].attempts.saturating_sub(1).min(16);
        let soon = pace::jitter((FIRST_RETRY * (1 << doublings)).min(connect_retry), &mut self.rng);
        let pause = match end {
            End::Lost(_) | End::Collision => soon,
            End::Sent(it) if it.code == Code::HOLD_TIME_EXPIRED => Duration::ZERO,
            End::Sent(it) if it.code == Code::ADMINISTRATIVE_SHUTDOWN => soon,
            // These need an operator, who may be the peer's and cannot tell us.
            End::Received(it) if !matches!(it.code.0, 3..=5) => error_backoff + soon,
            End::Sent(_) | End::Received(_) => backoff + soon,
        };
        let peer = self.peer_mut(id);
        peer.retry_at = peer.retry_at.max(now.uptime + pause);
    }

    /// Takes new peers, origins and limits, and a new `key` if the certificate's has changed.
    /// A session is reset only if its policy or that key is new, and the full sync does the rest.
    pub fn reconfigure(&mut self, now: Now, config: Config, key: Option<SigningKey>, keys: Keys) {
        for id in Vec::from_iter(self.peers.keys().copied()) {
            let old = self.peers[&id].config.clone();
            let new = config.peer.iter().find(|new| new.gateway_id == old.gateway_id);
            let has_same_policy = new.is_some_and(|new| {
                (&new.export, &new.import, &new.relay) == (&old.export, &old.import, &old.relay)
            });
            if key.is_some() || !has_same_policy {
                let peer = &self.peers[&id];
                for link in [peer.dial, peer.session].into_iter().flatten() {
                    self.close(
                        now,
                        link,
                        Code::ADMINISTRATIVE_SHUTDOWN.because("a new config").into(),
                    );
                }
            }
            if let Some(new) = new {
                let peer = self.peer_mut(id);
                (peer.config, peer.attempts) = (new.clone(), 0);
                (peer.retry_at, peer.barred_until) = (now.uptime, now.uptime);
            } else {
                self.merges.retain(|merge| merge.peer != id);
                self.directory.retain_from(id, |_| true, &HashSet::default());
                self.peers.remove(&id);
            }
        }
        let mut free = 0..MAX_PEERS;
        for new in &config.peer {
            if self.peer_named(&new.gateway_id).is_none() {
                let id = free.find(|id| !self.peers.contains_key(id)).expect("it was validated");
                self.peers.insert(id, Peer::new(new.clone(), config.message_rate));
            }
        }
        if let Some(key) = key {
            self.origin.rekey(key);
            // Under the new certificate they would be forgeries. The full sync does their work.
            self.directory.bury_withdrawals(&config.gateway_id);
        }
        if config.internal_domains != self.config.internal_domains {
            self.origin.sign_anew();
        }
        self.handshakes.set_rate(config.handshake_rate);
        self.peers.values_mut().for_each(|peer| peer.messages.set_rate(config.message_rate));
        let feeds = self.links.values_mut().filter_map(|link| link.feed.as_mut());
        feeds.for_each(|feed| feed.set_message_rate(config.message_rate));
        self.drop_distrusted(&keys);
        (self.config, self.keys) = (config, keys);
    }

    /// Drops what was relayed from each origin of whose keys none is among the `new`.
    fn drop_distrusted(&mut self, new: &Keys) {
        let is_distrusted = |origin: &str| {
            let new = new.get(origin).map_or(&[][..], Vec::as_slice);
            self.keys.get(origin).is_some_and(|old| !old.iter().any(|key| new.contains(key)))
        };
        for (&id, peer) in &self.peers {
            let origins = |it: &str| it != &*peer.config.gateway_id && is_distrusted(it);
            self.directory.retain_from(id, origins, &HashSet::default());
        }
    }
}

impl Peer {
    fn new(config: PeerConfig, message_rate: u32) -> Self {
        Self {
            config,
            dial: None,
            session: None,
            retry_at: Duration::ZERO,
            barred_until: Duration::ZERO,
            attempts: 0,
            messages: Bucket::new(message_rate, MESSAGE_BURST),
            has_ever_synced: false,
            last_error: None,
            counts: Counts::default(),
        }
    }
}
