//! A Markdown file, and the commands in it.

use std::fs;
use std::path::PathBuf;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::directions::Directions;
use super::steps::{self, Step};
use super::{CHECKOUT, files};

/// A fenced block in any other language, or in none, is taken for shell commands.
const NOT_COMMANDS: [&str; 7] = ["json", "python", "rust", "text", "toml", "vectors", "yaml"];
/// An indented block has no language, and may be a formula. These words give commands away.
const PROGRAMS: [&str; 6] = ["cargo", "curl", "iacp", "python3", "sudo", "target/"];

pub struct Page {
    pub path: PathBuf,
    /// The path within the checkout.
    pub name: String,
    text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        files("md").into_iter().map(Self::read).collect()
    }

    pub fn read(path: PathBuf) -> Self {
        let name = path.strip_prefix(CHECKOUT).unwrap().display().to_string();
        Self { text: fs::read_to_string(&path).unwrap(), name, path }
    }

    /// Each with the number of its first line.
    pub fn events(&self) -> impl Iterator<Item = (Event<'_>, usize)> {
        let ends = Vec::from_iter(self.text.match_indices('\n').map(|(offset, _)| offset));
        let events = Parser::new_ext(&self.text, Options::ENABLE_TABLES).into_offset_iter();
        events.map(move |(event, at)| (event, 1 + ends.partition_point(|&end| end < at.start)))
    }

    /// Panics at a direction that makes no sense.
    pub fn steps(&self) -> Vec<Step> {
        let (mut steps, mut directions) = (Vec::new(), Directions::default());
        let mut events = self.events();
        while let Some((event, line)) = events.next() {
            let outcome = match event {
                Event::Start(Tag::HtmlBlock) => {
                    directions.read(&text_until(TagEnd::HtmlBlock, &mut events))
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    let text = text_until(TagEnd::CodeBlock, &mut events);
                    let commands = commands_in(&kind, &text, line);
                    directions.apply(commands, &text, line).map(|more| steps.extend(more))
                }
                _ => directions.expect_none(),
            };
            outcome.unwrap_or_else(|fault| panic!("{}:{line}: {fault}", self.name));
        }
        directions.expect_none().unwrap_or_else(|fault| panic!("{}: {fault}", self.name));
        steps
    }
}

/// What is left of an element, without markup.
pub fn text_until<'a>(end: TagEnd, events: impl Iterator<Item = (Event<'a>, usize)>) -> String {
    let inside = events.map(|(event, _)| event).take_while(|event| *event != Event::End(end));
    let texts = inside.filter_map(|event| match event {
        Event::Text(text) | Event::Code(text) | Event::Html(text) => Some(text.into_string()),
        _ => None,
    });
    texts.collect()
}

fn commands_in(kind: &CodeBlockKind, text: &str, line: usize) -> Vec<Step> {
    let starts_a_program = |line: &str| PROGRAMS.iter().any(|it| line.starts_with(it));
    match kind {
        CodeBlockKind::Fenced(language) if NOT_COMMANDS.contains(&&**language) => Vec::new(),
        CodeBlockKind::Fenced(language) if &**language == "console" => {
            let lines = text.lines().zip(line + 1..);
            lines
                .filter_map(|(text, line)| Some(Step::new(text.strip_prefix("$ ")?, line)))
                .collect()
        }
        CodeBlockKind::Fenced(_) => steps::split(text, line + 1),
        CodeBlockKind::Indented if text.lines().any(starts_a_program) => steps::split(text, line),
        CodeBlockKind::Indented => Vec::new(),
    }
}
