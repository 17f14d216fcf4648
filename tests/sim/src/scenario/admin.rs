//! The holder of a roster's admin key.

use std::sync::Arc;

use iacp_control::Admission;
use iacp_proto::wire::Request;
use iacp_proto::{Change, Identity, Member, Roster, RosterDraft};

use crate::world::World;

pub struct Admin {
    key: Identity,
    versions: Vec<Arc<Roster>>,
}

impl Admin {
    /// Lists every node of `world`.
    pub fn found(world: &mut World) -> Self {
        let key = world.new_identity();
        let draft = RosterDraft::new((0..world.nodes.len()).map(|n| member(world, n)).collect());
        let roster = draft.sign(&key, &world.network).expect("the roster is valid");
        Self { key, versions: vec![Arc::new(roster)] }
    }

    pub fn roster(&self) -> &Arc<Roster> {
        &self.versions[self.versions.len() - 1]
    }

    /// The roster file as it is now.
    pub fn admission(&self) -> Admission {
        Admission::Roster(self.versions.clone())
    }

    pub fn add(&mut self, world: &World, node: usize) {
        self.sign(world, &Change::SetMember(member(world, node)));
        world.log(format_args!("version {} adds {node}", self.roster().version()));
    }

    pub fn remove(&mut self, world: &World, node: usize) {
        self.sign(world, &Change::RemoveMember(world.nodes[node].eid));
        world.log(format_args!("version {} removes {node}", self.roster().version()));
    }

    /// Sends `node` the AMEND that follows its roster, if there is one.
    pub fn amend(&self, world: &mut World, client: usize, node: usize) {
        if let Some(view) = world.nodes[node].view()
            && let [known, next, ..] = &self.versions[view.membership.version() as usize - 1..]
        {
            let amendment = next.amendment_of(known).expect("they are one step apart");
            world.tell(client, world.nodes[node].eid, Request::Amend(amendment.encode().into()));
        }
    }

    fn sign(&mut self, world: &World, change: &Change) {
        let roster = self.roster().changed(change).sign(&self.key, &world.network);
        self.versions.push(Arc::new(roster.expect("the roster is valid")));
    }
}

fn member(world: &World, node: usize) -> Member {
    Member { eid: world.nodes[node].eid, addresses: vec![world.nodes[node].address] }
}
