//! The streams that carry state to another host: a moving agent's, and a node's backup.

use std::fs;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use iacp_migrate::{Heading, read_state, write_state};
use iacp_session::Portable;
use walkdir::WalkDir;

use crate::{Parser, Target, gateway, written};

pub const TARGET: Target = Target(&[
    Parser { check: |deflated| arrive(deflated).map(drop), seeds: || vec![deflated_state()] },
    Parser { check: state_object, seeds: object_seeds },
    Parser { check: file_name, seeds: || vec![b"..a/notes".into()] },
    Parser { check: backup, seeds: backup_seeds },
]);

const LIMIT_BYTES: u64 = 2048;
const CONTENT: &[u8] = b"what the agent remembers";

/// Gives the object's size and its files. Even one that is refused keeps to its folder and limit.
fn arrive(deflated: &[u8]) -> Option<(u64, Vec<Vec<u8>>)> {
    let root = tempfile::tempdir().unwrap();
    // Deep enough that no name could climb out of the root.
    let folder = root.path().join("d/".repeat(16));
    let agent = gateway::agent();
    let outcome = read_state(deflated, agent, LIMIT_BYTES, &folder, |session| {
        assert_eq!(session.agent, agent);
        Ok(())
    });
    let mut files = Vec::new();
    for entry in WalkDir::new(root.path()).into_iter().map(Result::unwrap) {
        assert!(entry.path().starts_with(&folder) || folder.starts_with(entry.path()));
        if !entry.file_type().is_dir() {
            files.push(fs::read(entry.path()).unwrap());
        }
    }
    assert!(files.concat().len() as u64 <= LIMIT_BYTES);
    let (heading, bytes) = outcome.ok()?;
    assert!(heading.eid == agent && bytes <= LIMIT_BYTES);
    Some((bytes, files))
}

/// The CBOR, before compression.
fn state_object(object: &[u8]) -> Option<()> {
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::none());
    deflater.write_all(object).unwrap();
    let (bytes, files) = arrive(&deflater.finish().unwrap())?;
    assert_eq!(bytes, object.len() as u64);
    let was_sent = |file: &Vec<u8>| (0..object.len()).any(|at| object[at..].starts_with(file));
    assert!(files.iter().all(was_sent));
    Some(())
}

/// By itself, since the fuzzer seldom hits a name within a whole object.
fn file_name(bytes: &[u8]) -> Option<()> {
    let (_, files) = arrive(&state_with(&[], &[str::from_utf8(bytes).ok()?]))?;
    assert_eq!(files, [CONTENT]);
    Some(())
}

fn state_with(sessions: &[Portable], names: &[&str]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, CONTENT).unwrap();
    let files = Vec::from_iter(names.iter().map(|&name| (name.into(), file.path().into())));
    let heading = Heading { eid: gateway::agent(), iat: [1; 32], timestamp: 1, sequence: 2 };
    written(|out| _ = write_state(out, &heading, sessions, &files).unwrap())
}

fn deflated_state() -> Vec<u8> {
    state_with(&[gateway::portable()], &["memory", "notes/of/today"])
}

fn object_seeds() -> Vec<Vec<u8>> {
    vec![written(|out| _ = ZlibDecoder::new(&deflated_state()[..]).read_to_end(out).unwrap())]
}

/// A backup without its hash. Row by row it is copied exactly, and no change to it goes unseen.
fn backup(bytes: &[u8]) -> Option<()> {
    let copy = |mut backup: &[u8]| {
        let mut out = Vec::new();
        iacp_backup::copy(&mut backup, &mut out).ok().map(|()| out)
    };
    let hash = blake3::hash(bytes);
    let mut whole = [bytes, hash.as_bytes()].concat();
    assert_eq!(copy(&whole)?, whole);
    let at = usize::from(hash.as_bytes()[0]) * whole.len() / 256;
    whole[at] ^= 1;
    assert_eq!(copy(&whole), None);
    Some(())
}

fn backup_seeds() -> Vec<Vec<u8>> {
    let whole = written(|out| {
        let mut writer = iacp_backup::Writer::new(out).unwrap();
        for part in ["meta", "locators"] {
            writer.part(part).and_then(|()| writer.row(b"key", b"value")).unwrap();
        }
        writer.finish().unwrap();
    });
    vec![whole[..whole.len() - blake3::OUT_LEN].to_vec()]
}
