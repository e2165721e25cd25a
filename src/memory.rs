//! What is kept about each object from one reconcile to the next.

use std::{collections::HashMap, sync::Arc};

use kvtls_core::{api::ObjectId, decide::ObjectState, kinds::Object, status::ObjectMetrics};
use kvtls_io::revocation;
use kvtls_keyvault::{CaSubscriptions, Subscriptions};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct ObjectMemory {
    uid: Arc<str>,
    pub state: ObjectState,
    pub subscriptions: Subscriptions,
    pub ca_subscriptions: Option<Box<CaSubscriptions>>,
    pub list_subscriptions: revocation::Subscriptions,
    /// The version that we last patched. While the cache still has it, our patch is on its way back.
    pub patched: Option<Box<str>>,
}

#[derive(Default)]
pub(crate) struct Memories(Mutex<HashMap<ObjectId, Record>>);

#[derive(Default)]
struct Record {
    /// `None` while a reconcile has it.
    memory: Option<Box<ObjectMemory>>,
    metrics: ObjectMetrics,
}

impl Memories {
    /// An object that was deleted and made again starts afresh.
    pub(crate) fn take(&self, object: &Object) -> Box<ObjectMemory> {
        let kept = self
            .0
            .lock()
            .entry(object.id.clone())
            .or_default()
            .memory
            .take();
        let kept = kept.filter(|memory| memory.uid == object.uid);
        kept.unwrap_or_else(|| {
            Box::new(ObjectMemory {
                uid: object.uid.clone(),
                ..ObjectMemory::default()
            })
        })
    }

    /// It is dropped if the object was deleted meanwhile, or is none of our business.
    pub(crate) fn put_back(&self, id: &ObjectId, memory: Box<ObjectMemory>) {
        let mut records = self.0.lock();
        if !memory.state.is_needed() {
            records.remove(id);
        } else if let Some(record) = records.get_mut(id) {
            record.memory = Some(memory);
        }
    }

    pub(crate) fn set_metrics(&self, id: &ObjectId, metrics: ObjectMetrics) {
        if let Some(record) = self.0.lock().get_mut(id)
            && !matches!(metrics, ObjectMetrics::Unchanged)
        {
            record.metrics = metrics;
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(crate) fn forget(&self, id: &ObjectId) {
        self.0.lock().remove(id);
    }

    pub(crate) fn with_metrics(
        &self,
        read: impl for<'a> FnOnce(&mut dyn Iterator<Item = (&'a ObjectId, &'a ObjectMetrics)>),
    ) {
        read(&mut self.0.lock().iter().map(|(id, it)| (id, &it.metrics)));
    }
}
