//! Fuzz targets for the project's parsers. `docs/testing.md` says how to run them.
//!
//! A [`Target`] is a group of [`Parser`]s, and the first byte of an input picks one. Each panics
//! when a property fails. Where a signature or a checksum would stop the fuzzer, the target adds it.

#![forbid(unsafe_code)]

pub mod evidence;
pub mod fams;
pub mod frames;
pub mod gateway;
pub mod meshline;
pub mod migration;
pub mod names;
pub mod reassembly;
pub mod records;

use std::fs;
use std::path::Path;

use iacp_proto::wire::Reader;

pub struct Target(&'static [Parser]);

struct Parser {
    /// `None` if the input is refused.
    check: fn(&[u8]) -> Option<()>,
    /// Inputs that are accepted.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Says whether the input was accepted.
    pub fn run(&self, input: &[u8]) -> bool {
        let Some((&which, bytes)) = input.split_first() else { return false };
        self.0.get(usize::from(which)).and_then(|parser| (parser.check)(bytes)).is_some()
    }

    fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().zip(0..).flat_map(|(parser, which)| {
            (parser.seeds)().into_iter().map(move |seed| [vec![which], seed].concat())
        })
    }

    /// Into the folder where cargo-fuzz looks for the corpus of `name`.
    pub fn write_seeds(&self, name: &str) {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
        fs::create_dir_all(&corpus).expect("the corpus can be made");
        for (number, seed) in self.seeds().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("a seed can be saved");
        }
    }
}

/// The whole program that fuzzes one module's target.
#[macro_export]
macro_rules! fuzzer {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::$name::TARGET.write_seeds(stringify!($name)),
            |input: &[u8]| {
                $crate::$name::TARGET.run(input);
            }
        );
    };
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

/// For a format in which each value has one spelling.
fn one_spelling<T, E>(
    bytes: &[u8],
    parse: fn(&[u8]) -> Result<T, E>,
    encode: fn(&T) -> Vec<u8>,
) -> Option<T> {
    let value = parse(bytes).ok()?;
    assert_eq!(encode(&value), bytes);
    Some(value)
}

/// Makes one input of several, each behind its length.
fn join(pieces: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let counted = |piece: Vec<u8>| [&(piece.len() as u16).to_be_bytes(), &piece[..]].concat();
    pieces.into_iter().flat_map(counted).collect()
}

fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut reader = Reader::new(bytes);
    std::iter::from_fn(move || reader.counted().ok())
}

#[cfg(test)]
mod tests {
    use iacp_rig::samples::{mutated, rng};

    const MUTATIONS_A_SEED: usize = 60;

    macro_rules! targets {
        ($($name:ident)+) => {$(
            #[test]
            fn $name() {
                let (target, rng) = (crate::$name::TARGET, &mut rng(0));
                let mut refused = 0;
                for (number, seed) in target.seeds().enumerate() {
                    assert!(target.run(&seed), "seed {number} is refused");
                    for _ in 0..MUTATIONS_A_SEED {
                        let input = [&seed[..1], &mutated(rng, &seed[1..])].concat();
                        refused += usize::from(!target.run(&input));
                    }
                }
                assert!(refused > 0);
            }
        )+};
    }

    targets!(evidence fams frames gateway meshline migration names reassembly records);
}
