//! The `iacp` executable: arguments, config, wiring and output. The protocol lives in the libraries.
#![forbid(unsafe_code)]

mod commands;
mod config;
mod cores;
#[cfg(test)]
mod generated;
mod logging;
mod node;
mod output;

use std::ffi::OsStr;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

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

fn parse() -> Result<Cli, clap::Error> {
    Cli::from_arg_matches(&without_empty_variables(Cli::command()).try_get_matches()?)
}

/// An empty variable counts as unset, since that is how service files and containers unset one.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name: &OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
    command
        .mut_args(|arg| if arg.get_env().is_some_and(is_empty) { arg.env(None) } else { arg })
        .mut_subcommands(without_empty_variables)
}

fn main() -> ExitCode {
    let (output, result) = match parse() {
        Ok(cli) => (Output::new(cli.json), cli.command.run(Output::new(cli.json))),
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            (Output::new(true), Err(Failure::new(Exit::Usage, cause)))
        }
        Err(error) => error.exit(),
    };
    logging::flush();
    output.finish(result)
}
