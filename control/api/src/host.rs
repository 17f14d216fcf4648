//! What the API needs of the node that it runs in.

use iacp_client::{Eid, Error, Filed, Published, Subject, Update};
use iacp_fams::{Page, Query};
use serde_json::Value;

use crate::Exposition;

/// The node words the results, so that they are the same as its command line's.
pub trait Host: Send + Sync {
    /// Appends the JSON object for an answer.
    fn resolved(&self, subject: &Subject, answer: Update, json: &mut Vec<u8>) -> Finding;

    fn stored(&self, eid: Eid, result: Result<Published, Error>) -> Value;

    fn filed(&self, eid: Eid, result: Result<Filed, Error>) -> Value;

    /// What a signer must know about the overlay.
    fn terms(&self) -> Value;

    fn health(&self) -> Health;

    /// `None` without a federation. It may block.
    fn agents(&self, query: &Query) -> Option<Result<Page, String>>;

    /// It may block.
    fn measure(&self, exposition: &mut Exposition);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Trusted,
    Absent,
    Untrusted,
    Unavailable,
    /// The overlay cannot answer such a question.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    /// Callers are better off at another node, for this reason.
    Unready(&'static str),
    /// It needs a restart, for this reason.
    Dead(&'static str),
}
