//! Where the dataplane and the control plane of a node meet: queues, and the tables that control
//! publishes. Neither plane imports the other.

mod atomic;
mod barred;
mod change_log;
mod conflict;
mod counters;
mod dial;
mod doorbell;
mod fabric;
mod filter;
mod lane;
mod messages;
mod records;
pub mod sessions;
mod tables;
mod timing;
mod view;

pub use barred::{Barred, BarredWriter};
pub use change_log::ChangeLog;
pub use conflict::{Conflict, ConflictEvent};
pub use counters::{Counter, Counters, Incident, Outcome};
pub use dial::{Dial, Follower};
pub use doorbell::Doorbell;
pub use fabric::{Fabric, LaneReport, WorkerLanes};
pub use filter::Filter;
pub use lane::Lane;
pub use messages::{
    AmendJob, Datagram, EndorseRequest, EvidenceJob, EvidenceStep, Fetched, HandshakeJob, NameJob,
    NameStep, NameWork, Offer, Origin, PeerRequest, Rejected, Requester, RouteJob, RouteStep,
    StoreJob, SuperNodeJob, SuperNodeStep, ToWorker, Upkeep, Verdict, Verified, VoteRequest,
};
pub use records::{Held, RecordTable};
pub use tables::{ClockState, Tables};
pub use timing::{Latency, LatencyReport, Stopwatch};
pub use view::{Duty, View};
