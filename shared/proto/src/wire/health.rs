//! The body of HEALTH: what a node tells another about itself, for an operator's eyes.

use super::{Malformed, Reader, flag};

const CATCHING_UP: u8 = 0x01;
const CLOCK_UNSYNCHRONISED: u8 = 0x02;
const LEAVING: u8 = 0x04;
const STORAGE_FAILING: u8 = 0x08;
const STALLED: u8 = 0x10;
const UNASSIGNED: u8 = 0xE0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Of the program: major, minor and patch.
    pub version: [u16; 3],
    pub roster_version: u32,
    pub uptime_s: u32,
    pub peers: u32,
    pub records: u64,
    pub is_catching_up: bool,
    pub is_clock_unsynchronised: bool,
    pub is_leaving: bool,
    pub is_storage_failing: bool,
    /// Its control thread has been silent for too long.
    pub is_stalled: bool,
    /// A later version may set these, and the two ends may be in the middle of an upgrade.
    pub unknown_flags: u8,
}

impl Health {
    /// The `version` of this program.
    pub const VERSION: [u16; 3] = [
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
        number(env!("CARGO_PKG_VERSION_PATCH")),
    ];

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (version, flags) = ([reader.u16()?, reader.u16()?, reader.u16()?], reader.u8()?);
        Ok(Self {
            version,
            roster_version: reader.u32()?,
            uptime_s: reader.u32()?,
            peers: reader.u32()?,
            records: reader.u64()?,
            is_catching_up: flags & CATCHING_UP != 0,
            is_clock_unsynchronised: flags & CLOCK_UNSYNCHRONISED != 0,
            is_leaving: flags & LEAVING != 0,
            is_storage_failing: flags & STORAGE_FAILING != 0,
            is_stalled: flags & STALLED != 0,
            unknown_flags: flags & UNASSIGNED,
        })
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.version.iter().for_each(|part| out.extend(part.to_be_bytes()));
        out.push(
            flag(self.is_catching_up, CATCHING_UP)
                | flag(self.is_clock_unsynchronised, CLOCK_UNSYNCHRONISED)
                | flag(self.is_leaving, LEAVING)
                | flag(self.is_storage_failing, STORAGE_FAILING)
                | flag(self.is_stalled, STALLED)
                | self.unknown_flags,
        );
        for count in [self.roster_version, self.uptime_s, self.peers] {
            out.extend(count.to_be_bytes());
        }
        out.extend(self.records.to_be_bytes());
    }
}

const fn number(digits: &str) -> u16 {
    match u16::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("each part of the version must fit 16 bits"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_documented_bytes_and_takes_flags_from_later_versions() {
        let health = Health {
            version: [1, 2, 3],
            roster_version: 4,
            uptime_s: 5,
            peers: 6,
            records: 7,
            is_catching_up: true,
            is_storage_failing: true,
            ..Health::default()
        };
        let mut bytes = Vec::new();
        health.write(&mut bytes);
        assert_eq!(
            bytes,
            b"\0\x01\0\x02\0\x03\x09\0\0\0\x04\0\0\0\x05\0\0\0\x06\0\0\0\0\0\0\0\x07"
        );
        bytes[6] |= 0x80;
        assert_eq!(
            Health::read(&mut Reader::new(&bytes)),
            Ok(Health { unknown_flags: 0x80, ..health })
        );
    }
}
