//! What is said about an agent, and how much of that may leave the site.

use iacp_proto::Eid;
use serde::{Deserialize, Serialize};

use crate::redact::Redactor;

/// With a followed agent's endpoints and an RSA signature, its record still fits in a message.
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_ID_BYTES: usize = 512;
/// Each has an entry in the index.
pub(crate) const MAX_LIST_ITEMS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub endpoints: Vec<String>,
    pub capabilities: Vec<String>,
    pub authentication: Vec<String>,
    pub trust_reference: Option<String>,
    pub provenance: Option<String>,
    pub card_uri: Option<String>,
    /// Whether peers may pass the record on.
    pub relay: bool,
    /// The key whose record in the overlay this agent follows. It is never exported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eid: Option<Eid>,
}

/// An agent in the federated directory. Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    #[serde(flatten)]
    pub agent: Agent,
    pub origin: String,
    pub published: u64,
    pub expires: u64,
}

/// What the overlay says about a followed agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// Its endpoints, which an overlay's record limits to about a kilobyte.
    At(Vec<String>),
    /// Why it must not be exported.
    Gone(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AgentError {
    #[error("an id has at most {MAX_ID_BYTES} bytes")]
    LongId,
    #[error("an agent has at most {MAX_TEXT_BYTES} bytes of text, and lists of {MAX_LIST_ITEMS}")]
    TooLarge,
    #[error("{0:?} is empty or has a control character")]
    BadText(String),
    #[error("{0:?} is not an absolute URI")]
    BadUri(String),
    #[error("the card's URI must be HTTPS, not {0:?}")]
    CardNotHttps(String),
    #[error("{0:?} shows a private address, an internal name or a place, so it cannot be exported")]
    Private(String),
    #[error("an agent needs an endpoint, or an EID to follow")]
    NoEndpoint,
    #[error(
        "no endpoint is public: private addresses, internal names and URIs with credentials are never exported"
    )]
    NoPublicEndpoint,
}

impl Agent {
    /// Whether it can be a local agent. Gives the values that redaction will take out.
    pub fn check(&self, internal_domains: &[String]) -> Result<Vec<String>, AgentError> {
        let uris = || self.endpoints.iter().chain(&self.trust_reference).chain(&self.card_uri);
        let labels = self.capabilities.iter().chain(&self.authentication).chain(&self.provenance);
        let mut texts = [&self.id, &self.kind].into_iter().chain(labels).chain(uris());
        let lists = [&self.endpoints, &self.capabilities, &self.authentication];
        if self.id.len() > MAX_ID_BYTES {
            return Err(AgentError::LongId);
        } else if texts.clone().map(String::len).sum::<usize>() > MAX_TEXT_BYTES
            || lists.iter().any(|list| list.len() > MAX_LIST_ITEMS)
        {
            return Err(AgentError::TooLarge);
        } else if let Some(text) = texts.find(|it| it.is_empty() || it.contains(char::is_control)) {
            return Err(AgentError::BadText(text.clone()));
        } else if let Some(uri) = uris().find(|it| it.contains(' ') || url::Url::parse(it).is_err())
        {
            return Err(AgentError::BadUri(uri.clone()));
        } else if let Some(uri) = self.card_uri.as_ref().filter(|it| !it.starts_with("https://")) {
            return Err(AgentError::CardNotHttps(uri.clone()));
        } else if self.endpoints.is_empty() && self.eid.is_none() {
            return Err(AgentError::NoEndpoint);
        }
        let mut public = self.clone();
        let redacted = public.redact(internal_domains)?;
        if public.endpoints.is_empty() && self.eid.is_none() {
            return Err(AgentError::NoPublicEndpoint);
        }
        Ok(redacted)
    }

    /// 6.4. Takes out each value that must not leave the site, and gives those.
    pub(crate) fn redact(&mut self, internal: &[String]) -> Result<Vec<String>, AgentError> {
        let redactor = Redactor { internal_domains: internal };
        let (text, uri) =
            (|it: &mut String| redactor.hides(it), |it: &mut String| redactor.hides_uri(it));
        if let Some(text) = [&self.id, &self.kind].into_iter().find(|it| redactor.hides(it)) {
            return Err(AgentError::Private(text.clone()));
        }
        let mut redacted = Vec::from_iter(self.endpoints.extract_if(.., uri));
        redacted.extend(self.capabilities.extract_if(.., text));
        redacted.extend(self.authentication.extract_if(.., text));
        redacted.extend(self.provenance.take_if(text));
        redacted.extend(self.trust_reference.take_if(uri));
        redacted.extend(self.card_uri.take_if(uri));
        Ok(redacted)
    }
}
