//! Carries out the writes to Secrets, ConfigMaps and Certificates that were decided, and says how each went.

use std::sync::Arc;

use kvtls_core::{
    api::{ApiType, Guarded, Untyped},
    decide::{
        ObjectState,
        write::{Applied, Method, Output, Step, Write, WriteOutcome, is_refusal},
    },
    key::Key,
    kinds::{CertManagerCertificate, Object},
};
use kvtls_io::cluster::{self, ApiError, Receipt};
use serde_json::Value;

use crate::{Context, cached::Cached, hosts, store::Store};

/// After a write that fails, as opposed to being refused, the rest are not tried. That failure is returned too.
pub(crate) async fn apply(
    outputs: Vec<Output>,
    object: &Object,
    state: &ObjectState,
    ctx: &Context,
) -> (Vec<Applied>, Result<(), ApiError>) {
    let mut applied = Vec::with_capacity(outputs.len());
    let mut result = Ok(());
    for mut output in outputs {
        let Step::Write(write) = &mut output.step else {
            applied.push(output.unsent());
            continue;
        };
        let mut outcome = WriteOutcome::Failed;
        let mut certificate = None;
        if result.is_ok() {
            let key = object.id.key.sibling(&output.name);
            match send(write, &key, object, ctx).await {
                Ok(stored) => {
                    (outcome, certificate) = (WriteOutcome::Written, stored);
                    if let Some(secret) = ctx.caches.secrets.get(&key) {
                        output.share_versions_with(&secret);
                    }
                }
                Err(error) if is_refusal(error.code(), state) => {
                    outcome = WriteOutcome::Refused(error.to_string())
                }
                Err(error) => result = Err(error),
            }
        }
        applied.push(Applied {
            output,
            outcome,
            certificate,
        });
    }
    (applied, result)
}

async fn send(
    write: &mut Write,
    key: &Key,
    owner: &Object,
    ctx: &Context,
) -> Result<Option<Arc<CertManagerCertificate>>, ApiError> {
    if write.only_if_owner_exists {
        confirm_exists(owner, ctx).await?;
    }
    let body = write.body.take();
    match write.api_type {
        ApiType::Certificate => {
            write_through(&ctx.caches.certificates, key, write.method, body, ctx).await
        }
        ApiType::ConfigMap => write_through(&ctx.caches.config_maps, key, write.method, body, ctx)
            .await
            .map(|_| None),
        _ => {
            if write_through(&ctx.caches.secrets, key, write.method, body, ctx)
                .await?
                .is_some()
            {
                hosts::wake_borrowers(key, ctx);
            }
            Ok(None)
        }
    }
}

/// Returns the object as stored, or `None` in a dry run.
async fn write_through<T: Cached>(
    store: &Store<T>,
    key: &Key,
    method: Method,
    body: Value,
    ctx: &Context,
) -> Result<Option<Arc<T>>, ApiError> {
    let _until_created;
    let (write, action) = match method {
        Method::Create => (cluster::Write::Create(body), "create"),
        Method::Merge => (cluster::Write::Merge(body), "update"),
        Method::AddOwner => (cluster::Write::StrategicMerge(body), "add the owner"),
        Method::Replace { revision } => {
            confirm_creatable(T::API_TYPE, key, &body, ctx).await?;
            _until_created = ctx.writer.postpone_a_stop().await;
            delete(store, key, revision, ctx).await?;
            (cluster::Write::Create(body), "create")
        }
    };
    let listing = store.listing();
    let Some(stored) = ctx
        .writer
        .send::<Guarded<T::Json>>(T::API_TYPE, key, write, action)
        .await?
    else {
        return Ok(None);
    };
    let revision = stored.revision();
    let Some(json) = stored.value else {
        return Ok(None);
    };
    let written = T::from_json(json, key.namespace()).await;
    store.write_through(listing, key, revision, written.clone());
    Ok(Some(written))
}

/// A Secret, ConfigMap or Certificate.
pub(crate) async fn delete_any(
    api_type: ApiType,
    key: &Key,
    revision: u64,
    ctx: &Context,
) -> Result<(), ApiError> {
    match api_type {
        ApiType::Certificate => delete(&ctx.caches.certificates, key, revision, ctx).await,
        ApiType::ConfigMap => delete(&ctx.caches.config_maps, key, revision, ctx).await,
        _ => delete(&ctx.caches.secrets, key, revision, ctx).await,
    }
}

/// Only while it is still the revision that was read.
async fn delete<T: Cached>(
    store: &Store<T>,
    key: &Key,
    revision: u64,
    ctx: &Context,
) -> Result<(), ApiError> {
    match ctx
        .writer
        .send::<Receipt>(
            T::API_TYPE,
            key,
            cluster::Write::Delete { revision },
            "delete",
        )
        .await
    {
        Ok(None) => {}
        Err(error) if error.code() != Some(404) => return Err(error),
        _ => store.delete_through(key, revision),
    }
    Ok(())
}

/// Nothing is deleted that we could not put back. Quotas and webhooks have their say before the API server looks at the
/// name, so "already exists" is the answer that we hope for.
async fn confirm_creatable(
    api_type: ApiType,
    key: &Key,
    body: &Value,
    ctx: &Context,
) -> Result<(), ApiError> {
    let trial = cluster::Write::TrialCreate(body.clone());
    match ctx
        .writer
        .send::<Receipt>(api_type, key, trial, "try a creation")
        .await
    {
        Err(error) if error.code() != Some(409) => Err(error),
        _ => Ok(()),
    }
}

async fn confirm_exists(object: &Object, ctx: &Context) -> Result<(), ApiError> {
    let live = ctx
        .cluster
        .get::<Untyped>(ApiType::Managed(object.id.kind), &object.id.key)
        .await?;
    match live.map(|live| live.metadata) {
        Some(live) if *live.uid == *object.uid && live.deletion_timestamp.is_none() => Ok(()),
        _ => Err(ApiError::Answered {
            code: 404,
            message: "the owner is gone".to_owned(),
        }),
    }
}
