//! Interface ioctls. Unlike `/sys`, they follow the calling thread's network namespace.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::{io, mem};

use super::check;

const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GFLAGS: u32 = 0x25;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
const ETH_FLAG_RXVLAN: u32 = 1 << 8;
/// The size of `ethtool_drvinfo`, the largest of the three replies.
const REPLY_WORDS: usize = 49;

pub(crate) struct Device {
    /// A socket of any family carries interface ioctls.
    socket: UnixDatagram,
    named_request: libc::ifreq,
}

impl Device {
    pub(crate) fn open(name: &str) -> io::Result<Self> {
        // The kernel would cut such a name short, and might then find another interface.
        if name.len() >= libc::IFNAMSIZ || name.contains(['\0', ':']) {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        // SAFETY: `ifreq` holds integers and a raw pointer, for all of which zero is valid.
        let mut named_request: libc::ifreq = unsafe { mem::zeroed() };
        for (slot, byte) in named_request.ifr_name.iter_mut().zip(name.bytes()) {
            *slot = byte as libc::c_char;
        }
        Ok(Self { socket: UnixDatagram::unbound()?, named_request })
    }

    pub(crate) fn index(&self) -> io::Result<u32> {
        // SAFETY: the request holds no pointer, and the kernel fills in this union member.
        Ok(unsafe { self.ioctl(libc::SIOCGIFINDEX, self.named_request)?.ifru_ifindex } as u32)
    }

    pub(crate) fn mtu(&self) -> io::Result<u32> {
        // SAFETY: the request holds no pointer, and the kernel fills in this union member.
        Ok(unsafe { self.ioctl(libc::SIOCGIFMTU, self.named_request)?.ifru_mtu } as u32)
    }

    pub(crate) fn ethernet_address(&self) -> io::Result<Option<[u8; 6]>> {
        // SAFETY: the request holds no pointer, and the kernel fills in this union member.
        let address = unsafe { self.ioctl(libc::SIOCGIFHWADDR, self.named_request)?.ifru_hwaddr };
        let octets = std::array::from_fn(|index| address.sa_data[index] as u8);
        Ok((address.sa_family == libc::ARPHRD_ETHER).then_some(octets))
    }

    pub(crate) fn driver(&self) -> io::Result<String> {
        let reply = self.ethtool(ETHTOOL_GDRVINFO)?;
        let name = reply[1..=8].iter().flat_map(|word| word.to_ne_bytes());
        Ok(name.take_while(|&byte| byte != 0).map(char::from).collect())
    }

    /// How many channels receive, and the most that can be set as receiving and as combined ones.
    pub(crate) fn rx_channels(&self) -> io::Result<[u32; 3]> {
        let [_command, max_rx_only, _, _, max_combined, rx_only, _tx_only, _other, combined, ..] =
            self.ethtool(ETHTOOL_GCHANNELS)?;
        Ok([rx_only + combined, max_rx_only, max_combined])
    }

    pub(crate) fn strips_vlan_tags(&self) -> io::Result<bool> {
        let [_command, flags, ..] = self.ethtool(ETHTOOL_GFLAGS)?;
        Ok(flags & ETH_FLAG_RXVLAN != 0)
    }

    /// A command that the driver lacks reads as zeroes.
    fn ethtool(&self, command: u32) -> io::Result<[u32; REPLY_WORDS]> {
        let mut reply = [0; REPLY_WORDS];
        reply[0] = command;
        let mut request = self.named_request;
        request.ifr_ifru.ifru_data = reply.as_mut_ptr().cast();
        // SAFETY: `reply` outlives the call, and has room for each command used in this file.
        match unsafe { self.ioctl(libc::SIOCETHTOOL, request) } {
            Err(error) if error.raw_os_error() != Some(libc::EOPNOTSUPP) => Err(error),
            _ => Ok(reply),
        }
    }

    /// # Safety
    ///
    /// `command` must take an `ifreq`, and any pointer in `request` must be valid for it.
    unsafe fn ioctl(
        &self,
        command: libc::c_ulong,
        mut request: libc::ifreq,
    ) -> io::Result<libc::__c_anonymous_ifr_ifru> {
        // SAFETY: `request` outlives the call; the caller vouches for the rest.
        check(unsafe { libc::ioctl(self.socket.as_raw_fd(), command as _, &raw mut request) })?;
        Ok(request.ifr_ifru)
    }
}
