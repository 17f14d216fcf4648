//! Tells systemd that the node is ready, alive or stopping. Without systemd, it does nothing.

use std::sync::Arc;
use std::time::Duration;

use iacp_planes::Tables;
use iacp_proto::Now;
use sd_notify::NotifyState;

use super::crew::Crew;
use crate::cores::CpuList;

/// A beat may be this old and still be the latest of a control thread that runs.
const FRESH: Duration = Tables::HEARTBEAT.saturating_mul(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub fn announce_ready() {
    announce(NotifyState::Ready);
}

pub fn announce_stopping() {
    announce(NotifyState::Stopping);
}

fn announce(state: NotifyState) {
    if let Err(error) = sd_notify::notify(std::slice::from_ref(&state)) {
        tracing::warn!("cannot send {state} to the service manager at NOTIFY_SOCKET: {error}");
    }
}

/// Control must never block, so another thread does the feeding, and only while control beats.
pub(super) fn feed_watchdog(
    crew: &mut Crew,
    housekeeping: &CpuList,
    tables: Arc<Tables>,
) -> anyhow::Result<()> {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return Ok(()) };
    crew.detach("watchdog", housekeeping, move || {
        let mut was_beating = true;
        loop {
            std::thread::sleep((timeout / 4).max(SHORTEST_PAUSE));
            let is_beating = tables.since_heartbeat(Now::read().uptime) <= FRESH;
            if is_beating {
                // A socket that does not work was reported with the first message.
                _ = sd_notify::notify(&[NotifyState::Watchdog]);
            } else if was_beating {
                tracing::warn!("control does not beat, so the watchdog is not fed");
            }
            was_beating = is_beating;
        }
    })
}
