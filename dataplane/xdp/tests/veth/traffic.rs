//! Datagrams in and out of the socket.

use iacp_xdp::{AttachMode, CopyMode, Program, SocketConfig};

use crate::support::*;

#[test]
#[ignore = "needs root: creates network namespaces"]
fn kernel_sockets_get_replies_in_both_ip_versions_and_attach_modes() {
    for mode in [AttachMode::Native, AttachMode::Generic] {
        let bed = testbed();
        let attach = || Program::attach_as(&interface(&bed.server), &listen(), mode);
        let program = bed.server.run(attach).unwrap().unwrap();
        let mut server = bind(&bed.server, &program, 0, &SocketConfig::default()).unwrap();
        assert_eq!(server.copy_mode(), CopyMode::Copy);
        let shown = bed.server.ip("link show server0").unwrap();
        assert_eq!(shown.contains("xdpgeneric"), program.mode() == AttachMode::Generic, "{shown}");

        // With offload the client's checksums are partial. Without it they are complete, and its
        // kernel verifies ours either way.
        for offloads in ["tx on rx off", "tx off"] {
            bed.client.set_offloads(offloads).unwrap();
            for (from, to) in BOTH_VERSIONS {
                let client = kernel_socket(&bed.client, from);
                for length in [0, 1, 31, 32, 33, 1232, 1452] {
                    assert_round_trip(&client, &mut server, to, &pattern(length));
                }
            }
        }
    }
}
