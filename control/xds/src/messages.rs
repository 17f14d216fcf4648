//! The few messages and fields of Envoy's v3 API that are spoken, under their names and numbers
//! there. A `oneof` of which one case is used appears as an optional field.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Any {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeltaDiscoveryRequest {
    #[prost(string, tag = "2")]
    pub type_url: String,
    #[prost(string, repeated, tag = "3")]
    pub resource_names_subscribe: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub resource_names_unsubscribe: Vec<String>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub initial_resource_versions: BTreeMap<String, String>,
    #[prost(message, optional, tag = "7")]
    pub error_detail: Option<Status>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Status {
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeltaDiscoveryResponse {
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<Resource>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub nonce: String,
    #[prost(string, repeated, tag = "6")]
    pub removed_resources: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(message, required, tag = "2")]
    pub resource: Any,
    #[prost(string, tag = "3")]
    pub name: String,
}

pub const DISCOVERY_TYPE_EDS: i32 = 3;

#[derive(Clone, PartialEq, Message)]
pub struct Cluster {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub r#type: i32,
    #[prost(message, required, tag = "3")]
    pub eds_cluster_config: EdsClusterConfig,
    #[prost(message, required, tag = "24")]
    pub transport_socket: TransportSocket,
}

#[derive(Clone, PartialEq, Message)]
pub struct EdsClusterConfig {
    #[prost(message, required, tag = "1")]
    pub eds_config: ConfigSource,
    #[prost(string, tag = "2")]
    pub service_name: String,
}

pub const API_VERSION_V3: i32 = 2;

#[derive(Clone, PartialEq, Message)]
pub struct ConfigSource {
    #[prost(message, required, tag = "3")]
    pub ads: (),
    #[prost(int32, tag = "6")]
    pub resource_api_version: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct TransportSocket {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "3")]
    pub typed_config: Any,
}

#[derive(Clone, PartialEq, Message)]
pub struct UpstreamTlsContext {
    #[prost(message, required, tag = "1")]
    pub common_tls_context: CommonTlsContext,
}

#[derive(Clone, PartialEq, Message)]
pub struct CommonTlsContext {
    #[prost(message, required, tag = "1")]
    pub tls_params: TlsParameters,
    #[prost(message, repeated, tag = "2")]
    pub tls_certificates: Vec<TlsCertificate>,
    #[prost(message, required, tag = "3")]
    pub validation_context: CertificateValidationContext,
}

pub const TLS_V1_3: i32 = 4;

#[derive(Clone, PartialEq, Message)]
pub struct TlsParameters {
    #[prost(int32, tag = "1")]
    pub tls_minimum_protocol_version: i32,
    #[prost(int32, tag = "2")]
    pub tls_maximum_protocol_version: i32,
    #[prost(string, repeated, tag = "5")]
    pub signature_algorithms: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TlsCertificate {
    #[prost(message, required, tag = "1")]
    pub certificate_chain: DataSource,
    #[prost(message, required, tag = "2")]
    pub private_key: DataSource,
}

#[derive(Clone, PartialEq, Message)]
pub struct DataSource {
    #[prost(string, tag = "1")]
    pub filename: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CertificateValidationContext {
    #[prost(string, repeated, tag = "3")]
    pub verify_certificate_spki: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClusterLoadAssignment {
    #[prost(string, tag = "1")]
    pub cluster_name: String,
    #[prost(message, repeated, tag = "2")]
    pub endpoints: Vec<LocalityLbEndpoints>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LocalityLbEndpoints {
    #[prost(message, repeated, tag = "2")]
    pub lb_endpoints: Vec<LbEndpoint>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LbEndpoint {
    #[prost(message, required, tag = "1")]
    pub endpoint: Endpoint,
}

#[derive(Clone, PartialEq, Message)]
pub struct Endpoint {
    #[prost(message, required, tag = "1")]
    pub address: Address,
}

#[derive(Clone, PartialEq, Message)]
pub struct Address {
    #[prost(message, required, tag = "1")]
    pub socket_address: SocketAddress,
}

#[derive(Clone, PartialEq, Message)]
pub struct SocketAddress {
    #[prost(string, tag = "2")]
    pub address: String,
    #[prost(uint32, required, tag = "3")]
    pub port_value: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Listener {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub address: Address,
    #[prost(message, repeated, tag = "3")]
    pub filter_chains: Vec<FilterChain>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FilterChain {
    #[prost(message, repeated, tag = "3")]
    pub filters: Vec<Filter>,
    #[prost(string, tag = "7")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Filter {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "4")]
    pub typed_config: Any,
}

#[derive(Clone, PartialEq, Message)]
pub struct TcpProxy {
    #[prost(string, tag = "1")]
    pub stat_prefix: String,
    #[prost(string, tag = "2")]
    pub cluster: String,
    #[prost(message, required, tag = "24")]
    pub check_drain_close: bool,
}
