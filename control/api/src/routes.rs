//! From a request to its handler, and the handlers that never reach the overlay.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use iacp_client::Watcher;
use serde_json::json;

use crate::errands::{Errands, Kind};
use crate::gate::{Budget, Gate, Pass};
use crate::overlay::Overlay;
use crate::reads::Reads;
use crate::reply::{self, JSON, Rejection, Response};
use crate::tally::Tally;
use crate::writes::Writes;
use crate::{Exposition, Health, Host, Settings};

const OPENAPI: &str = include_str!("../openapi.json");
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// What a search or a scrape is charged, in resolves.
pub const ERRAND_COST: u32 = 1000;

pub type Request = hyper::Request<Incoming>;
type Parameter<'a> = (Cow<'a, str>, Cow<'a, str>);
pub type Handled = Result<Response, Rejection>;

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Route {
    Resolve,
    ResolveMany,
    Watch,
    Agents,
    Records,
    Revocations,
    Overlay,
    Openapi,
    Metrics,
    Healthz,
    Readyz,
    Unknown,
}

impl Route {
    fn of(path: &str) -> Self {
        match path {
            _ if path.starts_with("/v1/resolve/") => Self::Resolve,
            _ if path.starts_with("/v1/watch/") => Self::Watch,
            "/v1/resolve" => Self::ResolveMany,
            "/v1/agents" => Self::Agents,
            "/v1/records" => Self::Records,
            "/v1/revocations" => Self::Revocations,
            "/v1/overlay" => Self::Overlay,
            "/v1/openapi.json" => Self::Openapi,
            "/metrics" => Self::Metrics,
            "/healthz" => Self::Healthz,
            "/readyz" => Self::Readyz,
            _ => Self::Unknown,
        }
    }

    fn check(self, method: &Method) -> Result<(), Rejection> {
        let (is_allowed, allowed) = match self {
            Self::Unknown => return Ok(()),
            Self::ResolveMany | Self::Records | Self::Revocations => {
                (method == Method::POST, "POST")
            }
            _ => (method == Method::GET || method == Method::HEAD, "GET, HEAD"),
        };
        is_allowed.then_some(()).ok_or_else(|| {
            Rejection::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format_args!("this path takes {allowed}"),
            )
            .with(ALLOW, HeaderValue::from_static(allowed))
        })
    }
}

pub struct Api {
    pub settings: Settings,
    pub host: Arc<dyn Host>,
    pub gate: Rc<Gate>,
    pub overlay: Overlay,
    pub reads: Reads,
    pub writes: Writes,
    pub tally: RefCell<Tally>,
    scrapes: Errands,
}

impl Api {
    pub fn new(
        settings: Settings,
        client: iacp_client::Config,
        watcher: Watcher,
        host: Arc<dyn Host>,
    ) -> Self {
        let config = settings.get();
        let (timeout, max_work_bits) = (config.timeout, config.stamp_bits);
        Self {
            host,
            gate: Gate::new(settings.clone()),
            overlay: Overlay::new(iacp_client::Config { timeout, max_work_bits, ..client }),
            reads: Reads::new(watcher, config.streams),
            writes: Writes::default(),
            tally: RefCell::default(),
            scrapes: Errands::new(Kind::Scrapes),
            settings,
        }
    }

    pub async fn respond(&self, pass: &Pass, request: Request) -> Response {
        let (route, began) = (Route::of(request.uri().path()), Instant::now());
        let response =
            self.handle(route, pass, request).await.unwrap_or_else(Rejection::into_response);
        self.tally.borrow_mut().count(route.into(), response.status(), began.elapsed());
        response
    }

    async fn handle(&self, route: Route, pass: &Pass, request: Request) -> Handled {
        if pass.is_spare && !matches!(route, Route::Healthz | Route::Readyz | Route::Metrics) {
            let cause = "too many connections: see api.connections and api.connections_per_source";
            return Err(Rejection::unavailable(cause));
        }
        route.check(request.method())?;
        // The rarer handlers are boxed, so that a resolve does not carry room for their state.
        match route {
            Route::Resolve => self.resolve(pass, &request).await,
            Route::ResolveMany => Box::pin(self.resolve_many(pass, request)).await,
            Route::Watch => self.watch(pass, &request),
            Route::Agents => Box::pin(self.agents(pass, &request)).await,
            Route::Records => Box::pin(self.store(pass, request)).await,
            Route::Revocations => Box::pin(self.revoke(pass, request)).await,
            Route::Metrics => Box::pin(self.metrics(pass)).await,
            Route::Overlay => {
                charge(pass, Budget::Reads, 1)?;
                Ok(reply::object(StatusCode::OK, &self.host.terms()))
            }
            Route::Openapi => {
                charge(pass, Budget::Reads, ERRAND_COST)?;
                Ok(reply::whole(StatusCode::OK, JSON, OPENAPI))
            }
            Route::Healthz | Route::Readyz => match (self.health(), route) {
                (Health::Dead(cause), _) | (Health::Unready(cause), Route::Readyz) => {
                    Err(Rejection::unavailable(cause))
                }
                _ => Ok(reply::object(StatusCode::OK, &json!({ "ok": true }))),
            },
            Route::Unknown => {
                charge(pass, Budget::Reads, 1)?;
                let cause = "there is no such path: /v1/openapi.json lists them";
                Err(Rejection::new(StatusCode::NOT_FOUND, cause))
            }
        }
    }

    fn health(&self) -> Health {
        match self.host.health() {
            Health::Ready if !self.overlay.is_connected() => {
                Health::Unready("starting: the API has not reached the overlay yet")
            }
            health => health,
        }
    }

    async fn metrics(&self, pass: &Pass) -> Handled {
        charge(pass, Budget::Scrapes, ERRAND_COST)?;
        let (mut out, host) = (Exposition::default(), self.host.clone());
        out.gauge("ready", "Whether /readyz passes.").is(self.health() == Health::Ready);
        out.gauge("api_connections", "Open HTTP connections.").is(self.gate.connections());
        out.gauge("api_connections_limit", "The most HTTP connections.")
            .is(self.settings.get().connections);
        out.gauge("api_streams", "Open watches.").is(self.reads.streams());
        self.tally.borrow().expose(&mut out);
        let text = self.scrapes.run(pass, move || {
            host.measure(&mut out);
            out.render()
        });
        Ok(reply::whole(StatusCode::OK, PROMETHEUS_TEXT, text.await?))
    }

    pub async fn read_body(&self, request: Request, most_bytes: usize) -> Result<Bytes, Rejection> {
        let body = Limited::new(request.into_body(), most_bytes).collect();
        let patience = self.settings.get().client_timeout;
        match tokio::time::timeout(patience, body).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Rejection::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("the body takes at most {most_bytes} bytes"),
            )),
            Ok(Err(error)) => Err(Rejection::bad_request(error)),
            Err(_) => Err(Rejection::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body did not arrive within api.client_timeout",
            )),
        }
    }
}

pub fn charge(pass: &Pass, budget: Budget, cost: u32) -> Result<(), Rejection> {
    pass.charge(Instant::now(), budget, cost)
        .map_err(|wait| Rejection::too_fast(budget.key(), wait))
}

/// The query's names and values. A name that is not `known` is more likely a slip than not.
pub fn parameters<'a>(
    request: &'a Request,
    known: &[&str],
) -> Result<Vec<Parameter<'a>>, Rejection> {
    let all =
        Vec::from_iter(form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes()));
    match all.iter().find(|(name, _)| !known.contains(&&**name)) {
        Some((name, _)) => Err(Rejection::bad_request(format_args!(
            "unknown parameter {name:?}: this path takes {}",
            known.join(", ")
        ))),
        None => Ok(all),
    }
}
