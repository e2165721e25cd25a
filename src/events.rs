//! Sends Events, behind the real work. Failing to send one fails nothing.
//!
//! kube's Recorder is not used: it merges a series without looking at the note, and does not cut a long one.

use std::{convert::Infallible, sync::Arc};

use backon::{ExponentialBuilder, Retryable};
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kvtls_core::{
    api::ObjectId, decide, fair_queue::FairQueue, kinds::Object, naming, stored::Reason, text,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{queue::ReconcileQueue, writer::Writer};

const MAX_NOTE: usize = 1024;
/// Of each type, and [`MORE_FOR_EACH_OBJECT`]. Past that the namespace with the most loses its oldest. A Warning that
/// still stands is sent again later.
const MAX_WAITING: usize = 10_000;
/// So that what a cold start or a renewal owes fits, at any size.
const MORE_FOR_EACH_OBJECT: usize = 4;
const NAMESPACES_AT_ONCE: usize = 8;
const RETRIES: usize = 2;

/// One at a time for each namespace, in the order in which they happened.
pub(crate) struct Events {
    warnings: Mutex<FairQueue<Notice>>,
    others: Mutex<FairQueue<Notice>>,
    arrived: Notify,
}

impl Default for Events {
    fn default() -> Self {
        let queue = || Mutex::new(FairQueue::new(NAMESPACES_AT_ONCE, 1));
        Self {
            warnings: queue(),
            others: queue(),
            arrived: Notify::new(),
        }
    }
}

struct Notice {
    id: ObjectId,
    uid: Arc<str>,
    reason: Reason,
    note: Box<str>,
    at: Timestamp,
}

impl Events {
    /// `objects` is how many are managed in all.
    pub(crate) fn publish(&self, object: &Object, events: Vec<decide::Event>, objects: usize) {
        for decide::Event { reason, note } in events {
            let note = text::shorten(&text::printable(&note), MAX_NOTE).into();
            let waiting = if reason.is_warning() {
                tracing::warn!(object = %object.id, %reason, "{note}");
                &self.warnings
            } else {
                if reason != Reason::TlsUpdated {
                    tracing::info!(object = %object.id, %reason, "{note}");
                }
                &self.others
            };
            let notice = Notice {
                id: object.id.clone(),
                uid: object.uid.clone(),
                reason,
                note,
                at: Timestamp::now(),
            };
            let mut waiting = waiting.lock();
            waiting.push(object.id.key.namespace(), notice);
            waiting.trim_to(MAX_WAITING + MORE_FOR_EACH_OBJECT * objects);
            self.arrived.notify_one();
        }
    }

    /// Warnings go at once. The others wait until their namespace has no bulk work waiting.
    pub(crate) async fn send(&self, writer: &Writer, queue: &ReconcileQueue) -> Infallible {
        let mut sending = FuturesUnordered::new();
        loop {
            for (notices, waits) in [(&self.warnings, false), (&self.others, true)] {
                let is_ready = |namespace: &str| !waits || !queue.has_backlog(namespace);
                while let Some((namespace, notice)) = notices.lock().start_next(is_ready) {
                    sending.push(async move {
                        notice.send(writer).await;
                        notices.lock().finish(&namespace);
                    });
                }
            }
            tokio::select! {
                Some(()) = sending.next() => {}
                () = self.arrived.notified() => {}
                () = queue.caught_up.notified() => {}
            }
        }
    }
}

impl Notice {
    async fn send(&self, writer: &Writer) {
        let event = self.event();
        let action = format!("report {}: {}", self.reason, self.note);
        let sent = (|| writer.publish(&event, &self.id.key, &action))
            .retry(ExponentialBuilder::new().with_max_times(RETRIES))
            .when(|error| !error.is_stale() && !error.is_refusal());
        if let Err(error) = sent.await
            && !error.is_stale()
        {
            tracing::warn!(object = %self.id, "could not send an Event: {error}");
        }
    }

    fn event(&self) -> Event {
        let ObjectId { kind, key } = &self.id;
        let pod = std::env::var("HOSTNAME");
        Event {
            metadata: ObjectMeta {
                name: Some(naming::fit(format!(
                    "{}.{:x}",
                    key.name(),
                    self.at.as_nanosecond()
                ))),
                ..ObjectMeta::default()
            },
            regarding: Some(ObjectReference {
                api_version: Some(kind.api_version().to_string()),
                kind: Some(kind.name().into()),
                namespace: Some(key.namespace().into()),
                name: Some(key.name().into()),
                uid: Some(self.uid.to_string()),
                ..ObjectReference::default()
            }),
            type_: Some(
                if self.reason.is_warning() {
                    "Warning"
                } else {
                    "Normal"
                }
                .into(),
            ),
            reason: Some(self.reason.to_string()),
            note: Some(self.note.to_string()),
            action: Some("Reconcile".into()),
            event_time: Some(MicroTime(self.at)),
            reporting_controller: Some("kvtls".into()),
            reporting_instance: Some(text::shorten(pod.as_deref().unwrap_or("kvtls"), 128)),
            ..Event::default()
        }
    }
}
