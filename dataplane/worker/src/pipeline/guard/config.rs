//! The `[limits]` section of a node's config.

use std::time::Duration;

/// Each worker applies these by itself. Every rate is per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsConfig {
    /// Cost that a prefix may spend from proven addresses. Its unproven ones have a second bucket
    /// of this rate, so a forger cannot drain the first.
    pub prefix_rate: u32,
    /// Cost that a contact may spend on open requests when its prefix or the unproven budget
    /// refuses them. Proven and unproven are apart here too.
    pub contact_rate: u32,
    /// Cost that a ticket may spend. Only datagrams with a valid tag are charged.
    pub ticket_rate: u32,
    /// Replies to all unproven addresses together.
    pub unproven_rate: u32,
    /// Errors to all proven addresses together.
    pub error_rate: u32,
    /// Stamped writes that are normal for one zone.
    pub zone_rate: u32,
    /// A full bucket holds this much of its rate. A request that costs more passes only a full
    /// bucket, and leaves it in debt.
    #[serde(with = "humantime_serde")]
    pub burst: Duration,
    /// A breaker trips at this many times the normal rate.
    pub trip_factor: u32,
    /// A breaker reopens once its load has been normal for this long.
    #[serde(with = "humantime_serde")]
    pub cooldown: Duration,
    /// Bits of work that a full queue adds to `records.work_bits`, at most 32. The draft's gamma.
    pub work_gamma: u8,
    /// The length of a worker's tables, at most 16,777,216. They take 56 bytes a slot and up to 64
    /// KiB for contacts: 960 KiB by default.
    pub table_slots: usize,
}

impl LimitsConfig {
    /// Buckets count in nanoseconds.
    pub const MAX_RATE: u32 = 1_000_000_000;
    pub const MAX_TABLE_SLOTS: usize = 1 << 24;
    /// A wait must fit the 16 bits that a refusal has for its milliseconds.
    pub const MAX_PERIOD: Duration = Duration::from_secs(60);
}

impl Default for LimitsConfig {
    fn default() -> Self {
        Self {
            prefix_rate: 100_000,
            contact_rate: 10_000,
            ticket_rate: 250_000,
            unproven_rate: 200_000,
            error_rate: 100_000,
            zone_rate: 1000,
            burst: Duration::from_secs(1),
            trip_factor: 10,
            cooldown: Duration::from_secs(5),
            work_gamma: 7,
            table_slots: 16_384,
        }
    }
}
