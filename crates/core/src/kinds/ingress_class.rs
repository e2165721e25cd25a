//! An IngressClass, which says whose an Ingress is.

use jiff::Timestamp;
use serde::Deserialize;

use crate::{annotations, api::Metadata};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Json")]
pub struct IngressClass {
    pub name: String,
    pub controller: String,
    pub is_default: bool,
    pub created: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Json {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    controller: String,
}

impl IngressClass {
    pub fn new(metadata: &Metadata, controller: &str) -> Self {
        Self {
            name: metadata.name.clone(),
            controller: controller.to_owned(),
            is_default: metadata.annotation(annotations::DEFAULT_CLASS) == Some("true"),
            created: metadata.creation_timestamp,
        }
    }
}

impl From<Json> for IngressClass {
    fn from(json: Json) -> Self {
        Self::new(&json.metadata, &json.spec.controller)
    }
}
