//! Records and revocations that their owners have signed. The node never sees an agent's key.

use std::sync::{Arc, Mutex};

use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::ORIGIN;
use iacp_client::{Client, Error, Record, Revocation, Unavailable, WriteError};
use iacp_proto::call::Failure;
use iacp_proto::wire::{Reason, Refusal};
use serde_json::Value;

use crate::errands::{Errands, Kind};
use crate::gate::{Budget, Pass};
use crate::reply::{self, Rejection, Response};
use crate::routes::{Api, Handled, Request, charge};

/// Room for the largest record as PEM, with text around it.
const MAX_BODY_BYTES: usize = 8 << 10;
/// Busy nodes may ask for more work each time.
const MAX_STAMPS: usize = 3;

pub struct Writes {
    stamps: Errands,
    revocations: Errands,
    /// A filing takes several steps and may need work, so it has a client that can block.
    filer: Arc<Mutex<Option<Client>>>,
}

impl Default for Writes {
    fn default() -> Self {
        let (stamps, revocations) = (Errands::new(Kind::Stamps), Errands::new(Kind::Revocations));
        Self { stamps, revocations, filer: Arc::default() }
    }
}

impl Api {
    pub async fn store(&self, pass: &Pass, request: Request) -> Handled {
        let body = self.read_submission(pass, Budget::Records, request).await?;
        let mut record = Record::from_submission(&body).map_err(Rejection::bad_request)?;
        let (eid, network) = (record.eid(), &self.overlay.config.network);
        // The replicas would hold a forgery against this node.
        let mut result = if record.is_authentic(network) {
            self.overlay.store(record.clone()).await
        } else {
            Err(Error::NotAuthentic(network.clone()))
        };
        for _ in 0..MAX_STAMPS {
            let wanted = result.as_ref().err().and_then(wanted_bits);
            let Some(bits) = wanted.filter(|bits| *bits <= self.settings.get().stamp_bits) else {
                break;
            };
            let network = network.clone();
            record = self.writes.stamps.run(pass, move || record.stamped(&network, bits)).await?;
            result = self.overlay.store(record.clone()).await;
        }
        Ok(conclude(result, |result| self.host.stored(eid, result)))
    }

    pub async fn revoke(&self, pass: &Pass, request: Request) -> Handled {
        let body = self.read_submission(pass, Budget::Revocations, request).await?;
        let revocation = Revocation::from_submission(&body).map_err(Rejection::bad_request)?;
        let (eid, config, filer) =
            (revocation.eid(), self.overlay.config.clone(), self.writes.filer.clone());
        let filing = self.writes.revocations.run(pass, move || {
            let mut filer = filer.lock().expect("a panic aborts");
            let client = filer.take().map_or_else(|| Client::connect(config), Ok)?;
            filer.insert(client).submit_revocation(revocation)
        });
        Ok(conclude(filing.await?, |result| self.host.filed(eid, result)))
    }

    async fn read_submission(
        &self,
        pass: &Pass,
        budget: Budget,
        request: Request,
    ) -> Result<Bytes, Rejection> {
        // Any web page can make a browser on this host post to loopback.
        if self.settings.get().publisher_key.is_some() && request.headers().contains_key(ORIGIN) {
            let cause = "with api.publisher_key, no write is taken from a web page";
            return Err(Rejection::new(StatusCode::FORBIDDEN, cause));
        }
        charge(pass, budget, 1)?;
        self.read_body(request, MAX_BODY_BYTES).await
    }
}

/// Adds what a program needs in order to try again.
fn conclude<T>(result: Result<T, Error>, word: impl FnOnce(Result<T, Error>) -> Value) -> Response {
    let Some(error) = result.as_ref().err().cloned() else {
        return reply::object(StatusCode::OK, &word(result));
    };
    let mut fields = word(result);
    if let Some(bits) = wanted_bits(&error) {
        fields["work_bits"] = bits.into();
    }
    if let Error::Write(WriteError::Superseded(held) | WriteError::Conflict(held)) = error {
        fields["generation"] = held.into();
    }
    reply::object(status_of(&error), &fields)
}

fn status_of(error: &Error) -> StatusCode {
    match (error, refusal_in(error).map(|refusal| refusal.reason)) {
        (_, Some(Reason::WeakStamp)) => StatusCode::PRECONDITION_REQUIRED,
        (_, Some(Reason::NotPublisher)) => StatusCode::FORBIDDEN,
        (_, Some(Reason::Barred)) => StatusCode::GONE,
        (_, Some(Reason::Full | Reason::StorageFailed)) | (Error::Connect(_) | Error::Io(_), _) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        (Error::Write(WriteError::Superseded(_) | WriteError::Conflict(_)), _) => {
            StatusCode::CONFLICT
        }
        _ if error.is_unavailable() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

fn wanted_bits(error: &Error) -> Option<u8> {
    refusal_in(error).filter(|it| it.reason == Reason::WeakStamp)?.detail.try_into().ok()
}

/// Also where only some nodes have refused, and so left too few.
fn refusal_in(error: &Error) -> Option<Refusal> {
    match *error {
        Error::Write(WriteError::Refused(refusal))
        | Error::Write(WriteError::Unavailable(Unavailable {
            cause: Failure::Refused(refusal),
            ..
        }))
        | Error::Uncertified(Unavailable { cause: Failure::Refused(refusal), .. }) => Some(refusal),
        _ => None,
    }
}
