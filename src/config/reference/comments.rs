//! Finds the doc comments on a section's fields, in whichever crate its struct is.

use std::fs;
use std::path::Path;

use syn::{Attribute, Expr, ExprLit, Item, Lit};

/// Every config struct has it, or a typing mistake in the file would pass.
const MARK: &str = "deny_unknown_fields";

/// The name and the comment of each field, of each struct that may be a section.
#[derive(Default)]
pub struct Sources(Vec<Vec<(String, String)>>);

impl Sources {
    pub fn of_workspace() -> Self {
        let mut sources = Self::default();
        for folder in ["src", "shared", "control", "dataplane"] {
            sources.add_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        }
        sources
    }

    fn add_folder(&mut self, folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                self.add_folder(&path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.add(&fs::read_to_string(&path).unwrap());
            }
        }
    }

    fn add(&mut self, code: &str) {
        if !code.contains(MARK) {
            return;
        }
        for item in syn::parse_file(code).unwrap().items {
            if let Item::Struct(item) = item
                && has_option(&item.attrs, MARK)
            {
                let field =
                    |it: &syn::Field| Some((it.ident.as_ref()?.to_string(), comment(&it.attrs)));
                let keys = item.fields.iter().filter(|it| !has_option(&it.attrs, "skip"));
                self.0.push(keys.filter_map(field).collect());
            }
        }
    }

    /// Of the one struct whose fields are exactly `keys`.
    pub fn comments(&self, section: &str, keys: &[String]) -> Vec<&str> {
        let mut alike = self.0.iter().filter(|it| it.iter().map(|(name, _)| name).eq(keys));
        let (Some(fields), None) = (alike.next(), alike.next()) else {
            panic!("exactly one struct with {MARK} must have the fields of {section}: {keys:?}");
        };
        let bare = Vec::from_iter(fields.iter().filter(|it| it.1.is_empty()).map(|it| &it.0));
        assert!(
            bare.is_empty(),
            "{bare:?} in {section} need a doc comment, which docs/config.md shows"
        );
        fields.iter().map(|(_, comment)| comment.as_str()).collect()
    }
}

/// Such as `skip` in `#[serde(default, skip)]`.
fn has_option(attributes: &[Attribute], option: &str) -> bool {
    let mut lists = attributes.iter().filter_map(|it| it.meta.require_list().ok());
    lists.any(|list| list.tokens.to_string().split(',').any(|it| it.trim() == option))
}

/// As one line.
fn comment(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value().trim().to_owned()),
        _ => None,
    };
    let lines = attributes.iter().filter(|it| it.path().is_ident("doc")).filter_map(line);
    Vec::from_iter(lines.filter(|line| !line.is_empty())).join(" ")
}

#[test]
#[should_panic(expected = "[\"bare\"] in [sample] need a doc comment")]
fn a_key_without_a_description_fails() {
    let mut sources = Sources::default();
    sources.add("#[serde(deny_unknown_fields)] struct Sample {\n/// Told.\ntold: u8, bare: u8 }");
    sources.comments("[sample]", &["told".into(), "bare".into()]);
}
