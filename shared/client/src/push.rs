//! Hands new roster versions to a running overlay, one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use iacp_proto::call::RosterDownload;
use iacp_proto::signature::Signature;
use iacp_proto::wire::{Reply, Request};

use crate::{Client, Config, Eid, Error, Roster};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct PushOptions {
    /// How long the members get to take each version and catch up.
    pub wait: Duration,
    /// Members to go on without, even if the overlay is unavailable for it.
    pub skip: Vec<Eid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Silent,
    /// It answers, and shows no roster of this admin.
    Foreign,
    Has {
        version: u32,
        is_catching_up: bool,
    },
}

impl MemberState {
    pub fn is_ready(&self, wanted: u32) -> bool {
        matches!(*self, Self::Has { version, is_catching_up: false } if version >= wanted)
    }

    pub fn version(&self) -> Option<u32> {
        if let Self::Has { version, .. } = *self { Some(version) } else { None }
    }

    /// A newcomer that started with a later version cannot catch up before the others have that too.
    fn holds_up(&self, wanted: u32) -> bool {
        self.version().is_some_and(|version| version <= wanted) && !self.is_ready(wanted)
    }
}

impl fmt::Display for MemberState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silent => f.write_str("is silent"),
            Self::Foreign => f.write_str("shows no roster of this admin"),
            Self::Has { version, is_catching_up: false } => write!(f, "has version {version}"),
            Self::Has { version, .. } => write!(f, "is catching up under version {version}"),
        }
    }
}

/// How far one version has come.
#[derive(Clone, Debug)]
pub struct Rollout {
    pub version: u32,
    /// The oldest version that a member had when the push began.
    pub previous: u32,
    /// q, under `version`.
    pub needed: usize,
    pub members: BTreeMap<Eid, MemberState>,
}

impl Rollout {
    /// The members that have the version and have caught up.
    pub fn ready(&self) -> usize {
        self.members.values().filter(|state| state.is_ready(self.version)).count()
    }

    fn has_quorum(&self) -> bool {
        self.ready() >= self.needed
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    #[error(transparent)]
    Client(#[from] Error),
    #[error(
        "the roster has forked: member {member} has another version {version} by the same admin"
    )]
    Fork { member: Eid, version: u32 },
    #[error(
        "this roster is out of date: it ends at version {ours}, and member {member} has version {theirs}"
    )]
    Outdated { member: Eid, ours: u32, theirs: u32 },
    #[error("the overlay has version {0}, and this roster has no step from there to the next")]
    NoStep(u32),
    #[error("version {} was not sent: it needs {} members, so the overlay would stop while some are silent", .0.version, .0.needed)]
    WouldHalt(Rollout),
    #[error("unavailable: {} members are ready under version {}, and {} are needed", .0.ready(), .0.version, .0.needed)]
    TooFew(Rollout),
    #[error("gave up waiting for the members under version {}; it is safe to push again", .0.version)]
    Unfinished(Rollout),
}

/// Brings the overlay at `config.via` to the last of `versions`, which are one admin's, oldest first.
///
/// After each version it waits until every member that answers has it and has caught up, and tells
/// `progress` how far they are. Silent members learn the versions from their peers when they return.
/// It needs no key, and is safe to repeat.
///
/// # Panics
/// If there are no `versions`.
pub fn push_roster(
    config: Config,
    versions: Vec<Roster>,
    options: &PushOptions,
    mut progress: impl FnMut(&Rollout),
) -> Result<Rollout, PushError> {
    let client = Client::connect(Config { trust: Some(versions[0].admin()), ..config })?;
    let versions =
        versions.into_iter().map(|roster| (roster.version(), Arc::new(roster))).collect();
    let mut push = Push { client, versions, options, compared: BTreeSet::new() };
    let previous = push.starting_point()?;
    let mut last: Option<Rollout> = None;
    for (_, roster) in push.versions.clone().range(previous..) {
        let rollout = push.begin(roster, previous)?;
        if last.is_some_and(|last| last.has_quorum()) && push.would_halt(&rollout) {
            return Err(PushError::WouldHalt(rollout));
        }
        last = Some(push.complete(rollout, &mut progress)?);
    }
    match last.expect("no member is past the last version") {
        rollout if !rollout.has_quorum() => Err(PushError::TooFew(rollout)),
        rollout => Ok(rollout),
    }
}

struct Push<'a> {
    client: Client,
    versions: BTreeMap<u32, Arc<Roster>>,
    options: &'a PushOptions,
    /// Members whose roster of that version is known to agree with ours.
    compared: BTreeSet<(Eid, u32)>,
}

impl Push<'_> {
    /// The oldest version in use. Nothing is sent unless steps lead from the newest in use to our last.
    fn starting_point(&mut self) -> Result<u32, PushError> {
        let shown = self.client.roster().expect("an admin is pinned").clone();
        self.check(self.client.entrance().eid, &shown)?;
        let states = self.survey(&eids(&shown))?;
        let in_use = states.values().filter_map(MemberState::version).chain([shown.version()]);
        let (oldest, newest) = in_use.fold((u32::MAX, 0), |(min, max), v| (min.min(v), max.max(v)));
        match (newest..self.last_version()).find(|&version| self.step_from(version).is_none()) {
            Some(version) => Err(PushError::NoStep(version)),
            None => Ok(oldest),
        }
    }

    /// Sends nothing yet.
    fn begin(&mut self, roster: &Arc<Roster>, previous: u32) -> Result<Rollout, PushError> {
        // It has the addresses of new and moved members.
        self.client.directory.set_roster(roster.clone());
        let members = self.survey(&eids(roster))?;
        Ok(Rollout { version: roster.version(), previous, needed: roster.needed(), members })
    }

    /// A small roster needs more members as it grows, and a newcomer catches up only from that many
    /// or from all the others.
    fn would_halt(&self, rollout: &Rollout) -> bool {
        let serving = rollout.members.values().filter(|state| state.is_ready(0)).count();
        let is_missed = |(eid, state): (&Eid, &MemberState)| {
            state.version().is_none() && !self.options.skip.contains(eid)
        };
        serving < rollout.needed && rollout.members.iter().any(is_missed)
    }

    fn complete(
        &mut self,
        mut rollout: Rollout,
        progress: &mut impl FnMut(&Rollout),
    ) -> Result<Rollout, PushError> {
        let (version, started) = (rollout.version, Instant::now());
        let everyone: Vec<_> = rollout.members.keys().copied().collect();
        let mut asked = everyone.clone();
        loop {
            progress(&rollout);
            self.amend(&rollout)?;
            let awaited = rollout
                .members
                .iter()
                .filter(|(eid, state)| state.holds_up(version) && !self.options.skip.contains(eid));
            // Each question to a silent member costs a timeout, so all are asked only first and last.
            asked = match awaited.map(|(eid, _)| *eid).collect::<Vec<_>>() {
                none if none.is_empty() && asked.len() == everyone.len() => return Ok(rollout),
                none if none.is_empty() => everyone.clone(),
                _ if started.elapsed() > self.options.wait => {
                    return Err(PushError::Unfinished(rollout));
                }
                awaited => awaited,
            };
            std::thread::sleep(POLL_INTERVAL);
            rollout.members.extend(self.survey(&asked)?);
        }
    }

    /// Sends each member that is behind its next step. Only a later PING shows that it is on disk.
    fn amend(&mut self, rollout: &Rollout) -> Result<(), Error> {
        let behind = rollout.members.iter().filter_map(|(&eid, state)| {
            Some((state.version().filter(|version| *version < rollout.version)?, eid))
        });
        for (version, members) in by_version(behind) {
            if let Some(step) = self.step_from(version) {
                self.client.ask_members(&members, &Request::Amend(step))?;
            }
        }
        Ok(())
    }

    fn survey(&mut self, members: &[Eid]) -> Result<BTreeMap<Eid, MemberState>, PushError> {
        let state = |answer| match answer {
            Ok(Reply::Pong(pong)) => MemberState::Has {
                version: pong.roster_version,
                is_catching_up: pong.is_catching_up,
            },
            _ => MemberState::Silent,
        };
        let answers = self.client.ask_members(members, &Request::Ping)?;
        let mut states: BTreeMap<_, _> =
            answers.into_iter().map(|(eid, answer)| (eid, state(answer))).collect();
        let claims = states.iter().filter_map(|(&eid, state)| Some((state.version()?, eid)));
        let news = claims.filter(|&(version, eid)| !self.compared.contains(&(eid, version)));
        for (version, members) in by_version(news) {
            self.compare_signatures(version, &members)?;
            for member in members {
                if !self.compared.contains(&(member, version)) {
                    states.extend(self.examine(member, version)?.map(|state| (member, state)));
                }
            }
        }
        Ok(states)
    }

    /// Equal signatures stand for equal rosters, which may be long.
    fn compare_signatures(&mut self, version: u32, members: &[Eid]) -> Result<(), Error> {
        let Some(ours) = self.versions.get(&version) else { return Ok(()) };
        let offset = ours.as_bytes().len() - size_of::<Signature>();
        let request = Request::GetRoster { version, offset: offset as u32 };
        for (member, answer) in self.client.ask_members(members, &request)? {
            if matches!(answer, Ok(Reply::Roster { chunk, .. }) if chunk == ours.as_bytes()[offset..])
            {
                self.compared.insert((member, version));
            }
        }
        Ok(())
    }

    /// Only the admin's signature proves a fork, so a member cannot stop a push by claiming one.
    /// Gives the member's state if its claim does not stand.
    fn examine(&mut self, member: Eid, version: u32) -> Result<Option<MemberState>, PushError> {
        let mut download = RosterDownload::from_version(version);
        let theirs = loop {
            let answers = self.client.ask_members(&[member], &download.next_request())?;
            let (_, answer) = answers.into_iter().next().expect("one was asked");
            match download.absorb(answer, &self.client.config.network) {
                Ok(None) => {}
                Ok(Some(roster)) => break roster,
                Err(failure) if failure.is_absence() => return Ok(Some(MemberState::Silent)),
                Err(_) => return Ok(Some(MemberState::Foreign)),
            }
        };
        if Some(theirs.admin()) != self.client.config.trust || theirs.version() != version {
            return Ok(Some(MemberState::Foreign));
        }
        self.check(member, &theirs)?;
        self.compared.insert((member, version));
        Ok(None)
    }

    fn check(&self, member: Eid, theirs: &Roster) -> Result<(), PushError> {
        let (version, ours) = (theirs.version(), self.last_version());
        match self.versions.get(&version) {
            Some(same) if same.as_bytes() != theirs.as_bytes() => {
                Err(PushError::Fork { member, version })
            }
            None if version > ours => Err(PushError::Outdated { member, ours, theirs: version }),
            _ => Ok(()),
        }
    }

    fn step_from(&self, version: u32) -> Option<Arc<[u8]>> {
        let amendment =
            self.versions.get(&(version + 1))?.amendment_of(self.versions.get(&version)?)?;
        Some(amendment.encode().into())
    }

    fn last_version(&self) -> u32 {
        self.versions.last_key_value().map_or(0, |(version, _)| *version)
    }
}

fn eids(roster: &Roster) -> Vec<Eid> {
    roster.members().iter().map(|member| member.eid).collect()
}

fn by_version(members: impl Iterator<Item = (u32, Eid)>) -> BTreeMap<u32, Vec<Eid>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    members.for_each(|(version, eid)| groups.entry(version).or_default().push(eid));
    groups
}
