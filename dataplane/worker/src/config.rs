//! The `[dataplane]` section of a node's config.

use std::time::Duration;

use crate::BackendKind;

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataplaneConfig {
    pub backend: BackendKind,
    /// For `af-xdp`. The default is the one that holds the first listen address beyond loopback.
    pub interface: Option<String>,
    /// For `af-xdp`: the receive queues to take. The default is all.
    pub queues: Option<Vec<u32>>,
    /// How long a worker with a core of its own polls after its last packet before it sleeps.
    #[serde(with = "humantime_serde")]
    pub spin: Duration,
    /// Asked of the kernel for each socket and direction.
    pub socket_buffer_bytes: usize,
    /// Tickets that one worker holds. Past it, one that is not in use gives way.
    pub tickets: usize,
    #[serde(with = "humantime_serde")]
    pub ticket_lifetime: Duration,
    /// Workers stop vouching for records when control has been silent for this long.
    #[serde(with = "humantime_serde")]
    pub control_stall: Duration,
}

impl DataplaneConfig {
    /// A ticket id names its slot in three bytes.
    pub const MAX_TICKETS: usize = 1 << 24;
}

impl Default for DataplaneConfig {
    fn default() -> Self {
        Self {
            backend: BackendKind::Auto,
            interface: None,
            queues: None,
            spin: Duration::from_micros(200),
            socket_buffer_bytes: 4 << 20,
            tickets: 65_536,
            ticket_lifetime: Duration::from_secs(600),
            control_stall: Duration::from_secs(3),
        }
    }
}
