//! The draft's state object, in CBOR under zlib. Both directions stream, in fixed memory.

use std::fs::{DirBuilder, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ciborium_ll::{Decoder, Encoder, Header};
use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use iacp_proto::Eid;
use iacp_session::Portable;
use iacp_session::stream::{Field, Reader};
use walkdir::WalkDir;

use crate::{Error, at};

const LEVEL: u32 = 6;
const BUFFER_BYTES: usize = 128 * 1024;
const MAX_FILES: usize = 100_000;
const MAX_NAME_BYTES: usize = 1024;
const MAX_DEPTH: usize = 16;
const MAX_SESSION_BYTES: usize = 512;
const OTHER_FIELDS: Error = Error::Malformed("it is not the state object");

/// The fields of the state object beside its two maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    pub eid: Eid,
    /// The Instance Authentication Token.
    pub iat: [u8; 32],
    /// Unix seconds.
    pub timestamp: u64,
    /// It is also the generation of the Forwarding Ticket.
    pub sequence: u64,
}

fn is_safe(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.split('/').count() <= MAX_DEPTH
        && name
            .split('/')
            .all(|part| !matches!(part, "" | "." | "..") && !part.contains(char::is_control))
}

/// The files under `folder`, by their names from there. Anything that could not arrive is an error.
pub fn list(folder: &Path) -> Result<Vec<(String, PathBuf)>, Error> {
    folder.read_dir().map_err(at(folder))?;
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let entry = entry.map_err(at(folder))?;
        let (path, kind) = (entry.path(), entry.file_type());
        match path.strip_prefix(folder).ok().and_then(Path::to_str).filter(|name| is_safe(name)) {
            _ if kind.is_dir() => {}
            _ if files.len() == MAX_FILES => {
                return Err(at(folder)(format!("it has over {MAX_FILES} files")));
            }
            Some(name) if kind.is_file() => files.push((name.to_owned(), path.to_owned())),
            Some(_) => return Err(at(path)("only plain files can move, and no links")),
            None => {
                let most = format!("{MAX_NAME_BYTES} bytes and {MAX_DEPTH} levels");
                return Err(at(path)(format!("its name must be plain text, of at most {most}")));
            }
        }
    }
    Ok(files)
}

fn put(out: &mut impl Write, header: Header, content: &[u8]) -> io::Result<()> {
    Encoder::from(&mut *out).push(header)?;
    out.write_all(content)
}

fn put_field(out: &mut impl Write, name: &str, header: Header, content: &[u8]) -> io::Result<()> {
    put(out, Header::Text(Some(name.len())), name.as_bytes())?;
    put(out, header, content)
}

/// Gives the size of the object before compression.
pub fn write(
    out: impl Write,
    heading: &Heading,
    sessions: &[Portable],
    files: &[(String, PathBuf)],
) -> Result<u64, Error> {
    let out =
        &mut BufWriter::with_capacity(BUFFER_BYTES, ZlibEncoder::new(out, Compression::new(LEVEL)));
    put(out, Header::Map(Some(6)), &[])?;
    put_field(out, "eid", Header::Bytes(Some(32)), &heading.eid.0)?;
    put_field(out, "iat", Header::Bytes(Some(32)), &heading.iat)?;
    put_field(out, "session_state", Header::Map(Some(sessions.len())), &[])?;
    let mut buffer = Vec::new();
    for session in sessions {
        buffer.clear();
        session.put(&mut buffer);
        put(out, Header::Positive(session.channel.id.host), &[])?;
        put(out, Header::Bytes(Some(buffer.len())), &buffer)?;
    }
    put_field(out, "ese_state", Header::Map(Some(files.len())), &[])?;
    buffer.resize(BUFFER_BYTES, 0);
    for (name, path) in files {
        let mut file = File::open(path).map_err(at(path))?;
        let look = |file: &File| {
            file.metadata().map(|it| (it.len(), it.modified().ok())).map_err(at(path))
        };
        let before = look(&file)?;
        put_field(out, name, Header::Bytes(Some(before.0 as usize)), &[])?;
        for size in pieces(before.0) {
            file.read_exact(&mut buffer[..size]).map_err(at(path))?;
            out.write_all(&buffer[..size])?;
        }
        if look(&file)? != before {
            return Err(at(path)("it has changed while it was read"));
        }
    }
    put_field(out, "timestamp", Header::Positive(heading.timestamp), &[])?;
    put_field(out, "sequence", Header::Positive(heading.sequence), &[])?;
    out.flush()?;
    out.get_mut().try_finish()?;
    Ok(out.get_ref().total_in())
}

fn pieces(bytes: u64) -> impl Iterator<Item = usize> {
    (0..bytes).step_by(BUFFER_BYTES).map(move |at| (bytes - at).min(BUFFER_BYTES as u64) as usize)
}

/// Inflates no more than its limit, and refuses a string that would pass it before reading any.
struct Source<R> {
    inflated: io::Take<BufReader<ZlibDecoder<BufReader<io::Take<R>>>>>,
    limit: u64,
}

impl<R: Read> Source<R> {
    fn header(&mut self) -> Result<Header, Error> {
        let header = Decoder::from(&mut self.inflated).pull();
        match header {
            Ok(Header::Bytes(Some(length)) | Header::Text(Some(length)))
                if length as u64 > self.inflated.limit() =>
            {
                Err(Error::TooLarge(self.limit))
            }
            Ok(header) => Ok(header),
            Err(_) if self.inflated.limit() == 0 => Err(Error::TooLarge(self.limit)),
            Err(ciborium_ll::Error::Io(error)) => Err(error.into()),
            Err(ciborium_ll::Error::Syntax(_)) => Err(OTHER_FIELDS),
        }
    }

    fn content(&mut self, length: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; length];
        self.inflated.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn text(&mut self) -> Result<String, Error> {
        let Header::Text(Some(length @ ..=MAX_NAME_BYTES)) = self.header()? else {
            return Err(OTHER_FIELDS);
        };
        String::from_utf8(self.content(length)?).map_err(|_| OTHER_FIELDS)
    }

    fn field(&mut self, name: &str) -> Result<Header, Error> {
        if self.text()? == name { self.header() } else { Err(OTHER_FIELDS) }
    }

    fn key(&mut self, name: &str) -> Result<[u8; 32], Error> {
        let Header::Bytes(Some(32)) = self.field(name)? else { return Err(OTHER_FIELDS) };
        self.content(32)?.try_into().map_err(|_| OTHER_FIELDS)
    }

    fn number(&mut self, name: &str) -> Result<u64, Error> {
        if let Header::Positive(number) = self.field(name)? {
            Ok(number)
        } else {
            Err(OTHER_FIELDS)
        }
    }

    fn file(&mut self, folder: &Path, buffer: &mut [u8]) -> Result<(), Error> {
        let name = Some(self.text()?).filter(|name| is_safe(name));
        let path = folder.join(name.ok_or(Error::Malformed("a file's name is not allowed"))?);
        let Header::Bytes(Some(length)) = self.header()? else { return Err(OTHER_FIELDS) };
        make_folder(path.parent().unwrap_or(folder))?;
        let mut file = create(&path)?;
        for size in pieces(length as u64) {
            self.inflated.read_exact(&mut buffer[..size])?;
            file.write_all(&buffer[..size]).map_err(at(&path))?;
        }
        Ok(())
    }
}

pub fn make_folder(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

pub fn create(path: &Path) -> Result<File, Error> {
    File::options().write(true).create_new(true).mode(0o600).open(path).map_err(at(path))
}

/// Puts `agent`'s files under `folder`, not yet synced, and hands on each session. Also gives the
/// size of the object.
pub fn read(
    stream: impl Read,
    agent: Eid,
    limit: u64,
    folder: &Path,
    mut keep: impl FnMut(Portable) -> Result<(), Error>,
) -> Result<(Heading, u64), Error> {
    // Or a stream could go on for ever and inflate to nothing.
    let deflated = stream.take(limit.saturating_add(limit / 8).saturating_add(4096));
    let inflated = ZlibDecoder::new(BufReader::with_capacity(BUFFER_BYTES, deflated));
    let mut source = Source { inflated: BufReader::new(inflated).take(limit), limit };
    let Header::Map(Some(6)) = source.header()? else { return Err(OTHER_FIELDS) };
    let (eid, iat) = (Eid(source.key("eid")?), source.key("iat")?);
    let another_agents = Error::Malformed("it is about another agent");
    if eid != agent {
        return Err(another_agents);
    }
    let Header::Map(Some(sessions)) = source.field("session_state")? else {
        return Err(OTHER_FIELDS);
    };
    for _ in 0..sessions {
        let (Header::Positive(_), Header::Bytes(Some(length @ ..=MAX_SESSION_BYTES))) =
            (source.header()?, source.header()?)
        else {
            return Err(OTHER_FIELDS);
        };
        match Portable::take(&mut Reader::new(&source.content(length)?)) {
            Ok(session) if session.agent == agent => keep(session)?,
            Ok(_) => return Err(another_agents),
            Err(_) => return Err(OTHER_FIELDS),
        }
    }
    let Header::Map(Some(files @ ..=MAX_FILES)) = source.field("ese_state")? else {
        return Err(OTHER_FIELDS);
    };
    let mut buffer = vec![0; BUFFER_BYTES];
    (0..files).try_for_each(|_| source.file(folder, &mut buffer))?;
    let heading = Heading {
        eid,
        iat,
        timestamp: source.number("timestamp")?,
        sequence: source.number("sequence")?,
    };
    let (bytes, mut rest) = (limit - source.inflated.limit(), source.inflated.into_inner());
    if rest.read(&mut [0])? > 0 || rest.get_mut().get_mut().read(&mut [0])? > 0 {
        return Err(Error::Malformed("more follows the state object"));
    }
    Ok((heading, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADING: Heading =
        Heading { eid: Eid([1; 32]), iat: [2; 32], timestamp: 3, sequence: 500 };

    /// One file, `hi`, under `name`. Written out by hand from RFC 8949.
    fn object(name: &str) -> Vec<u8> {
        let (eid, iat) =
            ([&b"\xa6\x63eid\x58\x20"[..], &[1; 32]], [&b"\x63iat\x58\x20"[..], &[2; 32]]);
        let maps = [
            &b"\x6dsession_state\xa0\x69ese_state\xa1"[..],
            &[0x60 + name.len() as u8],
            name.as_bytes(),
            b"\x42hi",
        ];
        [
            eid.concat(),
            iat.concat(),
            maps.concat(),
            b"\x69timestamp\x03\x68sequence\x19\x01\xf4".to_vec(),
        ]
        .concat()
    }

    fn unpack(object: &[u8], limit: usize) -> Result<Vec<String>, Error> {
        let (folder, stream) = (
            tempfile::tempdir().unwrap(),
            flate2::read::ZlibEncoder::new(object, Compression::fast()),
        );
        let inner = folder.path().join("inner");
        assert_eq!(
            read(stream, HEADING.eid, limit as u64, &inner, |_| Ok(()))?,
            (HEADING, object.len() as u64)
        );
        Ok(list(folder.path())?.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn the_object_is_the_drafts_in_both_directions() {
        let (folder, mut stream, mut written) =
            (tempfile::tempdir().unwrap(), Vec::new(), Vec::new());
        make_folder(&folder.path().join("a")).unwrap();
        std::fs::write(folder.path().join("a/b"), "hi").unwrap();
        write(&mut stream, &HEADING, &[], &list(folder.path()).unwrap()).unwrap();
        ZlibDecoder::new(&stream[..]).read_to_end(&mut written).unwrap();
        assert_eq!((&stream[..2], &written), (&[0x78, 0x9c][..], &object("a/b")));
        assert_eq!(unpack(&written, written.len()).unwrap(), ["inner/a/b"]);
    }

    #[test]
    fn an_object_that_is_too_large_cut_short_or_has_more_behind_it_is_refused() {
        let object = object("a");
        for length in 0..object.len() {
            assert!(matches!(unpack(&object, length), Err(Error::TooLarge(_))), "{length}");
            assert!(unpack(&object[..length], 1000).is_err(), "{length}");
        }
        assert!(matches!(
            unpack(&[&object[..], &[0; 1 << 20]].concat(), 1000),
            Err(Error::Malformed(_))
        ));
    }

    #[test]
    fn no_name_leads_out_of_the_folder() {
        for name in ["../a", "/proc/self/a", "a/../../b", "", ".", "a//b", "a\0"] {
            assert!(matches!(unpack(&object(name), 1000), Err(Error::Malformed(_))), "{name:?}");
        }
    }

    #[test]
    fn the_longest_and_deepest_names_move_and_no_others() {
        let moved = |name: &str| {
            let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let (path, mut stream) = (from.path().join(name), Vec::new());
            make_folder(path.parent().unwrap()).and_then(|()| create(&path)).unwrap();
            write(&mut stream, &HEADING, &[], &list(from.path())?)?;
            read(&stream[..], HEADING.eid, 4096, to.path(), |_| Ok(()))?;
            Ok::<_, Error>(to.path().join(name).is_file())
        };
        for longest in ["a/".repeat(15) + "a", format!("{:a<250}/", "").repeat(4) + &"a".repeat(20)]
        {
            assert!(moved(&longest).unwrap());
            let longer = if longest.len() == 1024 { longest + "a" } else { longest + "/a" };
            assert!(moved(&longer).unwrap_err().to_string().contains("1024 bytes and 16 levels"));
        }
    }

    #[test]
    fn a_state_has_up_to_a_hundred_thousand_files() {
        let folder = tempfile::tempdir().unwrap();
        let path = |number: usize| folder.path().join(number.to_string());
        // Links are quicker to make, and each file system takes this many to one file.
        let add = |number| match number % 500 {
            0 => drop(create(&path(number)).unwrap()),
            rest => std::fs::hard_link(path(number - rest), path(number)).unwrap(),
        };
        (0..100_000).for_each(add);
        assert_eq!(list(folder.path()).unwrap().len(), 100_000);
        add(100_000);
        assert!(list(folder.path()).unwrap_err().to_string().contains("over 100000 files"));
    }
}
