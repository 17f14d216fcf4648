//! A fleet's manifest: JSON Lines of `key`, `locator` and `endpoints`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::iter::Flatten;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use iacp_proto::files::FileError;

use crate::{Agent, Content, Identity, parallel};

/// Lines whose keys are loaded together. At most three such batches are in memory.
const BATCH_LINES: usize = 4096;
/// A line that is too long is skipped, unless it is so long that it may never end.
const MAX_SKIPPED_BYTES: usize = 2 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The agents of a manifest, in order. Threads read ahead and load the keys, in bounded memory.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// for line in iacp_client::Manifest::open("fleet.jsonl")? {
///     match line.agent {
///         Ok(agent) => println!("{}", agent.identity.eid()),
///         Err(cause) => eprintln!("line {}: {cause}", line.number),
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub struct Manifest(Flatten<mpsc::IntoIter<Vec<ManifestLine>>>);

/// One line that is not blank.
#[derive(Debug)]
pub struct ManifestLine {
    /// From 1, as editors count.
    pub number: u64,
    /// Or what is wrong with the line.
    pub agent: Result<Agent, String>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    key: PathBuf,
    locator: Option<String>,
    endpoints: Option<Vec<String>>,
}

impl Manifest {
    /// Room for the longest path and the largest record.
    pub const MAX_LINE_BYTES: usize = 16 << 10;

    pub fn open(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let reader = open_text(path).map_err(|error| FileError::new(path, error))?;
        let folder = folder_of(path).to_owned();
        let (sender, receiver) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            let mut lines = numbered_lines(reader).fuse();
            loop {
                let texts: Vec<_> = lines.by_ref().take(BATCH_LINES).collect();
                let load = |(number, text): &(u64, Result<Vec<u8>, String>)| ManifestLine {
                    number: *number,
                    agent: text
                        .as_ref()
                        .map_err(String::clone)
                        .and_then(|text| load(text, &folder)),
                };
                let mut batch = Vec::with_capacity(texts.len());
                parallel::map_in_runs(&texts, load, |run| batch.extend(run));
                if batch.is_empty() || sender.send(batch).is_err() {
                    return;
                }
            }
        });
        Ok(Self(receiver.into_iter().flatten()))
    }
}

impl Iterator for Manifest {
    type Item = ManifestLine;

    fn next(&mut self) -> Option<ManifestLine> {
        self.0.next()
    }
}

/// Where key paths start. A pipe or a descriptor has no folder that could hold keys.
fn folder_of(path: &Path) -> &Path {
    let is_descriptor = path == Path::new("/dev/stdin")
        || ["/dev/fd", "/proc"].iter().any(|folder| path.starts_with(folder));
    path.parent().filter(|_| path.is_file() && !is_descriptor).unwrap_or(Path::new(""))
}

fn open_text(path: &Path) -> io::Result<BufReader<File>> {
    let mut reader = BufReader::new(File::open(path)?);
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = reader.fill_buf()? {
        return Err(io::Error::other("this is UTF-16; save it as UTF-8"));
    }
    Ok(reader)
}

fn numbered_lines(reader: impl BufRead) -> impl Iterator<Item = (u64, Result<Vec<u8>, String>)> {
    let mut reader = Some(reader);
    let lines = std::iter::from_fn(move || {
        next_line(reader.as_mut()?).unwrap_or_else(|error| {
            reader = None;
            Some(Err(format!("the manifest cannot be read from here on: {error}")))
        })
    });
    (1..)
        .zip(lines)
        .filter(|(_, line)| !line.as_ref().is_ok_and(|text| text.trim_ascii().is_empty()))
}

fn next_line(reader: &mut impl BufRead) -> io::Result<Option<Result<Vec<u8>, String>>> {
    let (mut text, limit) = (Vec::new(), Manifest::MAX_LINE_BYTES);
    reader.take((limit + "\r\n".len()) as u64).read_until(b'\n', &mut text)?;
    let line = text.strip_suffix(b"\n").map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    if line.unwrap_or(&text).len() > limit {
        let room = MAX_SKIPPED_BYTES - text.len();
        if line.is_none() && reader.take(room as u64 + 1).skip_until(b'\n')? > room {
            let cause = format!("no line ends within {MAX_SKIPPED_BYTES} bytes");
            return Err(io::Error::other(cause));
        }
        return Ok(Some(Err(format!("the line is longer than {limit} bytes"))));
    }
    let is_line = !text.is_empty();
    // On any line, since manifests get joined with `cat`.
    if text.starts_with(BYTE_ORDER_MARK) {
        text.drain(..BYTE_ORDER_MARK.len());
    }
    Ok(is_line.then_some(Ok(text)))
}

fn load(text: &[u8], folder: &Path) -> Result<Agent, String> {
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(
            r#"expected an object such as {"key": "a.key", "locator": "192.0.2.1:443"}"#.into()
        );
    }
    let Fields { key, locator, endpoints } = serde_json::from_slice(text.trim_ascii_end())
        .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))?;
    let address =
        |text: String| text.parse().map_err(|_| format!("locator {text:?} is not IP:PORT"));
    let (locator, endpoints) = (locator.map(address).transpose()?, endpoints.unwrap_or_default());
    if locator.is_none() && endpoints.is_empty() {
        return Err("give `locator`, `endpoints` or both".into());
    }
    let content = Content { locator, endpoints, app_digest: None };
    content.validate().map_err(|error| error.to_string())?;
    let identity = Identity::load(folder.join(key)).map_err(|error| error.to_string())?;
    Ok(Agent { identity, content })
}
