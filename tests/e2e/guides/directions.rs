//! What a page tells the test, in a comment that readers do not see, just before a block:
//!
//! ```text
//! <!-- ci
//! before iacp dev &
//! `iacp resolve` exits 4
//! -->
//! ```
//!
//! With none, each command must exit with 0, and `iacp dev` and `iacp run` must get ready. A line
//! that starts with a fragment in backticks is about the one command that contains it.
//!
//! | Direction | Meaning | Without a fragment, it is about |
//! |---|---|---|
//! | `prints TEXT` | Its stdout or stderr has this. | the last command |
//! | `exits CODE` | | the last |
//! | `stays` | It runs in the background, and the next waits until it `prints`. | the last |
//! | `repeats` | It is tried until it does as expected. | the last |
//! | `before COMMAND`, `after COMMAND` | What the prose asks of the reader, or a check of what it claims. | the first, the last |
//! | `replace OLD => NEW` | For a placeholder, or a size that would take too long. | all |
//! | `save FILE` | The block is a file. | |
//! | `covered TEST` | That test takes the same steps, so they are only parsed here. | all |
//! | `skip REASON` | It cannot run in CI, and is only parsed. | all |
//! | `skip-page REASON` | The same for the rest of the page. | |

use std::mem;

use super::steps::{Fate, Step};

#[derive(Default)]
pub struct Directions {
    /// For the next block.
    lines: Vec<String>,
    is_page_skipped: bool,
}

impl Directions {
    /// Other HTML is ignored.
    pub fn read(&mut self, html: &str) -> Result<(), String> {
        let Some(rest) = html.trim().strip_prefix("<!-- ci") else { return Ok(()) };
        let body = rest.strip_suffix("-->").ok_or("something follows the comment")?;
        for line in body.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if line.starts_with("skip-page ") {
                self.is_page_skipped = true;
            } else {
                self.lines.push(line.to_owned());
            }
        }
        Ok(())
    }

    pub fn expect_none(&self) -> Result<(), String> {
        self.lines.first().map_or(Ok(()), |line| Err(format!("no block follows {line:?}")))
    }

    /// Gives the steps for a block that has these `commands`.
    pub fn apply(
        &mut self,
        commands: Vec<Step>,
        text: &str,
        line: usize,
    ) -> Result<Vec<Step>, String> {
        let mut block = Block { first: 0, end: commands.len(), steps: commands, text, line };
        for direction in mem::take(&mut self.lines) {
            block.apply(&direction).map_err(|fault| format!("{direction:?}: {fault}"))?;
        }
        for step in &mut block.steps {
            if self.is_page_skipped {
                step.fate = Fate::Skipped;
            }
            if step.starts_nodes() {
                step.stays = true;
                step.prints.push("ready: ".to_owned());
            }
        }
        Ok(block.steps)
    }
}

struct Block<'a> {
    steps: Vec<Step>,
    /// The page's own commands lie from here to `end`.
    first: usize,
    end: usize,
    text: &'a str,
    line: usize,
}

impl Block<'_> {
    fn apply(&mut self, direction: &str) -> Result<(), &'static str> {
        let (target, rest) = match direction.strip_prefix('`').and_then(|it| it.split_once("` ")) {
            Some((fragment, rest)) => (Some(self.find(fragment)?), rest),
            None => (None, direction),
        };
        let (verb, argument) = rest.split_once(' ').unwrap_or((rest, ""));
        if argument.is_empty() != ["stays", "repeats"].contains(&verb) {
            return Err("it lacks an argument, or takes none");
        }
        if verb == "save" {
            let save = format!("cat > {argument} <<'END'\n{}END", self.text);
            self.steps.insert(self.end, Step::new(&save, self.line));
            self.end += 1;
            return Ok(());
        }
        let last = target.or(self.end.checked_sub(1)).ok_or("the block has no command")?;
        let all = target.map_or(self.first..self.end, |index| index..index + 1);
        match verb {
            "prints" => self.steps[last].prints.push(argument.to_owned()),
            "exits" => self.steps[last].exit_code = argument.parse().or(Err("that is no code"))?,
            "stays" => self.steps[last].stays = true,
            "repeats" => self.steps[last].repeats = true,
            "before" => self.insert(all.start, argument),
            "after" => self.insert(target.map_or(self.steps.len(), |index| index + 1), argument),
            "skip" => self.steps[all].iter_mut().for_each(|step| step.fate = Fate::Skipped),
            "covered" => {
                let fate = Fate::Covered(argument.to_owned());
                self.steps[all].iter_mut().for_each(|step| step.fate = fate.clone());
            }
            "replace" => {
                let (old, new) = argument.split_once(" => ").ok_or("=> is missing")?;
                let steps = &mut self.steps[all];
                if !steps.iter().any(|step| step.text.contains(old)) {
                    return Err("there is nothing to replace");
                }
                steps.iter_mut().for_each(|step| step.text = step.text.replace(old, new));
            }
            _ => return Err("there is no such direction"),
        }
        Ok(())
    }

    fn find(&self, fragment: &str) -> Result<usize, &'static str> {
        let mut found = (0..self.steps.len()).filter(|&at| self.steps[at].text.contains(fragment));
        match (found.next(), found.next()) {
            (Some(index), None) => Ok(index),
            (None, _) => Err("no command has that fragment"),
            _ => Err("several commands have that fragment"),
        }
    }

    fn insert(&mut self, index: usize, command: &str) {
        self.steps.insert(index, Step::new(command, self.line));
        self.first += usize::from(index <= self.first);
        self.end += usize::from(index < self.end);
    }
}
