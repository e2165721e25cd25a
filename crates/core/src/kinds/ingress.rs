//! The Ingress adapter: a place is a host of the rules, and certificates are named in `spec.tls`.

use std::collections::{BTreeMap, HashMap, HashSet};

use kvtls_x509::Host;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::json;

use super::{ClassRef, Leftover, Patch, Place};
use crate::{
    annotations,
    api::{Metadata, or_default},
};

#[derive(Clone, Debug)]
pub(super) struct Spec {
    /// In rule order, each once.
    hosts: Box<[Host]>,
    /// It routes other hosts too, by a default backend or a rule with no host.
    takes_any_host: bool,
    tls: Box<[Entry]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub(super) hosts: Vec<Host>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) secret_name: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "the spec of an Ingress"
)]
struct SpecJson {
    ingress_class_name: Option<Box<str>>,
    default_backend: Option<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    rules: Vec<Rule>,
    #[serde(deserialize_with = "or_default")]
    tls: Box<[Entry]>,
}

#[derive(Deserialize)]
#[serde(expecting = "a rule with a host")]
struct Rule {
    host: Option<Host>,
}

pub(super) fn read<'de, D: Deserializer<'de>>(
    metadata: &Metadata,
    spec: D,
) -> Result<(ClassRef, Spec), D::Error> {
    let json = SpecJson::deserialize(spec)?;
    let is_solver = metadata.label(annotations::ACME_SOLVER_LABEL).is_some();
    let legacy_class = metadata.annotation(annotations::LEGACY_CLASS);
    let legacy_class = legacy_class
        .map(str::trim)
        .filter(|class| !class.is_empty());
    let class = match json.ingress_class_name.or(legacy_class.map(Box::from)) {
        _ if is_solver => ClassRef::AcmeSolver,
        Some(name) => ClassRef::Named(name),
        None => ClassRef::Default,
    };
    let hosts = json.rules.iter().filter_map(|rule| rule.host.as_ref());
    let hosts = hosts.filter(|host| !host.as_str().is_empty());
    let mut seen = HashSet::new();
    let spec = Spec {
        takes_any_host: json.default_backend.is_some() || hosts.clone().count() < json.rules.len(),
        hosts: hosts.filter(|host| seen.insert(*host)).cloned().collect(),
        // Unlike what serde has grown, a clone has no room to spare.
        tls: json.tls.clone(),
    };
    Ok((class, spec))
}

impl Entry {
    pub(super) fn secret(&self) -> Option<&str> {
        self.secret_name.as_deref()
    }
}

impl Spec {
    pub(super) fn places(&self) -> Vec<Place<'_>> {
        Place::for_hosts(&self.hosts)
    }

    /// An entry with no Secret asks for the proxy's default certificate.
    pub(super) fn places_on_the_default(&self) -> Vec<bool> {
        let entries = self.tls.iter().filter(|entry| entry.secret_name.is_none());
        let entries: Vec<_> = entries.cloned().collect();
        let (names, all_names) = (NamedHosts::of(&entries), NamedHosts::of(&self.tls));
        let is_on_it = |place: &Place| match place.host.and_then(|host| all_names.best_for(host)) {
            Some(name) => names.names.contains(name),
            None => names.has_a_catch_all,
        };
        self.places().iter().map(is_on_it).collect()
    }

    /// In its rules, or in `spec.tls` if that has more. Repeats count, since they cost as much.
    pub(super) fn host_count(&self) -> usize {
        let in_entries = self.tls.iter().map(|entry| entry.hosts.len().max(1)).sum();
        self.hosts.len().max(in_entries)
    }

    pub(super) fn references(&self) -> Vec<Option<&str>> {
        self.tls.iter().map(Entry::secret).collect()
    }

    pub(super) fn hosts_served_from(&self, secret: &str) -> Vec<Host> {
        let entries = self
            .tls
            .iter()
            .filter(|entry| entry.secret() == Some(secret));
        entries.flat_map(|entry| entry.hosts.clone()).collect()
    }

    /// An entry with no hosts serves every host that no other entry names.
    pub(super) fn places_by_secret(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> BTreeMap<&str, Vec<usize>> {
        let names = NamedHosts::of(&self.tls);
        let mut places_by_name = HashMap::<_, Vec<_>>::new();
        for (place, host) in self.hosts.iter().enumerate() {
            let places = places_by_name.entry(names.best_for(host)).or_default();
            places.push(place);
        }
        let mut names_by_secret = BTreeMap::<_, HashSet<_>>::new();
        for entry in &self.tls {
            if let Some(secret) = entry.secret().filter(|secret| is_wanted(secret)) {
                let names = names_by_secret.entry(secret).or_default();
                names.extend(entry.hosts.iter().map(|host| Some(host.as_str())));
                names.extend(entry.hosts.is_empty().then_some(None));
            }
        }
        let with_places = |(secret, names): (_, HashSet<Option<&str>>)| {
            let lists = names.iter().filter_map(|name| places_by_name.get(name));
            let mut places = Vec::from_iter(lists.flatten().copied());
            places.extend(self.hosts.is_empty().then_some(0));
            places.sort_unstable();
            (secret, places)
        };
        names_by_secret.into_iter().map(with_places).collect()
    }

    /// The hosts that an entry names, and those of the rules that a wildcard or an entry with no hosts stands for.
    pub(super) fn secrets_by_host(&self) -> Vec<(&Host, &str)> {
        let mut pairs = Vec::new();
        for entry in &self.tls {
            if let Some(secret) = entry.secret() {
                pairs.extend(entry.hosts.iter().map(|host| (host, secret)));
            }
        }
        let mut hostless = self.tls.iter().filter(|entry| entry.hosts.is_empty());
        let catch_all = hostless.find_map(Entry::secret);
        let named = pairs.iter().map(|(host, secret)| (host.as_str(), *secret));
        let named: HashMap<_, _> = named.collect();
        let is_unnamed = |host: &&Host| !named.contains_key(host.as_str());
        for host in self.hosts.iter().filter(is_unnamed) {
            let secret = host.matching_names().find_map(|name| named.get(&*name));
            pairs.extend(secret.copied().or(catch_all).map(|secret| (host, secret)));
        }
        pairs
    }

    pub(super) fn tls(&self) -> Vec<Entry> {
        self.tls.to_vec()
    }

    pub(super) fn leftovers(&self) -> Vec<Leftover> {
        let routed: HashSet<_> = self.hosts.iter().collect();
        let mut leftovers = Vec::new();
        let mut catch_alls = HashSet::new();
        for entry in &self.tls {
            let Some(secret) = entry.secret() else {
                continue;
            };
            let serves_others = entry.hosts.is_empty() && self.takes_any_host;
            if serves_others && !self.hosts.is_empty() && catch_alls.insert(secret) {
                let secret = secret.to_owned();
                leftovers.push(Leftover::CatchAll { secret });
            }
            let unrouted = entry.hosts.iter().filter(|host| !routed.contains(host));
            leftovers.extend(unrouted.map(|host| Leftover::Host {
                secret: secret.to_owned(),
                host: host.clone(),
            }));
        }
        leftovers
    }

    pub(super) fn pointed_at(&self, secrets: &[Option<&str>], kept: &[Leftover]) -> Vec<Entry> {
        if secrets.iter().all(Option::is_none) {
            return self.tls();
        }
        let mut wanted = Entries::default();
        let mut staying = Vec::new();
        for (place, secret) in self.places().iter().zip(secrets) {
            match secret {
                Some(secret) => wanted.add(Some(secret), place.host),
                None => staying.extend(place.host),
            }
        }
        let kept: HashSet<_> = kept
            .iter()
            .map(|leftover| (Some(leftover.secret()), leftover.host()))
            .collect();
        let staying_names: HashSet<_> = staying
            .iter()
            .flat_map(|host| host.matching_names())
            .collect();
        for entry in &self.tls {
            let secret = entry.secret();
            for name in &entry.hosts {
                if kept.contains(&(secret, Some(name))) || staying_names.contains(name.as_str()) {
                    wanted.add(secret, Some(name));
                }
            }
        }
        // An entry with no hosts serves every host that no other entry names.
        let names = NamedHosts::of(&self.tls);
        let is_needed = staying.iter().any(|host| names.best_for(host).is_none());
        let stays = |entry: &&Entry| {
            entry.hosts.is_empty() && (is_needed || kept.contains(&(entry.secret(), None)))
        };
        wanted.list.extend(self.tls.iter().filter(stays).cloned());
        wanted.list
    }

    pub(super) fn set_tls(&self, wanted: &[Entry]) -> Patch {
        if sorted(wanted) == sorted(&self.tls) {
            return Patch::default();
        }
        set_entries(wanted)
    }
}

pub(super) fn set_entries(entries: &[Entry]) -> Patch {
    let mut patch = Patch::default();
    patch.set(&["spec", "tls"], json!(entries));
    patch
}

/// The hosts that some entries name, to look a host up in without going through them all.
pub(super) struct NamedHosts<'a> {
    names: HashSet<&'a str>,
    pub has_a_catch_all: bool,
}

impl<'a> NamedHosts<'a> {
    pub(super) fn of(entries: &'a [Entry]) -> Self {
        let hosts = entries.iter().flat_map(|entry| &entry.hosts);
        Self {
            names: hosts.map(Host::as_str).collect(),
            has_a_catch_all: entries.iter().any(|entry| entry.hosts.is_empty()),
        }
    }

    /// The host itself, else the wildcard that stands for it.
    pub(super) fn best_for(&self, host: &Host) -> Option<&'a str> {
        let find = |name: &str| self.names.get(name).copied();
        find(host.as_str()).or_else(|| host.matching_names().find_map(|name| find(&name)))
    }
}

/// Hosts with one Secret share one entry.
#[derive(Default)]
struct Entries<'a> {
    list: Vec<Entry>,
    positions: HashMap<Option<&'a str>, usize>,
}

impl<'a> Entries<'a> {
    fn add(&mut self, secret: Option<&'a str>, host: Option<&Host>) {
        let position = *self.positions.entry(secret).or_insert(self.list.len());
        if position == self.list.len() {
            self.list.push(Entry {
                hosts: Vec::new(),
                secret_name: secret.map(Box::from),
            });
        }
        self.list[position].hosts.extend(host.cloned());
    }
}

/// The same sets in another order are no reason to write.
fn sorted(entries: &[Entry]) -> Vec<Entry> {
    let mut entries = entries.to_vec();
    for entry in &mut entries {
        entry.hosts.sort();
        entry.hosts.dedup();
    }
    entries.sort();
    entries
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{api::Kind, kinds::Object};

    /// Points the hosts a.x and b.x at `secrets`, and checks that doing so again changes nothing.
    fn pointed(tls: Value, secrets: [Option<&str>; 2]) -> Value {
        let mut manifest = json!({"spec": {"rules": [{"host": "a.x"}, {}, {"host": "b.x"}, {"host": "a.x"}], "tls": tls}});
        let edit = |manifest: &Value| {
            let object = Object::example(Kind::Ingress, &[], &manifest["spec"]);
            object.set_tls(&object.pointed_at(&secrets, &[]))
        };
        edit(&manifest).apply_to(&mut manifest).unwrap();
        assert!(edit(&manifest).is_empty());
        manifest["spec"]["tls"].take()
    }

    #[test]
    fn a_host_that_stays_keeps_whatever_served_it() {
        let new = json!({"hosts": ["a.x"], "secretName": "new"});
        for (before, kept) in [
            (
                json!({"hosts": ["a.x", "b.x", "gone.x"], "secretName": "old"}),
                json!({"hosts": ["b.x"], "secretName": "old"}),
            ),
            (
                json!({"hosts": ["*.x"], "secretName": "old"}),
                json!({"hosts": ["*.x"], "secretName": "old"}),
            ),
            (json!({"secretName": "old"}), json!({"secretName": "old"})),
            (json!({"hosts": ["b.x"]}), json!({"hosts": ["b.x"]})),
        ] {
            assert_eq!(
                pointed(json!([before]), [Some("new"), None]),
                json!([new, kept])
            );
        }
    }

    #[test]
    fn another_order_is_left_alone() {
        let reversed = json!([{"hosts": ["b.x", "a.x"], "secretName": "new"}]);
        assert_eq!(pointed(reversed.clone(), [Some("new"); 2]), reversed);
    }
}
