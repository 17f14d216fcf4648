//! Questions one node alone. The client library shows only what a quorum says.

use std::net::UdpSocket;
use std::time::Duration;

use iacp_client::{Eid, Network, Record};
use iacp_proto::Now;
use iacp_proto::call::{Answer, Caller, Failure, Machine, OwnedRequest, Peer};
use iacp_proto::record::{Verdict, Versions};
use iacp_proto::wire::{Header, Kind, MAX_DATAGRAM_BYTES, Outbox, Reason, Reply, Request, Token};

use super::{Overlay, PATIENCE, wait_for, wait_until};

impl Overlay {
    /// Makes one ticketed request, as a stranger.
    pub fn ask(&self, node: usize, request: OwnedRequest) -> Answer {
        let socket = self.site.socket_toward(self.nodes[node].address);
        let mut caller = Caller::new(Network::default(), None, &mut rand::rng());
        self.ask_as(&mut caller, &socket, node, request)
    }

    /// For a caller that keeps its ticket from one request to the next.
    pub fn ask_as(
        &self,
        caller: &mut Caller<()>,
        socket: &UdpSocket,
        node: usize,
        request: OwnedRequest,
    ) -> Answer {
        let node = &self.nodes[node];
        socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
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

    /// One open read. Unlike [`Overlay::ask`] it does not wait for a refusal to pass.
    pub fn glance(&self, node: usize, agent: Eid) -> Result<Vec<Record>, Reason> {
        let address = self.nodes[node].address;
        let socket = self.site.socket_toward(address);
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let (request, mut datagram) =
            (Request::<&[u8]>::FindValue(Kind::Locator, agent.key()), Vec::new());
        let (message_type, network) = (request.message_type(), Network::default().tag());
        Header { message_type, network, request_id: 1, token: Token::NONE, sealing: None }
            .write(&mut datagram);
        request.write(&mut datagram);
        // Padded, so that the node may answer an address that it has not proved.
        datagram.resize(MAX_DATAGRAM_BYTES, 0);
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        let length = wait_for("the node's answer", || {
            socket.send_to(&datagram, address).unwrap();
            socket.recv(&mut buffer).ok()
        });
        let header = Header::parse(&buffer[..length]).unwrap();
        match Reply::<&[u8]>::parse(header.message_type, &buffer[Header::OPEN_BYTES..length]) {
            Ok(Reply::Value { items, .. }) => {
                Ok(Versions::decode(items).unwrap().records().to_vec())
            }
            Ok(Reply::Error(refusal)) => Err(refusal.reason),
            Ok(Reply::Nodes(_)) => Err(Reason::NotReplica),
            other => panic!("node {node} answered {other:?}"),
        }
    }

    /// Whether `node` vouches for exactly the bytes of `record`.
    pub fn holds(&self, node: usize, record: &Record) -> bool {
        self.glance(node, record.eid()).is_ok_and(|held| held == std::slice::from_ref(record))
    }

    /// Submits `record` to `node` alone, and gives the reason if that is refused.
    pub fn offer(&self, node: usize, record: &Record) -> Result<(), Reason> {
        match self.ask(node, Request::Store(Kind::Locator, record.shared())) {
            Ok(Reply::StoreAck(ack)) if ack.verdict == Verdict::Stored => Ok(()),
            Err(Failure::Refused(refusal)) => Err(refusal.reason),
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
