//! `iacp reload`.

use crate::config::{ConfigSource, Setting};
use crate::node::admin::{self, Request};
use crate::node::reload::{Expectation, Reloaded};
use crate::output::{Failure, Output};

pub fn run(source: &ConfigSource, output: Output) -> Result<(), Failure> {
    // The node judges the rest, with its own `--set`.
    let data_dir = source.data_dir().map_err(Failure::usage)?;
    let expectation = Expectation {
        // The node may run in another folder.
        file: source.file.as_ref().map(std::path::absolute).transpose().map_err(Failure::usage)?,
        settings: source.settings.iter().map(Setting::to_string).collect(),
    };
    let answer: Result<Reloaded, String> = admin::ask(&data_dir, &Request::Reload(expectation))?;
    let reloaded = answer.map_err(Failure::usage)?;
    let lines = Vec::from_iter([reloaded.summary()].into_iter().chain(reloaded.warnings()));
    output.print(&reloaded, lines.join("\n"));
    Ok(())
}
