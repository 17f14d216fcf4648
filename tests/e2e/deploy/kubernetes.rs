//! The DaemonSet, without a cluster: its schema, and its commands and probes on a plain server.

use std::fs;

use serde_json::Value;

use super::run;
use super::server::{ADDRESS, Server};
use crate::harness::*;

const MANIFEST: &str = "deploy/container/daemonset.yaml";

fn resources() -> Vec<Value> {
    let convert =
        "import json, sys, yaml; print(json.dumps([*yaml.safe_load_all(open(sys.argv[1]))]))";
    serde_json::from_str(&run("python3", &["-c", convert, MANIFEST])).unwrap()
}

/// The container's command, as the user that the kubelet would run it as.
fn script(pod: &Value, container: &Value) -> String {
    let user = [container, pod].iter().find_map(|it| it["securityContext"]["runAsUser"].as_u64());
    let words = container["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let (user, command) = (user.unwrap(), shlex::try_join(words).unwrap());
    format!("HOST_IP={ADDRESS} exec setpriv --reuid {user} --regid {user} --clear-groups {command}")
}

#[test]
#[ignore = "needs root, systemd, dpkg-dev, curl and kubernetes-validate"]
fn the_daemonset_fits_its_schema_and_its_commands_start_a_node_that_passes_its_probes() {
    run("kubernetes-validate", &["--strict", MANIFEST]);
    let (resources, server) = (resources(), Server::with_package());
    let of_kind = |kind| resources.iter().find(|it| it["kind"] == kind).unwrap();
    let pod = &of_kind("DaemonSet")["spec"]["template"]["spec"];
    assert_eq!(pod["hostNetwork"], true);
    let config = of_kind("ConfigMap")["data"]["iacp.toml"].as_str().unwrap();
    fs::write(server.path("/etc/iacp/iacp.toml"), config).unwrap();

    let initialise = || -> Value {
        let containers = pod["initContainers"].as_array().unwrap();
        let logs: Vec<_> = containers.iter().map(|it| server.sh(&script(pod, it))).collect();
        serde_json::from_str(logs.last().unwrap()).unwrap()
    };
    let (member, node) = (initialise()["member"].clone(), &pod["containers"][0]);
    server.try_sh(&script(pod, node)).exits(exit::USAGE);
    server.sh(&format!(
        "cd /tmp; iacp key new admin.key; iacp roster new roster.pem --key admin.key {member}
         install -Dm 644 -t /etc/iacp-roster roster.pem"
    ));
    assert_eq!(initialise()["member"], member);

    let _node = Process::spawn(server.command(&script(pod, node)));
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let get = &node[probe]["httpGet"];
        let [host, path] = ["host", "path"].map(|key| get[key].as_str().unwrap());
        let curl = format!("curl --fail http://{host}:{}{path}", get["port"]);
        wait_until(probe, || server.try_sh(&curl).status.success());
    }
}
