//! Resolves, watches and searches of the federated directory.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use hyper::StatusCode;
use hyper::body::{Bytes, Frame};
use iacp_client::{Subject, Update, Watcher};
use iacp_fams::Query;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use crate::Finding;
use crate::errands::{Errands, Kind};
use crate::gate::{Budget, Pass, RESOLVES_PER_SOURCE};
use crate::reply::{self, JSON, Rejection};
use crate::routes::{Api, ERRAND_COST, Handled, Request, charge, parameters};

const MAX_SUBJECTS: usize = 256;
const MAX_LIST_BYTES: usize = 32 << 10;
/// Resolves that have begun or wait to. In an outage they would pile up.
const MAX_UNDER_WAY: usize = 2 * RESOLVES_PER_SOURCE;
/// A name takes a read for each label and for each key on its chain.
const NAME_COST: u32 = 8;
/// Keeps proxies from closing a quiet stream, and finds out readers that have gone.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Most answers fit.
const ANSWER_BYTES: usize = 512;

pub struct Reads {
    watcher: Watcher,
    under_way: Semaphore,
    streams: Arc<Semaphore>,
    max_streams: usize,
    searches: Errands,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    subjects: Vec<String>,
}

impl Reads {
    pub fn new(watcher: Watcher, max_streams: usize) -> Self {
        Self {
            watcher,
            under_way: Semaphore::new(MAX_UNDER_WAY),
            streams: Arc::new(Semaphore::new(max_streams)),
            max_streams,
            searches: Errands::new(Kind::Searches),
        }
    }

    pub fn streams(&self) -> usize {
        self.max_streams - self.streams.available_permits()
    }

    fn admit<'a>(
        &'a self,
        pass: &'a Pass,
        subjects: &[Subject],
    ) -> Result<[SemaphorePermit<'a>; 2], Rejection> {
        let cost = |subject| if matches!(subject, &Subject::Name(_)) { NAME_COST } else { 1 };
        charge(pass, Budget::Reads, subjects.iter().map(cost).sum())?;
        let full = |_| Rejection::unavailable("too many resolves are under way");
        let take =
            |places: &'a Semaphore| places.try_acquire_many(subjects.len() as u32).map_err(full);
        Ok([take(&pass.share.resolves)?, take(&self.under_way)?])
    }
}

impl Api {
    pub async fn resolve(&self, pass: &Pass, request: &Request) -> Handled {
        let (subject, follow) = (subject_in(request)?, follows(request)?);
        let _admitted = self.reads.admit(pass, std::slice::from_ref(&subject))?;
        let answer = self.overlay.answer(&subject, follow).await;
        let mut json = Vec::with_capacity(ANSWER_BYTES);
        let finding = self.host.resolved(&subject, answer, &mut json);
        json.push(b'\n');
        Ok(reply::whole(status_of(finding), JSON, json))
    }

    pub async fn resolve_many(&self, pass: &Pass, request: Request) -> Handled {
        let follow = follows(&request)?;
        let body = self.read_body(request, MAX_LIST_BYTES).await?;
        let subjects = subjects_in(&body)?;
        let _admitted = self.reads.admit(pass, &subjects)?;
        let answers = join_all(subjects.iter().map(|it| self.overlay.answer(it, follow))).await;
        let mut json = Vec::with_capacity(subjects.len() * ANSWER_BYTES);
        json.extend(b"{\"results\":[");
        for (index, (subject, answer)) in subjects.iter().zip(answers).enumerate() {
            json.extend(&b",{\"answer\":"[usize::from(index == 0)..]);
            let status = status_of(self.host.resolved(subject, answer, &mut json));
            _ = write!(json, ",\"status\":{}}}", status.as_str());
        }
        json.extend(b"]}\n");
        Ok(reply::whole(StatusCode::OK, JSON, json))
    }

    /// A reader that falls behind skips to the latest answer, so it costs no memory.
    pub fn watch(&self, pass: &Pass, request: &Request) -> Handled {
        let (subject, follow) = (subject_in(request)?, follows(request)?);
        drop(self.reads.admit(pass, std::slice::from_ref(&subject))?);
        let take = |places: &Arc<Semaphore>, key| {
            let full = |_| Rejection::unavailable(format_args!("too many watches: see api.{key}"));
            places.clone().try_acquire_owned().map_err(full)
        };
        let place = [
            take(&pass.share.streams, "streams_per_source")?,
            take(&self.reads.streams, "streams")?,
        ];
        let (sender, latest) = watch::channel(None);
        let tell = move |update: &Update| _ = sender.send(Some(update.clone()));
        let subscription = self.reads.watcher.watch(subject.clone(), follow, tell);
        let held = (subscription.map_err(Rejection::unavailable)?, place);
        let state = (latest, self.host.clone(), subject, held);
        let events = futures_util::stream::unfold(state, async |mut state| {
            let (latest, host, subject, _) = &mut state;
            let event = match tokio::time::timeout(HEARTBEAT, latest.changed()).await {
                Err(_) => Bytes::from_static(b":\n\n"),
                Ok(changed) => {
                    let update = changed.ok().and_then(|()| latest.borrow_and_update().clone())?;
                    let mut event = b"data: ".to_vec();
                    host.resolved(subject, update, &mut event);
                    event.extend(b"\n\n");
                    event.into()
                }
            };
            Some((Ok(Frame::data(event)), state))
        });
        Ok(reply::stream(events.boxed_local()))
    }

    pub async fn agents(&self, pass: &Pass, request: &Request) -> Handled {
        let mut query = Query::default();
        for (name, value) in parameters(request, &["capability", "type", "origin", "from"])? {
            let bad_cursor = |_| Rejection::bad_request("from takes the `next` of the page before");
            match &*name {
                _ if value.is_empty() => {}
                "capability" => query.capabilities.push(value.into()),
                "type" => query.kind = Some(value.into()),
                "origin" => query.origin = Some(value.into()),
                _ => query.from = value.parse().map_err(bad_cursor)?,
            }
        }
        charge(pass, Budget::Reads, ERRAND_COST)?;
        let host = self.host.clone();
        let search =
            self.reads.searches.run(pass, move || {
                let page = host.agents(&query)?;
                Some(page.map(|page| {
                    format!("{}\n", json!({ "agents": page.agents, "next": page.next }))
                }))
            });
        let none = || Rejection::new(StatusCode::NOT_FOUND, "the node has no [federation] section");
        let page = search.await?.ok_or_else(none)?.map_err(Rejection::unavailable)?;
        Ok(reply::whole(StatusCode::OK, JSON, page))
    }
}

fn status_of(finding: Finding) -> StatusCode {
    match finding {
        Finding::Trusted => StatusCode::OK,
        Finding::Absent => StatusCode::NOT_FOUND,
        Finding::Untrusted => StatusCode::GONE,
        Finding::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Finding::Refused => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

/// It follows the version and the verb.
fn subject_in(request: &Request) -> Result<Subject, Rejection> {
    let text = request.uri().path().splitn(4, '/').nth(3).unwrap_or_default();
    parse_subject(&percent_decode_str(text).decode_utf8_lossy())
}

fn subjects_in(body: &[u8]) -> Result<Vec<Subject>, Rejection> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let List { subjects } = serde_json::from_slice(json).map_err(|error| {
        Rejection::bad_request(format_args!(
            "expected {{\"subjects\": [EID or name, ...]}}: {error}"
        ))
    })?;
    if subjects.len() > MAX_SUBJECTS {
        let cause = format!("a list has at most {MAX_SUBJECTS} subjects, not {}", subjects.len());
        return Err(Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    subjects.iter().map(|text| parse_subject(text)).collect()
}

fn parse_subject(text: &str) -> Result<Subject, Rejection> {
    text.parse().map_err(|error| {
        Rejection::bad_request(format_args!("expected an EID of 64 hex digits, or a name: {error}"))
    })
}

fn follows(request: &Request) -> Result<bool, Rejection> {
    match parameters(request, &["follow"])?.last().map(|(_, value)| &**value) {
        None | Some("false" | "0") => Ok(false),
        Some("true" | "1" | "") => Ok(true),
        Some(other) => {
            Err(Rejection::bad_request(format_args!("follow is true or false, not {other:?}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::gate::Gate;
    use crate::{Config, Settings};

    #[test]
    fn all_sources_together_have_their_most_resolves_under_way() {
        // The watcher's work never runs, so nothing is sent.
        let reads = Reads::new(Watcher::with_work(iacp_client::Config::default()).0, 0);
        let gate =
            Gate::new(Settings::new(Config { read_rate: 1_000_000_000, ..Config::default() }));
        let passes = [1, 2, 3].map(|n| gate.admit(Instant::now(), [192, 0, 2, n].into()).unwrap());
        let subjects = vec!["org.example".parse::<Subject>().unwrap(); 16_384];
        let admit = |source: usize, count| reads.admit(&passes[source], &subjects[..count]).ok();
        let under_way = [admit(0, 16_384), admit(1, 16_383), admit(2, 1)];
        assert!(under_way.iter().all(Option::is_some));
        assert!(admit(2, 1).is_none());
        drop(under_way);
        assert!(admit(2, 1).is_some());
    }
}
