//! Keeps files that are generated from the code in step with it.

use std::path::Path;

const SWITCH: &str = "IACP_REGENERATE";

/// Fails unless the file at `path`, from the repository's root, holds `text`. With
/// `IACP_REGENERATE=1` it writes the file instead.
#[track_caller]
pub fn assert_generated(path: &str, text: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os(SWITCH).is_some_and(|value| value == "1") {
        return std::fs::write(&file, text).expect(path);
    }
    // Git may have checked the file out with CRLF.
    let saved = std::fs::read_to_string(&file).unwrap_or_default().replace("\r\n", "\n");
    let same_lines = saved.lines().zip(text.lines()).take_while(|(a, b)| a == b).count();
    assert!(
        saved == text,
        "{path} is out of date from line {}:\n  saved: {:?}\n  code:  {:?}\n\
         Run `{SWITCH}=1 cargo test --workspace --bin iacp`, and read the difference.",
        same_lines + 1,
        saved.lines().nth(same_lines).unwrap_or_default(),
        text.lines().nth(same_lines).unwrap_or_default(),
    );
}
