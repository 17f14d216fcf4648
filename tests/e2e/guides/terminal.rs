//! A reader's shell: a fresh folder and home, and a network of its own with no route out. The
//! host's root is read-only there, in case a page says to install something. All that it starts
//! ends with it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::steps::Step;
use super::{CHECKOUT, PROGRAM};
use crate::harness::*;

/// `set -m` gives each job a process group, as in a terminal.
const SETUP: &str = r#"
set -e
mount --bind "$HOME" "$HOME"
mount -o remount,bind,ro /
mount -o remount,bind,ro /sys
mount -t tmpfs none /run
mount -t tmpfs none /srv
ip link set lo up
cd "$HOME/work"
cp -r "$CHECKOUT/deploy" "$CHECKOUT/docs" .
set +e -m -o pipefail
trap 'ci_failure=$?' ERR
"#;
const PAUSE: Duration = Duration::from_millis(20);

pub struct Terminal {
    shell: Child,
    /// What has been typed. The output of command `i` is in the file `log/i`.
    history: Vec<String>,
    home: TempDir,
}

impl Terminal {
    pub fn open() -> Self {
        let home = tempfile::Builder::new().prefix("iacp-guide-").tempdir().unwrap();
        let [bin, log, tmp, _] = ["bin", "log", "tmp", "work"].map(|name| {
            fs::create_dir(home.path().join(name)).unwrap();
            home.path().join(name)
        });
        symlink(PROGRAM, bin.join("iacp")).unwrap();
        let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
        let output = File::create(log.join("shell")).unwrap();
        let mut command = Command::new("setpriv");
        command.args("--pdeathsig KILL unshare --kill-child".split(' '));
        command.args("--mount --net --pid --mount-proc setsid bash".split(' '));
        command.env_clear().env("PATH", path).env("CHECKOUT", CHECKOUT);
        command.env("HOME", home.path()).env("TMPDIR", tmp);
        command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        let mut terminal = Self { shell: command.spawn().unwrap(), history: Vec::new(), home };
        terminal.send(SETUP);
        terminal
    }

    /// Stops at the first step that fails, and tells all that has been printed.
    pub fn follow(mut self, steps: &[Step]) -> Result<(), String> {
        for step in steps {
            self.take(step).map_err(|fault| {
                format!("{}: `{}` {fault}\n{}", step.line, step.text, self.transcript())
            })?;
        }
        Ok(())
    }

    fn take(&mut self, step: &Step) -> Result<(), String> {
        let deadline = Instant::now() + 2 * PATIENCE;
        let is_in_background = step.stays || step.ends_with_ampersand();
        let text = match step.stays && !step.ends_with_ampersand() {
            true => format!("{{ {}\n}} &", step.text),
            false => step.text.clone(),
        };
        loop {
            let (index, code) = self.enter(&text, deadline)?;
            let missing = || {
                let output = self.log(index);
                step.prints.iter().find(|text| !output.contains(*text))
            };
            while is_in_background && missing().is_some() && Instant::now() < deadline {
                thread::sleep(PAUSE);
            }
            let fault = match missing() {
                _ if code != step.exit_code => format!("exited with {code}"),
                Some(text) => format!("did not print {text:?}"),
                None => return Ok(()),
            };
            // A busy machine can make any command miss its timeout, and all are safe to repeat.
            if !(step.repeats || code == exit::UNAVAILABLE) || Instant::now() >= deadline {
                return Err(fault);
            }
            self.history.pop();
            thread::sleep(10 * PAUSE);
        }
    }

    /// Gives the command's place in the history, and the code of the last part that has failed.
    fn enter(&mut self, text: &str, deadline: Instant) -> Result<(usize, i32), String> {
        let index = self.history.len();
        self.history.push(text.to_owned());
        _ = fs::remove_file(self.home.path().join("log/code"));
        self.send(&format!(
            "ci_failure=\n{{ {text}\n}} < /dev/null &> ~/log/{index}\n\
             echo ${{ci_failure:-$?}} > ~/log/code\n"
        ));
        // A last try may begin at the deadline.
        let deadline = deadline.max(Instant::now() + PATIENCE);
        while Instant::now() < deadline {
            if let Some(code) = self.log("code").strip_suffix('\n') {
                return Ok((index, code.parse().unwrap()));
            }
            if let Some(status) = self.shell.try_wait().unwrap() {
                return Err(format!("found the shell ended, with {status}"));
            }
            thread::sleep(PAUSE);
        }
        Err("did not end".to_owned())
    }

    fn send(&mut self, text: &str) {
        // If the shell has ended, the wait for its answer says so.
        _ = self.shell.stdin.as_mut().unwrap().write_all(text.as_bytes());
    }

    fn log(&self, name: impl ToString) -> String {
        let path = self.home.path().join(Path::new("log").join(name.to_string()));
        String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
    }

    fn transcript(&self) -> String {
        let commands = self.history.iter().enumerate().map(|(index, text)| {
            let output = self.log(index);
            let lines = Vec::from_iter(output.lines().map(|line| format!("    {line}\n")));
            format!("  $ {text}\n{}", lines[lines.len().saturating_sub(20)..].concat())
        });
        commands.collect::<String>() + &self.log("shell")
    }
}

impl Drop for Terminal {
    /// At the end of its input the shell exits, and the kernel ends the rest before the folder goes.
    fn drop(&mut self) {
        if !self.log("code").ends_with('\n') {
            _ = self.shell.kill();
        }
        _ = self.shell.wait();
    }
}
