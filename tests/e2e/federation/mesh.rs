//! More than two gateways.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Partners;
use crate::harness::*;

/// Carries connections until it is cut. `None` while it is.
#[derive(Clone)]
struct Bridge(Arc<Mutex<Option<Vec<TcpStream>>>>);

impl Bridge {
    fn route(&self, to: SocketAddr) -> SocketAddr {
        let (listener, bridge) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.clone());
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|near| bridge.carry(near, to))
        });
        address
    }

    fn carry(&self, near: TcpStream, to: SocketAddr) {
        let mut carried = self.0.lock().unwrap();
        let Some(carried) = carried.as_mut() else { return };
        let Ok(far) = TcpStream::connect(to) else { return };
        for ends in [[&near, &far], [&far, &near]] {
            let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
            thread::spawn(move || {
                _ = std::io::copy(&mut from, &mut to);
                _ = to.shutdown(Shutdown::Write);
            });
        }
        carried.extend([near, far]);
    }

    fn cut(&self) {
        let carried = self.0.lock().unwrap().take();
        carried.into_iter().flatten().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    fn mend(&self) {
        *self.0.lock().unwrap() = Some(Vec::new());
    }
}

#[test]
fn ten_gateways_converge_and_reconverge_after_a_partition() {
    let (partners, bridge, all) = (Partners::new(10), Bridge(Arc::default()), 0..10);
    for other in all.clone() {
        let (direct, stanza) = (partners.address(other), partners.stanza(other, "'*'"));
        let bridged = stanza.replace(&direct.to_string(), &bridge.route(direct).to_string());
        for i in all.clone().filter(|i| *i != other) {
            partners.append(i, if i % 2 == other % 2 { &stanza } else { &bridged });
        }
    }
    let _nodes = Vec::from_iter(all.clone().map(|i| partners.start(i)));
    let ids = |kind| Vec::from_iter(all.clone().map(|i| format!("{kind}-{i}")));
    let await_sessions = |count: usize| {
        all.clone()
            .for_each(|i| wait_until("the sessions", || partners.status(i)["peers"] == count));
    };
    bridge.mend();
    all.clone().for_each(|i| partners.add(i, &format!("old-{i}"), ""));
    all.clone().for_each(|i| partners.await_ids(i, &ids("old")));

    bridge.cut();
    await_sessions(4);
    for i in all.clone() {
        partners.cli(i, &format!("agent remove old-{i}")).ok();
        partners.add(i, &format!("new-{i}"), "");
    }
    let evens_view =
        ["new-0", "new-2", "new-4", "new-6", "new-8", "old-1", "old-3", "old-5", "old-7", "old-9"];
    partners.await_ids(0, &evens_view);

    bridge.mend();
    all.clone().for_each(|i| partners.await_ids(i, &ids("new")));
    await_sessions(9);
    bridge.cut();
}

#[test]
fn a_relay_carries_what_its_origin_allows_to_a_gateway_that_has_the_origins_key() {
    let partners = Partners::new(3);
    partners.append(0, &partners.stanza(1, "'*'"));
    partners.append(
        1,
        &format!("{}{}relay = ['gw0.example']\n", partners.stanzas[0], partners.stanzas[2]),
    );
    let origin =
        "[[federation.origin]]\ngateway_id = 'gw0.example'\ncertificate = '0-gateway.pem'\n";
    partners.append(2, &format!("{}{origin}", partners.stanzas[1]));
    let _nodes = [0, 1, 2].map(|i| partners.start(i));
    partners.add(0, "near", "");
    partners.add(0, "wide", "--relay");
    partners.await_ids(1, &["near", "wide"]);
    partners.await_ids(2, &["wide"]);
    partners.cli(0, "agent remove wide").ok();
    wait_until("the withdrawal", || partners.ids(2, "").is_empty());
}
