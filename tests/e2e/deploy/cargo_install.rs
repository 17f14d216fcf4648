//! `cargo install --locked --git`, of the commit that is checked out.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{CHECKOUT, run, stop_cleanly, take_first_steps};
use crate::harness::*;

const NOBODY: u32 = 65_534;

#[test]
#[ignore = "needs git, and compiles the project again"]
fn what_cargo_installs_from_git_works_for_an_unprivileged_user() {
    let site = Site::new(Backend::Auto);
    let [root, target] = ["installed", "target"].map(|name| site.path(name).display().to_string());
    // This program is in debug/deps of the build folder, where the dependencies are compiled already.
    let program = std::env::current_exe().unwrap();
    let build_dir =
        format!("CARGO_BUILD_BUILD_DIR={}", program.ancestors().nth(3).unwrap().display());
    let (url, commit) = (format!("file://{CHECKOUT}"), run("git", &["rev-parse", "HEAD"]));
    let mut install = vec![&build_dir, env!("CARGO"), "install", "iacp", "--locked", "--debug"];
    install.extend(["--git", &url, "--rev", &commit, "--root", &root, "--target-dir", &target]);
    // The project's own crates are compiled anew, which is quickest unoptimised.
    let lock = run("git", &["show", "HEAD:Cargo.lock"]);
    let own = lock.lines().filter_map(|line| line.strip_prefix("name = \"iacp")?.strip_suffix('"'));
    let profiles = own.map(|rest| format!("--config=profile.dev.package.iacp{rest}.opt-level=0"));
    let profiles = Vec::from_iter(profiles);
    install.extend(profiles.iter().map(String::as_str));
    run("env", &install);

    fs::set_permissions(site.path(""), Permissions::from_mode(0o777)).unwrap();
    stop_cleanly(take_first_steps(site.address(0), |arguments| {
        let mut command = Command::new(site.path("installed/bin/iacp"));
        command.args(arguments.split(' ')).current_dir(site.path(""));
        command.env_clear().env("HOME", site.path(""));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }));
}
