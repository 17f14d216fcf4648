//! The listener and its connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use iacp_client::Watcher;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{LocalSet, spawn_local};
use tokio_io_timeout::TimeoutWriter;

use crate::gate::{Pass, SPARE_CONNECTIONS};
use crate::routes::Api;
use crate::{Host, Settings};

const MAX_HEAD_BYTES: usize = 16 << 10;
/// For the one request of a connection that is over a limit.
const SPARE_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const BACKLOG: i32 = 1024;

/// It has its port, and answers once it runs.
pub struct Server {
    runtime: Runtime,
    listener: TcpListener,
}

impl Server {
    /// The files that it may hold open beside `Config::connections`.
    pub const OTHER_FILES: usize = SPARE_CONNECTIONS + 16;

    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let runtime =
            Builder::new_current_thread().enable_all().thread_name("api-errand").build()?;
        let listener = std::net::TcpListener::bind(address)?;
        socket2::SockRef::from(&listener).listen(BACKLOG)?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        Ok(Self { runtime, listener })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Never returns. `client` is the way to the node itself.
    pub fn run(
        self,
        settings: Settings,
        client: iacp_client::Config,
        watcher: Watcher,
        host: Arc<dyn Host>,
    ) {
        let api = Rc::new(Api::new(settings, client, watcher, host));
        let (tasks, shared) = (LocalSet::new(), api.clone());
        tasks.spawn_local(async move { shared.overlay.drive_for_ever().await });
        tasks.spawn_local(accept_for_ever(self.listener, api));
        self.runtime.block_on(tasks);
    }
}

async fn accept_for_ever(listener: TcpListener, api: Rc<Api>) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let pass = api.gate.admit(Instant::now(), peer.ip());
                let is_refused = pass.as_ref().is_none_or(|pass| pass.is_spare);
                api.tally.borrow_mut().refused_connections += u64::from(is_refused);
                if let Some(pass) = pass {
                    spawn_local(converse(api.clone(), pass, stream, peer));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("the API cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn converse(api: Rc<Api>, pass: Pass, stream: TcpStream, peer: SocketAddr) {
    let patience = if pass.is_spare { SPARE_TIMEOUT } else { api.settings.get().client_timeout };
    _ = stream.set_nodelay(true);
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(patience));
    let (api, pass) = (&*api, &pass);
    let service =
        service_fn(|request| async move { Ok::<_, Infallible>(api.respond(pass, request).await) });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(!pass.is_spare)
        .writev(false)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    if let Err(error) = connection.await {
        tracing::debug!(%peer, "an HTTP connection is cut off: {error}");
    }
}
