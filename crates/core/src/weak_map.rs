//! A map whose values live only while someone else holds them.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::fingerprint::fingerprint;

pub struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    pub fn get_or_insert(&self, key: K, value: Arc<V>) -> Arc<V> {
        let Ok(shared) = self.get_or_make(key, || Ok::<_, Infallible>(value));
        shared
    }

    /// The map is locked while `make` runs.
    pub fn get_or_make<E>(
        &self,
        key: K,
        make: impl FnOnce() -> Result<Arc<V>, E>,
    ) -> Result<Arc<V>, E> {
        let mut map = self.0.lock();
        if let Some(value) = map.get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        // Sweeping only when the map would otherwise grow keeps the cost of an insertion constant.
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
        }
        let value = make()?;
        map.insert(key, Arc::downgrade(&value));
        Ok(value)
    }

    pub fn values(&self) -> Vec<Arc<V>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

/// Values by their fingerprint, so that the map needs no copy of its own.
pub type Interned<T> = WeakMap<u64, T>;

impl<T: Eq + Hash> Interned<T> {
    /// One copy of a value that many hold.
    pub fn intern(&self, value: impl Into<Arc<T>>) -> Arc<T> {
        let value = value.into();
        let shared = self.get_or_insert(fingerprint(&*value), value.clone());
        if shared == value { shared } else { value }
    }
}

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_only_what_is_in_use() {
        let shared = WeakMap::default();
        let get = |key: u32, value: u32| {
            shared
                .get_or_make(key, || Ok::<_, ()>(Arc::new(value)))
                .unwrap()
        };
        let _kept = get(0, 7);
        (1..10_000).for_each(|key| drop(get(key, 0)));
        assert_eq!((*get(0, 8), *get(1, 8)), (7, 8));
        assert!(shared.0.lock().len() < 10);
    }
}
