//! The `iacp` executable: arguments, config, wiring and output. The protocol lives in the libraries.
#![forbid(unsafe_code)]

mod commands;
mod config;
mod cores;
mod node;
mod output;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::output::{Exit, Failure, Output};

/// A directory for AI agents: where is this agent now, and can it still be trusted?
#[derive(Parser)]
#[command(version, after_help = output::EXIT_CODES)]
struct Cli {
    /// Print one JSON object, on failure too
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let (output, result) = match Cli::try_parse() {
        Ok(cli) => (Output::new(cli.json), cli.command.run(Output::new(cli.json))),
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            (Output::new(true), Err(Failure::new(Exit::Usage, cause)))
        }
        Err(error) => error.exit(),
    };
    result.map_or_else(|failure| output.fail(failure), |()| ExitCode::SUCCESS)
}
