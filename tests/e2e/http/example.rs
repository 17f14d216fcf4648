//! The example agent in `docs/examples`, which has only HTTP and Ed25519.

use std::process::Command;

use super::*;

#[test]
#[ignore = "needs python3 with the cryptography package"]
fn the_example_publishes_watches_authenticates_and_revokes() {
    // With more members than replicas, a revocation needs a stamp too.
    let (overlay, http) = serving(8, &[("records.work_bits", 12.into())]);
    // A user takes this one file.
    overlay.site.write("agent.py", include_str!("../../../docs/examples/agent.py"));
    let mut python = Command::new("python3");
    python.arg(overlay.site.path("agent.py")).arg(http.0.to_string());
    let printed = Process::spawn(python).wait().exits(0).stdout;
    let (first, rest) = printed.split_once('\n').unwrap();
    let shop = http.get(&first.replace("published ", "/v1/resolve/")).json(200);
    assert_eq!(shop["endpoints"][0], "https://shop.example/a2a");
    assert_eq!(
        Vec::from_iter(rest.lines()),
        [
            "the buyer is at https://buyer.example/a2a",
            "the buyer is at https://moved.example/a2a",
            "its call is accepted",
            "an impostor's is refused",
            "the buyer is revoked",
            "its call is refused",
        ]
    );
}
