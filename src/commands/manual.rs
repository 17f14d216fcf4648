//! `iacp completions` and `iacp man-pages`, and the reference in docs/cli.md. All come from clap.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::CommandFactory;
use serde_json::json;

use crate::Cli;
use crate::output::{Failure, Output};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "iacp", &mut script);
        let script = String::from_utf8_lossy(&script);
        output.print(&json!({ "shell": self.shell.to_string(), "script": script }), &script);
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ManPages {
    /// The folder for the pages, such as /usr/local/share/man/man1; it is made if need be
    dir: PathBuf,
}

impl ManPages {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let pages = write_pages(&self.dir).with_context(|| self.dir.display().to_string())?;
        let dir = self.dir.to_string_lossy();
        output.print(&json!({ "dir": dir, "pages": pages }), format!("{pages} pages in {dir}"));
        Ok(())
    }
}

fn write_pages(dir: &Path) -> std::io::Result<usize> {
    std::fs::create_dir_all(dir)?;
    let commands = public_commands();
    for command in &commands {
        let source = concat!("iacp ", env!("CARGO_PKG_VERSION"));
        clap_mangen::Man::new(command.clone()).source(source).generate_to(dir)?;
    }
    Ok(commands.len())
}

/// `iacp` and every command that `--help` lists, each before those under it.
fn public_commands() -> Vec<clap::Command> {
    fn with_those_under(command: &clap::Command) -> Vec<clap::Command> {
        let under = command.get_subcommands().filter(|it| !it.is_hide_set());
        [command.clone()].into_iter().chain(under.flat_map(with_those_under)).collect()
    }
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    with_those_under(&root)
}

#[cfg(test)]
mod tests {
    use clap::{Arg, Command};

    use super::public_commands;
    use crate::generated::assert_generated;
    use crate::output::EXIT_CODES;

    fn name(command: &Command) -> &str {
        command.get_bin_name().unwrap_or(command.get_name())
    }

    /// Keeps help text from being read as a table's edge, a tag or emphasis.
    fn prose(text: impl ToString) -> String {
        let escape = |(index, part): (usize, &str)| match index % 2 {
            0 => part.replace('<', "\\<").replace('*', "\\*"),
            _ => format!("`{part}`"),
        };
        let text = text.to_string().replace('\n', " ").replace('|', "\\|");
        text.split('`').enumerate().map(escape).collect()
    }

    fn argument_row(argument: &Arg) -> String {
        let short = argument.get_short().filter(|_| argument.get_long().is_some());
        let spelling =
            short.map_or(String::new(), |short| format!("-{short}, ")) + &argument.to_string();
        let code = |words: Vec<String>| {
            Vec::from_iter(words.iter().map(|it| format!("`{it}`"))).join(", ")
        };
        let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
        if argument.get_action().takes_values() {
            let choices = argument.get_possible_values();
            let defaults = argument.get_default_values().iter();
            let notes = [
                ("one of", code(choices.iter().map(|it| it.get_name().to_owned()).collect())),
                ("default:", code(defaults.map(|it| it.display().to_string()).collect())),
                (
                    "variable:",
                    code(Vec::from_iter(argument.get_env().map(|it| it.display().to_string()))),
                ),
            ];
            for (label, note) in notes.iter().filter(|(_, note)| !note.is_empty()) {
                meaning += &format!(" [{label} {note}]");
            }
        }
        format!("| {} | {} |\n", prose(format!("`{spelling}`")), prose(meaning.trim()))
    }

    fn section(mut command: Command) -> String {
        let usage =
            command.render_usage().to_string().replace("Usage: ", "").replace("\n       ", "\n");
        let about = prose(command.get_long_about().or(command.get_about()).expect("it has help"));
        let is_own = |it: &&Arg| !it.is_hide_set() && !it.is_global_set() && it.get_id() != "help";
        let rows: String = command.get_arguments().filter(is_own).map(argument_row).collect();
        let heading = if rows.is_empty() { "" } else { "\n| Argument | Meaning |\n|---|---|\n" };
        let (name, about) = (name(&command), about.trim_end_matches('.'));
        format!("\n## {name}\n\n{about}.\n\n```text\n{usage}\n```\n{heading}{rows}")
    }

    #[test]
    fn the_reference_is_up_to_date() {
        let commands: Vec<_> =
            public_commands().into_iter().filter(|it| !it.has_subcommands()).collect();
        let mut text = format!(
            "# Commands\n\n\
             <!-- Generated from the code by `IACP_REGENERATE=1 cargo test --workspace --bin iacp`. -->\n\n\
             Every command takes `--help`, and `--json` to print one JSON object, on failure too.\n\
             {EXIT_CODES}.\n\n| Command | Does |\n|---|---|\n"
        );
        for command in &commands {
            let (name, about) = (name(command), prose(command.get_about().expect("it has help")));
            text += &format!("| [`{name}`](#{}) | {about} |\n", name.replace(' ', "-"));
        }
        text.extend(commands.into_iter().map(section));
        assert_generated("docs/cli.md", &text);
    }
}
