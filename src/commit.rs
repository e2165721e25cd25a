//! Carries out what was decided for the object itself: deletions, its patch, Events, and what to remember.

use kvtls_core::{
    api::ApiType,
    decide::{self, Decision, ObjectPatch, Prune, requeue::Wake, write::is_patch_refusal},
    kinds::Object,
    plan::Plan,
};
use kvtls_io::cluster::{ApiError, Receipt, Write};

use crate::{Context, apply, memory::ObjectMemory, observe};

/// Returns the reasons to come back.
pub(crate) async fn commit(
    decision: Decision,
    object: &Object,
    plan: &Plan,
    memory: &mut ObjectMemory,
    ctx: &Context,
) -> Result<Vec<Wake>, ApiError> {
    let Decision {
        prune: unwanted,
        patch,
        mut metrics,
        mut events,
        follow_ups,
        mut wakes,
        state,
    } = decision;
    memory.state = state;
    for mut follow_up in follow_ups {
        if let Some(news) = follow_up.news.take() {
            ctx.rollout.note(news, ctx);
        }
        wakes.extend(
            memory
                .subscriptions
                .follow_up(follow_up, &ctx.subscriber(object)),
        );
    }
    let mut result = prune(unwanted, object, ctx).await;
    if let (Some(patch), Ok(())) = (patch, &result) {
        result = send(patch, object, memory, ctx)
            .await
            .map(|wake| wakes.extend(wake));
        match &result {
            Ok(()) => {}
            Err(error) if is_patch_refusal(error.code(), &memory.state) => {
                let instead = decide::refused_patch(
                    object,
                    plan,
                    error.to_string(),
                    metrics,
                    &memory.state,
                    observe::now(),
                );
                metrics = instead.metrics;
                events.extend(instead.events);
                memory.state = instead.state;
                if let Some(patch) = instead.patch {
                    // The first refusal is the one to report and retry.
                    let _ = send(patch, object, memory, ctx).await;
                }
            }
            Err(_) => metrics = kvtls_core::status::ObjectMetrics::Unchanged,
        }
    }
    // After the patch, so that whoever reads a Warning finds the verdict that goes with it.
    ctx.memories.set_metrics(&object.id, metrics);
    ctx.events.publish(object, events, ctx.memories.count());
    result.map(|()| wakes)
}

async fn send(
    patch: ObjectPatch,
    object: &Object,
    memory: &mut ObjectMemory,
    ctx: &Context,
) -> Result<Option<Wake>, ApiError> {
    let id = &object.id;
    let write = Write::edit(patch.edit, object);
    let Some(stored) = ctx
        .writer
        .send::<Receipt>(ApiType::Managed(id.kind), &id.key, write, patch.action)
        .await?
    else {
        return Ok(None);
    };
    memory.state = patch.state;
    ctx.events
        .publish(object, patch.events, ctx.memories.count());
    if stored.metadata.resource_version.as_deref() == Some(&object.resource_version) {
        // An admission webhook has undone it, so no watch event will follow.
        return Ok(Some(Wake::Recheck));
    }
    memory.patched = Some(object.resource_version.clone());
    Ok(None)
}

async fn prune(unwanted: Prune, object: &Object, ctx: &Context) -> Result<(), ApiError> {
    let unwanted = match unwanted {
        Prune::Nothing => return Ok(()),
        Prune::All(owned) => owned,
        Prune::Unused(mut owned) => {
            let in_use = ctx
                .references
                .of(&ctx.cluster, object.id.key.namespace(), ctx.settings())
                .await?;
            owned.retain(|owned| !in_use.contains(&object.id.key.sibling(&owned.name)));
            owned
        }
    };
    for owned in unwanted {
        let key = object.id.key.sibling(&owned.name);
        apply::delete_any(owned.api_type, &key, owned.ownership.revision, ctx).await?;
    }
    Ok(())
}
