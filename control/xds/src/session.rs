//! One incremental ADS stream: what its Envoy wants, what it has, and so what it must be sent.

use std::collections::{BTreeMap, BTreeSet};

use crate::Config;
use crate::catalog::Catalog;
use crate::messages::{DeltaDiscoveryRequest, DeltaDiscoveryResponse};
use crate::resources::Kind;

const WILDCARD: &str = "*";
/// For each kind. A cluster that is being replaced has two sets of endpoints for a moment.
pub const MAX_NAMES: usize = 4 * Config::MAX_AGENTS;
const MAX_NAME_BYTES: usize = 512;

#[derive(Debug, PartialEq, Eq)]
pub struct OverLimit;

#[derive(Default)]
struct Interest {
    wanted: BTreeSet<String>,
    /// With their versions. One that Envoy has rejected by itself counts too, since it would do so
    /// again.
    held: BTreeMap<String, String>,
    /// Envoy does not start until its first question has an answer, even an empty one.
    is_owed_an_answer: bool,
    /// Envoy gives up on a whole response at one endpoint that it cannot take, such as an IPv6
    /// address on a host without IPv6. From then on each goes alone, or one agent's locator could
    /// hide another's revocation.
    takes_one_at_a_time: bool,
}

#[derive(Default)]
pub struct Session {
    interests: BTreeMap<Kind, Interest>,
    responses: u64,
}

impl Session {
    /// Says whether it may call for a response. A request for a kind that is not served is passed
    /// over, as the protocol asks.
    pub fn absorb(&mut self, request: DeltaDiscoveryRequest) -> Result<bool, OverLimit> {
        let Some(kind) = Kind::of(&request.type_url) else { return Ok(false) };
        let (mut added, held) =
            (request.resource_names_subscribe, request.initial_resource_versions);
        if added.iter().chain(held.keys()).chain(held.values()).any(|it| it.len() > MAX_NAME_BYTES)
        {
            return Err(OverLimit);
        }
        let is_first = !self.interests.contains_key(&kind);
        let interest = self.interests.entry(kind).or_default();
        for name in &request.resource_names_unsubscribe {
            interest.wanted.remove(name);
            interest.held.remove(name);
        }
        // It may have dropped a resource that it asks for anew.
        added.iter().for_each(|name| _ = interest.held.remove(name));
        if is_first {
            added
                .extend((added.is_empty() && kind != Kind::Endpoints).then(|| WILDCARD.to_owned()));
            (interest.held, interest.is_owed_an_answer) = (held, kind != Kind::Endpoints);
        }
        let is_rejection = kind == Kind::Endpoints && request.error_detail.is_some();
        let needs_all_again =
            is_rejection && !std::mem::replace(&mut interest.takes_one_at_a_time, true);
        if needs_all_again {
            interest.held.values_mut().for_each(String::clear);
        }
        let is_question = is_first || needs_all_again || !added.is_empty();
        interest.wanted.extend(added);
        let names = interest.wanted.len().max(interest.held.len());
        (names <= MAX_NAMES).then_some(is_question).ok_or(OverLimit)
    }

    /// What brings this Envoy up to date. It counts as sent.
    pub fn responses(&mut self, catalog: &Catalog) -> Vec<DeltaDiscoveryResponse> {
        let mut responses = Vec::new();
        for (&kind, interest) in &mut self.interests {
            let Interest { wanted, held, is_owed_an_answer, takes_one_at_a_time } = interest;
            let wants_all = wanted.contains(WILDCARD);
            let mut resources: Vec<_> = catalog
                .all(kind)
                .filter(|it| wants_all || wanted.contains(&it.name))
                .filter(|it| held.get(&it.name) != Some(&it.version))
                .cloned()
                .collect();
            held.extend(resources.iter().map(|it| (it.name.clone(), it.version.clone())));
            let dropped = held.extract_if(.., |name, _| catalog.has_dropped(kind, name));
            let removed_resources: Vec<_> = dropped.map(|(name, _)| name).collect();
            let mut respond = |resources, removed_resources| {
                self.responses += 1;
                let (type_url, nonce) = (kind.type_url().to_owned(), self.responses.to_string());
                responses.push(DeltaDiscoveryResponse {
                    resources,
                    type_url,
                    nonce,
                    removed_resources,
                });
            };
            if *takes_one_at_a_time {
                resources.drain(..).for_each(|resource| respond(vec![resource], Vec::new()));
            }
            let is_news = !(resources.is_empty() && removed_resources.is_empty());
            if std::mem::take(is_owed_an_answer) || is_news {
                respond(resources, removed_resources);
            }
        }
        responses
    }
}

#[cfg(test)]
mod tests {
    use iacp_client::Eid;

    use super::*;
    use crate::resources::{self, Whereabouts};

    fn set(catalog: &mut Catalog, subject: &str, key: u8, port: Option<u16>) {
        let config = Config {
            listen: Config::default_listen(),
            certificate: "own.pem".into(),
            key: "own.key".into(),
            agents: Vec::new(),
            tunnels: vec!["127.0.0.1:9001=org.till".parse().unwrap()],
        };
        let locator = port.map(|port| ([192, 0, 2, 1], port).into());
        let agent = Whereabouts { key: Some(Eid([key; 32])), is_trusted: port.is_some(), locator };
        catalog.set(subject.to_owned(), resources::of(&config, &subject.parse().unwrap(), agent));
    }

    fn catalog() -> Catalog {
        let mut catalog = Catalog::default();
        set(&mut catalog, "org.till", 1, Some(443));
        set(&mut catalog, "org.door", 2, Some(443));
        catalog
    }

    fn request(kind: Kind) -> DeltaDiscoveryRequest {
        DeltaDiscoveryRequest { type_url: kind.type_url().to_owned(), ..Default::default() }
    }

    /// Of an Envoy that connects while it has all of `had`.
    fn resuming(had: &Catalog) -> Session {
        let mut session = Session::default();
        for kind in [Kind::Cluster, Kind::Endpoints, Kind::Listener] {
            let mut request = request(kind);
            let versions = had.all(kind).map(|it| (it.name.clone(), it.version.clone()));
            request.initial_resource_versions = versions.collect();
            let named = had.all(kind).filter(|_| kind == Kind::Endpoints);
            request.resource_names_subscribe = named.map(|it| it.name.clone()).collect();
            session.absorb(request).unwrap();
        }
        session
    }

    /// Each response's kind, with how many resources it brings and how many it removes.
    fn sent(session: &mut Session, catalog: &Catalog) -> Vec<(Kind, usize, usize)> {
        let gist = |it: DeltaDiscoveryResponse| {
            (Kind::of(&it.type_url).unwrap(), it.resources.len(), it.removed_resources.len())
        };
        session.responses(catalog).into_iter().map(gist).collect()
    }

    #[test]
    fn only_what_has_changed_is_sent() {
        let mut catalog = catalog();
        let mut session = resuming(&catalog);
        assert_eq!(sent(&mut session, &catalog), [(Kind::Cluster, 0, 0), (Kind::Listener, 0, 0)]);
        assert_eq!(sent(&mut session, &catalog), []);

        set(&mut catalog, "org.till", 1, Some(444));
        assert_eq!(sent(&mut session, &catalog), [(Kind::Endpoints, 1, 0)]);
        set(&mut catalog, "org.till", 1, None);
        assert_eq!(sent(&mut session, &catalog), [(Kind::Endpoints, 1, 0), (Kind::Listener, 1, 0)]);
        set(&mut catalog, "org.door", 3, Some(443));
        assert_eq!(sent(&mut session, &catalog), [(Kind::Cluster, 1, 0), (Kind::Endpoints, 0, 1)]);
    }

    #[test]
    fn a_restart_removes_what_is_no_longer_configured_and_not_what_has_no_answer_yet() {
        let restarted = Catalog::awaiting(["org.till".to_owned()]);
        assert_eq!(
            sent(&mut resuming(&catalog()), &restarted),
            [(Kind::Cluster, 0, 1), (Kind::Endpoints, 0, 1), (Kind::Listener, 0, 0)]
        );
    }

    #[test]
    fn endpoints_that_are_asked_for_anew_are_sent_again() {
        let catalog = catalog();
        let mut session = resuming(&catalog);
        sent(&mut session, &catalog);
        let name = catalog.all(Kind::Endpoints).next().unwrap().name.clone();
        let again = DeltaDiscoveryRequest {
            resource_names_subscribe: vec![name],
            ..request(Kind::Endpoints)
        };
        session.absorb(again).unwrap();
        assert_eq!(sent(&mut session, &catalog), [(Kind::Endpoints, 1, 0)]);
    }

    #[test]
    fn endpoints_that_envoy_rejects_take_no_others_with_them() {
        let mut catalog = catalog();
        let mut session = resuming(&catalog);
        sent(&mut session, &catalog);
        let mut rejection = request(Kind::Endpoints);
        rejection.error_detail = Some(Default::default());
        assert_eq!(session.absorb(rejection.clone()), Ok(true));
        assert_eq!(sent(&mut session, &catalog), [(Kind::Endpoints, 1, 0); 2]);
        session.absorb(rejection).unwrap();
        assert_eq!(sent(&mut session, &catalog), []);

        set(&mut catalog, "org.till", 1, Some(444));
        set(&mut catalog, "org.door", 2, None);
        assert_eq!(sent(&mut session, &catalog), [(Kind::Endpoints, 1, 0); 2]);
    }

    #[test]
    fn names_are_limited_in_number_and_length() {
        let asking = |resource_names_subscribe| {
            let request =
                DeltaDiscoveryRequest { resource_names_subscribe, ..request(Kind::Endpoints) };
            Session::default().absorb(request)
        };
        let names = |count: usize| (0..count).map(|number| number.to_string()).collect();
        assert_eq!(
            (asking(names(MAX_NAMES)), asking(names(MAX_NAMES + 1))),
            (Ok(true), Err(OverLimit))
        );
        assert_eq!(asking(vec!["a".repeat(MAX_NAME_BYTES)]), Ok(true));
        assert_eq!(asking(vec!["a".repeat(MAX_NAME_BYTES + 1)]), Err(OverLimit));
    }
}
