//! The log, on stderr. A thread that logs only formats its line and queues it, so a reader that has
//! stopped holds up nothing but the log.

mod throttle;

use std::io::{self, Write};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use iacp_planes::{Doorbell, Lane};
use serde::{Deserialize, Serialize};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use self::throttle::Throttle;
use crate::cores::{CpuList, pin, thread_id};

const QUEUE_LINES: usize = 1024;
/// How often the log says what it has left out.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
/// Marks the lines that say so, which no limit may hide.
const SUMMARY: &str = "summary";

static LOG: OnceLock<Log> = OnceLock::new();
static WRITER: OnceLock<i32> = OnceLock::new();

/// The `[log]` section of a node's config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    /// `text`, or `json` for one object a line.
    pub format: Format,
    /// The least that is shown: `error`, `warn`, `info` or `debug`.
    pub level: Level,
    /// Lines a second of each kind, after a burst of ten seconds' worth. The rest are counted.
    pub rate: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

impl LogConfig {
    pub const MAX_RATE: u32 = 1_000_000;
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { format: Format::Text, level: Level::Info, rate: 10 }
    }
}

/// What has become of the lines so far.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LogCounts {
    pub written: u64,
    /// Over the rate.
    pub suppressed: u64,
    /// Stderr was too far behind, or has failed.
    pub dropped: u64,
}

struct Log {
    throttle: Throttle,
    level: AtomicU8,
    lines: Lane<String>,
    bell: Doorbell,
    queued: AtomicU64,
    written: AtomicU64,
    failed: AtomicU64,
}

/// Call it once. The thread that writes runs on `cpus`, if there are any.
pub fn start(config: LogConfig, cpus: Option<&CpuList>) -> anyhow::Result<()> {
    let log = LOG.get_or_init(Log::new);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || log)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match config.format {
        Format::Text => lines.boxed(),
        Format::Json => {
            let json = lines.json().flatten_event(true).with_thread_names(true);
            json.with_current_span(false).with_span_list(false).boxed()
        }
    };
    tune(config);
    tracing_subscriber::registry().with(lines).with(log).with(LevelFilter::DEBUG).init();

    let ((report, outcome), cpus) = (mpsc::channel(), cpus.cloned());
    thread::Builder::new().name("log".into()).spawn(move || {
        _ = report.send(cpus.iter().try_for_each(pin).map(|()| thread_id()));
        log.write_for_ever();
    })?;
    _ = WRITER.set(outcome.recv()?.context("cores.housekeeping")?);
    Ok(())
}

/// Applies all but the format.
pub fn tune(config: LogConfig) {
    let Some(log) = LOG.get() else { return };
    log.level.store(config.level as u8, Ordering::Relaxed);
    log.throttle.set_rate(config.rate);
}

/// The id of the thread that writes, once there is one.
pub fn writer() -> Option<i32> {
    WRITER.get().copied()
}

/// Waits until all that was logged so far is out, but not for a stderr that is blocked.
pub fn flush() {
    let Some(log) = LOG.get() else { return };
    log.report_suppressed();
    let (queued, started) = (log.queued.load(Ordering::Relaxed), Instant::now());
    while log.written.load(Ordering::Relaxed) + log.failed.load(Ordering::Relaxed) < queued
        && started.elapsed() < FLUSH_PATIENCE
    {
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn counts() -> LogCounts {
    LOG.get().map_or_else(LogCounts::default, |log| LogCounts {
        written: log.written.load(Ordering::Relaxed),
        suppressed: log.throttle.suppressed(),
        dropped: log.lines.refused() + log.failed.load(Ordering::Relaxed),
    })
}

impl Log {
    fn new() -> Self {
        Self {
            throttle: Throttle::default(),
            level: AtomicU8::default(),
            lines: Lane::new(QUEUE_LINES),
            bell: Doorbell::default(),
            queued: AtomicU64::default(),
            written: AtomicU64::default(),
            failed: AtomicU64::default(),
        }
    }

    fn write_for_ever(&self) -> ! {
        self.bell.wire_to_this_thread();
        let (mut summed_up, mut known_refused) = (Instant::now(), 0);
        loop {
            for line in self.lines.drain(QUEUE_LINES) {
                let is_out = io::stderr().write_all(line.as_bytes()).is_ok();
                if is_out { &self.written } else { &self.failed }.fetch_add(1, Ordering::Relaxed);
            }
            if summed_up.elapsed() >= SUMMARY_INTERVAL {
                let refused = self.lines.refused();
                if let dropped @ 1.. = refused - known_refused {
                    tracing::warn!(target: SUMMARY, dropped, "lines were lost while stderr was blocked");
                }
                self.report_suppressed();
                (summed_up, known_refused) = (Instant::now(), refused);
            }
            let sleep = || thread::park_timeout(SUMMARY_INTERVAL);
            self.bell.sleep_unless(|| !self.lines.is_empty(), sleep);
        }
    }

    fn report_suppressed(&self) {
        for (kind, suppressed) in self.throttle.take_news() {
            let source = format!("{}:{}", kind.target(), kind.line().unwrap_or(0));
            tracing::warn!(target: SUMMARY, suppressed, source, "lines were left out: see log.rate");
        }
    }
}

impl<S: Subscriber> Layer<S> for &'static Log {
    fn event_enabled(&self, event: &Event<'_>, _: layer::Context<'_, S>) -> bool {
        let kind = event.metadata();
        let level = match *kind.level() {
            tracing::Level::ERROR => Level::Error,
            tracing::Level::WARN => Level::Warn,
            tracing::Level::INFO => Level::Info,
            _ => Level::Debug,
        };
        kind.target() == SUMMARY
            || (level as u8 <= self.level.load(Ordering::Relaxed)
                && self.throttle.admits(kind, iacp_proto::Now::read().uptime))
    }
}

/// The formatter hands over each line whole.
impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.lines.push(one_line(&String::from_utf8_lossy(line))) {
            self.queued.fetch_add(1, Ordering::Relaxed);
            self.bell.ring();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// So that a stranger's text can neither forge a line nor command a terminal. The escapes are JSON's.
fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.trim_end_matches('\n').chars() {
        match character {
            '\n' => line.push_str("\\n"),
            _ if character.is_control() => line += &format!("\\u{:04x}", u32::from(character)),
            _ => line.push(character),
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_stays_one_harmless_line() {
        assert_eq!(one_line("a\nERROR b\r\u{9b}é\n"), "a\\nERROR b\\u000d\\u009bé\n");
    }

    #[test]
    fn the_most_lines_wait_for_stderr_and_the_next_is_counted() {
        let log = Log::new();
        (0..1025).for_each(|_| (&log).write_all(b"a line\n").unwrap());
        assert_eq!((log.queued.load(Ordering::Relaxed), log.lines.refused()), (1024, 1));
    }
}
