//! The iacp protocol without I/O: wire, records, routing and the state machines that call nodes.
