//! Keys, keystores and credentials. The files in `keystores/` hold the secret 1, and were written
//! by the libraries that they are named for.

use std::path::{Path, PathBuf};

use iacp_lagrix::mock::{REGISTRY, wallet};
use iacp_lagrix::{Keystore, Wallet};
use iacp_proto::lagrix::{Credential, Registry, RoutingRecord};
use iacp_proto::{Identity, Network};

const PASSWORD: &[u8] = b"correct horse";
const ADDRESS: &str = "0x7E5F4552091A69125d5DfCb7b8C2659029395Bdf";

fn keystore(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/keystores/{name}.json"))
}

fn unlock_edited(name: &str, edit: impl FnOnce(String) -> String) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, edit(std::fs::read_to_string(keystore(name)).unwrap())).unwrap();
    let wallet = Keystore::load(file.path()).and_then(|keystore| keystore.unlock(PASSWORD));
    wallet.map(|wallet| wallet.address().to_string()).map_err(|error| error.problem)
}

#[test]
fn the_node_id_is_the_sha3_of_the_key_and_the_address_its_keccak() {
    let node_id = "684ee3c4c1c613afc7a19c630502987e630ea7ebb2bf1d84a65a727109385bcf";
    assert_eq!(wallet(1).key().node_id().to_string(), node_id);
    assert_eq!(wallet(1).address().to_string(), ADDRESS);
    assert!(Wallet::from_secret(&[0; 32]).is_none() && Wallet::from_secret(&[255; 32]).is_none());
}

#[test]
fn other_wallets_keystores_open_with_their_password_only() {
    for name in ["ethers-scrypt", "eth-keyfile-pbkdf2"] {
        let from_notepad = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(unlock_edited(name, from_notepad).unwrap(), ADDRESS);
        let wrong = Keystore::load(&keystore(name)).unwrap().unlock(b"wrong").err().unwrap();
        assert!(wrong.problem.contains("wrong password"), "{wrong}");
    }
}

#[test]
fn a_bad_keystore_is_refused_before_it_costs_anything() {
    for (from, to, cause) in [
        (r#""n":1024"#, r#""n":1099511627776"#, "at most 1 GiB"),
        (r#""n":1024"#, r#""n":1000"#, "parameters are not valid"),
        (r#""r":8"#, r#""r":0"#, "parameters are not valid"),
        (r#""version":3"#, r#""version":4"#, "its version is 4"),
        ("aes-128-ctr", "aes-128-cbc", "only aes-128-ctr"),
        (r#""iv":""#, r#""iv":"00"#, "not 16 bytes"),
        (r#""ciphertext":""#, r#""ciphertext":"00"#, "over 32 bytes"),
        (r#""scrypt""#, r#""argon2""#, "argon2"),
        ("{", "", "not a version 3 Ethereum keystore"),
    ] {
        let problem = unlock_edited("ethers-scrypt", |text| text.replace(from, to)).unwrap_err();
        assert!(problem.contains(cause), "{problem}");
    }
    let slow = |text: String| text.replace(r#""c": 1000"#, r#""c": 4000000000"#);
    assert!(unlock_edited("eth-keyfile-pbkdf2", slow).unwrap_err().contains("at most"));
}

#[test]
fn signatures_cover_the_network_and_every_byte() {
    let (network, node) = (Network::default(), Identity::from_seed([1; 32]));
    let credential = wallet(1).sign(&network, REGISTRY, node.eid(), 7);
    let address = "192.0.2.1:4700".parse().unwrap();
    let record = RoutingRecord::sign(&network, &node, credential, address, 1000);
    assert_eq!(Credential::parse(&credential.encode()), Ok(credential));
    assert_eq!(RoutingRecord::parse(&record.encode()), Ok(record));
    assert_eq!((credential.encode().len(), record.encode().len()), (196, RoutingRecord::BYTES));
    assert!(record.is_authentic(&network));
    assert!(!credential.is_authentic(&"staging".parse().unwrap()));
    for at in (0..RoutingRecord::BYTES).step_by(3) {
        let mut bytes = record.encode();
        bytes[at] ^= 1;
        let changed = RoutingRecord::parse(&bytes).unwrap();
        assert!(!changed.is_authentic(&network), "byte {at}");
        assert_eq!(changed.credential.is_authentic(&network), at >= Credential::BYTES);
    }
}

#[test]
fn a_registry_is_written_as_in_caip_10() {
    let text = format!("eip155:42161:0x{}", "AB".repeat(20));
    assert_eq!(text.parse::<Registry>().unwrap(), REGISTRY);
    for bad in [&text[7..], &text[..text.len() - 2], &text.replace("42161", "arbitrum"), ""] {
        assert!(bad.parse::<Registry>().is_err(), "{bad}");
    }
}
