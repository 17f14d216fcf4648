//! Fills a stopped node's data directory from a backup. All is built and checked aside first.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use iacp_backup::Reader;
use iacp_control::Store;
use iacp_proto::{Identity, Now};

use super::DataDir;
use super::backup::Label;
use super::data_dir::ensure_company;
use crate::config::Config;
use crate::output::timestamp;

const STORES: [&str; 2] = [Store::FILE_NAME, iacp_federation::FILE_NAME];
const STAGE: &str = "restoring";

/// A backup that has been read through once, and is whole.
pub struct Checked {
    pub label: Label,
    file: File,
}

/// What the operator has agreed to.
#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Move the stores that are in the data directory to a folder beside them
    #[arg(long)]
    replace: bool,
    /// The roster lists only this node, and the overlay has not grown since
    #[arg(long)]
    alone: bool,
}

pub struct Restored {
    pub records: usize,
    /// Where the stores that were there have gone.
    pub replaced: Option<PathBuf>,
}

impl Checked {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            iacp_backup::copy(&mut file, &mut io::sink())?;
            file.rewind().context("a backup is read twice, so it must be a file")?;
            let (label, _) = Label::read(&mut Reader::new(&mut file)?)?;
            anyhow::Ok(Self { label, file })
        };
        open().with_context(|| path.display().to_string())
    }

    pub fn restore(&mut self, config: &Config, consent: Consent) -> anyhow::Result<Restored> {
        self.check_fits(config)?;
        let data_dir = DataDir::lock(&config.data_dir).context("restore needs a stopped node")?;
        let (folder, stage) = (data_dir.path(), data_dir.path().join(STAGE));
        give_to_owner_of(folder, &folder.join(DataDir::LOCK))?;
        let existing = Vec::from_iter(STORES.into_iter().filter(|it| folder.join(it).exists()));
        ensure!(
            consent.replace || existing.is_empty(),
            "{} holds {} already; --replace moves that aside",
            folder.display(),
            existing.join(" and ")
        );
        // Only an interrupted restore leaves one.
        _ = fs::remove_dir_all(&stage);
        let result = self.build(config, consent, &stage).and_then(|records| {
            let replaced =
                (!existing.is_empty()).then(|| set_aside(folder, &existing)).transpose()?;
            for name in STORES {
                if stage.join(name).exists() {
                    give_to_owner_of(folder, &stage.join(name))?;
                    fs::rename(stage.join(name), folder.join(name))?;
                } else if existing.contains(&name) {
                    fs::remove_file(folder.join(name))?;
                }
            }
            File::open(folder)?.sync_all()?;
            Ok(Restored { records, replaced })
        });
        _ = fs::remove_dir_all(&stage);
        result.with_context(|| format!("cannot restore into {}", folder.display()))
    }

    fn check_fits(&self, config: &Config) -> anyhow::Result<()> {
        let (Label { eid, network, taken_ms, .. }, key) = (&self.label, config.key_path());
        ensure!(
            *network == config.network.name(),
            "the backup is of network {network:?}, and this config is for \"{}\"",
            config.network
        );
        // The node's generation and its federation's timestamps come from the clock.
        ensure!(
            *taken_ms <= Now::read().after(config.records.clock_skew).unix_ms,
            "the backup was taken at {}, which this host's clock has not reached; set the clock",
            timestamp(*taken_ms)
        );
        let own = key.exists().then(|| Identity::load(&key)).transpose()?.map(|own| own.eid());
        ensure!(
            own.is_none_or(|own| own == *eid),
            "the backup is of node {eid}, and {} is another node's key; move it away if this server is to take that node's place",
            key.display()
        );
        Ok(())
    }

    /// Makes the stores in `stage`, and then the key if that is missing.
    fn build(&mut self, config: &Config, consent: Consent, stage: &Path) -> anyhow::Result<usize> {
        DataDir::create(stage)?;
        self.file.rewind()?;
        let mut backup = Reader::new(&mut self.file)?;
        let (_, identity) = Label::read(&mut backup)?;
        let (records, saved) = Store::restore(stage, &config.network, &mut backup)?;
        if !consent.alone {
            ensure_company(config, identity.eid(), &saved)?;
        }
        iacp_federation::restore(stage, &mut backup, Now::read().unix_ms / 1000)?;
        backup.finish()?;
        let key = config.key_path();
        if !key.exists() {
            identity.save(&key)?;
            give_to_owner_of(&config.data_dir, &key)?;
        }
        Ok(records)
    }
}

/// By links, so that no crash leaves the node without a store, and so unaware of what it forgot.
fn set_aside(folder: &Path, names: &[&str]) -> io::Result<PathBuf> {
    let aside = folder.join(format!("replaced-{}", Now::read().unix_ms));
    fs::create_dir(&aside)?;
    give_to_owner_of(folder, &aside)?;
    names.iter().try_for_each(|name| fs::hard_link(folder.join(name), aside.join(name)))?;
    File::open(&aside)?.sync_all().map(|()| aside)
}

/// So that a node with a user of its own can open what root has restored. For anyone else the
/// kernel refuses, and the files are then as the node itself would have made them.
pub fn give_to_owner_of(folder: &Path, path: &Path) -> io::Result<()> {
    let owner = folder.metadata()?;
    match lchown(path, Some(owner.uid()), Some(owner.gid())) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        other => other,
    }
}
