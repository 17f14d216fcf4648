"""Runs libtorrent's DHT node until it is killed.

Usage: libtorrent_server.py LISTEN_ADDRESS CONTACT_ADDRESS...
"""

import signal
import sys
import time

# Installed only in the benchmark's own virtual environment.
import libtorrent  # type: ignore[import-not-found, unused-ignore]


def main() -> None:
    listen, *contacts = sys.argv[1:]
    session = libtorrent.session(
        {
            "listen_interfaces": listen,
            "enable_dht": True,
            "dht_bootstrap_nodes": "",
            "enable_lsd": False,
            "enable_upnp": False,
            "enable_natpmp": False,
            # Raised out of the way. libtorrent still checks them on every packet.
            "dht_block_ratelimit": 100_000_000,
            "dht_upload_rate_limit": 700_000_000,
            "dht_max_dht_items": 1_000_000,
            "recv_socket_buffer_size": 4 << 20,
            "send_socket_buffer_size": 4 << 20,
            # These would turn away the private addresses of a test network.
            "dht_restrict_routing_ips": False,
            "dht_restrict_search_ips": False,
            "dht_ignore_dark_internet": False,
            "dht_enforce_node_id": False,
        }
    )
    while not session.is_dht_running():
        time.sleep(0.01)
    for contact in contacts:
        host, port = contact.split(":")
        session.add_dht_node((host, int(port)))
    signal.pause()


if __name__ == "__main__":
    main()
