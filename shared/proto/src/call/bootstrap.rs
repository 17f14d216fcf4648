//! A client's first steps: from the address of any node to the overlay's roster.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Answer, Caller, Directory, Failure, Machine, Overlay, Peer, RosterDownload};
use crate::lagrix::{Credential, SuperNodes};
use crate::routing::RoutingConfig;
use crate::wire::{Contact, Outbox, Pong, Reason, Reply, Request};
use crate::{Eid, Membership, Now};

/// A node through which to enter the overlay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entrance {
    pub address: SocketAddr,
    /// The key that the node must prove.
    pub eid: Option<Eid>,
    /// The key that must have signed its roster.
    pub admin: Option<Eid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BootstrapError {
    #[error("unavailable: no answer from {0}")]
    Silent(SocketAddr),
    #[error("{0}: {1}")]
    Failed(SocketAddr, Failure),
    #[error("the roster at {address} is signed by {found}, not by the trusted admin {trusted}")]
    Untrusted { address: SocketAddr, found: Eid, trusted: Eid },
    #[error("the overlay at {address} is open, so the trusted admin {trusted} has no say in it")]
    Open { address: SocketAddr, trusted: Eid },
    #[error("the node at {0} is no super-node: its overlay does not admit by a registry")]
    NoRegistry(SocketAddr),
}

#[derive(Debug)]
enum Step {
    Ping(Entrance),
    Credential(Entrance, Pong),
    Download(Entrance, Pong, RosterDownload),
}

/// Tries all entrances at once, so that a dead node or an unrouted address family costs nothing.
pub struct Bootstrap {
    caller: Caller<Step>,
    timeout: Duration,
    deadline: Duration,
    unsettled: usize,
    /// The caller came with a registry of its own to check nodes against.
    asks_the_chain: bool,
    answerers: Vec<Contact>,
    outcome: Option<Result<(Membership, Entrance, Pong), BootstrapError>>,
}

impl Bootstrap {
    /// `timeout` bounds these steps, and later each operation.
    ///
    /// # Panics
    /// If there are no `entrances`.
    pub fn new(now: Now, caller: Caller<()>, entrances: &[Entrance], timeout: Duration) -> Self {
        assert!(!entrances.is_empty());
        let mut caller = caller.retag();
        for &entrance in entrances {
            caller.call(
                now,
                Peer::open(entrance.address),
                Request::Ping,
                timeout,
                Step::Ping(entrance),
            );
        }
        let (deadline, unsettled) = (now.uptime + timeout, entrances.len());
        let (asks_the_chain, answerers) = (caller.super_nodes().is_some(), Vec::new());
        Self { caller, timeout, deadline, unsettled, asks_the_chain, answerers, outcome: None }
    }

    pub fn is_finished(&self) -> bool {
        self.unsettled == 0 || matches!(self.outcome, Some(Ok(_)))
    }

    /// The directory, the entrance that gave its roster, and the node that answered there.
    ///
    /// # Panics
    /// Unless [`Bootstrap::is_finished`].
    pub fn finish(mut self) -> Result<(Directory, Entrance, Contact), BootstrapError> {
        let (membership, entrance, pong) = self.outcome.expect("the bootstrap has finished")?;
        if pong.has_wallet {
            self.caller.prefer_voucher(Peer::ticketed(pong.eid, entrance.address));
        } else {
            self.caller.remove_gate();
        }
        let overlay = Overlay::new(self.caller, membership, RoutingConfig::default());
        let node =
            Contact { eid: pong.eid, address: entrance.address, generation: pong.generation };
        Ok((Directory::new(overlay, &self.answerers, self.timeout, pong.work_bits), entrance, node))
    }

    fn download(&mut self, now: Now, entrance: Entrance, pong: Pong, download: RosterDownload) {
        let (peer, request) = (Peer::ticketed(pong.eid, entrance.address), download.next_request());
        let timeout = self.deadline.saturating_sub(now.uptime);
        self.caller.call(now, peer, request, timeout, Step::Download(entrance, pong, download));
    }

    /// A client without a chain of its own takes the word of the nodes that it was told to enter by.
    fn trust(&mut self, now: Now, entrance: Entrance, pong: Pong, reply: &Reply<Vec<u8>>) -> bool {
        let network = self.caller.network().clone();
        let Reply::Credential(bytes) = reply else { return false };
        let Ok(credential) = Credential::parse(bytes) else { return false };
        if credential.node_id() != pong.eid || !credential.is_authentic(&network) {
            return false;
        }
        self.caller.admit_by(SuperNodes::new(network, credential.registry, None));
        let book = self.caller.super_nodes().filter(|it| it.registry() == credential.registry);
        let Some(book) = book else { return false };
        book.admit(credential);
        self.caller.add_voucher(Peer::ticketed(pong.eid, entrance.address));
        self.download(now, entrance, pong, RosterDownload::default());
        true
    }

    fn step(&mut self, now: Now, step: Step, answer: Answer) -> Result<(), BootstrapError> {
        let (Step::Ping(entrance) | Step::Credential(entrance, _) | Step::Download(entrance, ..)) =
            step;
        let address = entrance.address;
        let failed = |failure| match failure {
            Failure::Silent => BootstrapError::Silent(address),
            failure => BootstrapError::Failed(address, failure),
        };
        match step {
            Step::Ping(_) => {
                let Reply::Pong(pong) = answer.map_err(failed)? else {
                    return Err(failed(Failure::Invalid));
                };
                if entrance.eid.is_some_and(|eid| eid != pong.eid) {
                    return Err(failed(Failure::Refused(Reason::HandshakeFailed.into())));
                }
                self.answerers.push(Contact {
                    eid: pong.eid,
                    address,
                    generation: pong.generation,
                });
                match (pong.has_wallet, entrance.admin) {
                    (true, Some(trusted)) => return Err(BootstrapError::Open { address, trusted }),
                    (false, _) if self.asks_the_chain => {
                        return Err(BootstrapError::NoRegistry(address));
                    }
                    (true, None) if !self.asks_the_chain => {
                        let (peer, step) = (Peer::open(address), Step::Credential(entrance, pong));
                        let timeout = self.deadline.saturating_sub(now.uptime);
                        self.caller.call(now, peer, Request::GetCredential, timeout, step);
                    }
                    _ => self.download(now, entrance, pong, RosterDownload::default()),
                }
            }
            Step::Credential(_, pong) => {
                if !self.trust(now, entrance, pong, &answer.map_err(failed)?) {
                    return Err(failed(Failure::Stranger));
                }
            }
            Step::Download(..) if answer == Err(Failure::Refused(Reason::NotMember.into())) => {
                return Err(failed(Failure::Stranger));
            }
            Step::Download(_, pong, _)
                if let Err(Failure::Refused(refusal)) = answer
                    && refusal.reason == Reason::NoRoster =>
            {
                if let Some(trusted) = entrance.admin {
                    return Err(BootstrapError::Open { address, trusted });
                }
                let key_bits = refusal.detail.try_into().unwrap_or(u8::MAX);
                let book = self.caller.super_nodes().filter(|_| pong.has_wallet).cloned();
                let membership = book.map_or(Membership::Open { key_bits }, Membership::Evm);
                self.outcome = Some(Ok((membership, entrance, pong)));
            }
            Step::Download(_, pong, mut download) => {
                match download.absorb(answer, self.caller.network()).map_err(failed)? {
                    None => self.download(now, entrance, pong, download),
                    Some(roster) => {
                        let found = roster.admin();
                        if let Some(trusted) = entrance.admin.filter(|admin| *admin != found) {
                            return Err(BootstrapError::Untrusted { address, found, trusted });
                        }
                        self.outcome =
                            Some(Ok((Membership::Roster(Arc::new(roster)), entrance, pong)));
                    }
                }
            }
        }
        Ok(())
    }
}

impl Machine for Bootstrap {
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        self.caller.receive(now, from, datagram);
    }

    fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        while !self.is_finished()
            && let Some((step, answer)) = self.caller.poll()
        {
            if let Err(error) = self.step(now, step, answer) {
                self.unsettled -= 1;
                // Any other error says more than silence does.
                if matches!(self.outcome, None | Some(Err(BootstrapError::Silent(_)))) {
                    self.outcome = Some(Err(error));
                }
            }
        }
        self.caller.advance(now, outbox);
    }

    fn deadline(&self) -> Option<Duration> {
        self.caller.deadline()
    }
}
