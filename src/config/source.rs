//! Reads the config file and applies `--set`, with errors that point at the mistake.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, bail};
use iacp_proto::files::read_text;
use toml::{Table, Value};

use super::Config;
use crate::output::Failure;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ConfigSource {
    /// The node's config; without one, a single node on loopback with its data in ./data
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Override a config key, such as dataplane.backend=mio
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<Setting>,
}

impl ConfigSource {
    pub fn load(&self) -> Result<Config, Failure> {
        self.table()
            .and_then(|(table, _)| Self::interpret(table, self.base()))
            .map_err(Failure::usage)
    }

    /// The file with `--set` on top, and the keys for which that hides another value in the file.
    pub fn table(&self) -> anyhow::Result<(Table, Vec<String>)> {
        let file = self.file.as_deref().map(Self::read_table).transpose()?.unwrap_or_default();
        let mut table = file.clone();
        self.settings.iter().try_for_each(|setting| setting.apply(&mut table))?;
        let hides = |it: &&Setting| it.get(&file).is_some_and(|old| Some(old) != it.get(&table));
        let hidden = self.settings.iter().filter(hides).map(|it| it.key.clone()).collect();
        Ok((table, hidden))
    }

    /// Where relative paths start.
    pub fn base(&self) -> &Path {
        self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    /// Without the checks that span keys.
    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        Ok(self.base().join(self.table()?.0.try_into::<Config>()?.data_dir))
    }

    /// The file's content, once every key in it is known and has the right type.
    pub fn read_table(path: &Path) -> anyhow::Result<Table> {
        let text = read_text(path)?;
        toml::from_str::<Config>(&text).and_then(|_| text.parse()).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            anyhow!(
                "{}, line {}: {}",
                path.display(),
                before.matches('\n').count() + 1,
                explain(&error)
            )
        })
    }

    /// Relative paths start at `base`.
    pub fn interpret(table: Table, base: &Path) -> anyhow::Result<Config> {
        let mut config: Config = table.try_into()?;
        config.settle(base);
        config.validate()?;
        Ok(config)
    }
}

/// `KEY=VALUE`: a dotted key, and a TOML value or a bare string.
#[derive(Clone, Debug)]
pub struct Setting {
    key: String,
    value: String,
}

impl FromStr for Setting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) =
            text.split_once('=').ok_or("expected KEY=VALUE, such as dataplane.backend=mio")?;
        Ok(Self { key: key.trim().to_owned(), value: value.trim().to_owned() })
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

impl Setting {
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Takes the first reading of the value that suits the key: TOML, a string, a list of one string.
    pub fn apply(&self, table: &mut Table) -> anyhow::Result<()> {
        let bare = Value::from(self.value.as_str());
        let readings =
            self.value.parse().ok().into_iter().chain([bare.clone(), Value::Array(vec![bare])]);
        let mut errors = Vec::new();
        for value in readings {
            let mut changed = table.clone();
            self.put(&mut changed, value)?;
            match changed.clone().try_into::<Config>() {
                Ok(_) => {
                    *table = changed;
                    return Ok(());
                }
                Err(error) => errors.push(explain(&error)),
            }
        }
        let telling =
            errors.iter().find(|error| !error.starts_with("invalid type")).unwrap_or(&errors[0]);
        bail!("--set {}: {telling}", self.key)
    }

    fn get<'a>(&self, table: &'a Table) -> Option<&'a Value> {
        let mut names = self.key.split('.');
        let first = table.get(names.next()?)?;
        names.try_fold(first, Value::get)
    }

    fn put(&self, mut table: &mut Table, value: Value) -> anyhow::Result<()> {
        let mut names = self.key.split('.');
        let last = names.next_back().unwrap_or_default();
        for name in names {
            let section = table.entry(name).or_insert_with(|| Table::new().into()).as_table_mut();
            table =
                section.with_context(|| format!("--set {}: {name} is not a section", self.key))?;
        }
        table.insert(last.to_owned(), value);
        Ok(())
    }
}

/// Serde lists the known keys, each in backquotes; the nearest is more use than the list.
fn explain(error: &toml::de::Error) -> String {
    let message = error.message().trim();
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(unknown) = quoted.next()
        && let Some(nearest) =
            quoted.min_by_key(|known| strsim::damerau_levenshtein(unknown, known))
    {
        return format!("unknown key {unknown:?}; the nearest known key is {nearest:?}");
    }
    message.to_owned()
}
