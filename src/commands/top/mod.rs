//! `iacp top`.

mod frame;
mod screen;
mod view;

use std::io::IsTerminal;
use std::time::Duration;

use self::frame::Frames;
use super::connection::span;
use crate::config::ConfigSource;
use crate::output::{Failure, Output};

/// The kernel counts a thread's time in ticks, so shares of a shorter time would be noise.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Top {
    #[command(flatten)]
    source: ConfigSource,
    /// The time that each frame covers, at least 100ms
    #[arg(long, value_name = "T", default_value = "1s", value_parser = span)]
    interval: Duration,
    /// End after this many frames
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

impl Top {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        if self.interval < SHORTEST_INTERVAL {
            return Err(Failure::usage("--interval must be at least 100ms"));
        }
        let frames = Frames::start(self.source.load()?.data_dir, self.interval)?;
        let frames = frames.take(self.count.unwrap_or(usize::MAX));
        if !output.is_json() {
            if !std::io::stdout().is_terminal() {
                return Err(Failure::usage(
                    "top needs a terminal; --json streams the same figures",
                ));
            }
            return Ok(screen::show(frames)?);
        }
        for frame in frames {
            match frame {
                Ok(frame) => output.print(&frame, ""),
                Err(error) => output.print_in_stream(error.into()),
            }
            if output.is_closed() {
                break;
            }
        }
        Ok(())
    }
}
