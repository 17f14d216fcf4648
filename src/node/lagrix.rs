//! Wires `admission.mode = "evm"`: the node's credential, and the thread that asks the chain.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use iacp_lagrix::{Address, Chain, ChainError, Checker, Monitor, Report};
use iacp_proto::lagrix::{Credential, Registry, SuperNodes};
use iacp_proto::wire::Contact;
use iacp_proto::{Eid, Membership, Now};
use serde::{Deserialize, Serialize};

use super::crew::Crew;
use crate::config::Config;
use crate::cores::CpuList;
use crate::output::quoted;

const MEMBERS_FILE: &str = "super-nodes.pem";

/// Who a super-node is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuperNode {
    pub node_id: Eid,
    pub wallet: String,
    pub node_key: Eid,
    pub registry: Registry,
}

impl From<&Credential> for SuperNode {
    fn from(credential: &Credential) -> Self {
        Self {
            node_id: credential.node_id(),
            wallet: Address::of(&credential.wallet).to_string(),
            node_key: credential.node_key,
            registry: credential.registry,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EvmStatus {
    #[serde(flatten)]
    pub own: SuperNode,
    #[serde(flatten)]
    pub report: Report,
    /// The active wallets that it knows, its own among them.
    pub members: usize,
    pub routing_records: usize,
}

impl EvmStatus {
    pub fn describe(&self) -> String {
        let Self { own: SuperNode { wallet, registry, .. }, members, .. } = self;
        let chain = match &self.report.chain_error {
            None => "the chain answers".to_owned(),
            Some(error) => format!("NO CHAIN, so nobody is admitted or evicted: {error}"),
        };
        format!("wallet {wallet} in registry {registry}: {members} members known; {chain}")
    }
}

pub(super) struct Running {
    book: Arc<SuperNodes>,
    own: SuperNode,
    monitor: Monitor,
}

impl Running {
    pub fn identify(&self, contacts: &[Contact]) -> Vec<SuperNode> {
        let credentials = contacts.iter().filter_map(|it| self.book.credential_of(&it.eid));
        credentials.map(|credential| SuperNode::from(&credential)).collect()
    }

    pub fn status(&self) -> EvmStatus {
        EvmStatus {
            own: self.own.clone(),
            report: self.monitor.report(),
            members: self.book.members().len(),
            routing_records: self.book.records(Now::read().unix_ms),
        }
    }
}

/// The command that makes the credential for the node whose key is `node_key`.
pub fn sign_command(config: &Config, evm: &iacp_lagrix::Config, node_key: &str) -> String {
    let (network, file) = (&config.network, evm.credential.to_string_lossy());
    format!(
        "iacp supernode sign KEYSTORE --node-key {node_key} --registry {} --network {network} -o {}",
        evm.registry,
        quoted(&file)
    )
}

/// A book that knows only this node.
pub fn load_book(config: &Config, evm: &iacp_lagrix::Config) -> anyhow::Result<Arc<SuperNodes>> {
    let mend = || {
        let key = iacp_proto::Identity::load(config.key_path()).map(|key| key.eid().to_string());
        format!("`{}` makes it", sign_command(config, evm, key.as_deref().unwrap_or("EID")))
    };
    let own = match Credential::load_all(&evm.credential) {
        Ok(credentials) => credentials[0],
        Err(error) => bail!("admission.evm.credential: {error}; {}", mend()),
    };
    let (path, network) = (evm.credential.display(), &config.network);
    ensure!(own.registry == evm.registry, "{path} is for registry {}; {}", own.registry, mend());
    ensure!(
        own.is_authentic(network),
        "{path} is not signed for network \"{network}\"; {}",
        mend()
    );
    Ok(SuperNodes::new(network.clone(), evm.registry, Some(own)))
}

pub(super) fn check_key(book: &SuperNodes, key: Eid) -> anyhow::Result<()> {
    let signed = book.own().context("a node has a credential")?.node_key;
    ensure!(
        signed == key,
        "admission.evm.credential is for node key {signed}, and this node's is {key}: sign that with `iacp supernode sign`"
    );
    Ok(())
}

/// Fails if the chain says that the node cannot join. Gives the outage if it says nothing.
pub fn check_place(
    evm: &iacp_lagrix::Config,
    own: &Credential,
) -> anyhow::Result<Option<ChainError>> {
    let (chain, wallet) =
        (Chain::new(evm).context("admission.evm.ca_file")?, Address::of(&own.wallet));
    match chain.is_active(wallet) {
        Ok(true) => Ok(None),
        Ok(false) => bail!(
            "wallet {wallet} is not an active super-node of {}: register it there, with NodeID 0x{}",
            evm.registry,
            own.node_id()
        ),
        Err(error) if error.is_misconfiguration() => Err(error).context("admission.evm"),
        Err(outage) => Ok(Some(outage)),
    }
}

/// Comes before the planes start, which must find the remembered members in the book.
pub(super) fn start(
    crew: &mut Crew,
    config: &Config,
    cpus: &CpuList,
    membership: &Membership,
) -> anyhow::Result<Option<Running>> {
    let Some((evm, book)) = config.admission.evm.as_ref().zip(membership.super_nodes()) else {
        return Ok(None);
    };
    let own = book.own().context("a node has a credential")?;
    let outage = check_place(evm, own)?;
    outage.iter().for_each(|error| log(Some(error)));
    let mut checker = Checker::new(evm, book.clone())?;
    checker.resume(config.data_dir.join(MEMBERS_FILE), config.dataplane.ticket_lifetime, outage);
    let monitor = checker.monitor();
    crew.detach("chain", cpus, move || checker.run(log))?;
    Ok(Some(Running { book: book.clone(), own: own.into(), monitor }))
}

fn log(outage: Option<&ChainError>) {
    match outage {
        Some(error) => {
            tracing::error!("nobody is admitted or evicted until the chain answers: {error}")
        }
        None => tracing::info!("the chain answers again"),
    }
}
