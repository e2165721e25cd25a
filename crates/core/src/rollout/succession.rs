//! The versions of one certificate that the operator has read as the newest, and which was the last good one.
//!
//! A version becomes the last good one once every Secret has it, or a person has asked for it with `-A`. Secrets decide
//! how long an entry lasts. They put no version into it, except as a seed.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{LastGood, ManagedSecrets};
use crate::{key::Key, source::CertificateUri};

const MAX_VERSIONS: usize = 6;
const MAX_HOLDERS: usize = 8;
/// How long a hold outlasts the last Secret that it was for.
const LINGERS_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

/// As JSON this is a value in the rollout record, which clusters store: add fields, but never rename one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Succession {
    /// Oldest first.
    versions: Vec<Box<str>>,
    /// A position in `versions`.
    last_good: usize,
    #[serde(default)]
    basis: Basis,
    /// The vault refuses its newest version as disabled, or gives one that is of no use.
    #[serde(default)]
    newest_is_unusable: bool,
    /// Some of the Secrets that stay behind. One that has gone may come back, as in a restore.
    holders: BTreeSet<Key>,
    /// Those after the last good one that every Secret had, but for holders that had gone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    taken: BTreeSet<Box<str>>,
    /// Since when none of the holders has existed.
    #[serde(skip_serializing_if = "Option::is_none")]
    gone_since: Option<Timestamp>,
}

/// How we know the last good version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Basis {
    /// We don't: it is only the first that was read after a start.
    #[default]
    FirstRead,
    /// A Secret holds it, and the vault agrees. This is when its validity began.
    Seed(Timestamp),
    Seen,
}

impl Succession {
    pub(super) fn is_well_formed(&self) -> bool {
        let are_ids = self
            .versions
            .iter()
            .all(|id| CertificateUri::is_version(id));
        are_ids
            && self.last_good < self.versions.len()
            && self.versions.len() <= MAX_VERSIONS
            && self.holders.len() <= MAX_HOLDERS
    }

    /// The newest version is the last good one, so there is nothing to keep track of.
    pub(super) fn is_settled(&self) -> bool {
        self.last_good + 1 >= self.versions.len() && !self.newest_is_unusable
    }

    pub(super) fn is_worth_recording(&self) -> bool {
        !self.holders.is_empty() && !self.versions.is_empty()
    }

    pub(super) fn needs_other_secrets(&self) -> bool {
        self.basis != Basis::Seen || !self.is_settled()
    }

    pub(super) fn has_room_for(&self, holder: &Key) -> bool {
        !self.holders.contains(holder)
            && (self.holders.len() < MAX_HOLDERS || self.gone_since.is_some())
    }

    pub(super) fn namespaces(&self) -> BTreeSet<&str> {
        self.holders.iter().map(Key::namespace).collect()
    }

    /// For a Secret whose own read gave `newest`, which may be some minutes behind another identity's.
    pub(super) fn last_good(&self, newest: Option<&str>) -> Option<LastGood> {
        let end = newest
            .and_then(|newest| self.position(newest))
            .unwrap_or(self.versions.len());
        let (until_last_good, later) = self.versions[..end].split_at_checked(self.last_good + 1)?;
        let taken = later.iter().filter(|id| self.taken.contains(*id));
        Some(LastGood {
            candidates: until_last_good
                .iter()
                .rev()
                .chain(taken)
                .map(ToString::to_string)
                .collect(),
            later: later.iter().map(ToString::to_string).collect(),
            is_seeded: matches!(self.basis, Basis::Seed(_)),
        })
    }

    pub(super) fn note_read(&mut self, newest: Option<&str>, is_unusable: bool) {
        self.newest_is_unusable = is_unusable;
        if let Some(newest) = newest.filter(|newest| self.position(newest).is_none()) {
            self.make_room();
            self.versions.push(newest.into());
        }
    }

    /// Takes a Secret's version for the one before, where our own reads have none. Of several, the latest wins, so that
    /// no namespace can drag the others back to an old one.
    pub(super) fn seed(&mut self, version: &str, valid_from: Timestamp) {
        if self.position(version).is_some() {
            return;
        }
        match self.basis {
            Basis::Seed(other) if other < valid_from => self.versions[0] = version.into(),
            Basis::FirstRead => self.put_first(version),
            Basis::Seen if self.newest_is_unusable && self.last_good == 0 => {
                self.put_first(version)
            }
            Basis::Seed(_) | Basis::Seen => return,
        }
        self.basis = Basis::Seed(valid_from);
    }

    /// Every Secret holds the pinned version, and is to be compared with that once the pin ends.
    pub(super) fn note_pin(&mut self, version: &str) {
        let newest = self
            .versions
            .last()
            .filter(|newest| &***newest != version)
            .cloned();
        let good_before = self.position(version).unwrap_or(0).min(self.last_good + 1);
        self.versions.truncate(good_before.min(MAX_VERSIONS - 2));
        self.last_good = self.versions.len();
        self.versions.push(version.into());
        self.versions.extend(newest);
        self.basis = Basis::Seen;
    }

    pub(super) fn note_approval(&mut self, version: &str) {
        if let Some(position) = self
            .position(version)
            .filter(|position| *position >= self.last_good)
        {
            self.accept(position);
        }
    }

    /// Looks at what the Secrets hold now. Returns whether any is behind.
    pub(super) fn review(
        &mut self,
        certificate: &str,
        secrets: &impl ManagedSecrets,
        cluster_pin: Option<&str>,
        now: Timestamp,
    ) -> bool {
        let newest = self
            .versions
            .last()
            .filter(|_| !self.newest_is_unusable)
            .cloned();
        let newest = newest.as_deref();
        let mut gone = BTreeSet::new();
        let mut present = BTreeSet::new();
        for holder in std::mem::take(&mut self.holders) {
            match secrets.get(&holder, certificate) {
                None => _ = gone.insert(holder),
                Some(secret)
                    if newest.is_none() || secret.versions.present.as_deref() != newest =>
                {
                    _ = present.insert(holder)
                }
                Some(_) => {}
            }
        }
        let mut is_any_behind = !present.is_empty();
        for key in secrets.search(|index| index.behind(certificate, newest)) {
            let Some(secret) = secrets.stored(&key) else {
                continue;
            };
            // Any other is about to move. The cluster's pin needs no entry of ours beside it.
            let stays =
                newest.is_none() || secret.versions.held.is_some() || secret.versions.pin.is_some();
            let follows_the_cluster =
                secret.versions.holds_its_pin() && secret.versions.pin.as_deref() == cluster_pin;
            let is_a_holder = stays && !follows_the_cluster && present.len() < MAX_HOLDERS;
            if (is_a_holder || !is_any_behind) && secrets.is_in_use(&secret, certificate) {
                is_any_behind = true;
                present.extend(is_a_holder.then_some(key));
            }
        }

        self.gone_since =
            (present.is_empty() && !gone.is_empty()).then(|| self.gone_since.unwrap_or(now));
        if self
            .gone_since
            .is_some_and(|since| now.duration_since(since) > LINGERS_FOR)
        {
            gone.clear();
        }
        self.holders = present.into_iter().chain(gone).take(MAX_HOLDERS).collect();
        if let Some(newest) = newest.filter(|_| !is_any_behind && cluster_pin.is_none()) {
            if self.holders.is_empty() {
                self.accept(self.versions.len() - 1);
            } else if secrets.search(|index| index.is_served(certificate, newest)) {
                self.taken.insert(newest.into());
            }
        }
        let later = &self.versions[(self.last_good + 1).min(self.versions.len())..];
        self.taken.retain(|id| later.contains(id));
        if self.is_settled() {
            self.holders.clear();
        }
        is_any_behind
    }

    /// Those in between never were good, so they are no way back.
    fn accept(&mut self, position: usize) {
        if position > self.last_good {
            self.versions.drain(self.last_good + 1..position);
            self.last_good += 1;
        }
        self.basis = Basis::Seen;
    }

    fn position(&self, version: &str) -> Option<usize> {
        self.versions.iter().position(|known| &**known == version)
    }

    fn put_first(&mut self, version: &str) {
        self.make_room();
        self.versions.insert(0, version.into());
    }

    /// The oldest goes, unless that is the last good one.
    fn make_room(&mut self) {
        if self.versions.len() == MAX_VERSIONS {
            self.versions.remove(usize::from(self.last_good == 0));
            self.last_good = self.last_good.saturating_sub(1);
        }
    }
}
