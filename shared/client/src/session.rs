//! Sessions with agents: encrypted datagrams between two proven keys.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use iacp_proto::{Eid, Identity, Now};
use iacp_session::{Call, Data, Dial, End, MAX_FAILED_RECHECKS, Message, Reason, TooLong};

use crate::io::Io;
use crate::{Break, Client, Config, Error, Name, NameError, Standing, Subject, Target, Trail};

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SessionError {
    #[error(transparent)]
    Directory(#[from] Error),
    #[error(transparent)]
    TooLong(#[from] TooLong),
    #[error("{0} has published no locator")]
    Absent(Eid),
    #[error("{0} is bound to no agent")]
    Unbound(Name),
    #[error(transparent)]
    BrokenName(Break),
    /// `successor` is what the directory has confirmed. It is still only the old key's claim.
    #[error("{agent} is {standing}")]
    Untrusted { agent: Eid, standing: Standing, successor: Option<Eid> },
    /// `successor` is the node's word. [`Client::resolve`] confirms it.
    #[error("refused: {reason}")]
    Rejected { reason: Reason, successor: Option<Eid> },
    /// A caller that a gateway has denied sees just this.
    #[error("nothing answers for the agent at {0}")]
    Silent(SocketAddr),
    #[error("the session is closed")]
    Closed,
}

/// Whom to call: an EID, or a name that is resolved anew for each session.
#[derive(Clone, Debug)]
pub struct Callee {
    subject: Subject,
    follows: bool,
}

impl From<Eid> for Callee {
    fn from(agent: Eid) -> Self {
        Self { subject: Subject::Agent(agent), follows: false }
    }
}

impl From<Name> for Callee {
    fn from(name: Name) -> Self {
        Self { subject: Subject::Name(name), follows: false }
    }
}

impl FromStr for Callee {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Ok(Self { subject: text.parse()?, follows: false })
    }
}

impl Callee {
    /// Accepts the agent's successor if it is revoked and the successor's host forwards. Whoever
    /// has stolen a key can name a successor too.
    pub fn or_successor(callee: impl Into<Self>) -> Self {
        Self { follows: true, ..callee.into() }
    }
}

/// Messages are datagrams: each arrives whole, at most once, and may be lost or overtaken.
///
/// It runs no thread, and keeps itself alive while a call on it is waiting. It follows an agent that
/// moves. If the node falls silent it looks the agent up and opens anew; [`Session::id`] shows that.
/// Every [`Config::recheck`], a `send` or `receive` also waits for a lookup of the agent's standing.
/// After five of those have failed in a row, both fail until one succeeds.
pub struct Session {
    config: Config,
    caller: Identity,
    callee: Callee,
    call: Call,
    /// When the agent's standing was last asked for.
    checked_at: Duration,
    /// In a row.
    failed_rechecks: u8,
    io: Io,
}

impl Client {
    /// Looks the agent up and opens a session with it, as `caller`.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (me, agent) = (iacp_client::Identity::generate(), iacp_client::Eid([0; 32]));
    /// let mut client = iacp_client::Client::connect(Default::default())?;
    /// let mut session = client.open_session(&me, agent)?;
    /// session.send(b"an authorization envelope", b"hello")?;
    /// if let Some(answer) = session.receive(std::time::Duration::from_secs(1))? {
    ///     println!("{:?}", answer.payload);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn open_session(
        &mut self,
        caller: &Identity,
        callee: impl Into<Callee>,
    ) -> Result<Session, SessionError> {
        let (callee, mut io) = (callee.into(), Io::new().map_err(Error::from)?);
        let call = self.call(caller, &callee, &mut io)?;
        let (config, checked_at) = (self.config.clone(), Now::read().uptime);
        Ok(Session {
            config,
            caller: caller.clone(),
            callee,
            call,
            checked_at,
            failed_rechecks: 0,
            io,
        })
    }

    fn call(
        &mut self,
        caller: &Identity,
        callee: &Callee,
        io: &mut Io,
    ) -> Result<Call, SessionError> {
        let found = match &callee.subject {
            Subject::Agent(agent) => self.resolve(*agent)?,
            Subject::Name(name) => match self.resolve_name(name)?.target {
                Target::Agent(found) => found,
                Target::Broken(at) => return Err(SessionError::BrokenName(at)),
                Target::Unregistered | Target::Unbound => {
                    return Err(SessionError::Unbound(name.clone()));
                }
            },
        };
        let agent = found.eid;
        let Trail { revoked, end } = if callee.follows && found.successor.is_some() {
            self.follow(agent)?
        } else {
            found.into()
        };
        if end.standing > Standing::Challenged {
            return Err(SessionError::Untrusted {
                agent: end.eid,
                standing: end.standing,
                successor: end.successor,
            });
        }
        let record = end.record.ok_or(SessionError::Absent(end.eid))?;
        let dial = Dial {
            agent: revoked.last().map_or(agent, |last| last.eid),
            successor: revoked.last().map(|_| end.eid),
            address: record.content().locator.ok_or(SessionError::Absent(end.eid))?,
            generation: record.generation(),
            patience: self.config.timeout,
        };
        let mut call = Call::new(&self.config.network, caller, dial, &mut rand::rng());
        io.drive(&mut call, None, |call| call.id().is_some() || call.end().is_some())
            .map_err(Error::from)?;
        match call.end() {
            None => Ok(call),
            Some(End::Rejected(it)) => {
                Err(SessionError::Rejected { reason: it.reason, successor: it.successor })
            }
            Some(End::Closed | End::Forced) => Err(SessionError::Closed),
            Some(End::Silent) => Err(SessionError::Silent(call.address())),
        }
    }
}

impl Session {
    /// The number by which the gateway knows it. `None` while it is not open.
    pub fn id(&self) -> Option<u64> {
        self.call.id()
    }

    /// Where the agent is now.
    pub fn address(&self) -> SocketAddr {
        self.call.address()
    }

    /// The envelope reaches the agent's gateway byte for byte. It has at most 16 KiB, and 17 KiB
    /// with the payload.
    pub fn send(&mut self, envelope: &[u8], payload: &[u8]) -> Result<(), SessionError> {
        let data = Data::new(envelope, payload)?;
        self.recheck()?;
        self.keep_open()?;
        self.call.send(Now::read(), data);
        self.drive(None, |_| true)
    }

    /// Waits up to `timeout` for a message, and longer if the session must be opened anew.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Message>, SessionError> {
        let until = Now::read().uptime.saturating_add(timeout);
        loop {
            self.recheck()?;
            let pause = until.min(self.checked_at.saturating_add(self.config.recheck));
            self.drive(Some(pause), |call| call.has_unread() || call.end().is_some())?;
            if let Some(message) = self.call.read() {
                return Ok(Some(message));
            }
            self.keep_open()?;
            if until <= Now::read().uptime {
                return Ok(None);
            }
        }
    }

    /// Waits for the node to acknowledge. A session that is only dropped ends when it has been idle.
    pub fn close(mut self) -> Result<(), SessionError> {
        self.call.close();
        self.drive(None, |call| call.end().is_some())
    }

    /// A thief's node will not end the session itself.
    fn recheck(&mut self) -> Result<(), SessionError> {
        let is_due = Now::read().uptime >= self.checked_at.saturating_add(self.config.recheck);
        if !is_due && self.failed_rechecks < MAX_FAILED_RECHECKS {
            return Ok(());
        }
        let found =
            Client::connect(self.config.clone()).and_then(|mut it| it.resolve(self.call.peer()));
        self.checked_at = Now::read().uptime;
        self.failed_rechecks =
            if found.is_ok() { 0 } else { self.failed_rechecks.saturating_add(1) };
        match found {
            Ok(found) if found.standing > Standing::Challenged => self.call.force_teardown(),
            Err(outage) if self.failed_rechecks >= MAX_FAILED_RECHECKS => return Err(outage.into()),
            _ => {}
        }
        self.drive(None, |_| true)
    }

    fn keep_open(&mut self) -> Result<(), SessionError> {
        match self.call.end() {
            None => {}
            Some(End::Closed) => return Err(SessionError::Closed),
            Some(_) => {
                let mut call = Client::connect(self.config.clone())?.call(
                    &self.caller,
                    &self.callee,
                    &mut self.io,
                )?;
                call.inherit_unread(&mut self.call);
                self.call = call;
            }
        }
        Ok(())
    }

    fn drive(
        &mut self,
        until: Option<Duration>,
        is_done: impl Fn(&Call) -> bool,
    ) -> Result<(), SessionError> {
        self.io.drive(&mut self.call, until, is_done).map_err(Error::from)?;
        Ok(())
    }
}
