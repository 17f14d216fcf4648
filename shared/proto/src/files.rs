//! Keys, records, revocations and rosters on disk. All are PEM, which survives mail, editors and secret stores.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::lagrix::Credential;
use crate::names::Deed;
use crate::record::Record;
use crate::trust::Revocation;
use crate::unnamed::Unnamed;
use crate::wire::Reader;
use crate::{Identity, Network, Roster};

/// For whatever is read whole, but for the files below. The largest in use is a config that lists
/// as many agents as Envoy may have.
const MAX_FILE_BYTES: usize = 2 << 20;
/// Above a roster's history, with its armour.
const MAX_PEM_BYTES: usize = 8 << 20;
const KEY_LABEL: &str = "PRIVATE KEY";
const RECORD_LABEL: &str = "IACP RECORD";
const REVOCATION_LABEL: &str = "IACP REVOCATION";
const DEED_LABEL: &str = "IACP NAME";
const CREDENTIAL_LABEL: &str = "IACP CREDENTIAL";
const ROSTER_LABEL: &str = "IACP ROSTER";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: String,
}

impl FileError {
    pub fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

impl Identity {
    /// Reads a PKCS#8 PEM file, such as `openssl genpkey -algorithm ed25519` writes.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let key = KeypairBytes::from_pkcs8_der(&read_pem(path, KEY_LABEL)?[0])
            .map_err(|_| FileError::new(path, "this private key is not an Ed25519 key"))?;
        Ok(Self::from_seed(key.secret_key))
    }

    /// Writes a new file with mode 0600. An existing file is never overwritten.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        write_durably(path.as_ref(), self.to_pem().as_bytes(), Mode::Secret)
    }

    /// The private key, as [`Identity::save`] writes it.
    pub fn to_pem(&self) -> String {
        // Without the public half, because OpenSSL 3.0 cannot read PKCS#8 version 2.
        let der = KeypairBytes { secret_key: self.seed(), public_key: None }
            .to_pkcs8_der()
            .expect("32 bytes always encode");
        armour(KEY_LABEL, der.as_bytes())
    }
}

impl Record {
    /// Reads what [`Record::save`] wrote. The signature is not checked here.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        Self::parse(&read_pem(path, RECORD_LABEL)?[0]).map_err(|error| FileError::new(path, error))
    }

    /// Takes its bytes, or what [`Record::save`] wrote. The signature is not checked here.
    pub fn from_submission(body: &[u8]) -> Result<Self, String> {
        Self::parse(&unarmoured(body, RECORD_LABEL)?).map_err(|error| error.to_string())
    }

    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        write_pem(path.as_ref(), RECORD_LABEL, [self.as_bytes()])
    }

    /// The record, as [`Record::save`] writes it.
    pub fn to_pem(&self) -> String {
        armour(RECORD_LABEL, self.as_bytes())
    }
}

impl Revocation {
    /// Reads what [`Revocation::save`] wrote. The signatures are not checked here.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        Self::parse(&read_pem(path, REVOCATION_LABEL)?[0]).map_err(|it| FileError::new(path, it))
    }

    /// Takes its bytes, or what [`Revocation::save`] wrote. The signatures are not checked here.
    pub fn from_submission(body: &[u8]) -> Result<Self, String> {
        Ok(Self::parse(&unarmoured(body, REVOCATION_LABEL)?)?)
    }

    fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let mut reader = Reader::new(bytes);
        let revocation = Self::read(&mut reader).and_then(|read| reader.finish().map(|()| read));
        revocation.map_err(|_| "the certificate is cut short or malformed")
    }

    /// Whoever has the file can end the key, so it is kept like one: mode 0600, never overwritten.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        write_durably(path.as_ref(), armour(REVOCATION_LABEL, &bytes).as_bytes(), Mode::Secret)
    }
}

impl Credential {
    /// Reads what [`Credential::save_all`] wrote, which is at least one. No signature is checked.
    pub fn load_all(path: &Path) -> Result<Vec<Self>, FileError> {
        let blocks = read_pem(path, CREDENTIAL_LABEL)?;
        let parsed = blocks.iter().map(|bytes| Self::parse(bytes)).collect::<Result<_, _>>();
        parsed.map_err(|_| FileError::new(path, "the credential is cut short or malformed"))
    }

    pub fn save_all(credentials: &[Self], path: &Path) -> Result<(), FileError> {
        let encoded: Vec<_> = credentials.iter().map(Self::encode).collect();
        write_pem(path, CREDENTIAL_LABEL, encoded.iter().map(Vec::as_slice))
    }
}

impl Deed {
    /// Reads what [`Deed::save`] wrote. The signature is not checked here.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        Self::parse(&read_pem(path, DEED_LABEL)?[0])
            .map_err(|_| FileError::new(path, "the claim or grant is cut short or malformed"))
    }

    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        write_pem(path.as_ref(), DEED_LABEL, [&self.encode()[..]])
    }

    /// As [`Deed::save`] writes it.
    pub fn to_pem(&self) -> String {
        armour(DEED_LABEL, &self.encode())
    }
}

impl Roster {
    /// Of all versions in a file. A push needs each beside the one before, so two always fit.
    pub const MAX_HISTORY_BYTES: usize = 2 * Self::MAX_BYTES;

    /// The newest version in the file.
    pub fn load(path: impl AsRef<Path>, network: &Network) -> Result<Self, FileError> {
        Ok(Self::load_versions(path, network)?.pop().expect("a file has at least one"))
    }

    /// Every version in the file, oldest first. There is at least one.
    pub fn load_versions(
        path: impl AsRef<Path>,
        network: &Network,
    ) -> Result<Vec<Self>, FileError> {
        let path = path.as_ref();
        let verify = |bytes: &Vec<u8>| {
            Self::verify(bytes, network).map_err(|error| FileError::new(path, error))
        };
        let mut versions =
            read_pem(path, ROSTER_LABEL)?.iter().map(verify).collect::<Result<Vec<_>, _>>()?;
        versions.sort_by_key(Self::version);
        if versions.windows(2).any(|pair| {
            pair[0].admin() != pair[1].admin() || pair[0].version() == pair[1].version()
        }) {
            return Err(FileError::new(
                path,
                "it mixes rosters of different admins, or has one version twice",
            ));
        }
        Ok(versions)
    }

    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        Self::save_versions(std::slice::from_ref(self), path)
    }

    /// Takes them oldest first, and leaves out the oldest if the file would grow too long to read.
    pub fn save_versions(versions: &[Self], path: impl AsRef<Path>) -> Result<(), FileError> {
        let mut room = Self::MAX_HISTORY_BYTES;
        let fits = |bytes: &&[u8]| room.checked_sub(bytes.len()).map(|left| room = left).is_some();
        write_pem(
            path.as_ref(),
            ROSTER_LABEL,
            versions.iter().rev().map(Self::as_bytes).take_while(fits),
        )
    }
}

/// An X.509 certificate, from its DER.
pub fn save_certificate(path: &Path, der: &[u8]) -> Result<(), FileError> {
    write_pem(path, "CERTIFICATE", [der])
}

/// A whole file, which may be a pipe or a device that never ends.
pub fn read_at_most(path: &Path, most_bytes: usize) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| FileError::new(path, error))?;
    if bytes.len() > most_bytes {
        return Err(FileError::new(path, format!("such a file has at most {most_bytes} bytes")));
    }
    Ok(bytes)
}

/// A whole file of bounded size, without the byte-order mark that an editor may have added.
pub fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let bytes = read_at_most(path, MAX_FILE_BYTES)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(bytes))
}

/// The same, for what must be UTF-8.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let problem = "this is another encoding, such as UTF-16; save it as UTF-8";
    String::from_utf8(read(path)?).map_err(|_| FileError::new(path, problem))
}

/// The blocks with this label. There is at least one.
fn read_pem(path: &Path, label: &str) -> Result<Vec<Vec<u8>>, FileError> {
    let text = read_at_most(path, MAX_PEM_BYTES)?;
    parse_pem(&text, label).map_err(|problem| FileError::new(path, problem))
}

/// The first block with this label, or all of `body` if it is no PEM.
fn unarmoured(body: &[u8], label: &str) -> Result<Vec<u8>, String> {
    const BEGIN: &[u8] = b"-----BEGIN ";
    let is_pem = body.windows(BEGIN.len()).any(|window| window == BEGIN);
    Ok(if is_pem { parse_pem(body, label)?.swap_remove(0) } else { body.to_vec() })
}

fn parse_pem(text: &[u8], label: &str) -> Result<Vec<Vec<u8>>, String> {
    let wanted = format!("expected a PEM block that starts -----BEGIN {label}-----");
    let blocks = pem::parse_many(text).map_err(|e| format!("{wanted}: {e}"))?;
    let found: Vec<_> = blocks
        .iter()
        .filter(|block| block.tag() == label)
        .map(|block| block.contents().to_vec())
        .collect();
    if found.is_empty() {
        return Err(blocks
            .first()
            .map_or(wanted.clone(), |b| format!("{wanted}, found {:?}", b.tag())));
    }
    Ok(found)
}

/// Replaces only a file of the same sort, so that a slip such as `-o agent.key` loses nothing.
/// Blocks that would make it too long to read are left out.
fn write_pem<'a>(
    path: &Path,
    label: &str,
    blocks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(), FileError> {
    if path.metadata().is_ok_and(|file| file.len() > 0 || !file.is_file())
        && (!path.is_file() || read_pem(path, label).is_err())
    {
        return Err(FileError::new(path, format!("exists and is no {label} file; left as it is")));
    }
    let mut text = String::new();
    for block in blocks.into_iter().map(|block| armour(label, block)) {
        if text.len() + block.len() > MAX_PEM_BYTES {
            break;
        }
        text += &block;
    }
    write_durably(path, text.as_bytes(), Mode::Replace)
}

/// Unlike [`Path::parent`], it can be opened when `path` is a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn armour(label: &str, content: &[u8]) -> String {
    pem::encode_config(
        &Pem::new(label, content),
        EncodeConfig::new().set_line_ending(LineEnding::LF),
    )
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// For the owner's eyes only, and never over an existing file.
    Secret,
    Replace,
}

/// After a crash the file is whole or absent, and after this returns it is on disk.
pub fn write_durably(path: &Path, content: &[u8], mode: Mode) -> Result<(), FileError> {
    write_durably_with(path, mode, |file| file.write_all(content))
}

/// The same for what is too long to hold. If `fill` fails, no file is left. Where the file system
/// can, a secret has no name until it is whole, so that not even a kill leaves a part of it.
pub fn write_durably_with(
    path: &Path,
    mode: Mode,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), FileError> {
    let write = || -> io::Result<()> {
        let folder = folder_of(path);
        // Named here, since the library's error would point at a temporary file instead.
        folder.metadata()?;
        let fill = |file: &mut File| fill(file).and_then(|()| file.sync_all());
        match (mode == Mode::Secret).then(|| Unnamed::create(folder)).flatten() {
            Some(mut unnamed) => fill(&mut unnamed.0).and_then(|()| unnamed.link(path))?,
            None => write_and_rename(path, mode, fill)?,
        }
        #[cfg(unix)]
        File::open(folder)?.sync_all()?;
        Ok(())
    };
    write().map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => FileError::new(path, "exists, and is never overwritten"),
        _ => FileError::new(path, error),
    })
}

fn write_and_rename(
    path: &Path,
    mode: Mode,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    if mode == Mode::Replace {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    let mut file = builder.tempfile_in(folder_of(path))?;
    fill(file.as_file_mut())?;
    match mode {
        Mode::Secret => file.persist_noclobber(path)?,
        Mode::Replace => file.persist(path)?,
    };
    Ok(())
}
