//! The range of each key, and the checks that span keys.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use iacp_dataplane::{DataplaneConfig, LimitsConfig};
use iacp_planes::Tables;
use iacp_proto::names::Name;
use iacp_proto::record::{Policy, stamp};
use iacp_proto::trust::{Offence, Terms};
use iacp_proto::wire::{MAX_CONTACTS, is_unicast};
use iacp_relay::SessionsConfig;

use super::{AdmissionMode, Config};
use crate::logging::LogConfig;

const MAX_LISTEN_ADDRESSES: usize = 16;
const MAX_SEEDS: usize = 64;
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

impl Config {
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        self.check_counts()?;
        self.check_durations()?;
        let Self { sessions, api, .. } = self;
        for namespace in sessions.deny_in.keys() {
            namespace.parse::<Name>().context("sessions.deny_in")?;
        }
        if let Some(twice) = self
            .listen
            .iter()
            .enumerate()
            .find(|(i, a)| a.port() != 0 && self.listen[..*i].contains(a))
        {
            bail!("listen has {} twice", twice.1);
        }
        ensure!(
            self.advertise.as_ref().is_none_or(is_unicast),
            "advertise needs a real address and port"
        );
        ensure!(
            self.dns_server.as_ref().is_none_or(is_unicast),
            "dns_server needs a real address and port"
        );
        self.envoy.iter().try_for_each(iacp_xds::Config::validate).context("envoy")?;
        ensure!(
            api.publisher_key.is_none() || api.listen.is_none_or(|it| it.ip().is_loopback()),
            "api.publisher_key lets every HTTP caller publish, so api.listen must be on loopback: put a proxy that authenticates them in front"
        );
        if let Some(Err(error)) = self.federation.as_ref().map(iacp_fams::Config::validate) {
            bail!("federation.{error}");
        }
        if let Some(Err(error)) = self.meshline.as_ref().map(iacp_neo::Config::validate) {
            bail!("meshline.{error}");
        }
        match (self.admission.mode == AdmissionMode::Evm, &self.admission.evm) {
            (true, Some(evm)) => evm.validate().or_else(|error| bail!("admission.evm.{error}"))?,
            (true, None) => {
                bail!("admission.mode = \"evm\" needs admission.evm.registry and rpc_url")
            }
            (false, Some(_)) => bail!("admission.evm has no say unless admission.mode = \"evm\""),
            (false, None) => {}
        }
        let (is_open, has_roster) =
            (self.admission.mode != AdmissionMode::Roster, self.admission.roster.is_some());
        ensure!(
            self.bootstrap.is_empty() || is_open || has_roster,
            "bootstrap needs a roster: set admission.roster, or admission.mode = \"pow\" or \"evm\""
        );
        ensure!(
            !(is_open && has_roster),
            "admission.roster has no say under admission.mode = \"pow\" or \"evm\": remove one of them"
        );
        Ok(())
    }

    fn check_counts(&self) -> anyhow::Result<()> {
        let Self { dataplane, routing, records, limits, quorum, sessions, api, .. } = self;
        let rate = |key, value: u32| (key, value as usize, 1..=LimitsConfig::MAX_RATE as usize);
        let counts = [
            ("the number of listen addresses", self.listen.len(), 1..=MAX_LISTEN_ADDRESSES),
            ("the number of bootstrap entries", self.bootstrap.len(), 0..=MAX_SEEDS),
            ("dataplane.tickets", dataplane.tickets, 1..=DataplaneConfig::MAX_TICKETS),
            ("dataplane.socket_buffer_bytes", dataplane.socket_buffer_bytes, 4096..=1 << 30),
            ("routing.k", routing.k, 1..=MAX_CONTACTS),
            ("routing.alpha", routing.alpha, 1..=MAX_CONTACTS),
            ("routing.replacements", routing.replacements, 0..=100),
            ("records.work_bits", records.work_bits.into(), 0..=stamp::MAX_BITS.into()),
            ("routing.subnet_per_bucket", routing.subnet_per_bucket, 1..=MAX_CONTACTS),
            ("routing.subnet_per_table", routing.subnet_per_table, 1..=5120),
            ("admission.key_bits", self.admission.key_bits.into(), 0..=stamp::MAX_BITS.into()),
            ("repair.ping_failures", self.repair.ping_failures as usize, 1..=100),
            ("records.limit", records.limit, 1..=u32::MAX as usize),
            ("records.stranger_limit", records.stranger_limit, 0..=u32::MAX as usize),
            ("records.route_limit", records.route_limit, 0..=u32::MAX as usize),
            ("quorum.slash_after", quorum.slash_after.into(), 1..=Terms::MAX_SLASH_AFTER.into()),
            ("quorum.claim_bits", quorum.claim_bits.into(), 0..=stamp::MAX_BITS.into()),
            ("sessions.limit", sessions.limit, 1..=SessionsConfig::MAX_SESSIONS),
            ("sessions.per_source", sessions.per_source, 1..=u32::MAX as usize),
            rate("sessions.frame_rate", sessions.frame_rate),
            ("api.connections", api.connections, 1..=iacp_api::Config::MAX_CONNECTIONS),
            (
                "api.connections_per_source",
                api.connections_per_source,
                1..=iacp_api::Config::MAX_CONNECTIONS,
            ),
            ("api.streams", api.streams, 0..=iacp_client::Watcher::MAX_SUBSCRIPTIONS),
            (
                "api.streams_per_source",
                api.streams_per_source,
                0..=iacp_client::Watcher::MAX_SUBSCRIPTIONS,
            ),
            ("api.stamp_bits", api.stamp_bits.into(), 0..=iacp_api::Config::MAX_STAMP_BITS.into()),
            rate("api.read_rate", api.read_rate),
            rate("api.write_rate", api.write_rate),
            ("log.rate", self.log.rate as usize, 1..=LogConfig::MAX_RATE as usize),
            rate("limits.prefix_rate", limits.prefix_rate),
            rate("limits.contact_rate", limits.contact_rate),
            rate("limits.ticket_rate", limits.ticket_rate),
            rate("limits.unproven_rate", limits.unproven_rate),
            rate("limits.error_rate", limits.error_rate),
            rate("limits.zone_rate", limits.zone_rate),
            ("limits.trip_factor", limits.trip_factor as usize, 1..=1_000_000),
            ("limits.work_gamma", limits.work_gamma.into(), 0..=stamp::MAX_BITS.into()),
            ("limits.table_slots", limits.table_slots, 1..=LimitsConfig::MAX_TABLE_SLOTS),
        ];
        for (key, value, range) in counts {
            ensure!(
                range.contains(&value),
                "{key} must be from {} to {}, not {value}",
                range.start(),
                range.end()
            );
        }
        Ok(())
    }

    fn check_durations(&self) -> anyhow::Result<()> {
        let Self { dataplane, routing, records, limits, quorum, sessions, api, .. } = self;
        let (moment, day) = (Duration::from_millis(100), Duration::from_secs(24 * 3600));
        let durations = [
            ("dataplane.spin", dataplane.spin, Duration::ZERO..=YEAR),
            ("dataplane.ticket_lifetime", dataplane.ticket_lifetime, Duration::from_secs(1)..=day),
            ("dataplane.control_stall", dataplane.control_stall, Tables::HEARTBEAT * 2..=day),
            ("routing.replacement_ttl", routing.replacement_ttl, Duration::ZERO..=YEAR),
            ("routing.ping_timeout", routing.ping_timeout, moment..=day),
            ("routing.eviction_ping", routing.eviction_ping, moment..=day),
            ("routing.refresh_interval", routing.refresh_interval, moment..=YEAR),
            ("records.max_ttl", records.max_ttl, moment..=Policy::MAX_TTL),
            ("records.remember", records.remember, records.max_ttl..=YEAR),
            ("repair.heartbeat_interval", self.repair.heartbeat_interval, moment..=day),
            ("repair.sync_interval", self.repair.sync_interval, moment..=day),
            ("repair.stand_in_after", self.repair.stand_in_after, Duration::ZERO..=YEAR),
            ("repair.solitude", self.repair.solitude, Duration::ZERO..=YEAR),
            ("repair.leave_timeout", self.repair.leave_timeout, Duration::ZERO..=day),
            ("records.clock_skew", records.clock_skew, Duration::ZERO..=day),
            ("records.prune_interval", records.prune_interval, moment..=YEAR),
            (
                "records.ledger_retention",
                records.ledger_retention,
                Offence::LIMITATION..=YEAR * 100,
            ),
            (
                "quorum.challenge_window",
                quorum.challenge_window,
                Duration::ZERO..=Terms::MAX_WINDOW,
            ),
            ("quorum.count_window", quorum.count_window, moment..=Offence::LIMITATION),
            ("quorum.reversal_window", quorum.reversal_window, Duration::ZERO..=Terms::MAX_WINDOW),
            ("quorum.forward_window", quorum.forward_window, Duration::ZERO..=Terms::MAX_WINDOW),
            ("quorum.freshness", quorum.freshness, moment..=Duration::from_secs(600)),
            ("quorum.consensus_timeout", quorum.consensus_timeout, moment..=day),
            ("quorum.first_retry", quorum.first_retry, moment..=day),
            ("quorum.last_retry", quorum.last_retry, moment..=day),
            ("quorum.recovery_wait", quorum.recovery_wait, Duration::ZERO..=day),
            ("quorum.filter_interval", quorum.filter_interval, moment..=YEAR),
            ("quorum.clock_fails_after", quorum.clock_fails_after, Duration::ZERO..=YEAR),
            ("quorum.clock_recovery_wait", quorum.clock_recovery_wait, Duration::ZERO..=YEAR),
            ("quorum.reputation_interval", quorum.reputation_interval, moment..=YEAR),
            ("quorum.decay_after", quorum.decay_after, moment..=YEAR),
            ("quorum.rehabilitation", quorum.rehabilitation, moment..=YEAR),
            ("quorum.round_timeout", quorum.round_timeout, moment..=Duration::from_secs(3)),
            ("api.client_timeout", api.client_timeout, moment..=day),
            ("api.timeout", api.timeout, moment..=day),
            ("limits.burst", limits.burst, moment..=LimitsConfig::MAX_PERIOD),
            ("limits.cooldown", limits.cooldown, moment..=LimitsConfig::MAX_PERIOD),
            ("sessions.idle", sessions.idle, Duration::from_secs(1)..=day),
            ("sessions.gateway_grace", sessions.gateway_grace, moment..=day),
            ("sessions.recheck", sessions.recheck, Duration::from_secs(1)..=day),
            ("sessions.deny", sessions.deny, SessionsConfig::DENY_TIMES),
            ("sessions.invalidate_after", sessions.invalidate_after, moment..=day),
        ];
        let denies = sessions
            .deny_in
            .values()
            .map(|time| ("each time in sessions.deny_in", **time, SessionsConfig::DENY_TIMES));
        for (key, value, range) in durations.into_iter().chain(denies) {
            let [least, most, shown] =
                [*range.start(), *range.end(), value].map(humantime::format_duration);
            ensure!(range.contains(&value), "{key} must be from {least} to {most}, not {shown}");
        }
        Ok(())
    }
}
