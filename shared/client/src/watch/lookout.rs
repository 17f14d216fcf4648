//! The watcher's thread: makes the reads and asks the questions that the schedule calls for.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use iacp_proto::Now;
use iacp_proto::call::{Directory, Machine, Task, earliest};
use iacp_proto::wire::{Outbox, Reply, Request};

use super::board::{Board, Reading};
use super::schedule::Schedule;
use super::{Bell, Order, Source};
use crate::{Client, Config, Error, OperationId};

/// After this long without an answer, a replica counts as silent.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_GAP: Duration = Duration::from_secs(1);

/// Returns when it is told to stop.
pub(super) fn run(config: &Config, orders: &Receiver<Order>, bell: &Bell) {
    let (mut board, mut connect_at) = (Board::default(), Instant::now());
    loop {
        let idle = connect_at.saturating_duration_since(Instant::now());
        let order = if board.is_empty() {
            Some(orders.recv().unwrap_or(Order::Stop))
        } else {
            orders.recv_timeout(idle).ok()
        };
        match order {
            Some(order) => {
                if !obey(&mut board, order) {
                    return;
                }
            }
            None => match watch(config, &mut board, orders, bell) {
                Ok(()) => return,
                Err(error) => {
                    board.fail(&error);
                    connect_at = Instant::now() + RECONNECT_GAP;
                }
            },
        }
    }
}

/// Says whether to go on.
fn obey(board: &mut Board, order: Order) -> bool {
    match order {
        Order::Add(id, query, callback) => board.subscribe(id, query, callback),
        Order::Remove(id) => board.unsubscribe(id),
        Order::Stop => return false,
    }
    true
}

fn watch(
    config: &Config,
    board: &mut Board,
    orders: &Receiver<Order>,
    bell: &Bell,
) -> Result<(), Error> {
    let (directory, mut io) = Client::connect(config.clone())?.into_parts();
    *bell.lock().expect("nothing panics under it") = Some(io.waker()?);
    let mut lookout = Lookout {
        directory,
        board,
        orders,
        schedule: Schedule::default(),
        reads: BTreeMap::new(),
        window: config.window.max(1),
        is_stopped: false,
    };
    io.drive(&mut lookout, None, |lookout| lookout.is_stopped)?;
    Ok(())
}

struct Lookout<'a> {
    directory: Directory,
    board: &'a mut Board,
    orders: &'a Receiver<Order>,
    schedule: Schedule,
    /// In flight. `None` once nobody needs it.
    reads: BTreeMap<OperationId, Option<Source>>,
    window: usize,
    is_stopped: bool,
}

impl Lookout<'_> {
    fn take_ends(&mut self, now: Now) {
        while let Some((id, completion)) = self.directory.poll() {
            let replicas = self.directory.take_replicas(id);
            let Some(Some(source)) = self.reads.remove(&id) else { continue };
            let reading = Reading::of(completion);
            let turns_at = reading
                .turns_at(now.unix_ms)
                .map(|at_ms| now.uptime.saturating_add(Duration::from_millis(at_ms - now.unix_ms)));
            let is_confirmed = !matches!(reading, Reading::Failed(_));
            self.schedule.on_read(now.uptime, source, &replicas, is_confirmed, turns_at);
            self.board.absorb(source, reading);
        }
        for (node, answer) in self.directory.take_answers() {
            let changes = if let Ok(Reply::Changes(it)) = &answer { Some(it) } else { None };
            self.schedule.on_changes(now.uptime, node, changes);
        }
    }

    fn update_board(&mut self, now: Now) {
        for order in self.orders.try_iter() {
            self.is_stopped |= !obey(self.board, order);
        }
        let has_names = !self.directory.membership().is_open();
        for (source, is_needed) in self.board.update(now.unix_ms, has_names) {
            if is_needed {
                self.schedule.add(now.uptime, source);
            } else {
                self.schedule.remove(source);
                self.reads.values_mut().for_each(|read| _ = read.take_if(|it| *it == source));
            }
        }
    }

    fn begin(&mut self, now: Now) {
        while self.reads.len() < self.window
            && let Some(source) = self.schedule.next_read(now.uptime)
        {
            let task = match source {
                Source::Agent(eid) => Task::Resolve(eid),
                Source::Page(key) => Task::Read(key),
            };
            self.reads.insert(self.directory.begin_traced(task), Some(source));
        }
        for (node, position) in self.schedule.questions(now.uptime) {
            self.directory.ask(now, node, Request::GetChanges { position }, QUESTION_TIMEOUT);
        }
    }
}

impl Machine for Lookout<'_> {
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        self.directory.receive(now, from, datagram);
    }

    fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        self.directory.advance(now, outbox);
        self.take_ends(now);
        self.update_board(now);
        self.begin(now);
        self.directory.advance(now, outbox);
    }

    fn deadline(&self) -> Option<Duration> {
        let has_ends = self.directory.has_completions() || self.directory.answers() > 0;
        earliest([
            has_ends.then_some(Duration::ZERO),
            self.directory.deadline(),
            self.schedule.deadline(self.reads.len() < self.window),
        ])
    }
}
