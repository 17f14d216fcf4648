//! `iacp backup` and `iacp restore`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context;
use iacp_backup::Reader;
use iacp_proto::files::{Mode, write_durably_with};
use serde_json::{Value, json};

use crate::config::ConfigSource;
use crate::node::admin;
use crate::node::backup::Label;
use crate::node::restore::{Checked, Consent, Restored};
use crate::output::{Failure, Output, timestamp};

#[derive(clap::Args)]
pub struct Backup {
    /// A new file. It holds the node's private key, and gets mode 0600
    #[arg(value_name = "BACKUP")]
    backup: PathBuf,
    #[command(flatten)]
    source: ConfigSource,
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `iacp backup` wrote
    #[arg(value_name = "BACKUP")]
    backup: PathBuf,
    #[command(flatten)]
    source: ConfigSource,
    #[command(flatten)]
    consent: Consent,
    /// Only check that the backup is whole, and say what it is
    #[arg(long, conflicts_with_all = ["replace", "alone"])]
    check: bool,
}

impl Backup {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let (data_dir, path) = (self.source.load()?.data_dir, &self.backup);
        if path.symlink_metadata().is_ok() {
            let cause = format!("{} exists, and is never overwritten", path.display());
            return Err(Failure::failed(cause));
        }
        let mut stream = admin::backup(&data_dir)?;
        let blame_node = |error: io::Error| match error.kind() {
            ErrorKind::InvalidData | ErrorKind::WouldBlock => {
                io::Error::other("not written, since the node broke off; see its log")
            }
            _ => error,
        };
        write_durably_with(path, Mode::Secret, |file| {
            iacp_backup::copy(&mut stream, file).map_err(blame_node)
        })
        .map_err(anyhow::Error::from)?;
        let read_back = || {
            let mut file = std::fs::File::open(path)?;
            let (label, _) = Label::read(&mut Reader::new(&mut file)?)?;
            anyhow::Ok((label, file.metadata()?.len()))
        };
        let (label, bytes) = read_back().context(path.display().to_string())?;
        let text = format!("wrote {}, {bytes} bytes", describe(path, &label));
        output.print(
            &fields(&label, json!({ "file": path.to_string_lossy(), "bytes": bytes })),
            text,
        );
        Ok(())
    }
}

impl Restore {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let config = self.source.load()?;
        let mut backup = Checked::open(&self.backup)?;
        let what = describe(&self.backup, &backup.label);
        if self.check {
            output.print(
                &fields(&backup.label, json!({ "whole": true })),
                format!("{what}, is whole"),
            );
            return Ok(());
        }
        let Restored { records, replaced } = backup.restore(&config, self.consent)?;
        let replaced = replaced.as_ref().map(|folder| folder.to_string_lossy());
        let aside =
            replaced.as_ref().map(|folder| format!("the stores that were there are in {folder}\n"));
        output.print(
            &fields(&backup.label, json!({ "records": records, "replaced": replaced })),
            format!(
                "restored {what}, with {records} records\n{}start the node: it vouches for nothing until it has caught up from the other replicas, if it has any",
                aside.unwrap_or_default()
            ),
        );
        Ok(())
    }
}

fn describe(path: &Path, Label { eid, network, taken_ms, .. }: &Label) -> String {
    format!(
        "{}: node {eid:.8} of network {network:?} as of {}",
        path.display(),
        timestamp(*taken_ms)
    )
}

fn fields(label: &Label, more: Value) -> Value {
    let objects = [json!(label), more].into_iter().filter_map(|it| it.as_object().cloned());
    Value::Object(objects.flatten().collect())
}
