//! One HTTP connection that is kept alive, for requests made one by one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};
use iacp_client::Eid;

pub struct Web(BufReader<TcpStream>);

impl Web {
    pub fn connect(api: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(api)?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn get(&mut self, path: &str) -> Result<()> {
        self.ask("GET", path, &[]).map(drop)
    }

    pub fn post(&mut self, path: &str, body: &[u8]) -> Result<()> {
        self.ask("POST", path, body).map(drop)
    }

    /// A list succeeds whatever has become of its subjects, so each is looked at.
    pub fn resolve(&mut self, eids: &[Eid]) -> Result<()> {
        let list = serde_json::json!({ "subjects": eids }).to_string();
        let said = String::from_utf8(self.ask("POST", "/v1/resolve", list.as_bytes())?)?;
        ensure!(said.matches(r#""status":200"#).count() == eids.len(), "the node said {said:.600}");
        Ok(())
    }

    /// Anything but 200 is an error.
    fn ask(&mut self, method: &str, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        let length = body.len();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n\r\n"
        );
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        let head =
            (&mut self.0).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head = head.collect::<Result<Vec<_>, _>>()?;
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.with_context(|| format!("{path} gave {head:?}"))?.parse()?];
        self.0.read_exact(&mut body)?;
        ensure!(head[0].contains(" 200 "), "{path} gave {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}
