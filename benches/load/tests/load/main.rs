//! The generator against a toy protocol, on simulated and real networks.

mod accounting;
mod af_xdp;
mod preparation;
mod sockets;
mod sweep;
mod toy;
