//! `kvtls.dev/history`: the last few versions that a Secret held, in the order in which it first held them.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{source::CertificateUri, weak_map::Interned};

const MAX_ENTRIES: usize = 5;
/// Far above what we write. Anyone who can write a Secret could otherwise fill our cache.
const MAX_BYTES: usize = 8 << 10;

/// The Secrets of one certificate all describe the same versions.
static DESCRIPTIONS: LazyLock<Interned<Description>> = LazyLock::new(Interned::default);

/// As JSON this is the annotation's value, which clusters store: add fields, but never rename one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct History(Box<[Entry]>);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub of: Arc<Description>,
    /// When the Secret first held it. That is unknown for one from before the history began.
    pub since: Option<Timestamp>,
    /// The Secret left it for an earlier one, so no rollback returns to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rolled_back: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Description {
    pub source: String,
    pub version: String,
    /// Release 0.2.0 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starts: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    /// Of the leaf, as is the issuer.
    pub sha256: Option<String>,
    pub issuer: Option<String>,
}

impl Entry {
    pub fn new(of: Description, since: Option<Timestamp>) -> Self {
        Self {
            of: DESCRIPTIONS.intern(of),
            since,
            rolled_back: false,
        }
    }
}

impl History {
    /// A damaged one is empty.
    pub(super) fn read(text: &str) -> Self {
        if text.len() > MAX_BYTES {
            return Self::default();
        }
        let Self(mut entries) = serde_json::from_str(text).unwrap_or_default();
        let has_ids = entries
            .iter()
            .all(|entry| CertificateUri::is_version(&entry.of.version));
        if !has_ids || entries.len() > MAX_ENTRIES {
            return Self::default();
        }
        for entry in &mut entries {
            entry.of = DESCRIPTIONS.intern(entry.of.clone());
        }
        Self(entries)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn find(&self, source: &str, version: &str) -> Option<&Entry> {
        self.position(source, version).map(|at| &self.0[at])
    }

    /// Where a rollback from this version may lead, nearest first.
    pub fn before(&self, source: &str, version: &str) -> Vec<&Entry> {
        let earlier = &self.0[..self.position(source, version).unwrap_or(0)];
        let is_a_way_back = |entry: &&Entry| entry.of.source == source && !entry.rolled_back;
        earlier.iter().rev().filter(is_a_way_back).collect()
    }

    /// Once the Secret holds this version. One that it held before keeps its place and its date.
    pub fn with(&self, entry: Entry) -> Self {
        let mut entries = self.0.to_vec();
        match self.position(&entry.of.source, &entry.of.version) {
            Some(at) => {
                entries[at].rolled_back = false;
                for later in &mut entries[at + 1..] {
                    later.rolled_back |= later.of.source == entry.of.source;
                }
            }
            None => entries.push(entry),
        }
        // The oldest goes, unless a run of rollbacks has left it as the only way back.
        if entries.len() > MAX_ENTRIES {
            let mut older = entries[..MAX_ENTRIES - 1].iter();
            let is_only_way_back = older.clone().skip(1).all(|entry| entry.rolled_back);
            let dropped = older.position(|entry| entry.rolled_back || !is_only_way_back);
            entries.remove(dropped.unwrap_or(0));
        }
        Self(entries.into())
    }

    pub fn with_rolled_back(mut self, source: &str, version: &str) -> Self {
        if let Some(at) = self.position(source, version) {
            self.0[at].rolled_back = true;
        }
        self
    }

    fn position(&self, source: &str, version: &str) -> Option<usize> {
        self.0
            .iter()
            .position(|entry| entry.of.source == source && entry.of.version == version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a version. Capitals are those of another URI.
    fn entry(letter: char) -> Entry {
        let of = Description {
            starts: None,
            source: letter.is_uppercase().to_string(),
            version: letter.to_string().repeat(32),
            expires: None,
            sha256: None,
            issuer: None,
        };
        Entry::new(of, None)
    }

    fn after(served: &str) -> History {
        served.chars().fold(History::default(), |history, letter| {
            history.with(entry(letter))
        })
    }

    fn ways_back(served: &str) -> String {
        let present = entry(served.chars().last().unwrap()).of;
        let history = after(served);
        let before = history.before(&present.source, &present.version);
        before.iter().map(|entry| &entry.of.version[..1]).collect()
    }

    #[test]
    fn a_rollback_never_returns_to_a_version_that_was_rolled_back() {
        for (served, expected) in [
            ("a", ""),
            ("abc", "ba"),
            ("abcb", "a"),
            ("abcba", ""),
            ("abac", "a"),
            ("abcad", "a"),
            ("ababc", "ba"),
            ("aB", ""),
            ("aBc", "a"),
            ("abcdefg", "fedc"),
            ("abacadaeafag", "a"),
        ] {
            assert_eq!(ways_back(served), expected, "{served}");
        }
    }

    #[test]
    fn any_run_of_versions_gives_a_history_that_reads_back_and_has_the_present_one() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..300 {
            let length = random.usize(1..20);
            let served: String = (0..length)
                .filter_map(|_| random.choice(*b"abcdefgHI").map(char::from))
                .collect();
            let history = after(&served);
            let present = entry(served.chars().last().unwrap());
            assert_eq!(
                history.find(&present.of.source, &present.of.version),
                Some(&present),
                "{served}"
            );
            assert_eq!(
                History::read(&serde_json::to_string(&history).unwrap()),
                history
            );
        }
    }

    #[test]
    fn a_damaged_history_is_empty() {
        let good = serde_json::to_string(&entry('a')).unwrap();
        for text in [
            String::new(),
            "{}".to_owned(),
            format!("[{good}"),
            format!("[{}]", good.replace("aaaa", "../x")),
            format!("[{}]", [&*good; 6].join(",")),
            format!("[{}]", good.replace("false", &"x".repeat(MAX_BYTES))),
        ] {
            assert_eq!(History::read(&text), History::default());
        }
    }
}
