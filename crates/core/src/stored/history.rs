//! `kvtls.dev/history`: the last few versions that a Secret held, oldest first.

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
    /// A person took the Secret from it to an earlier one. It stays out until someone names it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rolled_back: bool,
    /// It was disabled, or no host could move to it. No rollback leads to it, but a rotation may.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Description {
    pub source: String,
    pub version: String,
    /// By the vault's clock. Formats 1 to 3 did not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<Timestamp>,
    /// Format 2 did not have it.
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
            skipped: false,
        }
    }

    fn is_a_way_back(&self) -> bool {
        !self.rolled_back && !self.skipped
    }

    /// A tie counts as earlier, since it is the newest version that a Secret usually comes from.
    fn is_no_later_than(&self, other: &Self) -> bool {
        let (this, other) = (&self.of, &other.of);
        this.source == other.source
            && match this.created.zip(other.created) {
                Some((this, other)) => this <= other,
                None => other.starts.is_none() || this.starts <= other.starts,
            }
    }
}

/// How a Secret comes to a version.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    AtTheNewest,
    ByAPin,
    ByRotation,
}

impl History {
    /// A damaged one is empty.
    pub(crate) fn read(text: &str) -> Self {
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
        let is_a_way_back = |entry: &&Entry| entry.of.source == source && entry.is_a_way_back();
        earlier.iter().rev().filter(is_a_way_back).collect()
    }

    pub fn has_rolled_back(&self, source: &str, version: &str) -> bool {
        self.find(source, version)
            .is_some_and(|entry| entry.rolled_back)
    }

    /// Once the Secret holds this version. One that it held before keeps its place and its date.
    pub fn with(&self, entry: Entry, arrival: Arrival) -> Self {
        let mut entries = self.0.to_vec();
        let source = &entry.of.source;
        let at = self.position(source, &entry.of.version).unwrap_or_else(|| {
            let is_later =
                |other: &Entry| arrival != Arrival::AtTheNewest && entry.is_no_later_than(other);
            let at = entries.iter().position(is_later).unwrap_or(entries.len());
            entries.insert(at, entry.clone());
            at
        });
        (entries[at].rolled_back, entries[at].skipped) = (false, false);
        for later in &mut entries[at + 1..] {
            if later.of.source == *source && later.is_a_way_back() {
                later.rolled_back = arrival == Arrival::ByAPin;
                later.skipped = !later.rolled_back;
            }
        }
        // The oldest goes, unless it is the present one, or a run of rollbacks has left it as the only way back.
        while entries.len() > MAX_ENTRIES {
            let is_needed = |entry: &Entry| entry.is_a_way_back();
            let is_only_way_back = !entries[1..MAX_ENTRIES - 1].iter().any(is_needed);
            let is_spared = |other: &Entry| {
                other.of.version == entry.of.version || is_only_way_back && is_needed(other)
            };
            let dropped = entries.iter().position(|other| !is_spared(other));
            entries.remove(dropped.unwrap_or(0));
        }
        Self(entries.into())
    }

    pub fn with_skipped(mut self, source: &str, version: &str) -> Self {
        if let Some(at) = self.position(source, version) {
            self.0[at].skipped = true;
        }
        self
    }

    /// With the versions that another Secret was rolled back from.
    pub fn with_the_rollbacks_of(&self, other: &Self) -> Self {
        let is_news = |entry: &&Entry| {
            entry.rolled_back && self.find(&entry.of.source, &entry.of.version).is_none()
        };
        let entries = self.0.iter().chain(other.0.iter().filter(is_news));
        Self(entries.cloned().collect())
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
            created: None,
            starts: None,
            source: letter.is_uppercase().to_string(),
            version: letter.to_ascii_lowercase().to_string().repeat(32),
            expires: None,
            sha256: None,
            issuer: None,
        };
        Entry::new(of, None)
    }

    fn after(served: &str) -> History {
        served.chars().fold(History::default(), |history, letter| {
            history.with(entry(letter), Arrival::AtTheNewest)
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
