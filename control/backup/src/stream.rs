//! Writes and reads the parts and rows.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};

const MAGIC: &[u8] = b"iacp backup ";
const FORMAT: &[u8; 2] = b"1\n";
const END: u8 = 0;
const PART: u8 = 1;
const ROW: u8 = 2;
/// Above the largest roster and the largest agent.
const MAX_FIELD_BYTES: usize = 16 << 20;
const BUFFER_BYTES: usize = 256 << 10;

/// Hashes whole buffers on their way out, which is several times faster than field by field.
struct Hashing<W>(W, blake3::Hasher);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| _ = self.1.update(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// What it writes is no backup before [`Writer::finish`].
pub struct Writer<'a>(BufWriter<Hashing<&'a mut dyn Write>>);

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, Hashing(out, blake3::Hasher::new()));
        out.write_all(&[MAGIC, FORMAT].concat())?;
        Ok(Self(out))
    }

    pub fn part(&mut self, name: &str) -> io::Result<()> {
        self.put(PART, [name.as_bytes()])
    }

    pub fn row(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.put(ROW, [key, value])
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.put(END, [])?;
        let Hashing(out, hasher) = self.0.into_inner()?;
        out.write_all(hasher.finalize().as_bytes())?;
        out.flush()
    }

    fn put<const N: usize>(&mut self, tag: u8, fields: [&[u8]; N]) -> io::Result<()> {
        self.0.write_all(&[tag])?;
        for field in fields {
            if field.len() > MAX_FIELD_BYTES {
                return Err(io::Error::other("a row is too long for a backup"));
            }
            self.0.write_all(&(field.len() as u32).to_be_bytes())?;
            self.0.write_all(field)?;
        }
        Ok(())
    }
}

/// Nothing that it gives is known to be sound before [`Reader::finish`].
pub struct Reader<'a> {
    input: BufReader<&'a mut dyn Read>,
    /// BLAKE3 is several times faster on a block than on a row.
    unhashed: Vec<u8>,
    /// Gets each block once it is hashed.
    copy: Option<&'a mut dyn Write>,
    hasher: blake3::Hasher,
    /// The tag that comes next, and behind it the name if it begins a part.
    tag: u8,
    name: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(input: &'a mut dyn Read) -> io::Result<Self> {
        Self::with_copy(input, None)
    }

    fn with_copy(input: &'a mut dyn Read, copy: Option<&'a mut dyn Write>) -> io::Result<Self> {
        let (input, hasher) = (BufReader::with_capacity(BUFFER_BYTES, input), Default::default());
        let (unhashed, name, key, value) = Default::default();
        let mut reader = Self { input, unhashed, copy, hasher, tag: END, name, key, value };
        match reader.array::<{ MAGIC.len() }>() {
            Ok(magic) if magic == MAGIC => {}
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            _ => return Err(invalid("this is not a file that `iacp backup` has written")),
        }
        if reader.array()? != *FORMAT {
            return Err(invalid("the backup has a format that this version cannot read"));
        }
        reader.advance()?;
        Ok(reader)
    }

    /// Whether a part of this name comes next.
    pub fn is_at(&self, name: &str) -> bool {
        self.tag == PART && self.name == name.as_bytes()
    }

    /// Enters the next part, which must have this name.
    pub fn part(&mut self, name: &str) -> io::Result<()> {
        if !self.is_at(name) {
            return Err(invalid(format!("the backup lacks its part {name:?}")));
        }
        self.advance()
    }

    /// A key and a value. `None` at the end of a part.
    pub fn row(&mut self) -> io::Result<Option<(&[u8], &[u8])>> {
        if self.tag != ROW {
            return Ok(None);
        }
        self.field(|reader| &mut reader.key)?;
        self.field(|reader| &mut reader.value)?;
        self.advance()?;
        Ok(Some((&self.key, &self.value)))
    }

    /// Fails unless all has been read, and was exactly what had been written.
    pub fn finish(mut self) -> io::Result<()> {
        if self.tag != END {
            let name = String::from_utf8_lossy(&self.name);
            return Err(invalid(format!("this version cannot restore the part {name:?}")));
        }
        self.hash_block()?;
        let hash = self.hasher.finalize();
        if hash != self.array::<{ blake3::OUT_LEN }>()? || self.input.read(&mut [0])? > 0 {
            return Err(damaged("its checksum is wrong"));
        }
        self.hash_block()
    }

    fn hash_block(&mut self) -> io::Result<()> {
        self.hasher.update(&self.unhashed);
        self.copy.iter_mut().try_for_each(|copy| copy.write_all(&self.unhashed))?;
        self.unhashed.clear();
        Ok(())
    }

    fn advance(&mut self) -> io::Result<()> {
        [self.tag] = self.array()?;
        match self.tag {
            PART => self.field(|reader| &mut reader.name),
            ROW | END => Ok(()),
            _ => Err(damaged("a row is malformed")),
        }
    }

    fn field(&mut self, place: fn(&mut Self) -> &mut Vec<u8>) -> io::Result<()> {
        let length = u32::from_be_bytes(self.array()?) as usize;
        if length > MAX_FIELD_BYTES {
            return Err(damaged("a row is too long"));
        }
        let mut bytes = std::mem::take(place(self));
        bytes.resize(length, 0);
        self.fill(&mut bytes).map(|()| *place(self) = bytes)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        match self.input.read_exact(bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(damaged("it is cut short"))
            }
            result => {
                result?;
                self.unhashed.extend_from_slice(bytes);
                if self.unhashed.len() < BUFFER_BYTES { Ok(()) } else { self.hash_block() }
            }
        }
    }
}

/// Copies a backup, whatever parts it has, and fails unless it is whole.
pub fn copy(input: &mut dyn Read, out: &mut dyn Write) -> io::Result<()> {
    let mut reader = Reader::with_copy(input, Some(out))?;
    while reader.tag != END {
        if reader.row()?.is_none() {
            reader.advance()?;
        }
    }
    reader.finish()?;
    out.flush()
}

pub(crate) fn damaged(how: &str) -> io::Error {
    invalid(format!("the backup is damaged: {how}"))
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes).unwrap();
        writer.part("a").and_then(|()| writer.row(b"k", b"vv")).unwrap();
        writer.part("b").and_then(|()| writer.finish()).unwrap();
        bytes
    }

    fn is_whole(mut bytes: &[u8]) -> bool {
        copy(&mut bytes, &mut io::sink()).is_ok()
    }

    #[test]
    fn it_has_the_documented_bytes_and_reads_back() {
        let body = b"iacp backup 1\n\x01\0\0\0\x01a\x02\0\0\0\x01k\0\0\0\x02vv\x01\0\0\0\x01b\0";
        let (bytes, mut copied) = (sample(), Vec::new());
        assert_eq!(bytes, [body, &blake3::hash(body).as_bytes()[..]].concat());
        copy(&mut &bytes[..], &mut copied).unwrap();
        assert_eq!(copied, bytes);

        let mut input = &bytes[..];
        let mut reader = Reader::new(&mut input).unwrap();
        assert!(reader.part("b").is_err());
        reader.part("a").unwrap();
        assert_eq!(reader.row().unwrap(), Some((&b"k"[..], &b"vv"[..])));
        assert_eq!(reader.row().unwrap(), None);
        assert!(reader.finish().unwrap_err().to_string().contains("the part \"b\""));
    }

    #[test]
    fn a_copy_of_several_blocks_is_exact() {
        let (mut bytes, mut copied) = (Vec::new(), Vec::new());
        let mut writer = Writer::new(&mut bytes).unwrap();
        writer.part("a").unwrap();
        (0..3).for_each(|n| writer.row(&[n], &vec![n; BUFFER_BYTES - 9]).unwrap());
        writer.finish().unwrap();
        copy(&mut &bytes[..], &mut copied).unwrap();
        assert!(copied == bytes);
    }

    #[test]
    fn every_flipped_bit_every_cut_and_any_tail_is_found() {
        let bytes = sample();
        assert!(is_whole(&bytes));
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(!is_whole(&flipped), "bit {bit}");
        }
        assert!((0..bytes.len()).all(|length| !is_whole(&bytes[..length])));
        assert!(!is_whole(&[&bytes[..], b"\n"].concat()));
    }
}
