//! What only addresses beyond loopback can show.

use nix::sys::signal::Signal::SIGTERM;

use crate::harness::*;

fn running_on_a_lan(backend: Backend) -> Overlay {
    let mut overlay = Overlay::planned_at(Site::on(Lan::new(1, 1), backend), 1);
    overlay.start_all();
    overlay
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_client_remembers_the_first_admin_and_refuses_another() {
    let mut overlay = running_on_a_lan(Backend::Auto);
    let (agent, first) = (overlay.site.key("agent"), overlay.admin.eid().to_string());
    overlay.publish(0, "agent", HERE).ok();
    let remembered = overlay.site.read("state/known_admins");
    assert_mentions(&remembered, &[&overlay.nodes[0].address.to_string(), &first]);

    overlay.admin = identity("second admin");
    let second = overlay.admin.eid().to_string();
    overlay.restart(0..1, SIGTERM);
    overlay.resolve(0, agent).fails(exit::FAILED, &[&first, &second, "known_admins"]);
    assert_eq!(overlay.site.read("state/known_admins"), remembered);

    // Both ways out that the message offers.
    overlay.cli(0, &format!("resolve {agent} --trust {second}")).ok();
    overlay.site.write("state/known_admins", "");
    assert_eq!(overlay.resolve(0, agent).ok()["locator"], HERE);
    assert_mentions(&overlay.site.read("state/known_admins"), &[&second]);
}

fn drop_udp(family: &str, hook: &str) -> String {
    format!(
        "add table {family} cut; add chain {family} cut rules {{ type filter hook {hook} priority 0; }}; \
         add rule {family} cut rules meta l4proto udp drop"
    )
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_hosts_firewall_stops_sockets_and_only_the_switch_stops_af_xdp() {
    for backend in [Backend::IoUring, Backend::AfXdp] {
        let overlay = running_on_a_lan(backend);
        let (lan, agent) = (overlay.site.lan(), overlay.site.key("agent"));
        let host = &lan.hosts[0].namespace;
        host.nft(&drop_udp("inet", "input"));
        let filter = if backend == Backend::AfXdp {
            overlay.publish(0, "agent", HERE).ok();
            lan.switch.namespace.nft(&drop_udp("bridge", "postrouting"));
            &lan.switch.namespace
        } else {
            host
        };
        overlay.cli(0, &format!("resolve {agent} --timeout 300ms")).fails(exit::UNAVAILABLE, &[]);
        filter.nft("flush ruleset");
        overlay.publish(0, "agent", THERE).ok();
    }
}
