//! Reads `/sys` and `/proc`, or a copy of them under another root.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

/// Kernels, containers and drivers differ in what they show, so any file may be missing.
#[derive(Clone, Debug)]
pub struct Tree(pub PathBuf);

impl Tree {
    pub fn live() -> Self {
        Self("/".into())
    }

    /// A file's text, trimmed. `path` is as on the live system.
    pub fn text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(self.place(path)).ok()?).trim().to_owned())
    }

    pub fn value<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// What follows `label` on the first line that starts with it.
    pub fn field(&self, path: &str, label: &str) -> Option<String> {
        self.text(path)?.lines().find_map(|line| Some(line.strip_prefix(label)?.trim().to_owned()))
    }

    /// Of the process with this id, or of `self`.
    pub fn resident_bytes(&self, process: impl Display) -> Option<u64> {
        let field = self.field(&format!("/proc/{process}/status"), "VmRSS:")?;
        Some(field.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
    }

    /// The names in a folder, sorted.
    pub fn names(&self, path: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.place(path)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The numbers of the entries that are called `prefix` and a number.
    pub fn numbered(&self, path: &str, prefix: &str) -> Vec<usize> {
        self.names(path).iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect()
    }

    pub fn has(&self, path: &str) -> bool {
        self.place(path).exists()
    }

    fn place(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }
}
