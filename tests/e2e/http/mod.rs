//! The HTTP API.

mod example;
mod limits;
mod monitoring;
mod probes;
mod reads;
mod shares;
mod writes;

use crate::harness::*;

fn serving(size: usize, settings: &[(&str, toml::Value)]) -> (Overlay, Http) {
    let mut overlay = Overlay::planned(Backend::Auto, size).with_http();
    settings.iter().for_each(|(key, value)| overlay.set(key, value.clone()));
    overlay.start_all();
    let http = overlay.http(0);
    (overlay, http)
}
