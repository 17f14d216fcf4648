//! Finding a Lagrix super-node by its NodeID.

use iacp_proto::call::{Failure, Unavailable};
use iacp_proto::lagrix::RoutingRecord;
use iacp_proto::wire::{Items, Kind, Reader, Reply, Request};
use iacp_proto::{Eid, Key, Now};

use crate::{Client, Error};

impl Client {
    /// The latest routing record that the nodes closest to `node_id` hold, and how many hold one.
    ///
    /// `None` needs more than half of them to say so. Holders keep only active members' records.
    pub fn find_super_node(
        &mut self,
        node_id: Eid,
    ) -> Result<Option<(RoutingRecord, usize)>, Error> {
        let registry = self.membership().super_nodes().ok_or(Error::NoRegistry)?.registry();
        let lookup = self.find_nodes(Key(node_id.0))?;
        let mut holders: Vec<_> = lookup.closest().map(|contact| contact.eid).collect();
        holders.dedup();
        let request = Request::FindValue(Kind::SuperNode, Key(node_id.0));
        let (mut records, mut answered, mut cause) = (Vec::new(), 0, Failure::Silent);
        for (_, answer) in self.ask_members(&holders, &request)? {
            match answer {
                Ok(Reply::Value { items, .. }) => {
                    let items = Items::read(&mut Reader::new(&items)).unwrap_or(Items::EMPTY);
                    records.extend(
                        items.of_kind(Kind::SuperNode).take(1).flat_map(RoutingRecord::parse),
                    );
                    answered += 1;
                }
                other => cause = other.err().unwrap_or(Failure::Invalid),
            }
        }
        records.retain(|record| {
            (record.credential.node_id(), record.credential.registry) == (node_id, registry)
                && Now::read().unix_ms < record.expires_ms
                && record.is_authentic(&self.config.network)
        });
        let needed = lookup.nodes_named().min(RoutingRecord::HOLDERS) / 2 + 1;
        match records.iter().max_by_key(|record| record.rank()) {
            None if answered < needed => Err(Unavailable { answered, needed, cause }.into()),
            latest => Ok(latest.map(|record| (*record, records.len()))),
        }
    }
}
