//! Wires the relay and the greeters to the workers, if the config names a gateway socket.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use iacp_dataplane::NodeFacts;
use iacp_planes::sessions::{Exchange, Port};
use iacp_proto::Identity;
use iacp_proto::files::folder_of;
use iacp_relay::{DenyFile, Greeters, Host, HostSetup, Relay, Tally};
use iacp_session::Responder;

use super::crew::Crew;
use crate::config::Config;
use crate::cores::{CoreMap, CpuList};

/// In the data directory.
const DENY_FILE: &str = "denials";

pub type ReadTally = Box<dyn Fn() -> Tally + Send + Sync>;

#[derive(Default)]
pub struct Sessions {
    /// One for each worker, or none.
    pub ports: Vec<(Arc<Exchange>, Port)>,
    pub tally: Option<ReadTally>,
}

pub fn start(
    crew: &mut Crew,
    Config { sessions: config, data_dir, .. }: &Config,
    cores: &CoreMap,
    identity: &Identity,
    facts: &NodeFacts,
) -> anyhow::Result<Sessions> {
    let Some(path) = &config.socket else { return Ok(Sessions::default()) };
    let listener =
        bind(path).with_context(|| format!("sessions.socket: cannot create {}", path.display()))?;
    let NodeFacts { network, fabric, tables, .. } = facts.clone();
    let greeters = Arc::new(Greeters::new(Responder::new(&network, identity), cores.verify.len()));
    for (index, cpu) in cores.verify.iter().enumerate() {
        let (greeters, fabric) = (greeters.clone(), fabric.clone());
        crew.detach_as(
            "verify",
            &format!("greeter-{index}"),
            &CpuList::from_iter([cpu]),
            move || greeters.run(index, &fabric),
        )?;
    }
    let (exchange, for_workers, ports) =
        Exchange::new(config.limits(), &tables, cores.workers.len());
    let for_workers = for_workers.into_iter().map(|port| (exchange.clone(), port)).collect();
    let setup = HostSetup {
        config: config.clone(),
        network,
        node: identity.eid(),
        fabric,
        tables,
        exchange,
        greeters,
        rng: rand::make_rng(),
    };
    let mut host = Host::new(setup);
    let (denials, save) = DenyFile::open(data_dir.join(DENY_FILE), &mut host)?;
    crew.spawn(
        "housekeeping",
        "denials",
        &cores.housekeeping,
        || Ok(()),
        |()| {
            save();
            Ok(())
        },
    )?;
    let relay = Relay::new(host, ports, listener).context("cannot start the relay")?;
    let configs = crew.dials.relay.follower();
    let tally = Box::new(relay.tally());
    crew.spawn(
        "housekeeping",
        "relay",
        &cores.housekeeping,
        || Ok(relay),
        move |relay| Ok(relay.run(&configs, denials)?),
    )?;
    Ok(Sessions { ports: for_workers, tally: Some(tally) })
}

/// Replaces only a socket that nobody listens on. Whoever can connect can read session keys, so it
/// is made in a private folder, and comes out only with its final mode.
fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(found.file_type().is_socket(), "it exists, and is not a socket");
        let is_dead = UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
        ensure!(is_dead, "another process listens there");
    }
    std::os::unix::net::SocketAddr::from_pathname(path)?;
    let parent = folder_of(path);
    parent.metadata()?;
    let private =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
    let listener = super::admin::bind_in(private.path(), "socket")?;
    fs::rename(private.path().join("socket"), path)?;
    Ok(listener)
}
