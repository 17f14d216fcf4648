//! The relays of a closed network, from descriptor files.

use std::path::{Path, PathBuf};
use std::sync::{RwLock, RwLockReadGuard};
use std::time::Duration;

use iacp_meshline::{Context, RelayId};
use iacp_proto::Now;
use iacp_proto::files::{self, FileError};
use iacp_proto::routes::{Relay, Relays, Unusable};

use crate::{Config, Descriptor};

pub struct ListedRelays {
    context: Context,
    refresh: Duration,
    paths: Vec<PathBuf>,
    /// One for each path.
    descriptors: RwLock<Vec<Descriptor>>,
}

fn load(path: &Path, context: &Context) -> Result<Descriptor, FileError> {
    Descriptor::verify(&files::read(path)?, context).map_err(|error| FileError::new(path, error))
}

impl ListedRelays {
    /// One that has expired is no error, or a relay's neglect would keep the node from starting.
    pub fn load(config: &Config) -> Result<Self, FileError> {
        let Config { context, refresh, descriptors: paths, .. } = config.clone();
        let descriptors =
            paths.iter().map(|path| load(path, &context)).collect::<Result<_, _>>()?;
        Ok(Self { context, refresh, paths, descriptors: RwLock::new(descriptors) })
    }

    fn descriptors(&self) -> RwLockReadGuard<'_, Vec<Descriptor>> {
        self.descriptors.read().expect("a panic aborts")
    }

    /// So that a renewed descriptor needs no restart. A file that has gone bad changes nothing.
    pub fn read_for_ever(&self) -> ! {
        let mut complaints = vec![None; self.paths.len()];
        loop {
            for (at, path) in self.paths.iter().enumerate() {
                let renew = |descriptor: Descriptor| {
                    let is_current = descriptor.is_current(Now::read().unix_ms / 1000);
                    self.descriptors.write().expect("a panic aborts")[at] = descriptor;
                    is_current.then_some(()).ok_or(FileError::new(path, "it has expired"))
                };
                let complaint = load(path, &self.context).and_then(renew).err();
                let complaint = complaint.map(|error| error.to_string());
                if let Some(news) = complaint.as_ref().filter(|_| complaint != complaints[at]) {
                    tracing::warn!("meshline.descriptors: {news}");
                }
                complaints[at] = complaint;
            }
            std::thread::sleep(self.refresh);
        }
    }
}

impl Relays for ListedRelays {
    fn look_up(&self, relay: RelayId, now_s: u64) -> Option<Relay> {
        let descriptors = self.descriptors();
        let own = descriptors.iter().filter(|descriptor| descriptor.key.relay_id() == relay);
        Some(match own.max_by_key(|descriptor| descriptor.expires_at) {
            Some(latest) if latest.is_current(now_s) => Ok(latest.key.clone()),
            Some(_) => Err(Unusable::NoDescriptor),
            None => Err(Unusable::Unknown),
        })
    }

    fn is_registered(&self, relay: RelayId) -> Option<bool> {
        Some(self.descriptors().iter().any(|descriptor| descriptor.key.relay_id() == relay))
    }
}
