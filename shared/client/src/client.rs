//! Connecting, resolving, and keeping many operations in flight.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use iacp_proto::call::{
    Answer, Bootstrap, BootstrapError, Caller, Completion, Directory, Entrance, Machine,
    OperationId, OwnedRequest, Published, Resolution, Task, WriteError,
};
use iacp_proto::record::Record;
use iacp_proto::routing::Lookup;
use iacp_proto::wire::{Contact, Reason};
use iacp_proto::{Eid, Key, Membership, Now, Roster};

use crate::barred::OwnBar;
use crate::cache::MemoryCache;
use crate::io::Io;
use crate::known_admins::KnownAdmins;
use crate::routes::RecentAnswers;
use crate::{Config, Error, Via, parallel};

/// How often a record is stamped anew for nodes that ask for more work each time.
pub(crate) const MAX_RESTAMPS: usize = 4;

/// A connection to one overlay. It is `Send`; give each thread its own.
pub struct Client {
    pub(crate) config: Config,
    pub(crate) directory: Directory,
    pub(crate) cache: MemoryCache,
    pub(crate) meshline_answers: RecentAnswers,
    entrance: Contact,
    io: Io,
    own_bar: OwnBar,
    /// Operations from `begin_*` that have not ended. Others that nobody awaits were abandoned.
    begun_by_hand: HashSet<OperationId>,
    /// Their ends, met while a blocking call waited for its own.
    set_aside: VecDeque<(OperationId, Completion)>,
}

impl Client {
    /// Fetches the roster from one of `config.via`, and checks who signed it.
    pub fn connect(config: Config) -> Result<Self, Error> {
        let ways_in = ways_in(&config)?;
        let entrances: Vec<_> = ways_in.iter().map(|way| way.entrance).collect();
        let mut caller =
            Caller::new(config.network.clone(), config.identity.clone(), &mut rand::rng());
        config.super_nodes.iter().for_each(|book| caller.admit_by(book.clone()));
        let (mut io, mut bootstrap) =
            (Io::new()?, Bootstrap::new(Now::read(), caller, &entrances, config.timeout));
        io.drive(&mut bootstrap, None, Bootstrap::is_finished)?;
        let known_admins = || KnownAdmins::new(config.state_dir.as_deref());
        let (mut directory, entrance, node) = match bootstrap.finish() {
            Err(error @ (BootstrapError::Untrusted { .. } | BootstrapError::Open { .. }))
                if config.trust.is_none() =>
            {
                return Err(Error::AdminChanged(error, known_admins()?.0.path));
            }
            Err(error @ BootstrapError::Failed(_, failure)) => {
                return Err(OwnBar::default().explain(&config, failure).unwrap_or(error.into()));
            }
            other => other?,
        };
        if let Some(way) =
            ways_in.iter().find(|way| way.entrance == entrance && way.is_first_meeting)
            && let Some(roster) = directory.membership().roster()
        {
            known_admins()?.remember(way.via, &config.network, roster.admin())?;
        }
        directory.check_with(parallel::check_batch);
        Ok(Self {
            cache: MemoryCache::in_memory(&config),
            meshline_answers: RecentAnswers::default(),
            config,
            directory,
            entrance: node,
            io,
            own_bar: OwnBar::default(),
            begun_by_hand: HashSet::new(),
            set_aside: VecDeque::new(),
        })
    }

    pub(crate) fn into_parts(self) -> (Directory, Io) {
        (self.directory, self.io)
    }

    pub fn membership(&self) -> &Membership {
        self.directory.membership()
    }

    /// The newest that the client has met. An open overlay has none.
    pub fn roster(&self) -> Option<&Arc<Roster>> {
        self.membership().roster()
    }

    /// Makes one ticketed request of each of `members`, for tools that manage an overlay. The
    /// answers come in any order.
    pub fn ask_members(
        &mut self,
        members: &[Eid],
        request: &OwnedRequest,
    ) -> Result<Vec<(Eid, Answer)>, Error> {
        let mut answers = Vec::new();
        for members in members.chunks(self.config.window.max(1)) {
            members.iter().for_each(|&member| {
                self.directory.ask(Now::read(), member, request.clone(), self.config.timeout)
            });
            self.io.drive(&mut self.directory, None, |directory| {
                directory.answers() >= members.len()
            })?;
            answers.extend(self.directory.take_answers());
        }
        Ok(answers)
    }

    /// How many signatures this client has checked in answers. It remembers the last 32,768 at least,
    /// and checks none of those again.
    pub fn signatures_checked(&self) -> u64 {
        self.directory.signatures_checked()
    }

    /// The node of `config.via` that gave the roster.
    pub fn entrance(&self) -> Contact {
        self.entrance
    }

    /// The strength of the stamps that this client puts on records. Zero for a listed publisher.
    pub fn work_bits(&self) -> u8 {
        self.directory.work_bits().min(self.config.max_work_bits)
    }

    /// Asks the agent's replicas, and returns as soon as enough have answered.
    ///
    /// An agent that is absent is an `Ok` without a record. Too few answers is an error.
    pub fn resolve(&mut self, eid: Eid) -> Result<Resolution, Error> {
        self.resolve_all([eid]).next().expect("one in, one out")
    }

    /// [`Client::resolve`] for each, pipelined. Results come in the order of `eids`.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), iacp_client::Error> {
    /// # let mut client = iacp_client::Client::connect(Default::default())?;
    /// # let fleet: Vec<iacp_client::Eid> = Vec::new();
    /// for resolution in client.resolve_all(fleet) {
    ///     let resolution = resolution?;
    ///     println!("{} is {}", resolution.eid, resolution.standing);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn resolve_all(
        &mut self,
        eids: impl IntoIterator<Item = Eid>,
    ) -> impl Iterator<Item = Result<Resolution, Error>> {
        self.pipeline(eids, |client, eid| Ok(client.directory.begin(Task::Resolve(eid)))).map(
            |completion| match completion? {
                Completion::Resolved(result) => Ok(result?),
                other => unreachable!("a resolve ended in {other:?}"),
            },
        )
    }

    /// Submits them all, and again with more work where busy nodes ask for it. Results come in order.
    pub(crate) fn store_each(
        &mut self,
        records: Vec<Result<Record, Error>>,
    ) -> Vec<Result<Published, Error>> {
        let mut results = self.store_once(records.clone());
        for _ in 0..MAX_RESTAMPS {
            let wanted_bits = |(at, result): (usize, &Result<_, _>)| {
                Some((at, self.bits_to_overcome(result.as_ref().err()?)?))
            };
            let weak: Vec<_> = results.iter().enumerate().filter_map(wanted_bits).collect();
            // Stamps take long, so none is made while requests wait on their timers.
            let stamped = weak
                .iter()
                .map(|&(at, bits)| Ok(records[at].clone()?.stamped(&self.config.network, bits)))
                .collect();
            weak.iter()
                .zip(self.store_once(stamped))
                .for_each(|(&(at, _), result)| results[at] = result);
        }
        results
    }

    /// The stamp that the nodes have asked for, if the client is willing.
    pub(crate) fn bits_to_overcome(&self, error: &Error) -> Option<u8> {
        let Error::Write(WriteError::Refused(refusal)) = error else { return None };
        let bits =
            u8::try_from(refusal.detail).ok().filter(|_| refusal.reason == Reason::WeakStamp);
        bits.filter(|bits| *bits <= self.config.max_work_bits)
    }

    /// Runs them all, pipelined. Their ends come in order.
    pub(crate) fn perform_all(
        &mut self,
        tasks: impl IntoIterator<Item = Task>,
    ) -> Result<Vec<Completion>, Error> {
        self.pipeline(tasks, |client, task| Ok(client.directory.begin(task))).collect()
    }

    /// Runs one task to its end.
    pub(crate) fn perform(&mut self, task: Task) -> Result<Completion, Error> {
        Ok(self.perform_all([task])?.remove(0))
    }

    fn store_once(&mut self, records: Vec<Result<Record, Error>>) -> Vec<Result<Published, Error>> {
        let ends = self
            .pipeline(records, |client, record| Ok(client.directory.begin(Task::Store(record?))));
        ends.map(|completion| match completion? {
            Completion::Stored(result) => Ok(result?),
            other => unreachable!("a store ended in {other:?}"),
        })
        .collect()
    }

    /// Runs an iterative lookup for the nodes closest to `target`.
    pub fn find_nodes(&mut self, target: Key) -> Result<Lookup, Error> {
        match self.perform(Task::FindNodes(target))? {
            Completion::Found(lookup) => Ok(lookup),
            other => unreachable!("a lookup ended in {other:?}"),
        }
    }

    /// Starts a resolve, whose end comes from [`Client::next_completion`].
    pub fn begin_resolve(&mut self, eid: Eid) -> OperationId {
        self.begin(Task::Resolve(eid))
    }

    /// Starts to submit `record` exactly as it is.
    pub fn begin_store(&mut self, record: Record) -> OperationId {
        self.begin(Task::Store(record))
    }

    /// Starts any task, whose end comes from [`Client::next_completion`].
    pub fn begin(&mut self, task: Task) -> OperationId {
        if let Task::Store(record) = &task {
            self.witness(record);
        }
        let id = self.directory.begin(task);
        self.begun_by_hand.insert(id);
        id
    }

    /// For an event loop, once [`Client::next_completion`] has no more: how long the client can do
    /// without another call, unless its file becomes readable or a task is begun.
    pub fn rest(&self) -> Option<Duration> {
        let deadline =
            if self.io.has_input() { Duration::ZERO } else { self.directory.deadline()? };
        Some(deadline.saturating_sub(Now::read().uptime))
    }

    /// Sends what has been begun, and waits up to `timeout` for any operation to end.
    pub fn next_completion(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<(OperationId, Completion)>, Error> {
        let until = Now::read().uptime.saturating_add(timeout);
        while self.set_aside.is_empty()
            && let Some((id, completion)) = self.await_completion(Some(until))?
        {
            self.put_aside(id, completion);
        }
        Ok(self.set_aside.pop_front())
    }

    /// Gives slow replicas up to `patience` to answer, so that stale ones are repaired. Only a
    /// program that is about to exit needs this.
    pub fn settle(&mut self, patience: Duration) -> Result<(), Error> {
        self.io.drive(
            &mut self.directory,
            Some(Now::read().uptime + patience),
            Directory::is_settled,
        )?;
        Ok(())
    }

    fn await_completion(
        &mut self,
        until: Option<Duration>,
    ) -> Result<Option<(OperationId, Completion)>, Error> {
        if !self.directory.has_completions() {
            self.io.drive(&mut self.directory, until, Directory::has_completions)?;
        }
        Ok(self.directory.poll().inspect(|(_, completion)| self.cache.observe(completion)))
    }

    /// Begins an operation for each input, a window at a time, and gives their ends in order.
    fn pipeline<I>(
        &mut self,
        inputs: impl IntoIterator<Item = I>,
        mut begin: impl FnMut(&mut Self, I) -> Result<OperationId, Error>,
    ) -> impl Iterator<Item = Result<Completion, Error>> {
        let mut inputs = inputs.into_iter().fuse();
        let mut order = VecDeque::new();
        let mut ends = HashMap::new();
        std::iter::from_fn(move || {
            for input in inputs.by_ref().take(self.config.window.max(1) - order.len()) {
                let begun = begin(self, input);
                ends.extend(begun.iter().map(|&id| (id, None)));
                order.push_back(begun);
            }
            Some(order.pop_front()?.and_then(|wanted| self.await_own(wanted, &mut ends)))
        })
    }

    fn await_own(
        &mut self,
        wanted: OperationId,
        ends: &mut HashMap<OperationId, Option<Completion>>,
    ) -> Result<Completion, Error> {
        loop {
            if let Some(completion) = ends.get_mut(&wanted).and_then(Option::take) {
                ends.remove(&wanted);
                if let Completion::Resolved(Err(shortfall)) = &completion
                    && let Some(error) = self.own_bar.explain(&self.config, shortfall.cause)
                {
                    return Err(error);
                }
                return Ok(completion);
            }
            let Some((id, completion)) = self.await_completion(None)? else { continue };
            match ends.get_mut(&id) {
                Some(end) => *end = Some(completion),
                None => self.put_aside(id, completion),
            }
        }
    }

    fn put_aside(&mut self, id: OperationId, completion: Completion) {
        if self.begun_by_hand.remove(&id) {
            self.set_aside.push_back((id, completion));
        }
    }
}

/// It is readable when a datagram has come.
#[cfg(unix)]
impl std::os::fd::AsFd for Client {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.io.as_fd()
    }
}

struct WayIn<'a> {
    via: &'a Via,
    entrance: Entrance,
    is_first_meeting: bool,
}

/// Every address of every node in `via`, with the admin that it must show.
fn ways_in(config: &Config) -> Result<Vec<WayIn<'_>>, Error> {
    let (mut ways, mut failure) = (Vec::new(), Error::NoVia);
    for via in &config.via {
        let addresses = via.addresses().unwrap_or_else(|error| {
            failure = Error::Unresolvable(via.host_and_port.clone(), Arc::new(error));
            Vec::new()
        });
        for address in addresses {
            let remembers = config.trust.is_none() && !address.ip().is_loopback();
            let known = || KnownAdmins::new(config.state_dir.as_deref())?.get(via, &config.network);
            let admin = if remembers { known()? } else { config.trust };
            ways.push(WayIn {
                via,
                entrance: Entrance { address, eid: via.eid, admin },
                is_first_meeting: remembers && admin.is_none(),
            });
        }
    }
    // A node that was never met must not outvote what is known about the others.
    if let Some(known) = ways.iter().find_map(|way| way.entrance.admin) {
        ways.iter_mut()
            .filter(|way| way.is_first_meeting)
            .for_each(|way| way.entrance.admin = Some(known));
    }
    if ways.is_empty() { Err(failure) } else { Ok(ways) }
}
