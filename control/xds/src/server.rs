//! The gRPC service, on one thread.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use iacp_client::{Subscription, Watcher};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::catalog::Catalog;
use crate::connection::Connection;
use crate::messages::{DeltaDiscoveryRequest, DeltaDiscoveryResponse};
use crate::session::{MAX_NAMES, OverLimit, Session};
use crate::{Config, tracker};

const METHOD: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";
const MAX_STREAMS: usize = 64;
/// So that callers cannot take the files that a node needs.
const MAX_CONNECTIONS: usize = 2 * MAX_STREAMS;
/// An Envoy that reconnects names all that it has in one request.
const MAX_REQUEST_BYTES: usize = 16 << 20;
const KEEPALIVE: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const LONGEST_LOGGED_COMPLAINT: usize = 500;

type Responses = mpsc::Sender<Result<DeltaDiscoveryResponse, Status>>;

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    catalog: watch::Receiver<Catalog>,
    _subscriptions: Vec<Subscription>,
}

impl Server {
    /// Takes the port, and begins to watch.
    pub fn bind(config: &Config, watcher: &Watcher) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(config.listen)
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        listener.set_nonblocking(true)?;
        let (catalog, _subscriptions) = tracker::start(config, watcher)?;
        Ok(Self { address: listener.local_addr()?, listener, catalog, _subscriptions })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns only if it fails.
    pub fn run(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (catalog, places) = (self.catalog, Arc::new(Semaphore::new(MAX_STREAMS)));
        let service = service_fn(move |request| route(request, catalog.clone(), places.clone()));
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
            // Running out of descriptors passes, and must neither end the server nor make it spin.
            let incoming = incoming.then(|accepted| async {
                if accepted.is_err() {
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
                accepted
            });
            let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
            let incoming = incoming.filter_map(|accepted| {
                Connection::admit(accepted.ok()?, &connections).map(Ok::<_, Infallible>)
            });
            let server =
                tonic::transport::Server::builder().http2_keepalive_interval(Some(KEEPALIVE));
            Ok(server.serve_with_incoming(service, incoming).await?)
        })
    }
}

async fn route(
    request: http::Request<tonic::body::Body>,
    catalog: watch::Receiver<Catalog>,
    places: Arc<Semaphore>,
) -> Result<http::Response<tonic::body::Body>, Infallible> {
    if request.uri().path() != METHOD {
        let advice = "only incremental ADS is served: use ads_config with api_type DELTA_GRPC";
        return Ok(Status::unimplemented(advice).into_http());
    }
    let open = service_fn(move |request: Request<Streaming<DeltaDiscoveryRequest>>| {
        let (catalog, place) = (catalog.clone(), places.clone().try_acquire_owned());
        let full =
            |_| Status::resource_exhausted(format!("{MAX_STREAMS} streams are open already"));
        std::future::ready(place.map_err(full).map(|place| {
            // Changes that come while Envoy is slow to read merge in the catalog.
            let (responses, stream) = mpsc::channel(1);
            tokio::spawn(async move {
                if let Err(status) = converse(request.into_inner(), catalog, &responses).await {
                    _ = responses.send(Err(status)).await;
                }
                drop(place);
            });
            Response::new(ReceiverStream::new(stream))
        }))
    });
    let grpc = tonic::server::Grpc::new(ProstCodec::default());
    Ok(grpc.max_decoding_message_size(MAX_REQUEST_BYTES).streaming(open, request).await)
}

async fn converse(
    mut requests: Streaming<DeltaDiscoveryRequest>,
    mut catalog: watch::Receiver<Catalog>,
    responses: &Responses,
) -> Result<(), Status> {
    let mut session = Session::default();
    loop {
        tokio::select! {
            request = requests.message() => {
                let Some(request) = request? else { return Ok(()) };
                if let Some(rejection) = &request.error_detail {
                    let why: String = rejection.message.chars().take(LONGEST_LOGGED_COMPLAINT).collect();
                    tracing::warn!("Envoy has rejected an update: {why:?}");
                }
                let is_question = session.absorb(request).map_err(|OverLimit| {
                    Status::resource_exhausted(format!("a name is too long, or there are over {MAX_NAMES}"))
                })?;
                // Each response is acknowledged, and that is not worth a walk through the catalog.
                if !is_question {
                    continue;
                }
            }
            Ok(()) = catalog.changed() => {}
        }
        let due = session.responses(&catalog.borrow_and_update());
        for response in due {
            responses.send(Ok(response)).await.map_err(|_| Status::cancelled("Envoy has gone"))?;
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::resources::Kind;

    /// Whether a request of `bytes` gets its answer, or how the stream ends.
    async fn ask(bytes: usize) -> Result<bool, tonic::Code> {
        let padded = |padding| DeltaDiscoveryRequest {
            type_url: Kind::Cluster.type_url().to_owned(),
            resource_names_unsubscribe: vec!["x".repeat(padding)],
            ..DeltaDiscoveryRequest::default()
        };
        let overhead = padded(bytes).encoded_len() - bytes;
        let request = padded(bytes - overhead);
        assert_eq!(request.encoded_len(), bytes);
        let ((_tracker, catalog), places) =
            (watch::channel(Catalog::default()), Arc::new(Semaphore::new(1)));
        let server = service_fn(move |request| route(request, catalog.clone(), places.clone()));
        let mut client = tonic::client::Grpc::new(server);
        let codec = ProstCodec::<DeltaDiscoveryRequest, DeltaDiscoveryResponse>::default();
        let requests = Request::new(tokio_stream::once(request));
        let mut responses =
            client.streaming(requests, METHOD.parse().unwrap(), codec).await.unwrap().into_inner();
        responses.message().await.map(|it| it.is_some()).map_err(|status| status.code())
    }

    #[test]
    fn the_largest_xds_request_is_answered_and_a_larger_one_ends_the_stream() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let outcomes = [16 << 20, (16 << 20) + 1].map(|bytes| runtime.block_on(ask(bytes)));
        assert_eq!(outcomes, [Ok(true), Err(tonic::Code::OutOfRange)]);
    }
}
