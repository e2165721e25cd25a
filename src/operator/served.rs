//! Which versions of each certificate our Secrets hold, so that a new Secret can start from one of them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kvtls_core::{decide::Mark, key::Key, resources::Secret, source::CertificateUri};

/// Anyone who can write a Secret can add to the index, so a lookup returns only so much.
const MAX_VERSIONS: usize = 5;
const MAX_EXAMPLES: usize = 8;

/// The id of a version, and why it is held.
type Marked = (Box<str>, Mark);
type ByVersion = BTreeMap<Marked, BTreeSet<Key>>;

/// By source.
#[derive(Default)]
pub(super) struct ServedVersions(HashMap<Arc<String>, ByVersion>);

/// Secrets that hold one version for one reason, either in the asker's namespace or outside it.
pub(super) struct Group {
    pub version: String,
    pub mark: Mark,
    pub is_in_namespace: bool,
    pub examples: Vec<Key>,
}

impl ServedVersions {
    pub(super) fn update(&mut self, key: &Key, old: Option<&Secret>, new: Option<&Secret>) {
        let index = &mut self.0;
        if let Some((source, version)) = old.and_then(place_of)
            && let Some(versions) = index.get_mut(&source)
            && let Some(secrets) = versions.get_mut(&version)
        {
            secrets.remove(key);
            if secrets.is_empty() {
                versions.remove(&version);
            }
            if versions.is_empty() {
                index.remove(&source);
            }
        }
        if let Some((source, version)) = new.and_then(place_of) {
            index
                .entry(source)
                .or_default()
                .entry(version)
                .or_default()
                .insert(key.clone());
        }
    }

    /// The Secrets other than `asker`. Those of its namespace come first, and then the versions that most hold.
    pub(super) fn groups(&self, uri: &CertificateUri, asker: &Key) -> Vec<Group> {
        let mut versions: Vec<_> = self.0.get(&uri.to_string()).into_iter().flatten().collect();
        versions.sort_by_key(|(_, secrets)| Reverse(secrets.len()));
        let is_near = |key: &&Key| key.namespace() == asker.namespace();
        // Keys sort by namespace, and `0` is the character after the slash that ends one.
        let (first, past) = (
            asker.sibling(""),
            Key::new("", &format!("{}0", asker.namespace())),
        );
        let mut near = Vec::new();
        let mut far = Vec::new();
        for ((version, mark), secrets) in versions {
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
            if *mark != Mark::Pinned {
                let outside = secrets.range(..&first).chain(secrets.range(&past..));
                far.extend(group(false, outside.take(MAX_EXAMPLES).cloned().collect()));
            }
        }
        near.into_iter()
            .take(MAX_VERSIONS)
            .chain(far.into_iter().take(MAX_VERSIONS))
            .collect()
    }
}

fn place_of(secret: &Secret) -> Option<(Arc<String>, Marked)> {
    let versions = &secret.versions;
    let mark = if versions.holds_its_pin() {
        Mark::Pinned
    } else if versions.approval == versions.present {
        Mark::Approved
    } else {
        Mark::Plain
    };
    Some((versions.source.clone()?, (versions.present.clone()?, mark)))
}
