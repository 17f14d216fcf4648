//! Links between the project's own files.

use std::collections::BTreeSet;

use pulldown_cmark::{Event, Tag};

use super::assert_none;
use super::page::{Page, text_until};

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut faults = Vec::new();
    for page in Page::all() {
        for (link, line) in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let path = match file {
                "" => page.path.clone(),
                _ => page.path.parent().unwrap().join(file),
            };
            if !path.exists() || !(anchor.is_empty() || anchors(&Page::read(path)).contains(anchor))
            {
                faults.push(format!("{}:{line}: {link} leads nowhere", page.name));
            }
        }
    }
    assert_none(faults);
}

#[test]
fn the_readme_links_to_every_page_of_the_docs() {
    let pages = Page::all();
    let readme = pages.iter().find(|page| page.name == "README.md").unwrap();
    let linked = BTreeSet::from_iter(links(readme).into_iter().map(|(link, _)| link));
    let names = pages.into_iter().map(|page| page.name);
    assert_none(names.filter(|name| name.starts_with("docs/") && !linked.contains(name)).collect());
}

/// With their line numbers.
fn links(page: &Page) -> Vec<(String, usize)> {
    let links = page.events().filter_map(|(event, line)| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some((dest_url.into_string(), line))
        }
        _ => None,
    });
    links.filter(|(link, _)| !link.contains("://")).collect()
}

/// As GitHub makes them of the headings.
fn anchors(page: &Page) -> BTreeSet<String> {
    let (mut anchors, mut events) = (BTreeSet::new(), page.events());
    while let Some((event, _)) = events.next() {
        let Event::Start(heading @ Tag::Heading { .. }) = event else { continue };
        let mut slug = text_until(heading.to_end(), &mut events).to_lowercase().replace(' ', "-");
        slug.retain(|it| it.is_alphanumeric() || "-_".contains(it));
        let mut candidates = [slug.clone()].into_iter().chain((1..).map(|n| format!("{slug}-{n}")));
        let free = candidates.find(|anchor| !anchors.contains(anchor));
        anchors.extend(free);
    }
    anchors
}
