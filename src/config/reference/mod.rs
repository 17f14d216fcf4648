//! Generates `docs/config.md`. Serde says which keys there are, a parsed config what their defaults
//! are, and the doc comments on the fields what they mean. So a new section needs no registering,
//! unless it has required keys.

mod comments;
mod probe;

use std::fmt::Write;

use self::comments::Sources;
use self::probe::Section;
use super::change::is_reloadable;
use crate::generated::assert_generated;

/// A value for each key that has no default. A config must parse before its defaults can be seen.
const REQUIRED: &str = r#"
admission.evm.registry = "eip155:1:0x1111111111111111111111111111111111111111"
admission.evm.rpc_url = "https://chain.example"
envoy = { certificate = "e.pem", key = "e.key" }
federation.gateway_id = "a.example"
federation.peer = [{ gateway_id = "b.example" }]
federation.origin = [{ gateway_id = "c.example", certificate = "c.pem" }]
meshline.context = "neo:860833102:0x5979ba79431672a38a18a32cdc48fd7317818b70"
"#;

const INTRODUCTION: &str = "\
# Config

<!-- Generated from the fields' doc comments by `IACP_REGENERATE=1 cargo test --workspace --bin iacp`. -->

A node reads one TOML file, `iacp run -c FILE`. `--set KEY=VALUE` overrides a dotted key, with a TOML value or a
bare string. `iacp check -c FILE` validates it and prints the core map. An unknown key is an error that gives its
line and the nearest known key. Relative paths start at the file. Durations are written `500ms`, `30s`, `48h`, and
sizes in bytes. The file is UTF-8, with or without a byte-order mark and Windows line ends.

With no file, `iacp run` is one node on loopback with its data in `./data`.

[`iacp reload`](operations.md#reloading-the-config) applies a change to the keys that are marked so. The others need a restart.
";

/// Appends `section`, and then those within it.
fn render(section: &Section, sources: &Sources, page: &mut String) {
    let (comments, mut inner) = (sources.comments(&section.name(), &section.keys), Vec::new());
    page.push_str("\n| Key | Default | Reload | Meaning |\n|---|---|---|---|\n");
    for (key, comment) in section.keys.iter().zip(comments) {
        if let Some(within) = section.within(key) {
            inner.push((within, comment));
            continue;
        }
        let reloads = match &section.path[..] {
            [] => is_reloadable("", key),
            [top] => is_reloadable(top, key),
            [top, second, ..] => is_reloadable(top, second),
        };
        let (default, reload) = (section.default_of(key), if reloads { "yes" } else { "" });
        writeln!(page, "| `{key}` | {default} | {reload} | {} |", comment.replace('|', "\\|"))
            .unwrap();
    }
    for (within, comment) in inner {
        writeln!(page, "\n## `{}`\n\n{comment}", within.name()).unwrap();
        render(&within, sources, page);
    }
}

#[test]
fn the_config_reference_is_up_to_date() {
    let mut page = INTRODUCTION.to_owned();
    render(&Section::top(REQUIRED.parse().unwrap()), &Sources::of_workspace(), &mut page);
    assert_generated("docs/config.md", &page);
}
