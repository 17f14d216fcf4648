//! Learns a section's keys and defaults by parsing small configs.

use std::time::Duration;

use toml::{Table, Value};

use crate::config::Config;

/// A table of the config, or the tables of a list.
pub struct Section {
    pub path: Vec<String>,
    /// In the order of the fields.
    pub keys: Vec<String>,
    is_list: bool,
    /// A config that has this section, with only its required keys.
    least: Table,
}

impl Section {
    pub fn top(required: Table) -> Self {
        Self::probe(Vec::new(), false, required).expect("the config refuses unknown keys")
    }

    /// `None` if `key` holds a plain value.
    pub fn within(&self, key: &str) -> Option<Self> {
        let empty = Value::from(Table::new());
        [empty.clone(), vec![empty].into()].into_iter().find_map(|value| {
            let mut least = self.least.clone();
            let is_list = table_at(&mut least, &self.path).entry(key).or_insert(value).is_array();
            Self::probe([&self.path[..], &[key.into()]].concat(), is_list, least)
        })
    }

    /// Serde answers an unknown key with a list of the known ones.
    fn probe(path: Vec<String>, is_list: bool, least: Table) -> Option<Self> {
        let mut trial = least.clone();
        try_table_at(&mut trial, &path)?.insert("?".into(), 0.into());
        let error = trial.try_into::<Config>().err()?;
        let known = error.message().strip_prefix("unknown field `?`")?;
        let keys = known.split('`').skip(1).step_by(2).map(str::to_owned).collect();
        Some(Self { path, keys, is_list, least })
    }

    pub fn name(&self) -> String {
        let path = self.path.join(".");
        if self.is_list { format!("[[{path}]]") } else { format!("[{path}]") }
    }

    /// As Markdown. It is a spelling which, if it is set, leaves the parsed config exactly as it is.
    pub fn default_of(&self, key: &str) -> String {
        let mut trial = self.least.clone();
        if table_at(&mut trial, &self.path).contains_key(key) {
            return "required".into();
        }
        let whole = show(&self.least)
            .unwrap_or_else(|error| panic!("add what {} needs to REQUIRED: {error}", self.name()));
        let shown = self.path.iter().fold(whole.clone(), |text, name| field(&text, name));
        let shown = field(&shown, key);
        if shown.trim_end_matches(',') == "None" {
            return "none".into();
        }
        let is_default = |value: &Value| {
            table_at(&mut trial, &self.path).insert(key.into(), value.clone());
            show(&trial).is_ok_and(|text| text == whole)
        };
        match spellings(&shown).into_iter().find(is_default) {
            Some(Value::Integer(number)) => format!("`{}`", with_separators(number)),
            Some(value) => format!("`{value}`"),
            None => panic!("no spelling gives the default of {key} in {}: {shown}", self.name()),
        }
    }
}

/// In a list, the first table.
fn try_table_at<'a>(top: &'a mut Table, path: &[String]) -> Option<&'a mut Table> {
    path.iter().try_fold(top, |table, name| match table.get_mut(name)? {
        Value::Array(list) => list.first_mut()?.as_table_mut(),
        other => other.as_table_mut(),
    })
}

fn table_at<'a>(top: &'a mut Table, path: &[String]) -> &'a mut Table {
    try_table_at(top, path).expect("a section has been probed")
}

fn show(table: &Table) -> Result<String, toml::de::Error> {
    table.clone().try_into::<Config>().map(|config| format!("{config:#?}"))
}

/// The value of the outermost field of this name, in pretty `Debug` text.
fn field(text: &str, name: &str) -> String {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let (lines, label) = (Vec::from_iter(text.lines()), format!("{name}: "));
    let value_at = |at: usize| Some((depth(lines[at]), at, lines[at].trim().strip_prefix(&label)?));
    let (own_depth, at, first) = (0..lines.len()).filter_map(value_at).min().expect(name);
    let rest = lines[at + 1..].iter().copied().take_while(|line| depth(line) > own_depth);
    Vec::from_iter([first].into_iter().chain(rest)).join("\n")
}

/// What the innermost value of some `Debug` text may be in TOML, the likeliest first.
fn spellings(shown: &str) -> Vec<Value> {
    let innermost = shown.lines().map(str::trim).find(|line| !line.ends_with(['(', '[', '{']));
    let word = innermost.unwrap_or_default().trim_end_matches(',');
    let word = word.split('"').nth(1).unwrap_or(word);
    let duration = humantime::parse_duration(word).ok().map(in_one_unit);
    let texts = duration.into_iter().chain([word.to_lowercase(), word.into(), "auto".into()]);
    let plain = word.parse().into_iter().chain(texts.map(Value::from));
    plain.chain([vec![word].into()]).collect()
}

fn in_one_unit(duration: Duration) -> String {
    const SECOND: u128 = 1_000_000;
    let micros = duration.as_micros();
    // Two days are easier to compare with the other keys as "48h".
    let days = (micros > 2 * 86_400 * SECOND).then_some((86_400 * SECOND, "d"));
    let others = [(3600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s"), (1000, "ms")];
    let fits = |(length, _): &(u128, _)| micros.is_multiple_of(*length);
    let (length, unit) = days.into_iter().chain(others).find(fits).unwrap_or((1, "us"));
    format!("{}{unit}", micros / length)
}

/// As TOML allows.
fn with_separators(number: i64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{}_{:03}", with_separators(number / 1000), number % 1000),
    }
}
