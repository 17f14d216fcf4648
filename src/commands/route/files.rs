//! The keys and documents that `iacp route` reads and writes.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use iacp_meshline::json::Object;
use iacp_meshline::{Address, PublicKey, SigningKey};
use iacp_neo::KeyFile;
use iacp_proto::files::{self, FileError, Mode, write_durably};

use crate::output::Failure;

const PASSWORD_VARIABLE: &str = "IACP_WALLET_PASSWORD";

#[derive(clap::Args)]
pub struct KeyChoice {
    /// Which account of a NEP-6 wallet [default: its only or default one]
    #[arg(long)]
    address: Option<Address>,
    /// Its first line is the wallet's password [default: the variable IACP_WALLET_PASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl KeyChoice {
    pub fn unlock(&self, path: &Path) -> Result<SigningKey, Failure> {
        match self.load(path)? {
            KeyFile::Plain(key) => Ok(key),
            KeyFile::Wallet(wallet) => (wallet.unlock(self.address, &self.password()?))
                .map_err(|problem| Failure::usage(FileError::new(path, problem))),
        }
    }

    pub fn public_key(&self, path: &Path) -> Result<PublicKey, Failure> {
        match self.load(path)? {
            KeyFile::Plain(key) => Ok(key.public()),
            KeyFile::Wallet(wallet) => (wallet.public_key(self.address))
                .map_err(|problem| Failure::usage(FileError::new(path, problem))),
        }
    }

    fn load(&self, path: &Path) -> Result<KeyFile, Failure> {
        match (KeyFile::load(path).map_err(Failure::usage)?, self.address) {
            (KeyFile::Plain(key), Some(address)) if key.public().address() != address => {
                Err(Failure::usage(FileError::new(path, format!("it is not the key of {address}"))))
            }
            (file, _) => Ok(file),
        }
    }

    fn password(&self) -> Result<String, Failure> {
        let Some(path) = &self.password_file else {
            return std::env::var(PASSWORD_VARIABLE).map_err(|_| {
                Failure::usage(format!("a wallet needs --password-file or {PASSWORD_VARIABLE}"))
            });
        };
        let text = read_document(path)?;
        Ok(String::from_utf8_lossy(&text).lines().next().unwrap_or_default().to_owned())
    }
}

pub fn read_document(path: &Path) -> Result<Vec<u8>, Failure> {
    files::read(path).map_err(Failure::usage)
}

/// A document that breaks a rule is refused, as the nodes would refuse it.
pub fn in_file(path: &Path, problem: impl Display) -> Failure {
    Failure::failed(FileError::new(path, problem))
}

/// Replaces only a Meshline document, so that a slip such as `-o wallet.json` loses nothing.
pub fn save_document(path: &Path, document: &[u8]) -> Result<(), Failure> {
    let is_replaceable = |bytes: Vec<u8>| {
        let is_meshline = |it: Object| it.text("$type").is_ok_and(|it| it.starts_with("meshline."));
        bytes.is_empty() || Object::parse(&bytes).is_ok_and(is_meshline)
    };
    if path.exists() && !(path.is_file() && files::read(path).is_ok_and(is_replaceable)) {
        return Err(in_file(path, "exists and is no Meshline document; left as it is"));
    }
    write_durably(path, document, Mode::Replace).map_err(Failure::failed)
}
