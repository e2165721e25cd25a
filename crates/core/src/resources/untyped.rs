//! Any object, with its fields left as JSON. It is for the few that are read once and not kept, as commands do.

use serde::Deserialize;
use serde_json::Value;

use super::{Kind, Metadata, Object};

/// It has no `Debug`, since `data` may hold a private key.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Untyped {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
    pub data: Value,
}

impl Untyped {
    pub fn object(&self, kind: Kind) -> Result<Object, serde_json::Error> {
        Ok(Object::read(kind, &self.metadata, &self.spec)?.with_status(&self.status))
    }
}
