//! UDP over AF_XDP: sockets, the redirect program, and Ethernet framing.
//!
//! A [`Program`] on an [`Interface`] diverts the datagrams that match a [`Filter`] to one
//! [`Socket`] per receive queue, and leaves all other traffic to the kernel.
//!
//! ```no_run
//! use iacp_xdp::{Filter, Interface, Program, Socket, SocketConfig};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let filter = Filter::Listen(vec!["192.0.2.1:7000".parse()?]);
//! let program = Program::attach(&Interface::by_name("eth0")?, &filter)?;
//! let mut socket = Socket::bind(&program, 0, &SocketConfig::default())?;
//! loop {
//!     for request in socket.rx.receive(64).datagrams().flatten() {
//!         socket.tx.send(&request.route, request.local, request.peer, request.payload)?;
//!     }
//!     socket.tx.flush()?;
//! }
//! # }
//! ```
//!
//! The crate calls libc directly, because `xdp` leaves frame ownership to `unsafe` callers and
//! `aya` loads compiled objects, which would add a BPF toolchain to the build.
//!
//! # What operators must know
//!
//! - Setup needs Linux 5.9, `CAP_NET_RAW`, `CAP_NET_ADMIN` and `CAP_BPF`, and either
//!   `CAP_IPC_LOCK` or a locked-memory limit that covers [`SocketConfig::locked_bytes`] per queue.
//! - Diverted traffic bypasses the firewall, reverse-path filtering, traffic control and tcpdump.
//! - Replies return to the MAC address and VLAN that the request came from, whatever the routing
//!   table says. A host with asymmetric routes must use ordinary sockets.
//! - On a VLAN trunk the NIC must leave tags in the frame; see [`Interface::strips_vlan_tags`].
//! - An ordinary socket must listen on the same addresses, for whatever the program passes on.
//!
//! # Checksums
//!
//! IPv4 header and UDP checksums are verified on receive and computed on send. The exception is
//! veth, where the sending kernel leaves the UDP checksum for hardware that is not there to finish.
//! On that driver alone, a checksum that covers exactly the pseudo-header is accepted too.

#![cfg(target_os = "linux")]

mod checksum;
mod error;
pub mod frame;
mod interface;
mod program;
mod receiver;
mod route;
mod sender;
mod socket;
mod sys;
#[cfg(feature = "testbed")]
pub mod testbed;

pub use error::{Cause, SetupError};
pub use frame::{Datagram, FrameError, SendError};
pub use interface::Interface;
pub use program::{AttachMode, Filter, Program};
pub use receiver::{Batch, Receiver};
pub use route::{MacAddr, ParseMacError, Route, VlanTag};
pub use sender::{Flushed, Sender};
pub use socket::{CopyMode, KernelDrops, Socket, SocketConfig};
