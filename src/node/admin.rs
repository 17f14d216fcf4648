//! The private socket in the data directory: one line of request, one line of JSON in return.
//! A backup follows its line.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use iacp_control::Snapshots;
use iacp_proto::Identity;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backup::Backups;
use super::reload::{Dials, Expectation, Origin, Reloader};
use super::status::Observatory;
use super::{cluster, federation};

const NAME: &str = "admin.sock";
/// Well above the largest, which is a federation's agent.
const MAX_REQUEST_BYTES: u64 = 4 << 20;
/// Outlasts a caller on a busy host. Less than the next one waits, so that a silent one fails nobody.
const SERVER_PATIENCE: Duration = Duration::from_secs(3);
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
/// For a slow request, and for either end of a backup that the other keeps waiting.
const LONG_PATIENCE: Duration = Duration::from_secs(120);
/// Slow requests under way, each on a thread of its own so that `status` never waits for one.
const MAX_SLOW_REQUESTS: usize = 8;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Status,
    Peers,
    Conflicts,
    Federation(federation::Request),
    Reload(Expectation),
    Cluster,
    Backup,
}

impl Request {
    fn is_slow(&self) -> bool {
        matches!(self, Self::Reload(_) | Self::Cluster | Self::Backup)
    }
}

/// All that the requests need.
pub(super) struct Desk {
    pub reloader: Reloader,
    observatory: Arc<Observatory>,
    backups: Backups,
    /// A client with the node's key.
    own_node: iacp_client::Config,
    slow_requests: AtomicUsize,
}

impl Desk {
    pub fn new(
        observatory: &Arc<Observatory>,
        origin: Origin,
        dials: Dials,
        identity: Identity,
        snapshots: Snapshots,
        own_node: iacp_client::Config,
    ) -> Arc<Self> {
        Arc::new(Self {
            reloader: Reloader::new(origin, dials, observatory.clone()),
            observatory: observatory.clone(),
            backups: Backups::new(identity.clone(), snapshots, observatory.clone()),
            own_node: iacp_client::Config { identity: Some(identity), ..own_node },
            slow_requests: AtomicUsize::new(0),
        })
    }
}

/// A socket's path has about 100 bytes. Linux can name it through its open folder instead.
fn at_socket<R>(
    data_dir: &Path,
    name: &str,
    act: impl FnOnce(&Path) -> io::Result<R>,
) -> io::Result<R> {
    let folder = File::open(data_dir)?;
    let base = if cfg!(target_os = "linux") {
        PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()))
    } else {
        data_dir.to_owned()
    };
    act(&base.join(name))
}

/// The caller holds the directory's lock, so a socket that is there is a dead node's.
pub(super) fn bind(data_dir: &Path) -> anyhow::Result<UnixListener> {
    bind_in(data_dir, NAME)
        .with_context(|| format!("cannot create {}", data_dir.join(NAME).display()))
}

/// A socket for its owner alone, in place of any file of that name.
pub(super) fn bind_in(folder: &Path, name: &str) -> io::Result<UnixListener> {
    let bind = |path: &Path| {
        _ = fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    at_socket(folder, name, bind)
}

pub(super) fn serve(listener: &UnixListener, desk: &Arc<Desk>) {
    for stream in listener.incoming() {
        match stream {
            // A caller that goes away has harmed nothing.
            Ok(stream) => _ = receive(stream, desk),
            Err(_) => std::thread::sleep(SERVER_PATIENCE),
        }
    }
}

fn receive(stream: UnixStream, desk: &Arc<Desk>) -> io::Result<()> {
    stream.set_read_timeout(Some(SERVER_PATIENCE))?;
    stream.set_write_timeout(Some(SERVER_PATIENCE))?;
    let mut line = Vec::new();
    BufReader::new((&stream).take(MAX_REQUEST_BYTES + 1)).read_until(b'\n', &mut line)?;
    if line.len() as u64 > MAX_REQUEST_BYTES {
        let cause = anyhow!("a request has at most {MAX_REQUEST_BYTES} bytes");
        return send_result::<()>(&stream, Err(cause));
    }
    let request: Request = serde_json::from_slice(&line)?;
    if !request.is_slow() {
        return answer(&stream, request, desk);
    }
    if desk.slow_requests.load(Ordering::Relaxed) >= MAX_SLOW_REQUESTS {
        return send_result::<()>(
            &stream,
            Err(anyhow!("the node is busy with {MAX_SLOW_REQUESTS} other such requests")),
        );
    }
    stream.set_write_timeout(Some(LONG_PATIENCE))?;
    let turn = SlowTurn::take(desk);
    let work = move || answer(&stream, request, turn.desk());
    std::thread::Builder::new().name("admin-request".into()).spawn(work).map(drop)
}

/// Counts a slow request for as long as it lives.
struct SlowTurn(Arc<Desk>);

impl SlowTurn {
    fn take(desk: &Arc<Desk>) -> Self {
        desk.slow_requests.fetch_add(1, Ordering::Relaxed);
        Self(desk.clone())
    }

    fn desk(&self) -> &Desk {
        &self.0
    }
}

impl Drop for SlowTurn {
    fn drop(&mut self) {
        self.0.slow_requests.fetch_sub(1, Ordering::Relaxed);
    }
}

fn answer(mut stream: &UnixStream, request: Request, desk: &Desk) -> io::Result<()> {
    let observatory = &desk.observatory;
    match request {
        Request::Status => send(stream, &observatory.status()),
        Request::Peers => send(stream, &observatory.peers()),
        Request::Conflicts => send(stream, &observatory.conflicts()),
        Request::Federation(request) => {
            send(stream, &federation::answer(observatory.federation.as_deref(), request))
        }
        Request::Reload(expectation) => send_result(stream, desk.reloader.reload(&expectation)),
        Request::Cluster => {
            send_result(stream, cluster::survey(&observatory.facts, &desk.own_node))
        }
        Request::Backup => match desk.backups.begin() {
            Err(error) => send_result::<()>(stream, Err(error)),
            Ok(backup) => {
                send_result(stream, Ok(()))?;
                match backup.write(&mut stream) {
                    Ok(()) => tracing::info!("a backup was taken"),
                    Err(error) => tracing::warn!("a backup has failed: {error:#}"),
                }
                Ok(())
            }
        },
    }
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn send_result<R: Serialize>(stream: &UnixStream, result: anyhow::Result<R>) -> io::Result<()> {
    send(stream, &result.map_err(|error| format!("{error:#}")))
}

pub fn ask<R: DeserializeOwned>(data_dir: &Path, request: &Request) -> anyhow::Result<R> {
    call(data_dir, request).map(|(reply, _)| reply)
}

/// For a request that the node may refuse.
pub fn try_ask<R: DeserializeOwned>(data_dir: &Path, request: &Request) -> anyhow::Result<R> {
    ask::<Result<R, String>>(data_dir, request)?.map_err(|cause| anyhow!(cause))
}

/// The bytes of a backup, which the node reads from its snapshots only as fast as they are taken.
pub fn backup(data_dir: &Path) -> anyhow::Result<impl Read + use<>> {
    let (begun, stream) = call::<Result<(), String>>(data_dir, &Request::Backup)?;
    begun.map(|()| stream).map_err(|cause| anyhow!(cause))
}

fn call<R: DeserializeOwned>(
    data_dir: &Path,
    request: &Request,
) -> anyhow::Result<(R, BufReader<UnixStream>)> {
    let stream = at_socket(data_dir, NAME, |path| UnixStream::connect(path)).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => "no node is running with",
            _ => "cannot reach the node with",
        };
        anyhow!("{cause} the data directory {}: {error}", data_dir.display())
    })?;
    stream.set_read_timeout(Some(if request.is_slow() {
        LONG_PATIENCE
    } else {
        CLIENT_PATIENCE
    }))?;
    send(&stream, request)?;
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    let reply = stream.read_line(&mut line).and_then(|_| Ok(serde_json::from_str(&line)?));
    Ok((reply.context("the node did not answer")?, stream))
}
