//! Keeps the deny list across a restart. A thread of its own writes it, so no message waits for the disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use iacp_proto::Now;
use iacp_proto::files::{FileError, Mode, read_at_most, write_durably};

use crate::Host;
use crate::deny::MAX_SAVED_BYTES;

const RETRY: Duration = Duration::from_secs(1);
/// The whole list is written each time, so a flood of denials is saved at 1 MB a second at most.
const PAUSE_PER_BYTE: Duration = Duration::from_micros(1);

pub struct DenyFile {
    latest: Arc<ArcSwapOption<Vec<u8>>>,
    bell: SyncSender<()>,
    next_save: Duration,
}

impl DenyFile {
    /// Gives `host` what was saved. The work that is returned ends once the file has been dropped.
    pub fn open(
        path: PathBuf,
        host: &mut Host,
    ) -> Result<(Self, impl FnOnce() + Send + use<>), FileError> {
        if path.exists() {
            host.restore_denials(Now::read(), &read_at_most(&path, MAX_SAVED_BYTES)?);
        }
        let (latest, (bell, rings)) = (Arc::new(ArcSwapOption::empty()), sync_channel(1));
        let file = Self { latest: latest.clone(), bell, next_save: Duration::ZERO };
        let work = move || {
            let (mut unsaved, mut is_last) = (None, false);
            while !is_last {
                is_last = rings.recv_timeout(RETRY) == Err(RecvTimeoutError::Disconnected);
                unsaved = latest.swap(None).or(unsaved).filter(|list| {
                    write_durably(&path, list, Mode::Replace)
                        .inspect_err(|error| tracing::warn!("cannot save the denials: {error}"))
                        .is_err()
                });
            }
        };
        Ok((file, work))
    }

    pub(crate) fn save_if_due(&mut self, now: Now, host: &mut Host) {
        if self.next_save <= now.uptime {
            self.save(now, host);
        }
    }

    pub(crate) fn save(&mut self, now: Now, host: &mut Host) {
        let Some(list) = host.take_unsaved_denials(now) else { return };
        self.next_save = now.uptime + Host::TICK.max(PAUSE_PER_BYTE * list.len() as u32);
        self.latest.store(Some(list.into()));
        // A bell that is full has rung already.
        _ = self.bell.try_send(());
    }
}
