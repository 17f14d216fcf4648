//! A node's HTTP API. Every response that passes through here is held to the OpenAPI document.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::openapi::assert_described;
use super::{Overlay, PATIENCE, assert_mentions, wait_until};

#[derive(Clone, Copy)]
pub struct Http(pub SocketAddr);

/// A response whose head has been read.
pub struct Response {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    request: (String, String),
    rest: BufReader<TcpStream>,
}

impl Overlay {
    /// Makes every node serve HTTP, on a port that the kernel picks.
    pub fn with_http(mut self) -> Self {
        self.set("api.listen", "127.0.0.1:0");
        self.set("api.timeout", "30s");
        self
    }

    pub fn http(&self, node: usize) -> Http {
        Http::of(&self.status(node))
    }
}

impl Http {
    pub fn of(status: &Value) -> Self {
        Self(status["api"].as_str().expect("it serves HTTP").parse().unwrap())
    }

    pub fn connect(self) -> TcpStream {
        let stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    #[track_caller]
    pub fn get(self, target: &str) -> Response {
        self.send("GET", target, "", b"")
    }

    #[track_caller]
    pub fn post(self, target: &str, body: impl AsRef<[u8]>) -> Response {
        let body = body.as_ref();
        self.send("POST", target, &format!("Content-Length: {}\r\n", body.len()), body)
    }

    /// In HTTP/1.0, whose responses end with the connection and are never chunked.
    #[track_caller]
    pub fn send(self, method: &str, target: &str, headers: &str, body: &[u8]) -> Response {
        let (mut stream, head) =
            (self.connect(), format!("{method} {target} HTTP/1.0\r\n{headers}\r\n"));
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut rest = BufReader::new(stream);
        let mut lines = rest.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        let status = lines.next().expect("a response")[9..12].parse().unwrap();
        let split =
            |line: String| line.split_once(": ").map(|(a, b)| (a.into(), b.into())).unwrap();
        let headers = lines.map(split).collect();
        Response { status, headers, request: (method.into(), target.into()), rest }
    }

    /// By series, as they are written.
    pub fn metrics(self) -> BTreeMap<String, f64> {
        let text = self.get("/metrics").text();
        let samples =
            text.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.rsplit_once(' '));
        samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
    }

    #[track_caller]
    pub fn await_status(self, target: &str, status: u16) {
        wait_until(&format!("{target} to give {status}"), || self.get(target).status == status);
    }
}

impl Response {
    #[track_caller]
    fn check(&self, body: Option<&Value>) {
        let ((method, target), kind) = (&self.request, &self.headers["content-type"]);
        assert_described(method, target, self.status, kind, body);
        assert_eq!(self.headers["cache-control"], "no-store");
    }

    #[track_caller]
    pub fn text(mut self) -> String {
        self.check(None);
        assert_eq!(self.status, 200);
        std::io::read_to_string(&mut self.rest).unwrap()
    }

    #[track_caller]
    pub fn json(mut self, status: u16) -> Value {
        let body = serde_json::from_reader(&mut self.rest).unwrap();
        assert_eq!(self.status, status, "{:?} gave {body}", self.request);
        self.check(Some(&body));
        body
    }

    #[track_caller]
    pub fn fails(self, status: u16, phrases: &[&str]) -> Value {
        let body = self.json(status);
        assert_mentions(body["error"].as_str().expect("a failure has an error"), phrases);
        body
    }

    /// Waits for a stream's next event.
    #[track_caller]
    pub fn event(&mut self) -> Value {
        let mut lines = self.rest.by_ref().lines().map(Result::unwrap).take(8);
        let data = lines.find_map(|line| Some(line.strip_prefix("data: ")?.to_owned()));
        let event = serde_json::from_str(&data.expect("an event")).unwrap();
        self.check(Some(&event));
        event
    }
}
