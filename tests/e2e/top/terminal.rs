//! A command in a real pseudo-terminal, whose output an emulator turns into a screen.

use std::io::{Read, Write};
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pty_process::Size;
use pty_process::blocking::{Command, Pty, open};
use rustix::termios::{LocalModes, tcgetattr};
use vt100::{Parser, Screen};

use crate::harness::*;

pub struct Terminal {
    child: Child,
    pty: Arc<Pty>,
    emulator: Arc<Mutex<Parser>>,
    modes_before: LocalModes,
}

/// Starts `iacp` with a terminal of this size as its own.
pub fn spawn(site: &Site, arguments: &str, columns: u16, rows: u16) -> (Child, Pty, LocalModes) {
    let (pty, pts) = open().unwrap();
    pty.resize(Size::new(rows, columns)).unwrap();
    let modes = tcgetattr(&pty).unwrap().local_modes;
    let command = Command::new(env!("CARGO_BIN_EXE_iacp")).args(arguments.split(' '));
    (command.current_dir(site.path("")).env_remove("NO_COLOR").spawn(pts).unwrap(), pty, modes)
}

impl Terminal {
    pub fn run(site: &Site, arguments: &str, columns: u16, rows: u16) -> Self {
        let (child, pty, modes_before) = spawn(site, arguments, columns, rows);
        let [rows, columns] = [rows, columns].map(|it| it.try_into().unwrap());
        let (pty, emulator) = (Arc::new(pty), Arc::new(Mutex::new(Parser::new(rows, columns, 0))));
        let (source, sink) = (pty.clone(), emulator.clone());
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = (&*source).read(&mut buffer) {
                sink.lock().unwrap().process(&buffer[..length]);
            }
        });
        Self { child, pty, emulator, modes_before }
    }

    pub fn screen(&self) -> Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    /// Until the screen shows all `phrases` at once, with runs of spaces taken as one.
    #[track_caller]
    pub fn shows(&self, phrases: &[&str]) -> Screen {
        wait_for(&format!("{phrases:?}"), || {
            let screen = self.screen();
            let text = Vec::from_iter(screen.contents().split_whitespace()).join(" ");
            phrases.iter().all(|phrase| text.contains(phrase)).then_some(screen)
        })
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        let [height, width] = [rows, columns].map(|it| it.try_into().unwrap());
        self.emulator.lock().unwrap().screen_mut().set_size(height, width);
        self.pty.resize(Size::new(rows, columns)).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Whether the modes, the screen and the cursor are as a shell expects them.
    pub fn is_ordinary(&self) -> bool {
        let (screen, modes) = (self.screen(), tcgetattr(&*self.pty).unwrap().local_modes);
        modes == self.modes_before && !screen.alternate_screen() && !screen.hide_cursor()
    }

    #[track_caller]
    pub fn ends_restored(&mut self) -> ExitStatus {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        wait_until("the terminal to be restored", || self.is_ordinary());
        status
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.screen().contents());
        }
    }
}
