//! The contract in deploy/lagrix on a real EVM node. Needs `anvil` and `solcjs` on the PATH.

use std::path::Path;
use std::process::Command;

use iacp_lagrix::{Address, Url, selector};
use iacp_proto::lagrix::Registry;
use serde_json::json;

use super::*;

const CHAIN_ID: u64 = 31337;
const OWNER: Address = Address([0x11; 20]);

struct Anvil {
    process: Process,
    url: Url,
    client: iacp_rpc::Client,
}

impl Anvil {
    fn start() -> Self {
        let mut command = Command::new("anvil");
        command.args(["--host", "127.0.0.1", "--port", "0", "--auto-impersonate"]);
        let mut process = Process::spawn(command);
        process.await_output("Listening on ");
        let address = wait_for("anvil's port", || {
            let stdout = process.stdout();
            Some(stdout.split_once("Listening on ")?.1.split_once('\n')?.0.to_owned())
        });
        let url = format!("http://{address}").parse().unwrap();
        Self { process, url, client: iacp_rpc::Client::new(&Default::default()).unwrap() }
    }

    fn call(&self, method: &str, params: Value) -> Value {
        self.client.call(&self.url, method, params).unwrap()
    }

    /// Gives the receipt.
    fn send(&self, from: Address, to: Option<Address>, data: &str) -> Value {
        let (from, to) = (from.to_string(), to.map(|to| to.to_string()));
        self.call("anvil_setBalance", json!([from, "0xde0b6b3a7640000"]));
        let transaction =
            json!({ "from": from, "to": to, "gas": "0x300000", "data": format!("0x{data}") });
        let hash = self.call("eth_sendTransaction", json!([transaction]));
        wait_for("the receipt", || {
            Some(self.call("eth_getTransactionReceipt", json!([hash]))).filter(Value::is_object)
        })
    }

    fn deploy(&self) -> Address {
        let out = tempfile::tempdir().unwrap();
        let mut solc = Command::new("solcjs");
        solc.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/lagrix"));
        solc.args(["--bin", "--base-path", ".", "SuperNodeRegistry.sol", "-o"]).arg(out.path());
        Process::spawn(solc).wait().exits(0);
        let code = out.path().join("SuperNodeRegistry_sol_SuperNodeRegistry.bin");
        let receipt = self.send(OWNER, None, &std::fs::read_to_string(code).unwrap());
        let address = &receipt["contractAddress"].as_str().unwrap()[2..];
        Address(hex::FromHex::from_hex(address).unwrap())
    }
}

#[test]
#[ignore = "needs anvil and solcjs"]
fn the_registry_contract_decides_on_a_real_evm_node() {
    let mut anvil = Anvil::start();
    let contract = anvil.deploy();
    let transact = |anvil: &Anvil, from, function: &str, argument: String| {
        anvil.send(from, Some(contract), &(selector(function) + &argument))["status"] == "0x1"
    };
    let address = |node| wallet_of(node).address();
    let assign =
        |anvil: &Anvil, by, node| transact(anvil, by, "assignPlace(address)", address(node).word());
    let register = |anvil: &Anvil, node| {
        let node_id = wallet_of(node).key().node_id().to_string();
        transact(anvil, address(node), "registerSuperNode(bytes32)", node_id)
    };
    let mark = |anvil: &Anvil, by, node| {
        transact(anvil, by, "proveViolation(address)", address(node).word())
    };
    assert!(!register(&anvil, 3) && !assign(&anvil, address(3), 3));
    for node in 0..3 {
        assert!(assign(&anvil, OWNER, node) && register(&anvil, node));
    }

    // Members join.
    let registry = Registry { chain_id: CHAIN_ID, contract: contract.0 };
    let config = Config::new(registry, anvil.url.clone());
    let mut overlay = planned(4, &config);
    overlay.set("admission.evm.rpc_timeout", "1s");
    start(&mut overlay, 3);
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    let resolve =
        format!("resolve {agent} --registry {registry} --chain-rpc {}", anvil.url.reveal());
    assert_eq!(overlay.cli(1, &resolve).ok()["locator"], HERE);

    // A stranger does not start, and is dropped if it reads a chain of its own where it is active.
    overlay.site.cli("check -c node-3.toml").fails(exit::USAGE, &["not an active super-node"]);
    let fork = Anvil::start();
    assert_eq!(fork.deploy(), contract);
    for node in 0..4 {
        assert!(assign(&fork, OWNER, node) && register(&fork, node));
    }
    overlay.nodes[3].set("admission.evm.rpc_url", fork.url.reveal());
    knock(&mut overlay, 3, 0);
    wait_until("a refusal", || overlay.count(0, "/evm/refused") > 0);

    // A marked member is evicted, for good.
    assert!(!mark(&anvil, address(1), 2) && mark(&anvil, OWNER, 2));
    overlay.await_peers(0..2, 1);
    assert!(knows(&overlay, 0, 1));
    assert!(!assign(&anvil, OWNER, 2) && !register(&anvil, 2));
    assert!(!transact(&anvil, OWNER, "removeSuperNode(address)", address(2).word()));

    // A silent endpoint evicts nobody.
    anvil.process.signal(Signal::SIGSTOP);
    await_chain(&overlay, 0..2, "unavailable");
    assert!(knows(&overlay, 0, 1));
    assert_eq!(overlay.resolve(0, agent).ok()["locator"], HERE);
    anvil.process.signal(Signal::SIGCONT);
    await_chain(&overlay, 0..2, "ok");

    // What another chain says counts for nothing, until it is the right one.
    anvil.call("anvil_setChainId", json!([1]));
    await_chain(&overlay, 0..2, "wrong_chain");
    overlay.site.cli("check -c node-0.toml").fails(exit::USAGE, &["serves chain 1"]);
    assert!(mark(&anvil, OWNER, 1) && assign(&anvil, OWNER, 3) && register(&anvil, 3));
    let calls = || anvil.process.stdout().matches("eth_chainId").count();
    let before = calls();
    wait_until("several more checks", || calls() > before + 12);
    assert!(knows(&overlay, 0, 1) && !knows(&overlay, 0, 3));
    anvil.call("anvil_setChainId", json!([CHAIN_ID]));
    wait_until("both changes", || knows(&overlay, 0, 3) && !knows(&overlay, 0, 1));
}
