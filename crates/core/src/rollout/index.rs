//! Which versions of each certificate our Secrets hold, and why.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Wish,
    departed::{Departed, Departure},
};
use crate::{
    key::Key,
    resources::{Secret, Versions},
    source::CertificateUri,
};

/// Anyone who can write a Secret can add to the index, so a lookup returns only so much.
const MAX_GROUPS: usize = 5;
/// Enough that a few Secrets whose owners have gone hide no other.
const MAX_EXAMPLES: usize = 64;

/// Our Secrets. Here and in all of this module, a certificate is named as `vault/name`.
pub trait ManagedSecrets {
    fn search<R>(&self, question: impl FnOnce(&SecretIndex) -> R) -> R;

    fn stored(&self, key: &Key) -> Option<Arc<Secret>>;

    /// Whether its owner still takes this certificate, perhaps under a new name. An object that the access policy
    /// refuses does not, nor one that has opted out. It costs a plan, so ask this last.
    fn is_in_use(&self, secret: &Secret, certificate: &str) -> bool;

    fn get(&self, key: &Key, certificate: &str) -> Option<Arc<Secret>> {
        self.stored(key)
            .filter(|secret| self.is_in_use(secret, certificate))
    }
}

#[derive(Default)]
pub struct SecretIndex {
    by_certificate: HashMap<Box<str>, ByVersion>,
    pub(super) departed: Departed,
}

type ByVersion = BTreeMap<Marked, BTreeSet<Key>>;
/// The id of a version, and why it is held.
type Marked = (Box<str>, Mark);

/// Why a Secret holds its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Plain,
    Approved,
    Pinned,
    /// It was made after the cluster was pinned.
    PinnedFromTheRecord,
    /// A safe cut-over keeps hosts from moving to it, so it says nothing of what clients accept.
    Unproven,
}

/// Secrets that hold one version for one reason, either in the asker's namespace or outside it.
pub(super) struct Group {
    pub version: String,
    pub mark: Mark,
    pub is_in_namespace: bool,
    examples: Vec<Key>,
}

/// One Secret that stands for such a group.
pub struct Served {
    pub version: String,
    pub mark: Mark,
    pub is_in_namespace: bool,
    pub secret: Arc<Secret>,
}

impl Mark {
    fn of(versions: &Versions) -> Self {
        match &versions.pin {
            Some(_)
                if versions
                    .pinned_by()
                    .is_some_and(|command| command.inherited) =>
            {
                Self::PinnedFromTheRecord
            }
            Some(_) => Self::Pinned,
            None if versions.approval == versions.present => Self::Approved,
            None if versions.held == versions.present => Self::Unproven,
            None => Self::Plain,
        }
    }

    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned | Self::PinnedFromTheRecord)
    }
}

impl SecretIndex {
    pub fn update(
        &mut self,
        key: &Key,
        old: Option<&Versions>,
        new: Option<&Versions>,
        now: Timestamp,
    ) {
        let index = &mut self.by_certificate;
        if let Some((certificate, place)) = old.and_then(place_of)
            && let Some(versions) = index.get_mut(&certificate)
            && let Some(secrets) = versions.get_mut(&place)
        {
            secrets.remove(key);
            if secrets.is_empty() {
                versions.remove(&place);
            }
            if versions.is_empty() {
                index.remove(&certificate);
            }
            if let (Some(wish), None) = (old.and_then(Wish::of), new) {
                self.departed.note(Departure {
                    secret: key.clone(),
                    certificate: certificate.into(),
                    wish,
                    at: now,
                });
            }
        }
        if let Some((certificate, place)) = new.and_then(place_of) {
            index
                .entry(certificate)
                .or_default()
                .entry(place)
                .or_default()
                .insert(key.clone());
        }
    }

    /// Whether the cluster's pin seems to have been left behind: only Secrets that were made later follow it, and no
    /// fewer rotate.
    pub fn is_pin_forgotten(&self, certificate: &str) -> bool {
        let count = |is_it: fn(Mark) -> bool| -> usize {
            self.places(certificate)
                .filter(|((_, mark), _)| is_it(*mark))
                .map(|(_, secrets)| secrets.len())
                .sum()
        };
        count(|mark| mark == Mark::Pinned) == 0
            && count(|mark| mark == Mark::PinnedFromTheRecord) <= count(|mark| !mark.is_pinned())
    }

    pub(super) fn has(&self, certificate: &str) -> bool {
        self.by_certificate.contains_key(certificate)
    }

    pub(super) fn is_served(&self, certificate: &str, version: &str) -> bool {
        self.places(certificate)
            .any(|((served, _), _)| &**served == version)
    }

    /// Whether every Secret simply has this version, as is nearly always so.
    pub(super) fn is_all_on(&self, certificate: &str, newest: &str) -> bool {
        self.places(certificate)
            .all(|((version, mark), _)| &**version == newest && *mark == Mark::Plain)
    }

    /// Some of the Secrets that serve another version than `newest`.
    pub(super) fn behind(&self, certificate: &str, newest: Option<&str>) -> Vec<Key> {
        let behind = self
            .places(certificate)
            .filter(|((version, mark), _)| Some(&**version) != newest && *mark != Mark::Unproven);
        largest_first(behind)
            .into_iter()
            .take(MAX_GROUPS)
            .flat_map(|(_, secrets)| secrets.iter().take(MAX_EXAMPLES).cloned())
            .collect()
    }

    /// The Secrets other than `asker`. Those of its namespace come first. A pin counts for nothing outside its own.
    fn groups(&self, certificate: &str, asker: &Key) -> Vec<Group> {
        let is_near = |key: &&Key| key.namespace() == asker.namespace();
        // Keys sort by namespace, and `0` is the character after the slash that ends one.
        let first = asker.sibling("");
        let past = Key::new("", &format!("{}0", asker.namespace()));
        let mut near = Vec::new();
        let mut far = Vec::new();
        for ((version, mark), secrets) in largest_first(
            self.places(certificate)
                .filter(|((_, mark), _)| *mark != Mark::Unproven),
        ) {
            let group = |is_in_namespace, examples: Vec<Key>| {
                (!examples.is_empty()).then(|| Group {
                    version: version.to_string(),
                    mark: *mark,
                    is_in_namespace,
                    examples,
                })
            };
            let inside = secrets
                .range(&first..)
                .take_while(is_near)
                .filter(|key| *key != asker);
            near.extend(group(true, inside.take(MAX_EXAMPLES).cloned().collect()));
            if !mark.is_pinned() {
                let outside = secrets.range(..&first).chain(secrets.range(&past..));
                far.extend(group(false, outside.take(MAX_EXAMPLES).cloned().collect()));
            }
        }
        near.truncate(MAX_GROUPS);
        far.truncate(MAX_GROUPS);
        near.into_iter().chain(far).collect()
    }

    fn places(&self, certificate: &str) -> impl Iterator<Item = Place<'_>> {
        self.by_certificate.get(certificate).into_iter().flatten()
    }
}

impl Served {
    /// One for each version that Secrets other than `asker` hold, and each reason.
    pub fn beside(asker: &Key, certificate: &str, secrets: &impl ManagedSecrets) -> Vec<Self> {
        let groups = secrets.search(|index| index.groups(certificate, asker));
        let served = |Group {
                          version,
                          mark,
                          is_in_namespace,
                          examples,
                      }| {
            let secret = examples
                .iter()
                .find_map(|key| secrets.get(key, certificate))?;
            Some(Self {
                version,
                mark,
                is_in_namespace,
                secret,
            })
        };
        groups.into_iter().filter_map(served).collect()
    }
}

type Place<'a> = (&'a Marked, &'a BTreeSet<Key>);

fn largest_first<'a>(places: impl Iterator<Item = Place<'a>>) -> Vec<Place<'a>> {
    let mut places: Vec<_> = places.collect();
    places.sort_by_key(|(_, secrets)| Reverse(secrets.len()));
    places
}

/// A URI with a version leaves nothing to choose, so its Secrets have no place.
fn place_of(versions: &Versions) -> Option<(Box<str>, Marked)> {
    let uri = CertificateUri::recorded(versions.source.as_ref()?)
        .filter(|uri| uri.version().is_none())?;
    Some((
        uri.short().into(),
        (versions.present.clone()?, Mark::of(versions)),
    ))
}
