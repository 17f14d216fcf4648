//! Where the dataplane and the control plane of an iacp node meet: queues and published tables.
