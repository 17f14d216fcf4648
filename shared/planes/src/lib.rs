//! Where the dataplane and the control plane of a node meet: queues, and the tables that control
//! publishes. Neither plane imports the other.

mod counters;
mod doorbell;
mod fabric;
mod lane;
mod messages;
mod records;
mod tables;
mod view;

pub use counters::{Counter, Counters, Incident, Outcome};
pub use doorbell::Doorbell;
pub use fabric::{Fabric, LaneReport, WorkerLanes};
pub use lane::Lane;
pub use messages::{
    AmendJob, Datagram, Fetched, HandshakeJob, Origin, PeerRequest, Requester, StoreJob, ToWorker,
    Upkeep, Verified,
};
pub use records::{Held, RecordTable};
pub use tables::Tables;
pub use view::{Duty, View};
