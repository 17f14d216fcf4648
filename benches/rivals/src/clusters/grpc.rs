//! The three calls of etcd's gRPC interface that are used, straight on HTTP/2.
//!
//! The client shares the servers' cores, so any layer above this would be charged to etcd.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use h2::client::SendRequest;
use http::{HeaderMap, Uri};
use prost::Message;
use tokio::net::TcpStream;

/// A flag for compression, and a length.
const PREFIX_BYTES: usize = 5;
/// So that flow control never holds a reply back.
const RECEIVE_WINDOW_BYTES: u32 = 1 << 26;

/// A request for a range or for a put. A range is linearizable unless it says otherwise.
#[derive(Message)]
struct Request {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Message)]
pub struct Header {
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
    #[prost(uint64, tag = "4")]
    pub raft_term: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
}

/// The reply to a range, or without pairs to a put.
#[derive(Message)]
pub struct Reply {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub pairs: Vec<Pair>,
}

#[derive(Message)]
pub struct Status {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
}

/// To one member. Any number of calls may be in flight on it.
pub struct Connection {
    sender: SendRequest<Bytes>,
    range: Uri,
    put: Uri,
    status: Uri,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, driver) = h2::client::Builder::new()
            .initial_connection_window_size(RECEIVE_WINDOW_BYTES)
            .handshake(stream)
            .await?;
        tokio::spawn(driver);
        let uri = |method| format!("http://{address}/etcdserverpb.{method}").parse();
        let (range, put, status) = (uri("KV/Range")?, uri("KV/Put")?, uri("Maintenance/Status")?);
        Ok(Self { sender, range, put, status })
    }

    pub async fn get(&self, key: Bytes) -> Result<Reply> {
        self.call(&self.range, Request { key, value: Bytes::new() }).await
    }

    pub async fn put(&self, Pair { key, value }: Pair) -> Result<Reply> {
        self.call(&self.put, Request { key, value }).await
    }

    pub async fn status(&self) -> Result<Status> {
        self.call(&self.status, ()).await
    }

    async fn call<R: Message + Default>(&self, method: &Uri, request: impl Message) -> Result<R> {
        let mut framed = Vec::with_capacity(PREFIX_BYTES + request.encoded_len());
        framed.put_u8(0);
        framed.put_u32(request.encoded_len().try_into()?);
        request.encode(&mut framed)?;
        let head = http::Request::post(method)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        let (response, mut stream) =
            self.sender.clone().ready().await?.send_request(head, false)?;
        stream.send_data(framed.into(), true)?;

        let (head, mut body) = response.await?.into_parts();
        let mut framed = Vec::new();
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
            framed.extend_from_slice(&data);
        }
        // A refusal has no trailers, and its status is in the head.
        ensure_success(&body.trailers().await?.unwrap_or(head.headers))?;
        ensure!(framed.len() >= PREFIX_BYTES, "etcd's reply has no message");
        Ok(R::decode(Bytes::from(framed).slice(PREFIX_BYTES..))?)
    }
}

fn ensure_success(fields: &HeaderMap) -> Result<()> {
    let status = fields.get("grpc-status").context("etcd's reply has no status")?;
    ensure!(status == "0", "etcd answered {status:?}: {:?}", fields.get("grpc-message"));
    Ok(())
}
