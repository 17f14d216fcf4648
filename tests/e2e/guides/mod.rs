//! The README and the pages in docs/, as a reader meets them: their commands run as written, and
//! their links lead somewhere. [`directions`] says how a page tells this test what to expect.

mod directions;
mod links;
mod page;
mod steps;
mod terminal;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::thread;

use regex_lite::Regex;

use self::page::Page;
use self::steps::{Fate, Step};
use self::terminal::Terminal;
use crate::harness::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAM: &str = env!("CARGO_BIN_EXE_iacp");
/// Most pages start seven nodes, and spend much of their time waiting.
const PAGES_AT_ONCE: usize = 3;

/// `IACP_GUIDE=names` runs only the pages with that in their path.
#[test]
#[ignore = "needs root, curl, jq, Envoy, Prometheus, anvil, cast, solcjs and iacp-gateway"]
fn every_page_runs_as_written() {
    let wanted = std::env::var("IACP_GUIDE").unwrap_or_default();
    let pages = Page::all().into_iter().filter(|page| page.name.contains(&wanted));
    let mut scripts = Vec::from_iter(pages.map(|page| {
        let runs = |step: &Step| step.fate == Fate::Run;
        (Vec::from_iter(page.steps().into_iter().filter(runs)), page.name)
    }));
    scripts.retain(|(steps, _)| !steps.is_empty());
    assert!(!scripts.is_empty(), "no page with commands matches {wanted:?}");
    // The longest starts first.
    scripts.sort_by_key(|(steps, _)| steps.len());

    let (scripts, faults) = (Mutex::new(scripts), Mutex::new(Vec::new()));
    let next = || scripts.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..PAGES_AT_ONCE {
            scope.spawn(|| {
                while let Some((steps, name)) = next() {
                    if let Err(fault) = Terminal::open().follow(&steps) {
                        faults.lock().unwrap().push(format!("{name}:{fault}"));
                    }
                }
            });
        }
    });
    assert_none(faults.into_inner().unwrap());
}

#[test]
fn a_command_that_is_not_run_still_parses_and_the_test_that_covers_it_exists() {
    let (mut faults, mut parsed) = (Vec::new(), 0);
    for page in Page::all() {
        for step in page.steps().into_iter().filter(|step| step.fate != Fate::Run) {
            let place = format!("{}:{}", page.name, step.line);
            if let Fate::Covered(test) = &step.fate
                && !is_defined(test)
            {
                faults.push(format!("{place}: there is no test {test}"));
            }
            for arguments in iacp_arguments(&step.text) {
                // clap judges all that comes before --help, and then does nothing.
                let output = Command::new(PROGRAM).args(arguments).arg("--help").output().unwrap();
                if !output.status.success() {
                    faults.push(format!("{place}: {}", String::from_utf8_lossy(&output.stderr)));
                }
                parsed += 1;
            }
        }
    }
    assert_none(faults);
    assert!(parsed > 0);
}

/// The run would find this too, but only as root and much later.
#[test]
fn no_page_has_cargo_or_sudo_run() {
    let mut faults = Vec::new();
    for page in Page::all() {
        for step in page.steps().into_iter().filter(|step| step.fate == Fate::Run) {
            if step.text.split_whitespace().any(|word| ["cargo", "sudo"].contains(&word)) {
                faults.push(format!("{}:{}: put <!-- ci skip WHY --> above", page.name, step.line));
            }
        }
    }
    assert_none(faults);
}

#[test]
fn every_test_that_the_conformance_page_cites_exists() {
    let text = fs::read_to_string(Path::new(CHECKOUT).join("docs/conformance.md")).unwrap();
    let name = Regex::new("`([a-z0-9]+(?:_[a-z0-9]+){3,})`").unwrap();
    let cited = Vec::from_iter(name.captures_iter(&text).map(|found| found[1].to_owned()));
    assert!(!cited.is_empty());
    assert_none(cited.into_iter().filter(|test| !is_defined(test)).collect());
}

/// The arguments of each `iacp` in a shell command. An EID stands in for whatever the shell would
/// expand, since it also passes for a file or a member.
fn iacp_arguments(command: &str) -> Vec<Vec<String>> {
    let expansion = Regex::new(r"\$\([^)]*\)|\$\w+").unwrap();
    let command = expansion.replace_all(command, identity("any").eid().to_string());
    let command = command.replace("\\\n", " ").replace("; ", " ; ");
    let words = shlex::split(&command).unwrap_or_else(|| panic!("cannot read {command}"));
    let simple = words.split(|word| ["&&", "||", "|", "&", ";", ">", ">>"].contains(&&**word));
    let arguments = simple.filter_map(|words| {
        let mut words = words.iter().skip_while(|word| *word == "sudo" || word.contains('='));
        (words.next()?.rsplit('/').next() == Some("iacp")).then(|| words.cloned().collect())
    });
    arguments.collect()
}

fn is_defined(test: &str) -> bool {
    static SOURCES: LazyLock<String> =
        LazyLock::new(|| files("rs").iter().map(|it| fs::read_to_string(it).unwrap()).collect());
    SOURCES.contains(&format!("fn {test}("))
}

/// The project's own files with this extension.
fn files(extension: &str) -> Vec<PathBuf> {
    let (mut folders, mut found) = (vec![PathBuf::from(CHECKOUT)], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (name, path) = (entry.file_name(), entry.path());
            if !entry.file_type().unwrap().is_dir() {
                found.extend(path.extension().is_some_and(|it| it == extension).then_some(path));
            } else if name != "target" && !name.as_encoded_bytes().starts_with(b".") {
                folders.push(path);
            }
        }
    }
    found.sort();
    found
}

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
