//! Objects that drop out of `--label-selector`. To a watch that looks like a deletion, yet they live on with our
//! annotations, and with a finalizer that would block their real deletion.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::Retryable;
use kube::api::ListParams;
use kvtls_core::{
    annotations,
    api::{ApiType, Kind, Metadata, ObjectId, Untyped},
    backoff,
    kinds::Object,
};
use kvtls_io::cluster::{ApiError, Receipt, Write};
use kvtls_keyvault::fair_semaphore::FairSemaphore;
use parking_lot::Mutex;

use crate::Context;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_mins(1);

pub(crate) struct Strays {
    /// Those that have a task, and how often each has left the selector. The task goes on until the object is released,
    /// or is no stray any more.
    pending: Mutex<HashMap<ObjectId, usize>>,
    at_once: FairSemaphore,
}

impl Default for Strays {
    fn default() -> Self {
        Self {
            pending: Mutex::default(),
            at_once: FairSemaphore::new(16, 8),
        }
    }
}

/// For an object that our watch has just lost.
pub(crate) fn release_if_alive(ctx: &Arc<Context>, gone: &Object) {
    let may_be_a_stray = ctx.settings().label_selector.is_some() && !gone.release().is_empty();
    if may_be_a_stray && ctx.queue.is_open() && ctx.plan(gone).class.is_ours {
        start_releasing(ctx, gone.id.clone());
    }
}

/// For a new leader: no watch has seen the objects that left while no replica led. They still record our selector.
pub(crate) async fn sweep(ctx: &Arc<Context>) {
    let settings = ctx.settings();
    let Some(selector) = settings.selector_text() else {
        return;
    };
    for kind in settings.kinds() {
        for namespace in settings.namespaces() {
            let strays = (|| find(ctx, kind, namespace, &selector))
                .retry(backoff::doubling(
                    Duration::from_secs(1),
                    Duration::from_mins(10),
                ))
                .notify(|error, _| {
                    tracing::warn!(
                        "could not look for {} that left the selector: {error}",
                        kind.plural()
                    )
                });
            for id in strays.await.into_iter().flatten() {
                start_releasing(ctx, id);
            }
        }
    }
}

async fn find(
    ctx: &Context,
    kind: Kind,
    namespace: &str,
    selector: &str,
) -> Result<Vec<ObjectId>, ApiError> {
    let mut strays = Vec::new();
    let note = |Untyped { metadata, .. }| {
        if metadata.annotation(annotations::SELECTOR) == Some(selector)
            && !ctx
                .settings()
                .watches(&metadata.namespace, &metadata.labels)
        {
            strays.push(ObjectId {
                kind,
                key: metadata.key(),
            });
        }
    };
    ctx.cluster
        .list_metadata(
            ApiType::Managed(kind),
            namespace,
            ListParams::default(),
            note,
        )
        .await?;
    Ok(strays)
}

fn start_releasing(ctx: &Arc<Context>, id: ObjectId) {
    let departures = *ctx
        .strays
        .pending
        .lock()
        .entry(id.clone())
        .and_modify(|count| *count += 1)
        .or_insert(1);
    if departures > 1 {
        return;
    }
    let ctx = ctx.clone();
    tokio::spawn(async move {
        // It never gives up, since no watch will bring the object back, and our finalizer would block its deletion.
        let _ = (|| release(&ctx, &id))
            .retry(backoff::doubling(FIRST_RETRY, LAST_RETRY))
            .notify(|error, _| if !error.is_stale() {
                tracing::warn!(object = %id, "could not release it, and will try again: {error}");
            })
            .await;
        // It may have come back and left again since the task last looked.
        let departures = ctx.strays.pending.lock().remove(&id);
        if departures > Some(1) {
            start_releasing(&ctx, id);
        }
    });
}

async fn release(ctx: &Context, id: &ObjectId) -> Result<(), ApiError> {
    let _permit = ctx.strays.at_once.acquire(id.key.namespace()).await;
    let api_type = ApiType::Managed(id.kind);
    // A status takes a write of its own.
    for _ in 0..2 {
        let live = ctx.cluster.get::<Untyped>(api_type, &id.key).await?;
        let live = live.filter(|live| is_a_stray(ctx, &live.metadata));
        let stray = live.and_then(|live| live.object(id.kind).ok());
        let Some(stray) = stray.filter(|stray| !stray.release().is_empty()) else {
            break;
        };
        let write = Write::edit(stray.release(), &stray);
        let is_the_last = !matches!(write, Write::Status(_));
        ctx.writer
            .send::<Receipt>(api_type, &id.key, write, "release")
            .await?;
        if is_the_last {
            break;
        }
    }
    Ok(())
}

/// One that records another selector has been taken over by another instance already.
fn is_a_stray(ctx: &Context, metadata: &Metadata) -> bool {
    let recorded = metadata.annotation(annotations::SELECTOR);
    !ctx.settings()
        .watches(&metadata.namespace, &metadata.labels)
        && (recorded.is_none() || recorded == ctx.settings().selector_text().as_deref())
}
