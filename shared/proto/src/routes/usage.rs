//! How much room routes take, in all and for each relay.

use std::collections::HashMap;

use iacp_meshline::RelayId;

use super::Routes;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    accounts: usize,
    kib: usize,
    by_relay: HashMap<RelayId, usize>,
}

impl Usage {
    pub fn accounts(&self) -> usize {
        self.accounts
    }

    pub fn kib(&self) -> usize {
        self.kib
    }

    pub fn kib_of(&self, relay: RelayId) -> usize {
        self.by_relay.get(&relay).copied().unwrap_or(0)
    }

    pub fn charge(&mut self, relay: RelayId, kib: usize) {
        self.kib += kib;
        *self.by_relay.entry(relay).or_default() += kib;
    }

    pub fn add(&mut self, routes: &Routes) {
        self.accounts += usize::from(!routes.is_empty());
        routes.all().iter().for_each(|held| self.charge(held.route().terms().relay_id, held.kib()));
    }

    /// They must have been added.
    pub fn remove(&mut self, routes: &Routes) {
        self.accounts -= usize::from(!routes.is_empty());
        for held in routes.all() {
            self.kib -= held.kib();
            self.by_relay.entry(held.route().terms().relay_id).and_modify(|kib| *kib -= held.kib());
        }
    }
}
