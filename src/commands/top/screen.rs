//! Takes the terminal over, reads keys, and gives the terminal back however the program ends.

use std::io::{self, stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, SyncSender};

use anyhow::Context;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::frame::Frame;
use super::view::View;

enum Input {
    Frame(anyhow::Result<Box<Frame>>),
    /// Moves the selection by this many rows, and with zero only draws again.
    Move(isize),
    End,
}

struct Takeover;

impl Takeover {
    fn begin() -> io::Result<Self> {
        // A release build aborts on a panic, and so drops nothing.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            drop(Self);
            report(panic);
        }));
        terminal::enable_raw_mode()?;
        let takeover = Self;
        execute!(stdout(), terminal::EnterAlternateScreen).map(|()| takeover)
    }
}

impl Drop for Takeover {
    fn drop(&mut self) {
        _ = execute!(stdout(), terminal::LeaveAlternateScreen, cursor::Show);
        _ = terminal::disable_raw_mode();
    }
}

/// Each source has a thread, so that a node that hangs holds up no key and no signal.
pub fn show(
    frames: impl Iterator<Item = anyhow::Result<Frame>> + Send + 'static,
) -> anyhow::Result<()> {
    let (sender, inputs) = mpsc::sync_channel(16);
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    let _takeover = Takeover::begin().context("cannot take over the terminal")?;
    feed(&sender, std::iter::from_fn(move || signals.forever().next().map(|_| Input::End)));
    feed(&sender, frames.map(|frame| Input::Frame(frame.map(Box::new))));
    feed(&sender, std::iter::from_fn(|| event::read().ok().map(meaning)));
    // Its `drop` only shows the cursor, and panics if the terminal has gone.
    let mut terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?);
    let mut view = View::default();
    loop {
        terminal.draw(|canvas| view.draw(canvas)).context("cannot write to the terminal")?;
        match inputs.recv()? {
            Input::Frame(frame) => view.absorb(frame),
            Input::Move(rows) => view.select(rows),
            Input::End => return Ok(()),
        }
    }
}

fn feed(sender: &SyncSender<Input>, inputs: impl Iterator<Item = Input> + Send + 'static) {
    let sender = sender.clone();
    std::thread::spawn(move || inputs.chain([Input::End]).try_for_each(|it| sender.send(it).ok()));
}

fn meaning(event: Event) -> Input {
    let Event::Key(key) = event else { return Input::Move(0) };
    match key.code {
        KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => Input::End,
        KeyCode::Char('q') | KeyCode::Esc => Input::End,
        KeyCode::Up | KeyCode::Char('k') => Input::Move(-1),
        KeyCode::Down | KeyCode::Char('j') => Input::Move(1),
        KeyCode::PageUp => Input::Move(-10),
        KeyCode::PageDown => Input::Move(10),
        KeyCode::Home => Input::Move(isize::MIN),
        KeyCode::End => Input::Move(isize::MAX),
        _ => Input::Move(0),
    }
}
