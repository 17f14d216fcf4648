//! What one confirmed answer means to Envoy: a cluster, its endpoint, and a listener for each tunnel.

use std::net::SocketAddr;
use std::path::Path;

use iacp_client::{Eid, Resolution, Standing, Subject};
use prost::Message;

use crate::messages::*;
use crate::{Config, tls};

/// Envoy takes no Ed25519 key unless it is named. The list also limits what Envoy signs with, so
/// the others are for its own certificate; the pin decides about the agent's.
const SIGNATURE_ALGORITHMS: [&str; 4] =
    ["ed25519", "ecdsa_secp256r1_sha256", "ecdsa_secp384r1_sha384", "rsa_pss_rsae_sha256"];

/// In the order in which changes are sent, so that nothing names what Envoy has yet to hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cluster,
    Endpoints,
    Listener,
}

impl Kind {
    pub fn of(type_url: &str) -> Option<Self> {
        let all = [Self::Cluster, Self::Endpoints, Self::Listener];
        all.into_iter().find(|kind| kind.type_url() == type_url)
    }

    pub fn type_url(self) -> &'static str {
        match self {
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Self::Endpoints => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
        }
    }

    /// The version comes from the content, so it means the same after a restart.
    fn resource(self, name: String, message: &impl Message) -> (Self, Resource) {
        let resource = any(self.type_url(), message);
        (self, Resource { version: digest(&resource.value), resource, name })
    }
}

/// All of an answer that matters here. The default is a name that leads to no agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Whereabouts {
    pub key: Option<Eid>,
    pub is_trusted: bool,
    pub locator: Option<SocketAddr>,
}

impl From<&Resolution> for Whereabouts {
    fn from(agent: &Resolution) -> Self {
        Self {
            key: Some(agent.eid),
            is_trusted: agent.standing <= Standing::Challenged,
            locator: agent.record.as_ref().and_then(|record| record.content().locator),
        }
    }
}

/// Each resource's name is the subject's, or begins with that and a slash.
pub fn subject_of(name: &str) -> &str {
    name.split_once('/').map_or(name, |(subject, _)| subject)
}

pub fn of(config: &Config, subject: &Subject, agent: Whereabouts) -> Vec<(Kind, Resource)> {
    let transport_socket = transport_socket(config, agent.key);
    // A changed cluster waits for its endpoints, and Envoy asks only for a name that is new to it.
    // Nor can one key's address then ever meet another key's pin.
    let service_name = format!("{subject}/{}", digest(&transport_socket.typed_config.value));
    let cluster = Cluster {
        name: subject.to_string(),
        r#type: DISCOVERY_TYPE_EDS,
        eds_cluster_config: EdsClusterConfig {
            eds_config: ConfigSource { ads: (), resource_api_version: API_VERSION_V3 },
            service_name: service_name.clone(),
        },
        transport_socket,
    };
    let endpoints = agent.locator.map(|locator| LocalityLbEndpoints {
        lb_endpoints: vec![LbEndpoint { endpoint: Endpoint { address: address(locator) } }],
    });
    let assignment = ClusterLoadAssignment {
        cluster_name: service_name.clone(),
        endpoints: Vec::from_iter(endpoints),
    };
    let mut resources = vec![
        Kind::Cluster.resource(subject.to_string(), &cluster),
        Kind::Endpoints.resource(service_name, &assignment),
    ];
    for tunnel in config.tunnels.iter().filter(|tunnel| tunnel.agent == *subject) {
        let listener = listener(subject, tunnel.listen, agent);
        resources.push(Kind::Listener.resource(listener.name.clone(), &listener));
    }
    resources
}

fn transport_socket(config: &Config, key: Option<Eid>) -> TransportSocket {
    let file = |path: &Path| DataSource { filename: path.to_string_lossy().into_owned() };
    let common_tls_context = CommonTlsContext {
        tls_params: TlsParameters {
            tls_minimum_protocol_version: TLS_V1_3,
            tls_maximum_protocol_version: TLS_V1_3,
            signature_algorithms: SIGNATURE_ALGORITHMS.map(str::to_owned).into(),
        },
        tls_certificates: vec![TlsCertificate {
            certificate_chain: file(&config.certificate),
            private_key: file(&config.key),
        }],
        validation_context: CertificateValidationContext {
            verify_certificate_spki: vec![key.map_or_else(tls::impossible_pin, tls::pin)],
        },
    };
    TransportSocket {
        name: "envoy.transport_sockets.tls".to_owned(),
        typed_config: any(
            "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
            &UpstreamTlsContext { common_tls_context },
        ),
    }
}

/// Envoy leaves open connections alone when their endpoint goes, and ends them when their filter
/// chain changes. So the chain is named after the key that is trusted, and its proxy does not wait
/// for the end of Envoy's drain time.
fn listener(subject: &Subject, listen: SocketAddr, agent: Whereabouts) -> Listener {
    let proxy = TcpProxy {
        stat_prefix: subject.to_string(),
        cluster: subject.to_string(),
        check_drain_close: true,
    };
    let filter = Filter {
        name: "envoy.filters.network.tcp_proxy".to_owned(),
        typed_config: any(
            "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy",
            &proxy,
        ),
    };
    let trusted = agent.key.filter(|_| agent.is_trusted);
    let name = trusted.map_or_else(|| "nobody".to_owned(), String::from);
    Listener {
        name: format!("{subject}/{listen}"),
        address: address(listen),
        filter_chains: vec![FilterChain { filters: vec![filter], name }],
    }
}

fn address(address: SocketAddr) -> Address {
    let (address, port_value) = (address.ip().to_string(), address.port().into());
    Address { socket_address: SocketAddress { address, port_value } }
}

fn any(type_url: &str, message: &impl Message) -> Any {
    Any { type_url: type_url.to_owned(), value: message.encode_to_vec() }
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}
