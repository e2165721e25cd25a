//! Any object, with its fields left as JSON. It is for the few that are read once and not kept, as commands do.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::Value;

use super::Metadata;

/// It has no `Debug`, since `data` may hold a private key.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Untyped {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
    pub data: Value,
    binary_data: Value,
}

impl Untyped {
    /// One key of a ConfigMap, as a pod that mounts it would find it.
    pub fn file(&self, key: &str) -> Option<Vec<u8>> {
        let text = self.data[key].as_str().map(Vec::from);
        text.or_else(|| BASE64_STANDARD.decode(self.binary_data[key].as_str()?).ok())
    }
}
