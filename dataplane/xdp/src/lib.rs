//! UDP over AF_XDP: sockets, the redirect program, and Ethernet framing.
