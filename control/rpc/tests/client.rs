//! The client against local servers.

use std::net::TcpListener;
use std::time::Duration;

use iacp_rpc::mock::{Response, Server};
use iacp_rpc::{Cause, Client, Options, Url};
use serde_json::{Value, json};

fn client(change: impl FnOnce(&mut Options)) -> Client {
    let mut options = Options::default();
    change(&mut options);
    Client::new(&options).unwrap()
}

#[test]
fn a_call_gives_the_result_and_never_repeats_the_key() {
    let server = Server::http(|request| {
        request.json_rpc(|method, params| match method {
            "echo" => Ok(params[0].clone()),
            _ => Err((-32000, format!("bad\nkey {}", request.path))),
        })
    });
    let (client, url) = (client(|_| ()), server.url("/v3/topsecret?key=alsosecret"));
    assert_eq!(client.call(&url, "echo", json!([7])), Ok(7));
    let error = client.call::<Value>(&url, "other", json!([])).unwrap_err();
    let expected = "JSON-RPC error -32000: bad key /v3/***?key=***";
    assert_eq!(error.to_string(), format!("{url}: {expected}"));
    assert!(!format!("{url} {url:?} {error:?}").contains("secret"));
}

#[test]
fn answers_that_are_not_json_rpc_are_refused() {
    for body in [
        "<html>",
        "[]",
        r#"{"jsonrpc":"2.0","id":1}"#,
        r#"{"jsonrpc":"2.0","id":2,"result":7}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":"seven"}"#,
    ] {
        let server = Server::http(move |_| Response::new(200, body));
        let error = client(|_| ()).call::<u8>(&server.url(""), "any", json!([]));
        assert!(matches!(error.unwrap_err().cause, Cause::Malformed(_)));
    }
}

#[test]
fn size_status_redirects_and_addresses_are_limited() {
    let server = Server::http(|request| match request.path.as_str() {
        "/fits" => Response::new(200, [0; 64]),
        "/large" => Response::new(200, [0; 65]),
        "/moved" => {
            Response { headers: vec![("location", "/fits".into())], ..Response::new(302, "") }
        }
        _ => Response::new(429, ""),
    });
    let small = client(|options| options.max_body_bytes = 64);
    let get = |client: &Client, path| client.get(&server.url(path)).map_err(|error| error.cause);
    assert_eq!(get(&small, "/fits"), Ok(vec![0; 64]));
    assert_eq!(get(&small, "/large"), Err(Cause::TooLarge(64)));
    assert_eq!(get(&small, "/moved"), Err(Cause::Redirect(302)));
    assert_eq!(get(&small, "/busy"), Err(Cause::Status(429)));
    let wary = client(|options| options.may_contact = |ip| !ip.is_loopback());
    assert_eq!(get(&wary, "/fits"), Err(Cause::ForbiddenAddress));
}

#[test]
fn a_silent_server_runs_into_the_deadline() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let timeout = Duration::from_millis(100);
    let result = client(|options| options.timeout = timeout).get(&url.parse().unwrap());
    assert_eq!(result.unwrap_err().cause, Cause::Timeout(timeout));
}

#[test]
fn https_needs_a_trusted_certificate() {
    let server = Server::https(|_| Response::new(200, "hello"));
    let error = client(|_| ()).get(&server.url("")).unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");

    let file = tempfile::NamedTempFile::new().unwrap();
    let options = Options { ca_file: Some(file.path().into()), ..Options::default() };
    let error = Client::new(&options).unwrap_err();
    assert_eq!(error.problem, "holds no PEM certificate");
    let pem = server.certificate_pem().replace('\n', "\r\n");
    std::fs::write(file.path(), format!("\u{feff}{pem}")).unwrap();
    let body = Client::new(&options).unwrap().get(&server.url(""));
    assert_eq!(body.unwrap(), b"hello");
}

#[test]
fn urls_are_checked_and_shown_without_their_login() {
    for bad in ["", "host", "ftp://host", "https://", "https://host:port"] {
        assert!(bad.parse::<Url>().is_err(), "{bad}");
    }
    let url: Url = "https://user:password@[::1]:8545/key".parse().unwrap();
    assert_eq!(url.to_string(), "https://[::1]:8545");
    assert!(url.is_https() && url.is_loopback());
}
