//! Each row of the page names the tests that try its limit, or says that none does.

use std::fs;
use std::path::Path;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The cells of each row of each table, without the headings.
pub fn rows(markdown: &str) -> Vec<Vec<&str>> {
    let lines = Vec::from_iter(markdown.lines());
    let is_rule = |at: usize| lines.get(at).is_some_and(|line| line.starts_with("|--"));
    (lines.iter().enumerate())
        .filter(|&(at, line)| line.starts_with('|') && !is_rule(at) && !is_rule(at + 1))
        .map(|(_, line)| line.trim_matches('|').split('|').map(str::trim).collect())
        .collect()
}

/// The page before its ranges of config keys, and those.
pub fn halves() -> (String, String) {
    let page = fs::read_to_string(root().join("docs/limits.md")).unwrap();
    let (limits, ranges) = page.split_once("## Ranges of config keys").unwrap();
    (limits.into(), ranges.into())
}

fn gather_sources(path: &Path, sources: &mut String) {
    if path.is_dir() && !path.ends_with("target") {
        path.read_dir().unwrap().for_each(|it| gather_sources(&it.unwrap().path(), sources));
    } else if path.extension().is_some_and(|it| it == "rs" || it == "py") {
        *sources += &fs::read_to_string(path).unwrap();
    }
}

#[test]
fn each_limit_names_tests_that_exist_or_is_marked_as_untried() {
    let (mut sources, (page, _)) = (String::new(), halves());
    for folder in ["control", "dataplane", "deploy", "shared", "src", "tests"] {
        gather_sources(&root().join(folder), &mut sources);
    }
    let words = sources.lines().map(|line| line.trim_start().split([' ', '(']));
    let functions = std::collections::HashSet::<_>::from_iter(
        words.filter_map(|mut it| matches!(it.next(), Some("fn" | "def")).then(|| it.next())?),
    );
    let rows = rows(&page);
    assert!(rows.len() > 100);
    for row in rows {
        let comment = row.last().unwrap().split_once("<!--").map_or("", |(_, comment)| comment);
        let tests = Vec::from_iter(comment.trim_end_matches("-->").split_whitespace());
        assert_eq!(tests.is_empty(), row[0].ends_with('†'), "{row:?}");
        for test in tests {
            assert!(functions.contains(test), "docs/limits.md names {test}, which is gone");
        }
    }
}
