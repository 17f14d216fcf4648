//! Wires the planes together and starts their threads.

pub mod admin;
mod crew;
mod data_dir;
mod seeds;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use iacp_control::threads::{self, Backstage};
use iacp_control::{Control, ControlSetup, Store, Verifier};
use iacp_dataplane::{BackendChoice, Listener, NodeFacts, Pipeline, Worker};
use iacp_planes::{Fabric, Tables};
use iacp_proto::call::Caller;
use iacp_proto::ticket::TokenIssuer;
use iacp_proto::wire::Contact;
use iacp_proto::{Eid, Identity, Member, Now, Roster, RosterDraft};

use self::crew::Crew;
pub use self::data_dir::{DataDir, load_or_create_key};
use self::status::Observatory;
pub use self::status::{Peers, Status};
use crate::config::Config;
use crate::cores::{CoreMap, CpuList, Host};
use crate::output::Failure;

/// All that can be checked without taking a port or the data directory.
pub struct Plan {
    pub config: Config,
    pub cores: CoreMap,
    pub backend: BackendChoice,
    roster: Option<Roster>,
}

impl Plan {
    pub fn new(config: Config) -> Result<Self, Failure> {
        let cores = CoreMap::plan(&config.cores, &Host::read(), config.is_loopback_only())
            .map_err(Failure::usage)?;
        let roster = config.load_roster().map_err(Failure::usage)?;
        if config.key.is_some() || config.key_path().exists() {
            let eid = Identity::load(config.key_path()).map_err(Failure::usage)?.eid();
            roster
                .iter()
                .try_for_each(|roster| check_membership(roster, eid))
                .map_err(Failure::usage)?;
        }
        let backend =
            BackendChoice::plan(&config.dataplane, &config.listen).context("dataplane.backend")?;
        Ok(Self { config, cores, backend, roster })
    }
}

fn check_membership(roster: &Roster, eid: Eid) -> anyhow::Result<()> {
    ensure!(roster.member(&eid).is_some(), "this node's EID {eid} is not in the roster");
    Ok(())
}

pub struct Node {
    crew: Crew,
    observatory: Arc<Observatory>,
    /// Dropped last: the lock must outlast the store.
    _data_dir: DataDir,
}

impl Node {
    /// Returns once every thread is pinned and running. The calling thread becomes housekeeping.
    pub fn start(Plan { config, cores, mut backend, roster }: Plan) -> anyhow::Result<Self> {
        let data_dir = DataDir::lock(&config.data_dir)?;
        let identity = load_or_create_key(&config.key_path())?;
        let listeners = Listener::bind_all(
            &config.listen,
            cores.workers.len(),
            config.dataplane.socket_buffer_bytes,
        )?;
        let address = config.advertise.unwrap_or(listeners[0][0].address());
        let contact = Contact { eid: identity.eid(), address, generation: Now::read().unix_ms };
        let roster = roster.map_or_else(|| roster_of_one(&config, &identity, address), Ok)?;
        check_membership(&roster, contact.eid)?;

        let tables = Arc::new(Tables::new(Arc::new(roster)));
        let mut store = Store::open(data_dir.path(), &config.network)?;
        let next_row = store.load(Now::read(), &config.records, &tables.records)?;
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
        let (routing, policy, rng) = (config.routing, config.records, rand::make_rng());
        let setup = ControlSetup {
            caller,
            contact,
            routing,
            policy,
            next_row,
            fabric: fabric.clone(),
            tables,
            rng,
        };

        let mut crew = Crew::new(fabric, &cores.housekeeping)?;
        let sockets =
            listeners.iter().flatten().map(Listener::try_clone).collect::<Result<_, _>>()?;
        backend.attach(&listeners[0]).context("dataplane.backend")?;
        start_control(&mut crew, &config, &cores, setup, store)?;
        start_verifiers(&mut crew, &config, &cores, &identity, &facts)?;
        start_workers(&mut crew, &config, &cores, &backend, listeners, &facts)?;
        let observatory = Arc::new(Observatory {
            facts,
            backend,
            sockets,
            threads: crew.roll(),
            started: Now::read(),
        });
        let (socket, shared) = (admin::bind(data_dir.path())?, observatory.clone());
        crew.detach("admin", &cores.housekeeping, move || admin::serve(&socket, &shared))?;
        Ok(Self { crew, observatory, _data_dir: data_dir })
    }

    pub fn status(&self) -> Status {
        self.observatory.status()
    }

    pub fn tables(&self) -> &Tables {
        &self.observatory.facts.tables
    }

    /// Stops every thread and closes the store cleanly.
    pub fn stop(self) {
        drop(self.crew);
    }
}

fn roster_of_one(
    config: &Config,
    identity: &Identity,
    address: SocketAddr,
) -> anyhow::Result<Roster> {
    let addresses = Vec::from_iter((!address.ip().is_unspecified()).then_some(address));
    Ok(RosterDraft::new(vec![Member { eid: identity.eid(), addresses }])
        .sign(identity, &config.network)?)
}

fn start_control(
    crew: &mut Crew,
    config: &Config,
    cores: &CoreMap,
    setup: ControlSetup,
    store: Store,
) -> anyhow::Result<()> {
    let (backstage, fabric) = (Arc::new(Backstage::default()), setup.fabric.clone());
    let shared = (backstage.clone(), fabric.clone());
    crew.spawn(
        "housekeeping",
        "disk",
        &cores.housekeeping,
        || Ok(()),
        move |()| {
            threads::disk(store, &shared.0, &shared.1);
            Ok(())
        },
    )?;
    let shared = backstage.clone();
    crew.spawn(
        "control",
        "control",
        &cores.control,
        || Ok(Control::new(Now::read(), setup)),
        move |control| {
            threads::control(control, &shared);
            Ok(())
        },
    )?;
    let names = config.bootstrap.clone();
    if !names.is_empty() {
        crew.detach("seeds", &cores.housekeeping, move || {
            seeds::resolve_for_ever(&names, &backstage, &fabric)
        })?;
    }
    Ok(())
}

fn start_verifiers(
    crew: &mut Crew,
    config: &Config,
    cores: &CoreMap,
    identity: &Identity,
    facts: &NodeFacts,
) -> anyhow::Result<()> {
    for (index, cpu) in cores.verify.iter().enumerate() {
        let NodeFacts { network, fabric, tables, .. } = facts.clone();
        let verifier = Verifier::new(
            network,
            identity,
            config.dataplane.ticket_lifetime,
            config.records,
            fabric,
            tables,
        );
        crew.spawn(
            "verify",
            &format!("verify-{index}"),
            &CpuList::from_iter([cpu]),
            || Ok(()),
            move |()| {
                threads::verify(index, verifier);
                Ok(())
            },
        )?;
    }
    Ok(())
}

fn start_workers(
    crew: &mut Crew,
    config: &Config,
    cores: &CoreMap,
    backend: &BackendChoice,
    listeners: Vec<Vec<Listener>>,
    facts: &NodeFacts,
) -> anyhow::Result<()> {
    for (index, (cpu, listeners)) in cores.workers.iter().zip(listeners).enumerate() {
        let (backend, facts, dataplane) =
            (backend.clone(), facts.clone(), config.dataplane.clone());
        let spin = if cores.is_shared(cpu) { Duration::ZERO } else { dataplane.spin };
        let prepare = move || {
            let pipeline = Pipeline::new(index as u8, facts, &dataplane, rand::make_rng());
            Ok(Worker::new(&backend, listeners, pipeline, spin)?)
        };
        crew.spawn(
            "workers",
            &format!("worker-{index}"),
            &CpuList::from_iter([cpu]),
            prepare,
            |worker| Ok(worker.run()?),
        )?;
    }
    Ok(())
}
