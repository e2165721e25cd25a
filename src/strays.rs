//! Objects that drop out of `--label-selector`. To a watch that looks like a deletion, yet they live on with our
//! annotations, and with a finalizer that would block their real deletion.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::api::ListParams;
use kvtls_core::{
    annotations,
    api::{ApiType, Kind, Metadata, ObjectId, Untyped},
    backoff::Backoff,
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
    for (kind, namespace) in settings.kinds().flat_map(|kind| {
        settings
            .namespaces()
            .map(move |namespace| (kind, namespace))
    }) {
        let mut failures = Backoff::default();
        let strays = loop {
            match find(ctx, kind, namespace, &selector).await {
                Ok(strays) => break strays,
                Err(error) => tracing::warn!(
                    "could not look for {} that left the selector: {error}",
                    kind.plural()
                ),
            }
            tokio::time::sleep(failures.next(Duration::from_secs(1), Duration::from_mins(10)))
                .await;
        };
        for id in strays {
            start_releasing(ctx, id);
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
        keep_releasing(&ctx, &id).await;
        // It may have come back and left again since the task last looked.
        let departures = ctx.strays.pending.lock().remove(&id);
        if departures > Some(1) {
            start_releasing(&ctx, id);
        }
    });
}

/// It never gives up, since no watch will bring the object back, and our finalizer would block its deletion for ever.
async fn keep_releasing(ctx: &Context, id: &ObjectId) {
    let mut attempts = Backoff::default();
    loop {
        let permit = ctx.strays.at_once.acquire(id.key.namespace()).await;
        match release(ctx, id).await {
            Ok(Released::Wholly) => return,
            Err(error) if !error.is_stale() => {
                tracing::warn!(object = %id, "could not release it, and will try again: {error}")
            }
            Ok(Released::InPart) | Err(_) => {}
        }
        drop(permit);
        tokio::time::sleep(attempts.next(FIRST_RETRY, LAST_RETRY)).await;
    }
}

/// A status takes a write of its own.
enum Released {
    Wholly,
    InPart,
}

async fn release(ctx: &Context, id: &ObjectId) -> Result<Released, ApiError> {
    let api_type = ApiType::Managed(id.kind);
    let live = ctx
        .cluster
        .get::<Untyped>(api_type, &id.key)
        .await?
        .filter(|live| is_a_stray(ctx, &live.metadata));
    let stray = live.and_then(|live| live.object(id.kind).ok());
    let Some(stray) = stray.filter(|stray| !stray.release().is_empty()) else {
        return Ok(Released::Wholly);
    };
    let edit = stray.release();
    let released = if edit.is_for_the_status() && !ctx.settings().dry_run {
        Released::InPart
    } else {
        Released::Wholly
    };
    ctx.writer
        .send::<Receipt>(api_type, &id.key, Write::edit(edit, &stray), "release")
        .await?;
    Ok(released)
}

/// One that records another selector has been taken over by another instance already.
fn is_a_stray(ctx: &Context, metadata: &Metadata) -> bool {
    let recorded = metadata.annotation(annotations::SELECTOR);
    !ctx.settings()
        .watches(&metadata.namespace, &metadata.labels)
        && (recorded.is_none() || recorded == ctx.settings().selector_text().as_deref())
}
