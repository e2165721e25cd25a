//! `ca.crt` in a ConfigMap or Secret, and the annotation that says where it came from.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use kvtls_x509::Bundle;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Object, Secret, ownership};
use crate::{
    annotations as key,
    api::{ApiType, Metadata, or_default},
    stored::{Ownership, StoredBundle},
};

pub(super) const DATA_KEY: &str = "ca.crt";

/// A bundle to write.
#[derive(Debug)]
pub struct SourcedBundle {
    pub bundle: Bundle,
    /// Each URI with its version, split by commas.
    pub sources: String,
    /// What it was made for.
    pub target: (ApiType, String),
}

/// A ConfigMap or Secret, as far as a bundle is concerned. Only a ConfigMap is read straight into this.
#[derive(Clone, Deserialize)]
#[serde(from = "ConfigMapJson")]
pub struct BundleTarget {
    pub ownership: Ownership,
    pub bundle: Option<StoredBundle>,
    pub is_immutable: bool,
}

#[derive(Deserialize)]
struct ConfigMapJson {
    metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    data: Data,
    immutable: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Data {
    #[serde(rename = "ca.crt", default, deserialize_with = "or_default")]
    bundle: String,
}

impl From<ConfigMapJson> for BundleTarget {
    fn from(json: ConfigMapJson) -> Self {
        Self {
            ownership: Ownership::read(&json.metadata),
            bundle: StoredBundle::read(&json.metadata, json.data.bundle.as_bytes()),
            is_immutable: json.immutable == Some(true),
        }
    }
}

impl From<&Secret> for BundleTarget {
    fn from(secret: &Secret) -> Self {
        Self {
            ownership: secret.ownership.clone(),
            bundle: secret
                .extras
                .as_ref()
                .and_then(|extras| extras.bundle.clone()),
            is_immutable: secret.is_immutable,
        }
    }
}

impl SourcedBundle {
    pub fn as_stored(&self) -> StoredBundle {
        StoredBundle {
            facts: Some(self.bundle.facts),
            sources: self.sources.clone(),
        }
    }

    /// A whole ConfigMap or Secret, or with `stored` a merge patch for it.
    pub fn body(
        &self,
        owner: &Object,
        api_type: ApiType,
        name: &str,
        stored: Option<&Ownership>,
    ) -> Value {
        let metadata = ownership::metadata(owner, name, stored);
        let mut body = json!({"apiVersion": "v1", "kind": api_type.kind(), "metadata": metadata});
        self.add_to(&mut body, api_type);
        body
    }

    pub(super) fn add_to(&self, body: &mut Value, api_type: ApiType) {
        let pem = self.bundle.pem();
        body["data"][DATA_KEY] = match api_type {
            ApiType::Secret => BASE64.encode(pem).into(),
            _ => pem.into(),
        };
        body["metadata"]["annotations"][key::CA_SOURCES] = json!(self.sources);
    }
}

/// Makes a merge patch take the bundle out.
pub(super) fn remove_in(body: &mut Value) {
    body["data"][DATA_KEY] = Value::Null;
    body["metadata"]["annotations"][key::CA_SOURCES] = Value::Null;
}
