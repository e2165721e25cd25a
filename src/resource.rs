//! What lets kube's store and Controller hold an [`Object`].

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use kube::core::{NamespaceResourceScope, ObjectMeta, Resource};
use kvtls_core::{api::Kind, kinds::Object};

/// kube learns an object's name from an `ObjectMeta`, which is as large as the whole `Object`. It asks only as an event
/// passes, so one is made on demand, and the clone that the store keeps has none.
#[derive(Debug, serde::Deserialize)]
#[serde(from = "Arc<Object>")]
pub(crate) struct Managed {
    pub object: Arc<Object>,
    metadata: OnceLock<Box<ObjectMeta>>,
}

impl From<Arc<Object>> for Managed {
    fn from(object: Arc<Object>) -> Self {
        let metadata = OnceLock::new();
        Self { object, metadata }
    }
}

impl Clone for Managed {
    fn clone(&self) -> Self {
        self.object.clone().into()
    }
}

impl Resource for Managed {
    type DynamicType = Kind;
    type Scope = NamespaceResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group().into()
    }

    fn version(_: &Kind) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        let key = &self.object.id.key;
        self.metadata.get_or_init(|| {
            Box::new(ObjectMeta {
                name: Some(key.name().to_owned()),
                namespace: Some(key.namespace().to_owned()),
                ..ObjectMeta::default()
            })
        })
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta();
        self.metadata.get_mut().expect("it has just been made")
    }
}
