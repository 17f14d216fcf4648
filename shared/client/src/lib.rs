//! Publish and resolve agents in an iacp directory.
//!
//! A [`Client`] needs only the address of one node. It fetches the overlay's roster there, and from
//! then on talks to each key's replicas directly, over tickets that it keeps. It checks every
//! signature itself. Calls block, and a client runs no thread between them.
//!
//! ```no_run
//! use iacp_client::{Client, Config, Content, DEFAULT_TTL, Identity};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut client = Client::connect(Config::via("127.0.0.1:4700")?)?;
//!
//! let agent = Identity::generate();
//! let content = Content::at("192.0.2.7:443".parse()?).with_endpoint("https://agent.example/a2a");
//! let published = client.publish(&agent, &content, DEFAULT_TTL)?;
//! println!("on disk at {} replicas", published.replicas);
//!
//! match client.resolve(agent.eid())?.record {
//!     Some(record) => println!("{:?}", record.content().locator),
//!     None => println!("absent or not to be trusted"),
//! }
//! # Ok(())
//! # }
//! ```
//!
//! One call at a time costs a round trip each. [`Client::resolve_all`] and [`Client::publish_all`]
//! keep hundreds in flight, and [`Client::begin_resolve`] lets a program do its own scheduling.
//! A [`Keeper`] keeps agents published, and [`Client::resolve_cached`] saves repeated round trips.
//! [`Client::revoke`] ends a key, [`Client::accuse`] reports an offence, and a [`Watcher`] sees both happen.
//! [`Client::register`], [`Client::grant`] and [`Client::resolve_name`] are for names.
//! [`Client::open_session`] talks to an agent. [`Client::resolve_route`] is for Meshline.
#![forbid(unsafe_code)]

mod answer;
mod barred;
mod cache;
mod client;
mod cluster;
mod config;
mod error;
mod io;
mod journal;
mod keeper;
mod known_admins;
mod lagrix;
mod manifest;
mod names;
mod parallel;
mod publishing;
mod push;
mod route_signer;
mod routes;
mod session;
mod sharing;
mod state_file;
mod trust;
mod watch;
mod work;

pub use answer::{Answer, Subject};
pub use cache::{CacheLimits, Resolved, SavedCache};
pub use client::Client;
pub use cluster::can_spare;
pub use config::{Config, Via, ViaError};
pub use error::Error;
pub use iacp_meshline as meshline;
pub use iacp_proto::call::{
    Completion, Filed, OperationId, Published, Resolution, Unavailable, WriteError,
};
pub use iacp_proto::names::{
    Break, Chain, Deed, Fault, Grant, GrantDraft, Link, Name, NameError, Role, RootClaim, Target,
};
pub use iacp_proto::record::{Content, Form, Record};
pub use iacp_proto::trust::{
    Cause, Certificate, Entry, Evidence, Ledger, NoOffence, Offence, Revocation, RevocationError,
    Standing, Status,
};
pub use iacp_proto::{Eid, Identity, Key, Membership, Network, Roster};
pub use iacp_session::{Message, Reason as RejectReason};
pub use journal::Journal;
pub use keeper::{Keeper, Upkeep};
pub use manifest::{Manifest, ManifestLine};
pub use names::{Granted, NameResolution, Registered};
pub use publishing::{Agent, DEFAULT_TTL, Publication, expiry_after};
pub use push::{MemberState, PushError, PushOptions, Rollout, push_roster};
pub use route_signer::{RouteOrder, RouteSigner};
pub use routes::{RouteResolution, RouteState};
pub use session::{Callee, Session, SessionError};
pub use trust::Trail;
pub use watch::{Subscription, Update, Watcher};
pub use work::Progress;
