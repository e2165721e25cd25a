//! The managed objects, in kube's stores. Each kind in each watched namespace has a store and a Controller.

use std::{collections::BTreeMap, sync::Arc};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kube::runtime::reflector::{ObjectRef, Store, store::Writer};
use kvtls_core::{
    api::{Kind, ObjectId},
    kinds::Object,
    settings::Settings,
};

use crate::resource::Managed;

/// By kind and namespace. An empty namespace stands for all of them.
#[derive(Default)]
pub(crate) struct Objects(BTreeMap<Kind, BTreeMap<String, Watched>>);

struct Watched {
    store: Store<Managed>,
    triggers: UnboundedSender<ObjectRef<Managed>>,
}

/// The other ends of those, from which a Controller is made.
pub(crate) struct ControllerParts {
    pub kind: Kind,
    pub namespace: String,
    pub writer: Writer<Managed>,
    pub triggers: UnboundedReceiver<ObjectRef<Managed>>,
}

impl Objects {
    pub(crate) fn new(settings: &Settings) -> (Self, Vec<ControllerParts>) {
        let (mut objects, mut parts) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
        for kind in settings.kinds() {
            for namespace in settings.namespaces() {
                let writer = Writer::new(kind);
                let (sender, triggers) = unbounded();
                let watched = Watched {
                    store: writer.as_reader(),
                    triggers: sender,
                };
                objects
                    .entry(kind)
                    .or_default()
                    .insert(namespace.to_owned(), watched);
                parts.push(ControllerParts {
                    kind,
                    namespace: namespace.to_owned(),
                    writer,
                    triggers,
                });
            }
        }
        (Self(objects), parts)
    }

    pub(crate) fn get(&self, id: &ObjectId) -> Option<Arc<Object>> {
        let managed = self.watching(id)?.store.get(&reference(id))?;
        Some(managed.object.clone())
    }

    /// In order, so that bulk work runs one namespace at a time.
    pub(crate) fn select(
        &self,
        kinds: &[Kind],
        wanted: impl Fn(&Object) -> bool,
    ) -> impl Iterator<Item = ObjectId> {
        kinds.iter().flat_map(move |kind| {
            let stores = self.0.get(kind).into_iter().flat_map(BTreeMap::values);
            let objects =
                stores.flat_map(|watched| watched.store.state_filter(|it| wanted(&it.object)));
            let mut ids: Vec<_> = objects.map(|it| it.object.id.clone()).collect();
            ids.sort();
            ids
        })
    }

    /// Asks the object's Controller for a reconcile. Returns whether it has one.
    pub(crate) fn trigger(&self, id: &ObjectId) -> bool {
        self.watching(id)
            .is_some_and(|watched| watched.triggers.unbounded_send(reference(id)).is_ok())
    }

    fn watching(&self, id: &ObjectId) -> Option<&Watched> {
        let by_namespace = self.0.get(&id.kind)?;
        by_namespace
            .get("")
            .or_else(|| by_namespace.get(id.key.namespace()))
    }
}

fn reference(id: &ObjectId) -> ObjectRef<Managed> {
    ObjectRef::new_with(id.key.name(), id.kind).within(id.key.namespace())
}
