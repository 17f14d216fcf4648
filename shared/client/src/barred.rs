//! Finds out whether the client's own key is barred. A refused handshake proves nothing: anyone on
//! the path could have sent it.

use std::time::{Duration, Instant};

use iacp_proto::call::Failure;
use iacp_proto::wire::Reason;

use crate::{Client, Config, Error};

/// So that a whole round of refused operations costs one inquiry.
const MEMORY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct OwnBar(Option<(Instant, Option<Error>)>);

impl OwnBar {
    /// [`Error::Barred`], if that is what `failure` claims and the evidence bears it out.
    pub fn explain(&mut self, config: &Config, failure: Failure) -> Option<Error> {
        let claims_it = failure == Failure::Refused(Reason::Barred.into());
        let eid = config.identity.as_ref().filter(|_| claims_it)?.eid();
        if self.0.as_ref().is_none_or(|(asked, _)| asked.elapsed() > MEMORY) {
            let anonymous = Client::connect(Config { identity: None, ..config.clone() });
            let standing = anonymous.and_then(|mut it| it.resolve(eid)).map(|it| it.standing).ok();
            let error = standing.filter(|it| it.is_barred()).map(|it| Error::Barred(eid, it));
            self.0 = Some((Instant::now(), error));
        }
        self.0.as_ref()?.1.clone()
    }
}
