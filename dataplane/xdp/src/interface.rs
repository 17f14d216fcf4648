//! What the kernel knows about a network interface.

use std::io;

use crate::error::{Cause, SetupError};
use crate::route::MacAddr;
use crate::sys::Device;

/// A snapshot of an Ethernet interface.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mac: MacAddr,
    pub mtu: u32,
    pub rx_queues: u32,
    /// The most that `ethtool -L` takes for `rx`.
    pub max_rx_only_queues: u32,
    /// The most that it takes for `combined`.
    pub max_combined_queues: u32,
    /// Empty if the driver does not say.
    pub driver: String,
    /// Whether the NIC removes VLAN tags before XDP sees them, in which case tagged requests get
    /// untagged replies. `ethtool -K NAME rxvlan off` stops it.
    pub strips_vlan_tags: bool,
}

impl Interface {
    /// Looks in the network namespace of the calling thread. Needs no privilege.
    pub fn by_name(name: &str) -> Result<Self, SetupError> {
        match Self::query(name) {
            Ok(Some(interface)) => Ok(interface),
            Ok(None) => Err(SetupError::refusal(name, Cause::NotEthernet, libc::EOPNOTSUPP)),
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {
                Err(SetupError::new(name, Cause::NoSuchInterface, error))
            }
            Err(error) => Err(SetupError::new(name, Cause::Step("query the interface"), error)),
        }
    }

    fn query(name: &str) -> io::Result<Option<Self>> {
        let device = Device::open(name)?;
        let Some(mac) = device.ethernet_address()? else { return Ok(None) };
        let [rx_queues, max_rx_only_queues, max_combined_queues] = device.rx_channels()?;
        Ok(Some(Self {
            name: name.to_owned(),
            index: device.index()?,
            mac: MacAddr(mac),
            mtu: device.mtu()?,
            // A driver that reports no channels has a single queue.
            rx_queues: rx_queues.max(1),
            max_rx_only_queues,
            max_combined_queues,
            driver: device.driver()?,
            strips_vlan_tags: device.strips_vlan_tags()?,
        }))
    }
}
