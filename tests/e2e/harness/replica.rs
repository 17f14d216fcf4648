//! Questions one node alone. The client library shows only what a quorum says.

use std::time::Duration;

use iacp_client::{Eid, Network, Record};
use iacp_proto::Now;
use iacp_proto::call::{Answer, Caller, Machine, OwnedRequest, Peer};
use iacp_proto::record::Versions;
use iacp_proto::wire::{Kind, MAX_DATAGRAM_BYTES, Outbox, Reply, Request};

use super::{Overlay, PATIENCE, wait_for, wait_until};

impl Overlay {
    /// Makes one ticketed request, as a stranger.
    pub fn ask(&self, node: usize, request: OwnedRequest) -> Answer {
        let node = &self.nodes[node];
        let socket = self.site.socket_toward(node.address);
        socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
        let mut caller = Caller::new(Network::default(), None, &mut rand::rng());
        caller.call(Now::read(), Peer::ticketed(node.eid, node.address), request, PATIENCE, ());
        wait_for("the node's answer", || {
            let (mut outbox, mut buffer) = (Outbox::default(), [0; MAX_DATAGRAM_BYTES]);
            caller.advance(Now::read(), &mut outbox);
            for transmit in outbox.transmits() {
                for datagram in transmit.datagrams() {
                    socket.send_to(datagram, node.address).unwrap();
                }
            }
            if let Ok((length, from)) = socket.recv_from(&mut buffer) {
                caller.receive(Now::read(), from, &mut buffer[..length]);
            }
            caller.poll().map(|((), answer)| answer)
        })
    }

    /// The records of `agent` that `node` holds. Asking repairs nothing.
    pub fn held_by(&self, node: usize, agent: Eid) -> Vec<Record> {
        match self.ask(node, Request::FindValue(Kind::Locator, agent.key())) {
            Ok(Reply::Value { items, .. }) => Versions::decode(&items).unwrap().records().to_vec(),
            other => panic!("node {node} answered {other:?}"),
        }
    }

    /// A write returns at a quorum. This waits for the other replicas, and has them repaired.
    pub fn await_all_replicas(&self, agent: Eid) {
        let mut client = self.client(0);
        let roster = client.roster().unwrap().clone();
        let replicas = self.all().filter(|&i| roster.is_replica(&self.nodes[i].eid, &agent.key()));
        wait_until("all replicas to agree", || {
            let best = client.resolve(agent).unwrap().versions;
            client.settle(PATIENCE).unwrap();
            replicas.clone().all(|node| self.held_by(node, agent) == best.records())
        });
    }
}
