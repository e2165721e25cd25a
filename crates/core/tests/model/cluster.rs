//! What the API server stores, with the index that the operator's watch keeps of it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kvtls_core::{
    key::Key,
    kinds::{Object, Secret, UnopenedSecret},
    rollout::SecretIndex,
    stored::RolloutRecord,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::story::Name;

#[derive(Clone)]
pub struct Stored<T> {
    pub json: Value,
    pub read: Arc<T>,
}

#[derive(Default)]
pub struct Cluster {
    pub objects: BTreeMap<Name, Stored<Object>>,
    secrets: BTreeMap<Key, Stored<Secret>>,
    pub index: SecretIndex,
    record: Option<Value>,
}

impl Cluster {
    pub fn put_object(&mut self, name: Name, json: Value) {
        let read = serde_json::from_str(&json.to_string()).unwrap();
        self.objects.insert(name, Stored { json, read });
    }

    pub fn secrets(&self) -> &BTreeMap<Key, Stored<Secret>> {
        &self.secrets
    }

    pub fn secret(&self, key: &Key) -> Option<&Arc<Secret>> {
        Some(&self.secrets.get(key)?.read)
    }

    /// Creates it if need be.
    pub fn patch_secret(&mut self, key: &Key, patch: &Value, now: Timestamp) {
        let old = self.secrets.remove(key);
        let (mut json, old) = match old {
            Some(old) => (old.json, Some(old.read)),
            None => (json!({"metadata": {"namespace": key.namespace()}}), None),
        };
        json_patch::merge(&mut json, patch);
        let read = Arc::new(UnopenedSecret::deserialize(&json).unwrap().open());
        self.index.update(key, old.as_deref(), Some(&read), now);
        self.secrets.insert(key.clone(), Stored { json, read });
    }

    pub fn delete_secret(&mut self, key: &Key, now: Timestamp) {
        if let Some(old) = self.secrets.remove(key) {
            self.index.update(key, Some(&old.read), None, now);
        }
    }

    /// As a new process lists it.
    pub fn forget_deletions(&mut self, now: Timestamp) {
        self.index = SecretIndex::default();
        for (key, secret) in &self.secrets {
            self.index.update(key, None, Some(&secret.read), now);
        }
    }

    pub fn record(&self) -> RolloutRecord {
        let map = self
            .record
            .as_ref()
            .map(|map| Deserialize::deserialize(map).unwrap());
        RolloutRecord::read(map.as_ref()).unwrap()
    }

    pub fn patch_record(&mut self, patch: &Value) {
        json_patch::merge(
            self.record
                .get_or_insert_with(|| RolloutRecord::empty("kvtls-rollout")),
            patch,
        );
    }

    /// Whether its owner exists.
    pub fn is_in_use(&self, key: &Key) -> bool {
        let owner = self
            .secret(key)
            .and_then(|secret| secret.ownership.owner.as_ref());
        self.objects
            .values()
            .any(|object| owner == Some(&object.read.id))
    }
}
