//! Starts the threads of the control plane and of the dataplane.

use std::sync::Arc;
use std::time::Duration;

use iacp_control::threads::{self, Backstage};
use iacp_control::{Control, ControlSetup, Store, Verifier};
use iacp_dataplane::{BackendChoice, Listener, NodeFacts, Pipeline, Worker};
use iacp_planes::sessions::{Exchange, Port};
use iacp_proto::{Identity, Now};

use super::crew::Crew;
use super::timesheet::Meter;
use super::{meshline, seeds};
use crate::config::Config;
use crate::cores::{CoreMap, CpuList};

pub(super) fn start_control(
    crew: &mut Crew,
    config: &Config,
    cores: &CoreMap,
    setup: ControlSetup,
    store: Store,
) -> anyhow::Result<Arc<Backstage>> {
    let (backstage, fabric) = (Arc::new(Backstage::default()), setup.fabric.clone());
    let shared = (backstage.clone(), fabric.clone());
    crew.start("housekeeping", "disk", &cores.housekeeping, move || {
        threads::disk(store, &shared.0, &shared.1)
    })?;
    crew.meter(Meter::Disk);
    let (shared, tunings) = (backstage.clone(), crew.dials.control.follower());
    crew.spawn(
        "control",
        "control",
        &cores.control,
        || Ok(Control::new(Now::read(), setup)),
        move |control| {
            threads::control(control, &shared, &tunings, iacp_clock::maximum_error);
            Ok(())
        },
    )?;
    let (names, server, shared) = (config.bootstrap.clone(), config.dns_server, backstage.clone());
    let (dial, reloads) = std::sync::mpsc::channel();
    crew.dials.seeds = Some(dial);
    crew.detach("seeds", &cores.housekeeping, move || {
        seeds::resolve_for_ever(names, &reloads, server, &shared, &fabric)
    })?;
    Ok(backstage)
}

pub(super) fn start_verifiers(
    crew: &mut Crew,
    config: &Config,
    cores: &CoreMap,
    identity: &Identity,
    facts: &NodeFacts,
) -> anyhow::Result<()> {
    let routes = meshline::start(crew, config.meshline.as_ref(), &cores.housekeeping)?;
    for (index, cpu) in cores.verify.iter().enumerate() {
        let NodeFacts { network, fabric, tables, .. } = facts.clone();
        let policies = crew.dials.verifiers.follower();
        let verifier = Verifier::new(
            network,
            identity,
            config.dataplane.ticket_lifetime,
            config.records,
            config.quorum,
            fabric,
            tables,
        )
        .with_routes(routes.clone());
        crew.start("verify", &format!("verify-{index}"), &CpuList::from_iter([cpu]), move || {
            threads::verify(index, verifier, &policies)
        })?;
    }
    Ok(())
}

pub(super) fn start_workers(
    crew: &mut Crew,
    config: &Config,
    cores: &CoreMap,
    backend: &BackendChoice,
    listeners: Vec<Vec<Listener>>,
    ports: Vec<(Arc<Exchange>, Port)>,
    facts: &NodeFacts,
) -> anyhow::Result<()> {
    let mut ports = ports.into_iter();
    for (index, (cpu, listeners)) in cores.workers.iter().zip(listeners).enumerate() {
        let (backend, facts, dataplane) =
            (backend.clone(), facts.clone(), config.dataplane.clone());
        let spin = if cores.is_shared(cpu) { Duration::ZERO } else { dataplane.spin };
        let (port, tunings) = (ports.next(), crew.dials.workers.follower());
        let prepare = move || {
            let mut pipeline = Pipeline::new(index as u8, facts, &dataplane, rand::make_rng());
            pipeline.follow(tunings);
            if let Some((exchange, port)) = port {
                pipeline.serve_sessions(exchange, port, rand::random());
            }
            Ok(Worker::new(&backend, listeners, pipeline, spin)?)
        };
        crew.spawn(
            "workers",
            &format!("worker-{index}"),
            &CpuList::from_iter([cpu]),
            prepare,
            |worker| Ok(worker.run()?),
        )?;
        crew.meter(Meter::Worker { index, polls: !spin.is_zero() });
    }
    Ok(())
}
