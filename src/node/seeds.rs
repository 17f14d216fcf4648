//! Resolves the bootstrap names, off the control thread.

use std::time::Duration;

use iacp_client::Via;
use iacp_control::threads::Backstage;
use iacp_planes::Fabric;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(60);

/// A name that fails does not stop the node, and one that works may point elsewhere later.
pub fn resolve_for_ever(names: &[Via], backstage: &Backstage, fabric: &Fabric) {
    let mut pause = FIRST_RETRY;
    loop {
        let mut addresses = Vec::new();
        for name in names {
            match name.addresses() {
                Ok(found) => addresses.extend(found),
                Err(error) if pause == FIRST_RETRY => {
                    tracing::warn!("bootstrap {name} does not resolve yet: {error}")
                }
                Err(_) => {}
            }
        }
        addresses.sort();
        backstage.send_seeds(addresses, fabric);
        std::thread::sleep(pause);
        pause = (pause * 2).min(INTERVAL);
    }
}
