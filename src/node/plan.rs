//! Checks a config against this host before a node starts.

use anyhow::{Context, bail};
use iacp_control::Admission;
use iacp_dataplane::BackendChoice;
use iacp_proto::{Eid, Identity, Membership};

use super::{api, lagrix, meshline, reload};
use crate::config::{Config, ConfigSource};
use crate::cores::{CoreMap, Host};
use crate::output::Failure;

/// All that can be checked without taking a port or the data directory.
pub struct Plan {
    pub config: Config,
    pub cores: CoreMap,
    pub backend: BackendChoice,
    /// The operator says that this node is the whole overlay.
    pub is_alone: bool,
    pub(super) admission: Option<Admission>,
    pub(super) origin: reload::Origin,
}

impl Plan {
    /// For a node that can read `source` again.
    pub fn load(source: &ConfigSource) -> Result<Self, Failure> {
        let (table, _) = source.table().map_err(Failure::usage)?;
        let config =
            ConfigSource::interpret(table.clone(), source.base()).map_err(Failure::usage)?;
        let mut plan = Self::new(config, Host::read())?;
        (plan.origin.source, plan.origin.table) = (source.clone(), table);
        Ok(plan)
    }

    pub(super) fn new(config: Config, host: Host) -> Result<Self, Failure> {
        let cores = CoreMap::plan(&config, &host).map_err(Failure::usage)?;
        let admission = config.load_admission().map_err(Failure::usage)?;
        if config.key.is_some() || config.key_path().exists() {
            let eid = Identity::load(config.key_path()).map_err(Failure::usage)?.eid();
            admission
                .iter()
                .try_for_each(|admission| check_membership(&admission.membership(), eid))
                .map_err(Failure::usage)?;
        }
        api::load_publisher(&config).map_err(Failure::usage)?;
        if let Some(federation) = &config.federation {
            iacp_federation::Tls::load(federation).context("federation").map_err(Failure::usage)?;
        }
        meshline::check(config.meshline.as_ref()).map_err(Failure::usage)?;
        let backend =
            BackendChoice::plan(&config.dataplane, &config.listen).context("dataplane.backend")?;
        let origin = reload::Origin { source: Default::default(), table: Default::default(), host };
        Ok(Self { config, cores, backend, is_alone: false, admission, origin })
    }

    /// Under `evm`, who the node is.
    pub fn credential(&self) -> Option<iacp_proto::lagrix::Credential> {
        self.admission.as_ref()?.membership().super_nodes()?.own().copied()
    }
}

pub(super) fn check_membership(membership: &Membership, eid: Eid) -> anyhow::Result<()> {
    match membership {
        Membership::Evm(book) => lagrix::check_key(book, eid),
        _ if membership.admits(&eid) => Ok(()),
        Membership::Roster(roster) => {
            bail!(
                "this node's EID {eid} is not in the roster (version {}): it was removed, or needs the file that `iacp roster add` makes",
                roster.version()
            )
        }
        Membership::Open { key_bits } => bail!(
            "this node's key is worth {} bits of work and admission.key_bits is {key_bits}: make one with `iacp key new --work {key_bits}`",
            eid.work()
        ),
    }
}
