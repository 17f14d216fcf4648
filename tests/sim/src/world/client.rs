//! A program that enters the overlay, tries until it is in, and then runs what it is given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use iacp_proto::call::{
    Answer, Bootstrap, Caller, Completion, Directory, Entrance, Machine, OperationId, Task,
};
use iacp_proto::wire::Outbox;
use iacp_proto::{Identity, Network, Now};
use rand::rngs::SmallRng;

/// An operation, as its caller saw it.
#[derive(Debug)]
pub struct Finished {
    pub client: usize,
    pub task: Task,
    pub began: Duration,
    pub ended: Duration,
    pub completion: Completion,
}

enum Stage {
    Outside,
    Entering(Box<Bootstrap>),
    Inside(Box<Directory>),
}

pub(super) struct Client {
    pub alarm: Duration,
    pub waiting: Vec<Task>,
    pub answer: Option<Answer>,
    index: usize,
    identity: Option<Identity>,
    entrances: Vec<Entrance>,
    timeout: Duration,
    stage: Stage,
    next_try: Duration,
    running: BTreeMap<OperationId, (Task, Duration)>,
}

impl Client {
    pub fn new(
        index: usize,
        identity: Option<Identity>,
        entrances: Vec<Entrance>,
        timeout: Duration,
    ) -> Self {
        Self {
            alarm: Duration::MAX,
            waiting: Vec::new(),
            answer: None,
            index,
            identity,
            entrances,
            timeout,
            stage: Stage::Outside,
            next_try: Duration::ZERO,
            running: BTreeMap::new(),
        }
    }

    pub fn directory(&mut self) -> Option<&mut Directory> {
        match &mut self.stage {
            Stage::Inside(directory) => Some(directory),
            _ => None,
        }
    }

    pub fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        match &mut self.stage {
            Stage::Outside => {}
            Stage::Entering(bootstrap) => bootstrap.receive(now, from, datagram),
            Stage::Inside(directory) => directory.receive(now, from, datagram),
        }
    }

    /// Gives its next deadline.
    pub fn turn(
        &mut self,
        now: Now,
        network: &Network,
        rng: &mut SmallRng,
        out: &mut Outbox,
        finished: &mut Vec<Finished>,
    ) -> Option<Duration> {
        match &mut self.stage {
            Stage::Outside if now.uptime < self.next_try => return Some(self.next_try),
            Stage::Outside => {
                let caller = Caller::new(network.clone(), self.identity.clone(), rng);
                let bootstrap = Bootstrap::new(now, caller, &self.entrances, self.timeout);
                self.stage = Stage::Entering(Box::new(bootstrap));
                self.next_try = now.uptime + self.timeout;
            }
            Stage::Entering(bootstrap) => {
                bootstrap.advance(now, out);
                if !bootstrap.is_finished() {
                    return bootstrap.deadline();
                }
                if let Stage::Entering(done) = std::mem::replace(&mut self.stage, Stage::Outside)
                    && let Ok((directory, ..)) = done.finish()
                {
                    self.stage = Stage::Inside(Box::new(directory));
                }
            }
            Stage::Inside(directory) => {
                for task in self.waiting.drain(..) {
                    self.running.insert(directory.begin(task.clone()), (task, now.uptime));
                }
                directory.advance(now, out);
                let newest = directory.take_answers().pop().map(|(_, answer)| answer);
                self.answer = newest.or(self.answer.take());
                while let Some((id, completion)) = directory.poll() {
                    let (task, began) = self.running.remove(&id).expect("it ends once");
                    let (client, ended) = (self.index, now.uptime);
                    finished.push(Finished { client, task, began, ended, completion });
                }
                return directory.deadline();
            }
        }
        Some(now.uptime)
    }
}
