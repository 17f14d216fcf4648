//! The API's own figures.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::StatusCode;
use iacp_planes::Latency;

use crate::Exposition;

#[derive(Default)]
pub struct Tally {
    requests: BTreeMap<(&'static str, StatusCode), u64>,
    latencies: BTreeMap<&'static str, Latency>,
    pub refused_connections: u64,
}

impl Tally {
    pub fn count(&mut self, route: &'static str, status: StatusCode, elapsed: Duration) {
        *self.requests.entry((route, status)).or_default() += 1;
        self.latencies.entry(route).or_default().record(elapsed, 1);
    }

    pub fn expose(&self, out: &mut Exposition) {
        let mut requests = out.counter("api_requests", "HTTP requests that were answered.");
        for ((route, status), count) in &self.requests {
            requests.add(&[("code", status.as_str()), ("route", route)], *count);
        }
        let help = "Time from an HTTP request's head to its response's.";
        let mut latencies = out.histogram("api_request_duration_seconds", help);
        for (route, latency) in &self.latencies {
            latencies.add_times(&[("route", route)], &latency.report());
        }
        out.counter("api_refused_connections", "HTTP connections that were over a limit.")
            .is(self.refused_connections);
    }
}
