//! Meshline's account routes.

use std::time::Duration;

use iacp_meshline::{Account, Context, Route, SigningKey};
use iacp_proto::call::{Completion, Posted, RouteReading, Task, WriteError};
use iacp_proto::routes::{MAX_DOCUMENT_BYTES, Pass, Question, Submission, Unusable, read_context};
use iacp_proto::wire::{Reader, Reason};
use iacp_proto::{Key, Now};

use crate::{Client, Error};

/// Short beside the time for which a node itself believes the registry.
const ANSWER_LIFETIME: Duration = Duration::from_secs(1);

/// Questions, each with its answer and when that lapses. Nodes charge for a question as for a write,
/// so a busy reader must not ask one with each read.
pub(crate) type RecentAnswers = Vec<(Question, Vec<u8>, Duration)>;

/// What enough replicas have confirmed about an account.
#[derive(Clone, Debug)]
pub struct RouteResolution {
    pub state: RouteState,
    /// The highest that was ever accepted. A new route must be above it.
    pub revision: Option<u64>,
    pub answered: usize,
    pub needed: usize,
}

#[derive(Clone, Debug)]
pub enum RouteState {
    /// Both signatures hold, it has not expired, and its relay is active.
    Usable(Route),
    Absent,
    /// No older route takes its place.
    Expired,
    Relay(Unusable),
    /// Two contents are signed for the highest revision. Only a higher one ends this.
    Conflict([Route; 2]),
}

impl Client {
    /// The context that most replicas of some key are configured with.
    pub fn meshline_context(&mut self) -> Result<Context, Error> {
        self.context_at(Key(rand::random()))
    }

    fn context_at(&mut self, key: Key) -> Result<Context, Error> {
        let answer = self.ask_meshline(key, Question::Context)?;
        read_context(&mut Reader::new(&answer)).map_err(|_| refused(Reason::Malformed))
    }

    fn ask_meshline(&mut self, key: Key, question: Question) -> Result<Vec<u8>, Error> {
        let now = Now::read().uptime;
        self.meshline_answers.retain(|(.., lapses)| now < *lapses);
        if let Some((_, answer, _)) = self.meshline_answers.iter().find(|it| it.0 == question) {
            return Ok(answer.clone());
        }
        let answer = match self.perform(Task::AskMeshline(key, question))? {
            Completion::Meshline(answer) => answer?,
            other => unreachable!("a question ended in {other:?}"),
        };
        self.meshline_answers.push((question, answer.clone(), now + ANSWER_LIFETIME));
        Ok(answer)
    }

    /// Shows the nodes that this client acts for `relay`, for twelve hours. One serves any number of
    /// routes. It is bound to [`Config::identity`](crate::Config::identity), so there is none without.
    pub fn relay_pass(&self, context: &Context, relay: &SigningKey) -> Option<Pass> {
        let holder = self.config.identity.as_ref()?.eid();
        let expires_s = Now::read().unix_ms / 1000 + Pass::MAX_LIFETIME_S / 2;
        Some(Pass::sign(&self.config.network, context, relay, holder, expires_s))
    }

    /// Nodes that read a registry want a `pass`. The route's bytes are kept as they are, unless there
    /// are more than 8,000: then its canonical form is.
    pub fn publish_route(&mut self, route: &Route, pass: Option<Pass>) -> Result<Posted, Error> {
        route.contents().check_account_signature()?;
        let is_too_long = route.document().len() > MAX_DOCUMENT_BYTES;
        let route = if is_too_long { route.canonical() } else { route.clone() };
        match self.perform(Task::SubmitRoute(Box::new(Submission { route, pass })))? {
            Completion::Posted(result) => result.map_err(|error| match error {
                WriteError::Superseded(revision) => Error::StaleRoute(revision),
                WriteError::Conflict(revision) => Error::RouteConflict(revision),
                other => other.into(),
            }),
            other => unreachable!("a submission ended in {other:?}"),
        }
    }

    /// The routes of the account's highest revision, whether or not they can be used.
    pub fn read_routes(
        &mut self,
        context: &Context,
        account: &Account,
    ) -> Result<RouteReading, Error> {
        context.require_own(account)?;
        let key = Key(context.key_of(account));
        let reading = match self.perform(Task::ReadRoutes(key))? {
            Completion::Routes(reading) => reading?,
            other => unreachable!("a read ended in {other:?}"),
        };
        // Under the wrong context every account would seem absent.
        if reading.routes.is_empty() && self.context_at(key)? != *context {
            return Err(refused(Reason::OtherContext));
        }
        Ok(reading)
    }

    /// Checks the route itself, and asks its replicas whether its relay is still active. Their word
    /// about a relay serves for a second.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let mut client = iacp_client::Client::connect(Default::default())?;
    /// let context = client.meshline_context()?;
    /// let account = "neo:860833102:NVHt5YtAnadMwntAVAJLUy36M2nLYKHUeK".parse()?;
    /// if let iacp_client::RouteState::Usable(route) = client.resolve_route(&context, &account)?.state {
    ///     println!("its home relay is {}", route.terms().relay_id);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn resolve_route(
        &mut self,
        context: &Context,
        account: &Account,
    ) -> Result<RouteResolution, Error> {
        let RouteReading { routes, answered, needed } = self.read_routes(context, account)?;
        let state = match routes.all() {
            [] => RouteState::Absent,
            [a, b, ..] => RouteState::Conflict([a, b].map(|rival| rival.route().clone())),
            [only] if only.route().terms().has_expired(Now::read().unix_ms / 1000) => {
                RouteState::Expired
            }
            [only] => {
                let question = Question::Relay(only.route().terms().relay_id);
                match self.ask_meshline(only.key(), question)?[..] {
                    [0] => RouteState::Usable(only.route().clone()),
                    [code] if let Some(why) = Unusable::from_repr(code) => RouteState::Relay(why),
                    _ => return Err(refused(Reason::Malformed)),
                }
            }
        };
        Ok(RouteResolution { state, revision: routes.revision(), answered, needed })
    }
}

fn refused(reason: Reason) -> Error {
    WriteError::Refused(reason.into()).into()
}
