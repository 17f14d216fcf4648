//! The private socket in the data directory: one line of request, one JSON object in return.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::de::DeserializeOwned;

use super::federation;
use super::status::Observatory;

const NAME: &str = "admin.sock";
/// The largest is a federation's config, with its peers' certificates.
const MAX_REQUEST_BYTES: u64 = 4 << 20;
/// Outlasts a caller on a busy host. Less than the next one waits, so that a silent one fails nobody.
const SERVER_PATIENCE: Duration = Duration::from_secs(3);
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Status,
    Peers,
    Conflicts,
    Federation(federation::Request),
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

pub(super) fn serve(listener: &UnixListener, observatory: &Observatory) {
    for stream in listener.incoming() {
        match stream {
            // A caller that goes away has harmed nothing.
            Ok(stream) => _ = answer(&stream, observatory),
            Err(_) => std::thread::sleep(SERVER_PATIENCE),
        }
    }
}

fn answer(mut stream: &UnixStream, observatory: &Observatory) -> io::Result<()> {
    stream.set_read_timeout(Some(SERVER_PATIENCE))?;
    stream.set_write_timeout(Some(SERVER_PATIENCE))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_line(&mut line)?;
    let reply = match serde_json::from_str(&line)? {
        Request::Status => serde_json::to_vec(&observatory.status()),
        Request::Conflicts => serde_json::to_vec(&observatory.conflicts()),
        Request::Federation(request) => {
            serde_json::to_vec(&federation::answer(observatory.federation.as_deref(), request))
        }
        Request::Peers => serde_json::to_vec(&observatory.peers()),
    };
    stream.write_all(&reply?)
}

pub fn ask<R: DeserializeOwned>(data_dir: &Path, request: &Request) -> anyhow::Result<R> {
    let mut stream =
        at_socket(data_dir, NAME, |path| UnixStream::connect(path)).map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                    "no node is running with"
                }
                _ => "cannot reach the node with",
            };
            anyhow::anyhow!("{cause} the data directory {}: {error}", data_dir.display())
        })?;
    stream.set_read_timeout(Some(CLIENT_PATIENCE))?;
    stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    serde_json::from_reader(BufReader::new(stream)).context("the node did not answer")
}
