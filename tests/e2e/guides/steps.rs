//! One shell command, and what must come of it.

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Fate {
    #[default]
    Run,
    Skipped,
    /// By the test of this name.
    Covered(String),
}

#[derive(Debug, Default)]
pub struct Step {
    pub text: String,
    pub line: usize,
    pub fate: Fate,
    pub exit_code: i32,
    pub prints: Vec<String>,
    /// A reader would leave it running, and go to another terminal.
    pub stays: bool,
    /// It may take several tries, since it waits for something.
    pub repeats: bool,
}

impl Step {
    pub fn new(text: &str, line: usize) -> Self {
        Self { text: text.to_owned(), line, ..Self::default() }
    }

    pub fn ends_with_ampersand(&self) -> bool {
        without_comment(&self.text).ends_with(" &")
    }

    /// These stay, and say when they are ready.
    pub fn starts_nodes(&self) -> bool {
        let mut words = self.text.split_whitespace();
        words.next() == Some("iacp") && matches!(words.next(), Some("dev" | "run"))
    }
}

/// A command goes on after `\`, `&&` or `|`, and to the end of a here-document.
pub fn split(block: &str, first_line: usize) -> Vec<Step> {
    let (mut steps, mut lines) = (Vec::new(), block.lines().zip(first_line..));
    while let Some((first, number)) = lines.next() {
        if first.trim().is_empty() || first.starts_with('#') {
            continue;
        }
        let delimiter = first.split_once("<<'").and_then(|(_, rest)| rest.split('\'').next());
        let goes_on = |line: &str| match delimiter {
            Some(delimiter) => line != delimiter,
            None => ["\\", "&&", "|"].iter().any(|end| without_comment(line).ends_with(end)),
        };
        let (mut step, mut last) = (Step::new(first, number), first);
        while goes_on(last)
            && let Some((line, _)) = lines.next()
        {
            step.text.extend(["\n", line]);
            last = line;
        }
        steps.push(step);
    }
    steps
}

fn without_comment(line: &str) -> &str {
    line.rsplit_once(" # ").map_or(line, |(command, _)| command).trim_end()
}
