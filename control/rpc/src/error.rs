//! Why a request failed.

use std::path::PathBuf;
use std::time::Duration;

use crate::Url;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct Error {
    /// Scheme, host and port.
    pub origin: String,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("no complete answer within {0:?}")]
    Timeout(Duration),
    #[error("the host has no address that may be contacted")]
    ForbiddenAddress,
    /// Name resolution, the connection, TLS or HTTP framing.
    #[error("{0}")]
    Transport(String),
    #[error("HTTP status {0}, a redirect, which is not followed")]
    Redirect(u16),
    #[error("HTTP status {0}")]
    Status(u16),
    #[error("the answer is longer than {0} bytes")]
    TooLarge(usize),
    #[error("not the expected JSON-RPC answer: {0}")]
    Malformed(String),
    #[error("JSON-RPC error {code}: {message}")]
    Rpc { code: i64, message: String },
}

impl Error {
    pub(crate) fn new(url: &Url, cause: Cause) -> Self {
        let origin = url.to_string();
        Self { origin, cause }
    }
}

/// Makes text that a server had a hand in fit for one line of a log.
pub(crate) fn quotable(url: &Url, text: &str) -> String {
    const MAX_CHARS: usize = 200;
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let text = url.redact(text);
    text.chars().take(MAX_CHARS).map(printable).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct CaFileError {
    pub path: PathBuf,
    pub problem: String,
}
