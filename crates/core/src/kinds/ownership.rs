//! Owner references, and the metadata that makes something ours.

use serde_json::{Value, json};

use super::Object;
use crate::{annotations as key, api::ObjectId, stored::Ownership};

/// The label selector for everything that may be ours.
pub fn selector() -> String {
    format!("{}={}", key::MANAGED_BY_LABEL, key::MANAGED_BY_US)
}

impl Ownership {
    /// Whether our label and annotation name `object` as its owner.
    pub fn belongs_to(&self, object: &Object) -> bool {
        self.owner.as_ref() == Some(&object.id)
    }

    /// Whether the garbage collector knows that this goes with `object`.
    pub fn is_linked_to(&self, object: &Object) -> bool {
        self.referenced_uids.iter().any(|uid| **uid == *object.uid)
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
    reference_to(&owner.id, &owner.uid, is_controller)
}

pub(super) fn reference_to(
    ObjectId { kind, key }: &ObjectId,
    uid: &str,
    is_controller: bool,
) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": key.name(), "uid": uid, "controller": is_controller})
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
