//! The `[dataplane]` section of a node's config.

use std::time::Duration;

use crate::BackendKind;

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataplaneConfig {
    /// `io-uring`, `af-xdp` or `mio`. `auto` takes io_uring, else mio.
    pub backend: BackendKind,
    /// For `af-xdp`. Without it, the one that holds the first `listen` address beyond loopback. A
    /// wildcard address needs it.
    pub interface: Option<String>,
    /// For `af-xdp`: the receive queues to take, as a list of numbers. Without it, all.
    pub queues: Option<Vec<u32>>,
    /// How long a worker with a core of its own polls after its last packet before it sleeps.
    #[serde(with = "humantime_serde")]
    pub spin: Duration,
    /// Asked of the kernel for each socket and direction. `status` shows what was granted.
    pub socket_buffer_bytes: usize,
    /// Tickets that one worker holds. Past it, one that is not in use gives way.
    pub tickets: usize,
    /// How long a ticket serves before its holder must shake hands again.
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
