//! Descriptors, the registry's RPC shapes, and Meshline's own vectors.

mod descriptors;
mod registry;
mod vectors;

use iacp_meshline::Context;

fn context() -> Context {
    "neo:860833102:0x5979ba79431672a38a18a32cdc48fd7317818b70".parse().unwrap()
}
