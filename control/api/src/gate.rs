//! Who may connect, and how much each source may ask.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use iacp_proto::routing::source_of;
use tokio::sync::Semaphore;

use crate::Settings;
use crate::errands::{Kind, Line};

/// Connections beyond the limits that still get one answer, so that probes pass on a full node and
/// other callers hear why they do not.
pub const SPARE_CONNECTIONS: usize = 64;
const SPARE_PER_SOURCE: usize = 16;
/// Resolves of one source that have begun or wait to.
pub const RESOLVES_PER_SOURCE: usize = 16_384;
/// A source may spend this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);

/// Each has a budget of its own, so that no flood of the others holds up a revocation or a scrape.
#[derive(Clone, Copy, Debug, strum::EnumCount)]
pub enum Budget {
    Reads,
    Scrapes,
    Records,
    Revocations,
}

impl Budget {
    /// The config key with its rate.
    pub fn key(self) -> &'static str {
        match self {
            Self::Reads | Self::Scrapes => "read_rate",
            Self::Records | Self::Revocations => "write_rate",
        }
    }
}

/// What one source may hold at a time, so that it cannot take all that the others need.
pub struct Share {
    pub resolves: Semaphore,
    pub streams: Arc<Semaphore>,
    pub errands: [Line; <Kind as strum::EnumCount>::COUNT],
}

struct Source {
    share: Rc<Share>,
    connections: usize,
    spares: usize,
    /// When all that it has asked so far is paid for.
    paid_at: [Instant; <Budget as strum::EnumCount>::COUNT],
}

impl Source {
    fn new(now: Instant, streams: usize) -> Self {
        let share = Rc::new(Share {
            resolves: Semaphore::new(RESOLVES_PER_SOURCE),
            streams: Arc::new(Semaphore::new(streams)),
            errands: Default::default(),
        });
        Self { share, connections: 0, spares: 0, paid_at: [now; _] }
    }

    fn is_forgettable(&self, now: Instant) -> bool {
        self.connections + self.spares == 0 && self.paid_at.iter().all(|at| *at <= now)
    }
}

pub struct Gate {
    settings: Settings,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// A source outlives its connections while it is in debt, so reconnecting gains it nothing.
    sources: HashMap<IpAddr, Source>,
    connections: usize,
    spares: usize,
    /// The table is swept when it has grown to this, which keeps it within twice the live sources.
    sweep_at: usize,
}

/// One connection's place, until it is dropped.
pub struct Pass {
    gate: Rc<Gate>,
    source: IpAddr,
    pub share: Rc<Share>,
    /// It is over a limit.
    pub is_spare: bool,
}

impl Gate {
    pub fn new(settings: Settings) -> Rc<Self> {
        Rc::new(Self { settings, state: RefCell::default() })
    }

    pub fn connections(&self) -> usize {
        self.state.borrow().connections
    }

    pub fn admit(self: &Rc<Self>, now: Instant, address: IpAddr) -> Option<Pass> {
        let State { sources, connections, spares, sweep_at } = &mut *self.state.borrow_mut();
        if sources.len() >= *sweep_at {
            sources.retain(|_, source| !source.is_forgettable(now));
            *sweep_at = sources.len() * 2 + SPARE_CONNECTIONS;
        }
        let key = source_of(address);
        let source = sources
            .entry(key)
            .or_insert_with(|| Source::new(now, self.settings.get().streams_per_source));
        let is_spare = *connections >= self.settings.get().connections
            || source.connections >= self.settings.get().connections_per_source;
        if !is_spare {
            (*connections, source.connections) = (*connections + 1, source.connections + 1);
        } else if *spares < SPARE_CONNECTIONS && source.spares < SPARE_PER_SOURCE {
            (*spares, source.spares) = (*spares + 1, source.spares + 1);
        } else {
            return None;
        }
        Some(Pass { gate: self.clone(), source: key, share: source.share.clone(), is_spare })
    }
}

impl Pass {
    /// Fails with the time until the source may ask again. A source that is within its burst may
    /// run into debt, so a request that costs more than the whole burst still passes now and then.
    pub fn charge(&self, now: Instant, budget: Budget, cost: u32) -> Result<(), Duration> {
        let rate = match budget {
            Budget::Reads | Budget::Scrapes => self.gate.settings.get().read_rate,
            Budget::Records | Budget::Revocations => self.gate.settings.get().write_rate,
        };
        let sources = &mut self.gate.state.borrow_mut().sources;
        let source = sources.get_mut(&self.source).expect("a connection keeps its source");
        let paid_at = &mut source.paid_at[budget as usize];
        if *paid_at >= now + BURST {
            return Err(*paid_at - (now + BURST));
        }
        *paid_at = now.max(*paid_at) + Duration::from_secs(cost.into()) / rate;
        Ok(())
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let State { sources, connections, spares, .. } = &mut *self.gate.state.borrow_mut();
        let source = sources.get_mut(&self.source).expect("a connection keeps its source");
        let counts = if self.is_spare {
            [spares, &mut source.spares]
        } else {
            [connections, &mut source.connections]
        };
        counts.into_iter().for_each(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    fn gate(config: Config) -> Rc<Gate> {
        Gate::new(Settings::new(config))
    }

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn a_debt_outlives_the_connection_and_binds_one_source_and_one_budget() {
        let (gate, now) = (gate(Config { write_rate: 4, ..Config::default() }), Instant::now());
        let ask = |at, address, budget| gate.admit(at, ip(address)).unwrap().charge(at, budget, 1);
        let granted = (0..10).filter(|_| ask(now, "2001:db8::1", Budget::Records).is_ok());
        assert_eq!(granted.count(), 4);
        assert!(ask(now, "2001:db8::2", Budget::Records).is_err());
        assert!(ask(now, "2001:db8::1", Budget::Revocations).is_ok());
        assert!(ask(now, "2001:db8:0:1::1", Budget::Records).is_ok());
        assert!(ask(now + BURST / 4, "2001:db8::1", Budget::Records).is_ok());
    }

    #[test]
    fn connections_are_limited_in_all_and_by_source_and_come_back() {
        let config = Config { connections: 3, connections_per_source: 2, ..Config::default() };
        let (gate, now) = (gate(config), Instant::now());
        let fill = |address| Vec::from_iter(std::iter::from_fn(|| gate.admit(now, ip(address))));
        let full = |passes: &[Pass]| passes.iter().filter(|pass| !pass.is_spare).count();
        let (first, second) = (fill("192.0.2.1"), fill("192.0.2.2"));
        assert_eq!((full(&first), first.len(), full(&second)), (2, 2 + SPARE_PER_SOURCE, 1));
        assert!(fill("::ffff:192.0.2.1").is_empty());
        drop(first);
        assert_eq!(full(&fill("192.0.2.3")), 2);
    }

    #[test]
    fn sources_that_have_gone_are_forgotten() {
        let (gate, now) = (gate(Config::default()), Instant::now());
        (0..10_000u32).for_each(|n| drop(gate.admit(now, n.to_be_bytes().into())));
        assert!(gate.state.borrow().sources.len() <= SPARE_CONNECTIONS);
    }

    #[test]
    fn all_sources_together_have_their_most_spare_connections() {
        let (gate, now) = (gate(Config { connections: 1, ..Config::default() }), Instant::now());
        let admit = |source: u8| gate.admit(now, [192, 0, 2, source].into());
        let mut passes = Vec::from_iter((0..100).map_while(admit));
        assert_eq!(passes.iter().filter(|pass| pass.is_spare).count(), 64);
        passes.pop();
        assert!(admit(100).is_some());
    }
}
