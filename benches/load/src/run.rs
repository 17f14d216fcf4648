//! The timed loop.

use std::io;
use std::time::Duration;

use crate::ledger::{Ledger, Settled};
use crate::outcome::Tally;
use crate::transport::{BATCH, Outbox};
use crate::{Check, Load, Plan, Reply, Request, Transport, Workload};

/// An open loop's request that leaves within this time of being due is on schedule.
const SCHEDULE_SLACK: Duration = Duration::from_millis(1);
/// A request gives up its place in the window once this many windows have been sent after it.
const OVERTAKEN_WINDOWS: u64 = 8;

/// One unbroken stretch of a run. It starts and ends with nothing in flight.
pub(crate) struct Leg<'a> {
    pub transport: &'a mut dyn Transport,
    pub workload: &'a mut dyn Workload,
    pub ledger: &'a mut Ledger,
    pub tally: &'a mut Tally,
    pub plan: Plan,
}

impl Leg<'_> {
    pub fn run(mut self) -> io::Result<()> {
        let result = self.turn_until_done();
        self.tally.counts.lost += self.ledger.expire(Some(Duration::MAX));
        result
    }

    fn turn_until_done(&mut self) -> io::Result<()> {
        let Plan { duration, timeout, .. } = self.plan;
        let start = self.transport.now();
        let mut outbox = Outbox::default();
        let mut written = 0;
        let mut now = Duration::ZERO;
        let mut last_reply = Duration::ZERO;
        loop {
            let sending = now < duration && !self.tally.counts.ran_dry;
            if !sending && self.ledger.is_settled() {
                break;
            }
            if sending && outbox.is_empty() {
                self.write_requests(&mut outbox, &mut written, now);
            }
            let sent = outbox.flush(self.transport)?;

            let turn_start = now;
            now = self.transport.now() - start;
            let received = self.read_replies(now)?;
            if received > 0 {
                last_reply = now;
            } else if sent == 0 {
                self.transport.idle();
            }
            if sending && self.is_backlog(received) {
                self.tally.backlogged += now - turn_start;
            }
            // Replies may still be queued here after a stall of ours, and those are not lost.
            let caught_up = received == 0 || now >= duration.saturating_add(timeout);
            let patience = if caught_up { timeout } else { timeout.saturating_mul(2) };
            self.tally.counts.lost += self.ledger.expire(now.checked_sub(patience));
        }
        self.tally.measured +=
            if self.tally.counts.ran_dry { last_reply.min(duration) } else { duration };
        Ok(())
    }

    fn write_requests(&mut self, outbox: &mut Outbox, written: &mut u64, now: Duration) {
        if let Load::Window(window) = self.plan.load {
            self.ledger.release_overtaken((window as u64).saturating_mul(OVERTAKEN_WINDOWS));
        }
        while !outbox.is_full() {
            let Some(due) = self.next_due(*written, now) else { break };
            let request = self.ledger.next_request();
            let write = |buffer: &mut [u8]| self.workload.request(request, buffer);
            let Some(bytes) = outbox.push(request.source, write) else {
                self.tally.counts.ran_dry = true;
                break;
            };
            self.ledger.open(due, now);
            *written += 1;
            self.tally.counts.sent += 1;
            self.tally.request_bytes += bytes as u64;
            self.tally.sent_on_schedule += u64::from(now - due <= SCHEDULE_SLACK);
        }
    }

    /// When the next request was due, if it is.
    fn next_due(&self, written: u64, now: Duration) -> Option<Duration> {
        match self.plan.load {
            Load::Window(window) => (self.ledger.in_window() < window).then_some(now),
            Load::Rate(rate) => {
                Duration::try_from_secs_f64(written as f64 / rate).ok().filter(|due| *due <= now)
            }
        }
    }

    fn read_replies(&mut self, now: Duration) -> io::Result<usize> {
        let Self { transport, workload, ledger, tally, plan } = self;
        let mut received = 0;
        transport.receive(&mut |source, datagram| {
            received += 1;
            let sampled = tally.datagrams.is_multiple_of(plan.check_every);
            tally.datagrams += 1;
            tally.counts.checked += u64::from(sampled);
            let check = if sampled { Check::Full } else { Check::Cheap };
            match workload.reply(source, datagram, check) {
                Reply::Answer(id) => match ledger.settle(Request { source, id }) {
                    Settled::Now { due } => {
                        tally.counts.replies += 1;
                        tally.replies_while_sending += u64::from(now <= plan.duration);
                        tally.reply_bytes += datagram.len() as u64;
                        tally.latencies_ns.saturating_record((now - due).as_nanos() as u64);
                    }
                    Settled::Earlier => tally.counts.stray += 1,
                    Settled::NeverSent => tally.counts.invalid += 1,
                },
                reply @ (Reply::Wrong(id) | Reply::Busy(id)) => {
                    tally.counts.busy += u64::from(reply == Reply::Busy(id));
                    ledger.settle(Request { source, id });
                    tally.counts.invalid += 1;
                }
                Reply::Unreadable => tally.counts.invalid += 1,
                Reply::Other => {}
            }
        })?;
        Ok(received)
    }

    /// A window queues at whichever side is slower, so finding much of it here means us.
    fn is_backlog(&self, received: usize) -> bool {
        match self.plan.load {
            Load::Window(window) => received >= window.div_ceil(2).min(BATCH),
            Load::Rate(_) => false,
        }
    }
}
