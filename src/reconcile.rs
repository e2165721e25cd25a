//! One reconcile of one object: plan, observe, decide, apply, and decide again what follows.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use kube::runtime::controller::Action;
use kvtls_core::{
    backoff,
    decide::{
        self,
        requeue::{self, Wake},
    },
    kinds::Object,
};
use kvtls_io::cluster::{ApiError, with_jitter};
use tokio::time::timeout;
use tracing::Instrument;

use crate::{
    Context, RESYNC, apply::apply, commit::commit, hosts, memory::ObjectMemory, observe,
    queue::Priority, resource::Managed, sharers,
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// Far longer than a reconcile takes while the API server is well.
const STUCK_AFTER: Duration = Duration::from_millis(300);

async fn reconcile(
    object: &Object,
    memory: &mut ObjectMemory,
    ctx: &Context,
) -> Result<Vec<Wake>, ApiError> {
    let plan = ctx.plan(object);
    hosts::index(object, &plan, ctx);
    ctx.probes.follow(object, &plan, ctx);
    if object.is_deleting {
        memory.subscriptions.clear();
        memory.ca_subscriptions = None;
        let owned = observe::owned(object, ctx);
        // In case a borrower came while no replica led.
        let outputs = decide::secret::lending::outputs(object, &plan, &owned, &[]);
        apply(outputs, object, &memory.state, ctx).await.1?;
        let decision = decide::deletion(object, &owned, &memory.state);
        return commit(decision, object, &plan, memory, ctx).await;
    }
    let turn = sharers::take_a_turn(object, ctx).await;
    let observed = observe::observe(object, &plan, memory, ctx).await?;
    let outputs = decide::outputs(object, &plan, &observed);
    let (applied, written) = apply(outputs, object, &observed.state, ctx).await;
    drop(turn);
    // Our write to a Secret triggers no reconcile, so tell the probe now, unless the object has been deleted.
    if ctx.caches.objects.get(&object.id).is_some() {
        ctx.probes.follow(object, &plan, ctx);
    }
    let decision = decide::for_object(object, &plan, &observed, &applied);
    let wakes = commit(decision, object, &plan, memory, ctx).await?;
    written.map(|()| wakes)
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Error {
    cause: Cause,
    /// Failures in a row, with this one.
    failures: u32,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Api(ApiError),
    #[error("it panicked, which is a bug in kvtls")]
    Panic,
}

/// What the Controller calls. Whatever goes wrong in here concerns this object alone.
pub(crate) async fn run(managed: Arc<Managed>, ctx: Arc<Context>) -> Result<Action, Error> {
    let id = &managed.object.id;
    let Some(mut permit) = ctx.queue.enter(id) else {
        return Ok(Action::await_change());
    };
    // The store may have moved on since the Controller looked, and nothing must be remembered of a deleted object.
    let Some(object) = ctx.caches.objects.get(id) else {
        return Ok(Action::await_change());
    };
    let mut memory = ctx.memories.take(&object);
    // The cache is from before our patch. Skip only once, since a restore of etcd may have lost that.
    if memory.patched.take().as_ref() == Some(&object.resource_version) {
        ctx.memories.put_back(&object.id, memory);
        return Ok(Action::requeue(LAST_RETRY));
    }

    let began = Instant::now();
    let work = reconcile(&object, &mut memory, &ctx)
        .instrument(tracing::info_span!("reconcile", object = %object.id));
    // A panic would end the whole Controller.
    let mut work = AssertUnwindSafe(Box::pin(work)).catch_unwind();
    let ended = match timeout(STUCK_AFTER, &mut work).await {
        Ok(ended) => ended,
        Err(_) => {
            permit.mark_stuck();
            (&mut work).await
        }
    };
    drop(work);
    let result = match ended {
        Ok(result) => result.map_err(Cause::Api),
        Err(_) => Err(Cause::Panic),
    };
    ctx.metrics
        .reconcile_duration
        .observe(began.elapsed().as_secs_f64());

    tracing::debug!(object = %object.id, took = ?began.elapsed(), "reconciled");
    if memory.patched.is_some() {
        permit.note_a_write();
    }
    let state = &mut memory.state;
    let requeue = match result {
        Ok(wakes) => {
            let (requeue, rechecks) = requeue::next(&wakes, state.rechecks);
            state.rechecks = rechecks;
            state.failures = 0;
            Ok(requeue)
        }
        Err(cause) => {
            state.failures += 1;
            Err(Error {
                cause,
                failures: state.failures,
            })
        }
    };
    ctx.memories.put_back(&object.id, memory);
    // A resync comes before a distant date does, so nearly every object is spared a timer.
    let Some(requeue) = requeue?.filter(|requeue| requeue.after < 2 * RESYNC) else {
        return Ok(Action::await_change());
    };
    if requeue.keeps_priority
        && permit.priority == Priority::Urgent
        && ctx.caches.objects.get(&object.id).is_some()
    {
        ctx.queue.expedite(&object.id);
    }
    Ok(Action::requeue(requeue.after))
}

/// What the Controller calls when [`run`] fails.
pub(crate) fn error_policy(managed: Arc<Managed>, error: &Error, ctx: Arc<Context>) -> Action {
    if let Cause::Api(ApiError::Throttled(wait)) = error.cause {
        return Action::requeue(with_jitter(wait));
    }
    let is_a_lost_race = matches!(&error.cause, Cause::Api(error) if error.is_stale());
    if !is_a_lost_race {
        tracing::warn!(object = %managed.object.id, "the reconcile failed and will be retried: {error}");
        ctx.metrics.reconcile_errors.inc();
    }
    let delays = backoff::doubling(FIRST_RETRY, LAST_RETRY);
    Action::requeue(backoff::after(error.failures, delays))
}
