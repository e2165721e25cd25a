//! Whether a Secret or Certificate is ours, and the metadata that makes it so.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Metadata, Object, ObjectId};
use crate::{annotations as key, problem::Problem, text};

/// In bytes. Anyone who can write a Secret could otherwise fill our cache.
const MAX_BORROWED_IN: usize = 8 << 10;

/// The label selector for everything that may be ours.
pub fn selector() -> String {
    format!("{}={}", key::MANAGED_BY_LABEL, key::MANAGED_BY_US)
}

#[derive(Clone, Debug)]
pub struct Ownership {
    /// By our label and annotation, never by UID: a restored backup and a re-created Ingress both have new ones.
    pub owner: Option<ObjectId>,
    pub revision: u64,
    /// It has no owner reference, and is never deleted.
    pub is_adopted: bool,
    /// Other objects use it, so it has no owner reference either, and kvtls deletes it after the last of them.
    pub borrowed_in: Option<Box<str>>,
    referenced_uids: Arc<[Box<str>]>,
}

impl Ownership {
    pub fn read(metadata: &Metadata) -> Self {
        let is_labelled = metadata.label(key::MANAGED_BY_LABEL) == Some(key::MANAGED_BY_US);
        let owner = if is_labelled {
            metadata.annotation(key::OWNER)
        } else {
            None
        };
        Self {
            owner: owner.and_then(|owner| ObjectId::from_owner(&metadata.namespace, owner)),
            revision: metadata.revision(),
            is_adopted: metadata.annotation(key::ADOPTED).is_some(),
            borrowed_in: metadata
                .annotation(key::BORROWED_IN)
                .map(|namespaces| text::shorten(namespaces, MAX_BORROWED_IN).into()),
            referenced_uids: metadata
                .owner_references
                .iter()
                .map(|reference| reference.uid.clone())
                .collect(),
        }
    }

    /// Why `object` may not change this.
    pub fn conflict(&self, object: &Object, kind: &'static str, name: &str) -> Option<Problem> {
        match &self.owner {
            Some(owner) if *owner == object.id => None,
            Some(owner) => Some(Problem::NameHeld {
                secret: name.to_owned(),
                holder: owner.as_owner(),
            }),
            None => Some(Problem::NotOurs {
                kind,
                name: name.to_owned(),
            }),
        }
    }

    /// Whether the garbage collector knows that this goes with `object`.
    pub fn is_linked_to(&self, object: &Object) -> bool {
        self.referenced_uids.contains(&object.uid)
    }

    /// Whether it should go with `object`, and the garbage collector has yet to be told.
    pub fn awaits_a_link_to(&self, object: &Object) -> bool {
        !self.is_adopted && self.borrowed_in.is_none() && !self.is_linked_to(object)
    }

    /// A merge patch that takes it from the garbage collector while it is borrowed, or with `None` gives it back.
    pub fn lend(&self, owner: &Object, borrowed_in: Option<&str>) -> Value {
        let owners = borrowed_in.is_none().then(|| [reference(owner, true)]);
        json!({"metadata": {
            "resourceVersion": self.revision.to_string(),
            "annotations": {key::BORROWED_IN: borrowed_in},
            "ownerReferences": owners,
        }})
    }
}

/// The label and annotation that make something ours. Nothing is copied from the owner.
pub(super) fn labels_and_annotations(owner: &Object) -> Value {
    json!({"labels": {key::MANAGED_BY_LABEL: key::MANAGED_BY_US}, "annotations": {key::OWNER: owner.id.as_owner()}})
}

/// Without `blockOwnerDeletion`, which on some clusters would take rights over the owner's finalizers.
pub(super) fn reference(owner: &Object, is_controller: bool) -> Value {
    let ObjectId { kind, key } = &owner.id;
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": key.name(), "uid": owner.uid, "controller": is_controller})
}

/// The metadata to create something with, or to merge into what is `stored`.
pub(super) fn metadata(owner: &Object, name: &str, stored: Option<&Ownership>) -> Value {
    let mut metadata = labels_and_annotations(owner);
    metadata["name"] = json!(name);
    if let Some(stored) = stored {
        metadata["resourceVersion"] = json!(stored.revision.to_string());
    }
    if stored.is_none_or(|stored| stored.awaits_a_link_to(owner)) {
        metadata["ownerReferences"] = json!([reference(owner, true)]);
    }
    metadata
}
