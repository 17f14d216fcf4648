//! Loading the redirect program and attaching it to an interface.

mod assembler;
mod filter;
mod redirect;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::{fmt, io};

pub use filter::Filter;

use crate::error::{Cause, SetupError};
use crate::interface::Interface;
use crate::sys::bpf::{self, SocketMap};

/// Drivers run XDP on frames that fit a page along with their bookkeeping. Their limits differ,
/// from about this MTU upwards, and so do their errnos.
const MTU_THAT_DRIVERS_TAKE: u32 = 3000;

/// Where the program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachMode {
    /// In the driver.
    Native,
    /// In the network stack, with any driver: slower, and never zero-copy.
    Generic,
}

impl fmt::Display for AttachMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Native => "native",
            Self::Generic => "generic",
        })
    }
}

/// The attached program. It detaches when its last clone and socket are dropped, or the process
/// dies.
#[derive(Clone, Debug)]
pub struct Program(Arc<Attachment>);

#[derive(Debug)]
struct Attachment {
    interface: Interface,
    mode: AttachMode,
    sockets: SocketMap,
    _link: OwnedFd,
}

impl Program {
    /// Attaches natively, or generically if the driver has no XDP. The calling thread must be in
    /// the interface's network namespace.
    pub fn attach(interface: &Interface, filter: &Filter) -> Result<Self, SetupError> {
        match Self::attach_as(interface, filter, AttachMode::Native) {
            Err(SetupError { cause: Cause::Step(_), os_error, .. })
                if os_error.raw_os_error() == Some(libc::EOPNOTSUPP) =>
            {
                Self::attach_as(interface, filter, AttachMode::Generic)
            }
            result => result,
        }
    }

    /// Attaches in the given mode or not at all.
    pub fn attach_as(
        interface: &Interface,
        filter: &Filter,
        mode: AttachMode,
    ) -> Result<Self, SetupError> {
        let refuse = |cause, errno| SetupError::refusal(&interface.name, cause, errno);
        filter.validate().map_err(|why| refuse(Cause::InvalidSettings(why), libc::EINVAL))?;
        // The program would attach, but frames arrive on the members' queues and would be dropped.
        if interface.driver == "bonding" {
            return Err(refuse(Cause::Bond, libc::EOPNOTSUPP));
        }

        let sockets = SocketMap::create(interface.rx_queues)
            .map_err(|error| explain(interface, "create the socket map", error))?;
        let instructions = redirect::assemble(filter, interface.mac, sockets.raw_fd());
        let program = bpf::load_xdp_program(&instructions)
            .map_err(|error| explain(interface, "load the XDP program", error))?;
        let link = link(&program, interface, mode)?;
        Ok(Self(Arc::new(Attachment { interface: interface.clone(), mode, sockets, _link: link })))
    }

    pub fn mode(&self) -> AttachMode {
        self.0.mode
    }

    pub fn interface(&self) -> &Interface {
        &self.0.interface
    }

    pub(crate) fn divert(&self, queue: u32, socket: BorrowedFd<'_>) -> Result<(), SetupError> {
        let inserted = self.0.sockets.insert(queue, socket);
        inserted.map_err(|error| explain(self.interface(), "add the socket to the map", error))
    }
}

fn link(program: &OwnedFd, interface: &Interface, mode: AttachMode) -> Result<OwnedFd, SetupError> {
    let flags = match mode {
        AttachMode::Native => bpf::XDP_FLAGS_DRV_MODE,
        AttachMode::Generic => bpf::XDP_FLAGS_SKB_MODE,
    };
    let is_jumbo = mode == AttachMode::Native && interface.mtu > MTU_THAT_DRIVERS_TAKE;
    bpf::link_xdp(program, interface.index, flags).map_err(|error| {
        let cause = match error.raw_os_error() {
            Some(libc::EBUSY | libc::EEXIST) => Cause::ProgramAttached,
            Some(libc::ERANGE) => Cause::MtuTooLarge(interface.mtu),
            Some(libc::EINVAL | libc::EOPNOTSUPP) if is_jumbo => Cause::MtuTooLarge(interface.mtu),
            _ => return explain(interface, "attach the XDP program", error),
        };
        SetupError::new(&interface.name, cause, error)
    })
}

fn explain(interface: &Interface, step: &'static str, error: io::Error) -> SetupError {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM) => Cause::MissingCapability("CAP_BPF and CAP_NET_ADMIN"),
        _ => Cause::Step(step),
    };
    SetupError::new(&interface.name, cause, error)
}
