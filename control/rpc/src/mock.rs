//! A scripted HTTP or HTTPS server on loopback, for tests.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::Url;

pub struct Request {
    pub method: String,
    pub path: String,
    pub body: Vec<u8>,
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Request {
    /// Answers a JSON-RPC call with the result, or the error's code and message, that `answer`
    /// gives for its method and parameters.
    pub fn json_rpc(
        &self,
        answer: impl FnOnce(&str, &Value) -> Result<Value, (i64, String)>,
    ) -> Response {
        let call: Value = serde_json::from_slice(&self.body).expect("a JSON request");
        let mut reply = json!({"jsonrpc": "2.0", "id": call["id"]});
        match answer(call["method"].as_str().expect("a method"), &call["params"]) {
            Ok(result) => reply["result"] = result,
            Err((code, message)) => reply["error"] = json!({"code": code, "message": message}),
        }
        Response::new(200, reply.to_string())
    }
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }
}

/// Listens until dropped.
pub struct Server {
    address: SocketAddr,
    certificate_pem: Option<String>,
    stop: Arc<AtomicBool>,
    listener: Option<JoinHandle<()>>,
}

type Handler = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

impl Server {
    pub fn http(handler: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start(Arc::new(handler), None)
    }

    /// Serves under a new self-signed certificate for 127.0.0.1.
    pub fn https(handler: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a key");
        let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("TLS versions")
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key.into())
            .expect("a certificate");
        let mut server = Self::start(Arc::new(handler), Some(Arc::new(tls)));
        server.certificate_pem = Some(issued.cert.pem());
        server
    }

    /// `path` is empty or begins with a slash.
    pub fn url(&self, path: &str) -> Url {
        let scheme = self.certificate_pem.as_ref().map_or("http", |_| "https");
        let url = format!("{scheme}://{}{path}", self.address);
        url.parse().expect("a URL")
    }

    /// What a client's CA file must hold.
    pub fn certificate_pem(&self) -> &str {
        self.certificate_pem.as_deref().expect("an HTTPS server")
    }

    fn start(handler: Handler, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let address = listener.local_addr().expect("a bound socket");
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let listener = thread::spawn(move || {
            let streams = listener.incoming().flatten();
            for stream in streams.take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let (handler, tls) = (handler.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => {
                        let session = ServerConnection::new(tls).map_err(io::Error::other)?;
                        serve(StreamOwned::new(session, stream), &handler)
                    }
                    None => serve(stream, &handler),
                });
            }
        });
        Self { address, certificate_pem: None, stop, listener: Some(listener) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        if let (Ok(_wakes_it), Some(listener)) =
            (TcpStream::connect(self.address), self.listener.take())
        {
            let _ = listener.join();
        }
    }
}

fn serve(mut stream: impl Read + Write, handler: &Handler) -> io::Result<()> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let length = (parsed.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
    let mut request = Request {
        method: parsed.method.unwrap_or_default().into(),
        path: parsed.path.unwrap_or_default().into(),
        body: vec![0; length.unwrap_or(0)],
    };
    stream.read_exact(&mut request.body)?;

    let response = handler(&request);
    let mut head = format!("HTTP/1.1 {} Mock\r\nconnection: close\r\n", response.status);
    for (name, value) in &response.headers {
        head += &format!("{name}: {value}\r\n");
    }
    head += &format!("content-length: {}\r\n\r\n", response.body.len());
    stream.write_all(&[head.as_bytes(), &response.body].concat())?;
    stream.flush()
}
