//! FAMS-P (draft-zhang-dawn-bgp-style-federated-discovery-00), with no socket, clock or disk.
//! Section numbers in comments are the draft's.
//!
//! A driver gives a [`Gateway`] connections, bytes and the time. It pulls bytes as each connection
//! has room for them, and carries out the [`Action`]s. No input makes anything here panic.
#![forbid(unsafe_code)]

mod agent;
mod config;
mod directory;
mod gateway;
mod jws;
pub mod message;
mod origin;
mod pace;
mod record;
mod redact;
mod session;
pub mod tlv;

pub use agent::{Agent, AgentError, Listing, Whereabouts};
pub use config::{Address, Config, GatewayId, OriginConfig, Pattern, PeerConfig, Pem};
pub use directory::{OriginStatus, Page, Query, Row, Slot};
pub use gateway::{Action, Count, Credentials, Gateway, Keys, LinkId, PeerStatus, Status};
pub use jws::{KeyError, PublicKey, SigningKey};
pub use record::{Flag, Record, RecordError, Version};
pub use session::State;
