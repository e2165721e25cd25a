//! Edits to an object, as a JSON patch that names only our fields.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use super::Object;
use crate::{annotations, finalizer, fingerprint::fingerprint, stored::crd::Status};

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Patch(Vec<PatchOperation>);

impl Patch {
    pub(super) fn set(&mut self, path: &[&str], value: Value) {
        self.0.push(PatchOperation::Add(AddOperation {
            path: pointer(path),
            value,
        }));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Such a patch goes to the status subresource, and changes nothing else.
    pub fn is_for_the_status(&self) -> bool {
        self.0.iter().any(|operation| operation.path() == "/status")
    }

    /// Tells it from a different one, to notice when it has to be sent again and again.
    pub fn fingerprint(&self) -> u64 {
        fingerprint(&json!(self).to_string())
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// For the API server, which refuses it unless the object is still the version that was read.
    pub fn against(self, object: &Object) -> json_patch::Patch {
        let mut guard = Self::default();
        guard.set(
            &["metadata", "resourceVersion"],
            json!(object.resource_version),
        );
        json_patch::Patch(guard.and(self).0)
    }

    pub fn apply_to(&self, manifest: &mut Value) -> Result<(), json_patch::PatchError> {
        json_patch::patch(manifest, &self.0)
    }
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

impl Object {
    /// The edit that sets these annotations, and removes those given `None`.
    pub fn annotate(&self, wanted: &[(&str, Option<&str>)]) -> Patch {
        let mut patch = Patch::default();
        for (key, value) in wanted
            .iter()
            .filter(|(key, value)| self.annotations.raw(key) != *value)
        {
            if patch.is_empty() && !self.has_annotation_map {
                patch.set(&["metadata", "annotations"], json!({}));
            }
            let path = ["metadata", "annotations", key];
            match value {
                Some(value) => patch.set(&path, json!(value)),
                None => patch.0.push(PatchOperation::Remove(RemoveOperation {
                    path: pointer(&path),
                })),
            }
        }
        patch
    }

    pub fn set_status(&self, wanted: &Status) -> Patch {
        let mut patch = Patch::default();
        if self.custom().is_some_and(|custom| custom.status != *wanted) {
            patch.set(&["status"], json!(wanted));
        }
        patch
    }

    pub fn add_finalizer(&self) -> Patch {
        self.set_finalizer(true)
    }

    pub fn remove_finalizer(&self) -> Patch {
        self.set_finalizer(false)
    }

    fn set_finalizer(&self, wanted: bool) -> Patch {
        let mut patch = Patch::default();
        if let Some(finalizers) = finalizer::changed(&self.finalizers, wanted) {
            patch.set(&["metadata", "finalizers"], json!(finalizers));
        }
        patch
    }

    /// The next edit that takes our marks off, and leaves TLS as it is. A status takes one of its own, which is first.
    pub fn release(&self) -> Patch {
        if self
            .custom()
            .is_some_and(|custom| custom.status.health.is_some())
        {
            return self.set_status(&Status {
                observed_generation: Some(-1),
                ..Status::default()
            });
        }
        self.annotate(&annotations::WRITTEN.map(|key| (key, None)))
            .and(self.remove_finalizer())
    }
}
