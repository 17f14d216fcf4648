//! What a new config changes in a running node, and what of that has to wait for a restart.

use std::collections::BTreeSet;
use std::path::Path;

use toml::{Table, Value};

use super::{Config, ConfigSource};

/// The keys of a section that a reload applies. Any other change, in any section, needs a restart.
enum Reloads {
    AllBut(&'static [&'static str]),
    Only(&'static [&'static str]),
}

/// `section` is empty for a key at the top.
pub fn is_reloadable(section: &str, key: &str) -> bool {
    let reloads = match section {
        "" => Reloads::Only(&["bootstrap"]),
        "records" => Reloads::AllBut(&[]),
        "limits" => Reloads::AllBut(&["table_slots"]),
        "sessions" => Reloads::AllBut(&["socket", "limit", "idle", "recheck"]),
        "api" => Reloads::AllBut(&iacp_api::Config::FIXED_KEYS),
        "log" => Reloads::AllBut(&["format"]),
        "federation" => Reloads::AllBut(&iacp_fams::Config::FIXED_KEYS),
        _ => Reloads::Only(&[]),
    };
    match reloads {
        Reloads::AllBut(keys) => !keys.contains(&key),
        Reloads::Only(keys) => keys.contains(&key),
    }
}

#[derive(Debug)]
pub struct Change {
    /// The running config with all that can be applied.
    pub table: Table,
    /// Dotted keys.
    pub applied: Vec<String>,
    pub needs_restart: Vec<String>,
}

impl Change {
    pub fn between(running: &Table, new: &Table) -> Self {
        let mut change =
            Self { table: running.clone(), applied: Vec::new(), needs_restart: Vec::new() };
        let empty = Value::from(Table::new());
        for name in keys_of(running, new) {
            let (before, after) = (running.get(name), new.get(name));
            let sections =
                before.unwrap_or(&empty).as_table().zip(after.unwrap_or(&empty).as_table());
            let turns_on_or_off = before.is_some() != after.is_some()
                && differs(&Table::new(), "", name, Some(&empty));
            match sections.filter(|_| !turns_on_or_off) {
                None => change.note(running, "", name, after),
                Some((before, after)) => keys_of(before, after)
                    .for_each(|key| change.note(running, name, key, after.get(key))),
            }
        }
        change
    }

    fn note(&mut self, running: &Table, section: &str, key: &str, value: Option<&Value>) {
        if !differs(running, section, key, value) {
            return;
        }
        let name = if section.is_empty() { key.to_owned() } else { format!("{section}.{key}") };
        if is_reloadable(section, key) {
            put(&mut self.table, section, key, value);
            self.applied.push(name);
        } else {
            self.needs_restart.push(name);
        }
    }

    /// The config to run with. Keys that wait for a restart may be missed by those that do not.
    pub fn config(&self, base: &Path) -> anyhow::Result<Config> {
        ConfigSource::interpret(self.table.clone(), base)
    }
}

fn keys_of<'a>(one: &'a Table, other: &'a Table) -> impl Iterator<Item = &'a String> {
    BTreeSet::from_iter(one.keys().chain(other.keys())).into_iter()
}

/// Gives the value that was there.
fn put(table: &mut Table, section: &str, key: &str, value: Option<&Value>) -> Option<Value> {
    let table = match section {
        "" => table,
        _ => table.entry(section).or_insert_with(|| Table::new().into()).as_table_mut()?,
    };
    match value {
        Some(value) => table.insert(key.to_owned(), value.clone()),
        None => table.remove(key),
    }
}

/// Writing a default down, or leaving it out, is no change.
fn differs(table: &Table, section: &str, key: &str, value: Option<&Value>) -> bool {
    let mut changed = table.clone();
    let meaning = |table: Table| table.try_into::<Config>().ok().map(|it| format!("{it:?}"));
    match (put(&mut changed, section, key, value), value) {
        (Some(before), Some(after)) => before != *after,
        _ => meaning(changed) != meaning(table.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keys that are applied, and those that need a restart.
    fn change(running: &str, new: &str) -> [String; 2] {
        let change = Change::between(&running.parse().unwrap(), &new.parse().unwrap());
        [change.applied.join(" "), change.needs_restart.join(" ")]
    }

    #[test]
    fn each_added_changed_or_removed_key_is_in_one_of_the_lists() {
        let running = "network = 'a'\nlimits.burst = '2s'\nrecords.limit = 5\nrouting.k = 8";
        let new = "bootstrap = ['a:1']\nlimits.table_slots = 9\nrecords.limit = 6\nrouting.k = 8";
        assert_eq!(
            change(running, new),
            ["bootstrap limits.burst records.limit", "limits.table_slots network"]
        );
        let Change { table, .. } =
            Change::between(&running.parse().unwrap(), &new.parse().unwrap());
        let kept =
            "network = 'a'\nlimits = {}\nrecords.limit = 6\nrouting.k = 8\nbootstrap = ['a:1']";
        assert_eq!(table, kept.parse().unwrap());
    }

    #[test]
    fn a_default_that_is_written_down_is_no_change() {
        let defaults = "network = 'default'\nrouting.k = 20\n[limits]";
        assert_eq!([change("", defaults), change(defaults, "")], [["", ""], ["", ""]]);
    }

    #[test]
    fn a_section_that_turns_a_part_on_or_off_needs_a_restart_as_a_whole() {
        let on = "federation.backoff = '1s'";
        assert_eq!([change("", on), change(on, "")], [["", "federation"], ["", "federation"]]);
        assert_eq!(change(on, "federation.ttl = '9s'"), ["federation.backoff", "federation.ttl"]);
    }
}
