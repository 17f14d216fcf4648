//! Wires the planes together and starts their threads.

pub mod admin;
mod api;
pub mod backup;
pub mod cluster;
mod crew;
mod data_dir;
mod envoy;
pub mod federation;
pub mod lagrix;
mod meshline;
mod plan;
mod planes;
pub mod reload;
pub mod restore;
mod seeds;
mod sessions;
mod status;
pub mod supervisor;
pub mod timesheet;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use iacp_control::threads::Backstage;
use iacp_control::{Admission, Charter, ControlSetup, Store};
use iacp_dataplane::{Listener, NodeFacts};
use iacp_planes::{Fabric, RecordTable, Tables};
use iacp_proto::call::Caller;
use iacp_proto::ticket::TokenIssuer;
use iacp_proto::wire::Contact;
use iacp_proto::{Identity, Member, Membership, Now, RosterDraft};

use self::crew::Crew;
pub use self::data_dir::{DataDir, load_or_create_node_key};
pub use self::plan::Plan;
use self::plan::check_membership;
use self::planes::{start_control, start_verifiers, start_workers};
use self::status::Observatory;
pub use self::status::{Conflicts, Peers, Status};
use crate::config::Config;

pub struct Node {
    crew: Crew,
    observatory: Arc<Observatory>,
    desk: Arc<admin::Desk>,
    backstage: Arc<Backstage>,
    leave_timeout: Duration,
    /// Its thread would end with its last user, and `status` would still list it.
    _watcher: iacp_client::Watcher,
    /// Dropped last: the lock must outlast the store.
    _data_dir: DataDir,
}

impl Node {
    /// Returns once every thread is pinned and running. The calling thread becomes housekeeping.
    pub fn start(
        Plan { config, cores, mut backend, admission, origin, is_alone }: Plan,
    ) -> anyhow::Result<Self> {
        let data_dir = DataDir::lock(&config.data_dir)?;
        let identity = load_or_create_node_key(&config)?;
        let listeners = Listener::bind_all(
            &config.listen,
            cores.workers.len(),
            config.dataplane.socket_buffer_bytes,
        )?;
        let api = api::bind(&config)?;
        let address = config.advertise.unwrap_or(listeners[0][0].address());
        let admission = admission.map_or_else(|| roster_of_one(&config, &identity, address), Ok)?;
        let eid = admission.membership().own_name(identity.eid());
        let contact = Contact { eid, address, generation: Now::read().unix_ms };

        let (mut store, records) =
            (Store::open(data_dir.path(), &config.network)?, RecordTable::new(rand::random()));
        let mut saved = store.load(&records)?;
        data_dir::settle_past(&config, eid, is_alone, &mut store, &mut saved)?;
        let charter = Charter::open(contact.eid, admission, &saved, &config.network);
        check_membership(&charter.view().membership, identity.eid())?;
        let own_node = own_client(&config, &charter.view().membership, listeners[0][0].address());
        let tables = Arc::new(Tables::new(charter.view().clone(), records));
        let fabric = Arc::new(Fabric::new(cores.workers.len(), cores.verify.len()));
        let caller = Caller::new(config.network.clone(), Some(identity.clone()), &mut rand::rng());
        let facts = NodeFacts {
            network: config.network.clone(),
            eid: contact.eid,
            generation: contact.generation,
            k: config.routing.k,
            work_bits: config.records.work_bits,
            limits: config.limits,
            tokens: TokenIssuer::new(rand::random()),
            request_ids: caller.request_ids().clone(),
            fabric: fabric.clone(),
            tables: tables.clone(),
        };
        let setup = ControlSetup {
            caller,
            contact,
            charter,
            saved,
            has_bootstrap: !config.bootstrap.is_empty(),
            routing: config.routing,
            repair: config.repair,
            quorum: config.quorum,
            policy: config.records,
            fabric: fabric.clone(),
            tables,
            rng: rand::make_rng(),
        };

        let mut crew = Crew::new(fabric, &cores.housekeeping)?;
        let evm = lagrix::start(
            &mut crew,
            &config,
            &cores.housekeeping,
            &setup.charter.view().membership,
        )?;
        let sockets =
            listeners.iter().flatten().map(Listener::try_clone).collect::<Result<_, _>>()?;
        backend.attach(&listeners[0]).context("dataplane.backend")?;
        let snapshots = store.snapshots();
        let backstage = start_control(&mut crew, &config, &cores, setup, store)?;
        start_verifiers(&mut crew, &config, &cores, &identity, &facts)?;
        let sessions = sessions::start(&mut crew, &config, &cores, &identity, &facts)?;
        start_workers(&mut crew, &config, &cores, &backend, listeners, sessions.ports, &facts)?;
        let (watcher, work) = iacp_client::Watcher::with_work(own_node.clone());
        crew.detach("watcher", &cores.housekeeping, work)?;
        supervisor::feed_watchdog(&mut crew, &cores.housekeeping, facts.tables.clone())?;
        envoy::start(&mut crew, config.envoy.as_ref(), &cores.housekeeping, &watcher)?;
        let federation = federation::start(&mut crew, &config, &cores.housekeeping, &watcher)?;
        let observatory = Arc::new(Observatory {
            facts,
            backend,
            sockets,
            threads: crew.roll(),
            sessions: sessions.tally,
            started: Now::read(),
            control_stall: config.dataplane.control_stall,
            federation,
            evm,
            api: api.as_ref().map(|api| api.address),
        });
        if let Some(api) = api {
            let clients = (own_node.clone(), watcher.clone());
            api.start(&mut crew, &config, &cores.housekeeping, clients, observatory.clone())?;
        }
        let dials = std::mem::take(&mut crew.dials);
        let desk = admin::Desk::new(&observatory, origin, dials, identity, snapshots, own_node);
        let (socket, shared) = (admin::bind(data_dir.path())?, desk.clone());
        crew.detach("admin", &cores.housekeeping, move || admin::serve(&socket, &shared))?;
        Ok(Self {
            crew,
            observatory,
            desk,
            backstage,
            leave_timeout: config.repair.leave_timeout,
            _watcher: watcher,
            _data_dir: data_dir,
        })
    }

    pub fn status(&self) -> Status {
        self.observatory.status()
    }

    /// The log says what has come of it.
    pub fn reload(&self) {
        _ = self.desk.reloader.reload(&Default::default());
    }

    pub fn tables(&self) -> &Tables {
        &self.observatory.facts.tables
    }

    /// Hands over to the other replicas, stops every thread and closes the store cleanly.
    pub fn stop(self) {
        self.observatory.federation.iter().for_each(|gateway| gateway.stop());
        let (fabric, started) = (&self.observatory.facts.fabric, Instant::now());
        self.backstage.leave(fabric);
        while !fabric.is_stopping() && started.elapsed() < self.leave_timeout {
            std::thread::sleep(Duration::from_millis(2));
        }
        drop(self.crew);
    }
}

/// How a client in this process reaches the overlay.
fn own_client(
    config: &Config,
    membership: &Membership,
    mut address: SocketAddr,
) -> iacp_client::Config {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    iacp_client::Config {
        via: vec![address.into()],
        network: config.network.clone(),
        trust: membership.roster().map(|roster| roster.admin()),
        state_dir: Some(config.data_dir.join("client")),
        ..Default::default()
    }
}

fn roster_of_one(
    config: &Config,
    identity: &Identity,
    address: SocketAddr,
) -> anyhow::Result<Admission> {
    let addresses = Vec::from_iter((!address.ip().is_unspecified()).then_some(address));
    let roster = RosterDraft::new(vec![Member { eid: identity.eid(), addresses }])
        .sign(identity, &config.network)?;
    Ok(Admission::Roster(vec![Arc::new(roster)]))
}
