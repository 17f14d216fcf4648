//! What earlier versions have stored must open. See `tests/golden/README.md`.

mod reading;
mod writing;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use iacp_client::{Client, Config};

use crate::harness::*;
use crate::meshline;

const NODES: usize = 3;
const TILL: &str = "org.example.shop.till";
const UNDECIDED: &str = "net.example";
const CLAIM_BITS: u8 = 4;
const ENDPOINT: &str = "https://agent.example/a2a";
/// The mark of a withdrawal, and its origin.
const TOMBSTONE_END: &[u8] = b"\x01gw.example";
const APP_DIGEST: [u8; 32] = [0xab; 32];

#[test]
fn what_version_0_1_0_has_stored_opens() {
    reading::read_back(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/0.1.0"));
}

#[test]
fn what_this_version_stores_opens() {
    let scratch = tempfile::tempdir().unwrap();
    let kept = std::env::var_os("IACP_GOLDEN_OUT").map(PathBuf::from);
    let folder = kept.unwrap_or_else(|| scratch.path().join("golden"));
    fs::create_dir(&folder).expect("a golden folder is never written twice");
    writing::write(&folder);
    reading::read_back(&folder);
}

/// Each key is on two of the nodes. The roster has no addresses, so they can run anywhere.
fn planned() -> Overlay {
    let mut overlay = Overlay::brisk(NODES);
    overlay.draft.replicas = 2;
    overlay.draft.members.iter_mut().for_each(|member| member.addresses.clear());
    overlay.draft.publishers = vec![overlay.site.key("platform")];
    overlay.site.write("relay.json", &meshline::descriptor("relay", meshline::now_s() + 3600));
    overlay.set("meshline.context", meshline::CONTEXT);
    overlay.set("meshline.descriptors", vec!["relay.json"]);
    overlay.set("quorum.claim_bits", CLAIM_BITS);
    overlay.set("quorum.challenge_window", "0s");
    overlay.set("quorum.round_timeout", "100ms");
    // On a busy machine a node may take itself for cut off, and would then file nothing for a minute.
    overlay.set("quorum.recovery_wait", "0s");
    overlay.set("quorum.first_retry", "200ms");
    overlay.site.cli("federation init gw.example -c own.toml").ok();
    overlay.nodes[0].set("federation.gateway_id", "gw.example");
    overlay.nodes[0].set("federation.certificate", "own-gateway.pem");
    overlay.nodes[0].set("federation.key", "own-gateway.key");
    overlay
}

fn publisher(overlay: &Overlay) -> Client {
    let config = Config { identity: Some(identity("platform")), ..overlay.client_config(0) };
    overlay.site.connect(config).unwrap()
}

fn introduce(overlay: &mut Overlay) {
    let seeds = Vec::from_iter(overlay.nodes.iter().map(|node| node.address.to_string()));
    for (node, own) in overlay.nodes.iter_mut().zip(&seeds) {
        node.set("listen", vec![own.clone()]);
        node.set("bootstrap", Vec::from_iter(seeds.iter().filter(|it| *it != own).cloned()));
    }
}

/// Copies a file, or all the files in a folder. Stores are packed on the way, or unpacked.
fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
            copy(&from.join(&name), &to.join(&name));
        }
    } else if from.is_file() {
        let file = File::open(from).unwrap();
        let (mut source, to): (Box<dyn io::Read>, _) = match from.extension() {
            Some(it) if it == "redb" => {
                (Box::new(GzEncoder::new(file, Compression::best())), to.with_extension("redb.gz"))
            }
            Some(it) if it == "gz" => (Box::new(GzDecoder::new(file)), to.with_extension("")),
            _ => (Box::new(file), to.to_owned()),
        };
        let target = File::options().write(true).create(true).truncate(true).mode(0o600).open(to);
        io::copy(&mut source, &mut target.unwrap()).unwrap();
    }
}
