//! A cache of one type that the managed objects depend on, in compact form.
//!
//! A watch lags our own writes. They are therefore written through, or the next reconcile would make them again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kvtls_core::{
    key::Key,
    resources::{ApiType, Guarded, ObjectId},
};
use parking_lot::Mutex;

use super::{queue::Priority, watch::Update};

pub(super) struct Store<T> {
    pub api_type: ApiType,
    owner_of: fn(&T) -> Option<&ObjectId>,
    index: Option<Index<T>>,
    state: Mutex<State<T>>,
}

/// Is told of each item before and after a change, our own writes included.
type Index<T> = Box<dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync>;

struct State<T> {
    items: BTreeMap<Key, (u64, Arc<T>)>,
    by_owner: BTreeSet<(ObjectId, Key)>,
    /// The last revision that the watch of each namespace has delivered. A missing one is not being served.
    positions: HashMap<String, u64>,
    /// The namespaces whose watch has broken, and has yet to list again.
    out_of_step: HashSet<String>,
    listings: u64,
}

/// An item before and after an update that changed it.
pub(super) struct Change<T> {
    pub key: Key,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
    /// Those of both.
    pub owners: Vec<ObjectId>,
    pub priority: Priority,
}

/// Taken before a write, to tell whether a relist has overtaken it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Listing(u64);

impl<T> Store<T> {
    pub(super) fn new(api_type: ApiType, owner_of: fn(&T) -> Option<&ObjectId>) -> Self {
        let state = State {
            items: BTreeMap::new(),
            by_owner: BTreeSet::new(),
            positions: HashMap::new(),
            out_of_step: HashSet::new(),
            listings: 0,
        };
        Self {
            api_type,
            owner_of,
            index: None,
            state: Mutex::new(state),
        }
    }

    pub(super) fn with_index(
        self,
        index: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            index: Some(Box::new(index)),
            ..self
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.state
            .lock()
            .items
            .get(key)
            .map(|(_, item)| item.clone())
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.state
            .lock()
            .items
            .values()
            .map(|(_, item)| item.clone())
            .collect()
    }

    /// An empty namespace means all of them.
    pub(super) fn keys_in(&self, namespace: &str) -> HashSet<Key> {
        let state = self.state.lock();
        state
            .items
            .keys()
            .filter(|key| namespace.is_empty() || key.namespace() == namespace)
            .cloned()
            .collect()
    }

    pub(super) fn owned_by(&self, owner: &ObjectId) -> Vec<(Key, Arc<T>)> {
        let state = self.state.lock();
        let from_first = state.by_owner.range((owner.clone(), Key::new("", ""))..);
        let keys = from_first
            .take_while(|(other, _)| other == owner)
            .map(|(_, key)| key);
        keys.filter_map(|key| Some((key.clone(), state.items.get(key)?.1.clone())))
            .collect()
    }

    pub(super) fn is_served_in(&self, namespace: &str) -> bool {
        self.state.lock().position(namespace).is_some()
    }

    pub(super) fn set_out_of_step(&self, namespace: &str) {
        self.state.lock().out_of_step.insert(namespace.to_owned());
    }

    pub(super) fn is_in_step(&self, namespace: &str) -> bool {
        self.state.lock().is_in_step(namespace)
    }

    /// A list has ended, or found that the type does not exist. Returns whether it was served before.
    pub(super) fn set_served(&self, namespace: &str, is_served: bool) -> bool {
        let mut state = self.state.lock();
        state.listings += 1;
        state.out_of_step.remove(namespace);
        let before = if is_served {
            state.positions.insert(namespace.to_owned(), 0)
        } else {
            state.positions.remove(namespace)
        };
        before.is_some()
    }

    pub(super) fn apply(&self, update: Update<T>) -> Option<Change<T>> {
        let mut state = self.state.lock();
        let known = state.items.get(&update.key).map(|(revision, _)| *revision);
        // A list is always believed, because revisions start again when etcd is restored.
        let is_old = match update.is_listed {
            true => known == Some(update.revision),
            false => known >= Some(update.revision),
        };
        if !update.is_listed
            && let Some(position) = state.position(update.key.namespace())
        {
            *position = update.revision;
        }
        if is_old {
            return None;
        }
        let Update {
            key,
            revision,
            value: new,
            is_listed,
        } = update;
        let old = self.set(&mut state, &key, new.clone().map(|item| (revision, item)));
        let owners = old
            .iter()
            .chain(&new)
            .filter_map(|item| (self.owner_of)(item).cloned())
            .collect();
        Some(Change {
            key,
            old,
            new,
            owners,
            priority: if is_listed {
                Priority::Bulk
            } else {
                Priority::Urgent
            },
        })
    }

    pub(super) fn listing(&self) -> Listing {
        Listing(self.state.lock().listings)
    }

    /// Records what we wrote, unless the watch is already past it and so knows better.
    pub(super) fn write_through(&self, listing: Listing, written: &Guarded<T>) {
        let mut state = self.state.lock();
        let key = written.key();
        let is_ahead = state
            .position(key.namespace())
            .is_some_and(|position| *position < written.revision());
        // A relist notices only the loss of what it began with. Reconciles ask the API server until it ends.
        let would_be_missed = !state.is_in_step(key.namespace()) && !state.items.contains_key(&key);
        if is_ahead && !would_be_missed && listing == Listing(state.listings) {
            self.set(
                &mut state,
                &key,
                written.value.clone().map(|item| (written.revision(), item)),
            );
        }
    }

    /// Records our deletion of this revision.
    pub(super) fn delete_through(&self, key: &Key, revision: u64) {
        let mut state = self.state.lock();
        if state
            .items
            .get(key)
            .is_some_and(|(known, _)| *known == revision)
        {
            self.set(&mut state, key, None);
        }
    }

    /// Returns what was there.
    fn set(&self, state: &mut State<T>, key: &Key, new: Option<(u64, Arc<T>)>) -> Option<Arc<T>> {
        let old = state.items.remove(key).map(|(_, item)| item);
        if let Some(index) = &self.index {
            index(key, old.as_deref(), new.as_ref().map(|(_, item)| &**item));
        }
        if let Some(owner) = old.as_deref().and_then(self.owner_of) {
            state.by_owner.remove(&(owner.clone(), key.clone()));
        }
        if let Some((revision, item)) = new {
            state
                .by_owner
                .extend((self.owner_of)(&item).map(|owner| (owner.clone(), key.clone())));
            state.items.insert(key.clone(), (revision, item));
        }
        old
    }
}

impl<T> State<T> {
    fn is_in_step(&self, namespace: &str) -> bool {
        !self.out_of_step.contains("") && !self.out_of_step.contains(namespace)
    }

    fn position(&mut self, namespace: &str) -> Option<&mut u64> {
        let watched = if self.positions.contains_key("") {
            ""
        } else {
            namespace
        };
        self.positions.get_mut(watched)
    }
}

#[cfg(test)]
mod tests {
    use kvtls_core::resources::Untyped;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_and_its_echo_may_arrive_in_either_order() {
        let at = |revision: u64| -> Guarded<Untyped> {
            let metadata = json!({"namespace": "shop", "name": "web", "resourceVersion": revision.to_string()});
            serde_json::from_value(json!({"metadata": metadata})).unwrap()
        };
        let store = Store::new(ApiType::Secret, |_| None);
        let key = Key::new("shop", "web");
        let see = |revision, exists: bool, is_listed| {
            store.apply(Update {
                key: key.clone(),
                revision,
                value: if exists { at(revision).value } else { None },
                is_listed,
            });
            store.get(&key).map(|item| item.metadata.revision())
        };
        store.set_served("", true);
        store.write_through(store.listing(), &at(7));
        assert_eq!(
            see(5, true, false),
            Some(7),
            "an older event does not undo our write"
        );
        assert_eq!(see(9, false, false), None);
        store.write_through(store.listing(), &at(8));
        assert!(
            store.get(&key).is_none(),
            "a late reply does not undo a deletion"
        );
        assert_eq!(
            [see(10, true, false), see(2, true, true)],
            [Some(10), Some(2)]
        );

        assert_eq!(see(11, false, false), None);
        store.set_out_of_step("");
        store.write_through(store.listing(), &at(12));
        assert!(
            store.get(&key).is_none(),
            "what is made during a relist is left to the list and its watch"
        );
    }
}
