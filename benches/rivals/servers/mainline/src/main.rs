//! Runs a `mainline` DHT node in server mode until it is killed.
//!
//! Usage: `mainline-server LISTEN_ADDRESS CONTACT_ADDRESS...`

use std::error::Error;
use std::net::SocketAddrV4;

use mainline::Dht;

fn main() -> Result<(), Box<dyn Error>> {
    let addresses: Vec<SocketAddrV4> =
        std::env::args().skip(1).map(|argument| argument.parse()).collect::<Result<_, _>>()?;
    let (listen, contacts) = addresses.split_first().ok_or("no address to listen on")?;
    let _node = Dht::builder()
        .server_mode()
        .bind_address(*listen.ip())
        .port(listen.port())
        .bootstrap(contacts)
        .build()?;
    loop {
        std::thread::park();
    }
}
