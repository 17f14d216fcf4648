//! The untimed exchanges, set-up and preloading: many at once, each step retried.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::transport::Outbox;
use crate::{Error, Transport, Workload};

/// Bounds an exchange with a server that keeps sending it back to an earlier step.
const MAX_ROUND_TRIPS: u32 = 32;
/// Exchanges under way at once.
const WINDOW: usize = 64;
/// The wait before the first retry. The nth waits n times as long.
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Tries at one step before giving up.
const MAX_ATTEMPTS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Setup,
    Preload,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Setup => "setting up the sources",
            Self::Preload => "loading the server",
        })
    }
}

struct Exchange {
    send_at: Instant,
    attempts: u32,
    round_trips: u32,
}

/// Sees the exchanges numbered `indices` (sources or items, by phase) through to their ends.
pub(crate) fn converse(
    transport: &mut dyn Transport,
    workload: &mut dyn Workload,
    phase: Phase,
    mut indices: Range<usize>,
) -> Result<(), Error> {
    let sources = transport.sources();
    let mut outbox = Outbox::default();
    let mut active = BTreeMap::new();
    let mut finished = Vec::new();
    while !(indices.is_empty() && active.is_empty()) {
        let now = transport.now();
        for index in indices.by_ref().take(WINDOW - active.len()) {
            active.insert(index, Exchange { send_at: now, attempts: 0, round_trips: 0 });
        }
        for (&index, exchange) in active.iter_mut().filter(|(_, exchange)| exchange.send_at <= now)
        {
            if exchange.attempts >= MAX_ATTEMPTS {
                return Err(Error::Unanswered { phase, attempts: exchange.attempts });
            }
            if exchange.round_trips > MAX_ROUND_TRIPS {
                return Err(Error::Endless { phase, round_trips: MAX_ROUND_TRIPS });
            }
            let source = index % sources;
            let written = outbox.push(source, |buffer| match phase {
                Phase::Setup => workload.setup_request(source, buffer),
                Phase::Preload => workload.preload_request(index, source, buffer),
            });
            if written.is_none() {
                finished.push(index);
            }
            exchange.attempts += 1;
            exchange.send_at = now + RETRY_AFTER * exchange.attempts;
        }
        let mut busy = outbox.flush(transport)? > 0 || !finished.is_empty();
        for index in finished.drain(..) {
            active.remove(&index);
        }
        transport.receive(&mut |source, datagram| {
            busy = true;
            let advanced = match phase {
                Phase::Setup => (active.contains_key(&source)
                    && workload.setup_reply(source, datagram))
                .then_some(source),
                Phase::Preload => workload.preload_reply(source, datagram),
            };
            if let Some(exchange) = advanced.and_then(|index| active.get_mut(&index)) {
                let round_trips = exchange.round_trips + 1;
                *exchange = Exchange { send_at: now, attempts: 0, round_trips };
            }
        })?;
        if !busy {
            transport.idle();
        }
    }
    Ok(())
}
