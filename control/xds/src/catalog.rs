//! The resources that every Envoy should have now.

use std::collections::BTreeMap;

use crate::messages::Resource;
use crate::resources::{Kind, subject_of};

/// By subject. One that has had no confirmed answer yet has `None`.
#[derive(Default)]
pub struct Catalog(BTreeMap<String, Option<Vec<(Kind, Resource)>>>);

impl Catalog {
    pub fn awaiting(subjects: impl IntoIterator<Item = String>) -> Self {
        Self(subjects.into_iter().map(|subject| (subject, None)).collect())
    }

    /// Says whether that has changed anything.
    pub fn set(&mut self, subject: String, resources: Vec<(Kind, Resource)>) -> bool {
        let held = self.0.entry(subject).or_default();
        let before = held.replace(resources);
        before != *held
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        let all = self.0.values().flatten().flatten();
        all.filter(move |(other, _)| *other == kind).map(|(_, resource)| resource)
    }

    /// Never for want of an answer, so that Envoy keeps what an earlier run has told it.
    pub fn has_dropped(&self, kind: Kind, name: &str) -> bool {
        let is_it = |(other, resource): &(Kind, Resource)| *other == kind && resource.name == name;
        let held = self.0.get(subject_of(name));
        held.is_none_or(|held| held.as_ref().is_some_and(|all| !all.iter().any(is_it)))
    }
}
