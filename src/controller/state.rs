//! What is kept about each object from one reconcile to the next.

use std::collections::HashMap;

use kvtls_core::{
    decide::{ObjectState, Standing},
    resources::{Object, ObjectId},
};
use parking_lot::Mutex;

use super::{ca_subscriptions::CaSubscriptions, subscriptions::Subscriptions};
use crate::telemetry::Metrics;

#[derive(Default)]
pub(super) struct Remembered {
    uid: Box<str>,
    pub state: ObjectState,
    pub subscriptions: Subscriptions,
    pub ca_subscriptions: Option<Box<CaSubscriptions>>,
    /// The version that we last patched. While the cache still has it, our patch is on its way back.
    pub patched: Option<Box<str>>,
}

#[derive(Default)]
pub(super) struct States(Mutex<HashMap<ObjectId, Record>>);

#[derive(Default)]
struct Record {
    /// `None` while a reconcile has it.
    remembered: Option<Box<Remembered>>,
    standing: Standing,
}

impl States {
    /// An object that was deleted and made again starts afresh.
    pub(super) fn take(&self, object: &Object) -> Box<Remembered> {
        let kept = self
            .0
            .lock()
            .entry(object.id.clone())
            .or_default()
            .remembered
            .take();
        let kept = kept.filter(|remembered| remembered.uid == object.uid);
        kept.unwrap_or_else(|| {
            Box::new(Remembered {
                uid: object.uid.clone(),
                ..Remembered::default()
            })
        })
    }

    /// It is dropped if the object was deleted meanwhile, or is none of our business.
    pub(super) fn put_back(&self, id: &ObjectId, remembered: Box<Remembered>) {
        let mut records = self.0.lock();
        if !remembered.state.is_needed() {
            records.remove(id);
        } else if let Some(record) = records.get_mut(id) {
            record.remembered = Some(remembered);
        }
    }

    pub(super) fn set_standing(&self, id: &ObjectId, standing: Standing) {
        if let Some(record) = self.0.lock().get_mut(id)
            && !matches!(standing, Standing::Unchanged)
        {
            record.standing = standing;
        }
    }

    pub(super) fn forget(&self, id: &ObjectId) {
        self.0.lock().remove(id);
    }

    pub(super) fn render(&self, metrics: &Metrics) -> String {
        metrics.render(
            self.0
                .lock()
                .iter()
                .map(|(id, record)| (id, &record.standing)),
        )
    }
}
