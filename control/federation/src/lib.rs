//! Runs an [`iacp_fams::Gateway`] on the network: mutual TLS 1.3 on one mio thread, and a second
//! thread for the disk. Other threads use it through a [`Handle`].
#![forbid(unsafe_code)]

pub mod certificate;
mod connection;
mod handle;
mod reactor;
mod store;
mod tls;
mod trust;

pub use handle::{Handle, Lookup, Service, Status};
pub use store::{FILE_NAME, Snapshot, restore};
pub use tls::Tls;
