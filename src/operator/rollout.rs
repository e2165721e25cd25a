//! Reads the rollout record for each new Secret, and keeps the operator's part of it up to date.
//!
//! It is read and not watched: a watch may lag, and a Secret that is made just after a rollback must not miss that.

use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use kvtls_core::{
    key::Key,
    resources::{ApiType, Secret, Untyped},
    rollout::{ManagedSecrets, Precedents, RolloutRecord, Rollouts, SecretIndex, Sighting},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::Context;
use crate::cluster::{ApiError, Write};

/// One read serves all the Secrets that are made within this time. A command with `-A` waits it out.
pub(crate) const RECORD_FRESH_FOR: Duration = Duration::from_millis(500);
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
/// While something is held or pinned.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

pub(super) struct Rollout {
    key: Key,
    known: Mutex<Rollouts>,
    /// It is held for each request, so that a read never overtakes our own write.
    requests: tokio::sync::Mutex<Requests>,
    review_is_due: Notify,
}

#[derive(Default)]
struct Requests {
    last_read: Option<Instant>,
    /// The last that was logged, so that one which stands is logged once.
    obstacle: Option<String>,
}

impl Rollout {
    pub(super) fn new(namespace: &str, lease: &str) -> Self {
        Self {
            key: Key::new(namespace, &RolloutRecord::name(lease)),
            known: Mutex::default(),
            requests: tokio::sync::Mutex::default(),
            review_is_due: Notify::new(),
        }
    }

    pub(super) async fn precedents(
        &self,
        sighting: &Sighting,
        ctx: &Context,
        now: Timestamp,
    ) -> Result<Precedents, ApiError> {
        // It counts from before the wait, so that one slow read serves all who wait for it.
        let asked = Instant::now();
        let mut requests = self.requests.lock().await;
        if requests
            .last_read
            .is_none_or(|began| began + RECORD_FRESH_FOR < asked)
        {
            self.read(&mut requests, ctx).await?;
        }
        Ok(self.known.lock().precedents(sighting, ctx, now))
    }

    pub(super) fn note(&self, sighting: &Sighting, ctx: &Context) {
        if self.known.lock().note(sighting, ctx, Timestamp::now()) {
            self.review_is_due.notify_one();
        }
    }

    /// Before the first write, so that what was held before a restart or a restore stays held.
    pub(super) async fn load(&self, ctx: &Context) {
        while let Err(error) = self.read(&mut *self.requests.lock().await, ctx).await {
            tracing::warn!("could not read the rollout record, and will try again: {error}");
            sleep(BETWEEN_WRITES).await;
        }
    }

    pub(super) async fn keep_up_to_date(&self, ctx: &Context) -> Infallible {
        loop {
            let is_due = timeout(LOOK_AGAIN, self.review_is_due.notified())
                .await
                .is_ok();
            if !is_due && self.known.lock().is_quiet() {
                continue;
            }
            let mut requests = self.requests.lock().await;
            match self.update(&mut requests, ctx).await {
                Ok(()) => {}
                Err(error) if error.is_stale() => self.review_is_due.notify_one(),
                Err(error) => requests.log_once(format!(
                    "could not update the rollout record, and will try again: {error}"
                )),
            }
            drop(requests);
            sleep(BETWEEN_WRITES).await;
        }
    }

    async fn update(&self, requests: &mut Requests, ctx: &Context) -> Result<(), ApiError> {
        self.read(requests, ctx).await?;
        let patch = || {
            self.known
                .lock()
                .review(ctx, Timestamp::now())
                .filter(|_| !ctx.settings().dry_run)
        };
        let exists = self
            .known
            .lock()
            .record()
            .is_some_and(|record| record.resource_version.is_some());
        if !exists && patch().is_some() {
            self.write(
                Write::Apply(RolloutRecord::empty(self.key.name())),
                "create the rollout record",
                ctx,
            )
            .await?;
        }
        match patch() {
            Some(patch) => {
                self.write(Write::Merge(patch), "update the rollout record", ctx)
                    .await
            }
            None => Ok(()),
        }
    }

    async fn read(&self, requests: &mut Requests, ctx: &Context) -> Result<(), ApiError> {
        let began = Instant::now();
        let record = match ctx
            .cluster
            .get::<Untyped>(ApiType::ConfigMap, &self.key)
            .await
        {
            Ok(map) => RolloutRecord::read(map.as_ref()),
            Err(error) if error.is_forbidden() => Err(format!(
                "RBAC does not let kvtls read ConfigMap {}, as the chart's Role does",
                self.key
            )),
            Err(error) => return Err(error),
        };
        let mut known = self.known.lock();
        match &record {
            Ok(record) => {
                if let Some(complaint) =
                    record.complaint(known.record().unwrap_or(&RolloutRecord::default()))
                {
                    tracing::warn!("the rollout record, ConfigMap {}, {complaint}", self.key);
                }
            }
            Err(cause) => requests.log_once(format!(
                "there is no rollout record, so a new Secret goes only by the others: {cause}"
            )),
        }
        known.note_read(record.ok());
        requests.last_read = Some(began);
        Ok(())
    }

    async fn write(&self, write: Write, action: &str, ctx: &Context) -> Result<(), ApiError> {
        let stored = ctx
            .writer
            .send::<Untyped>(ApiType::ConfigMap, &self.key, write, action)
            .await?;
        if let Ok(record) = RolloutRecord::read(stored.as_ref()) {
            self.known.lock().note_written(record);
        }
        Ok(())
    }
}

impl Requests {
    fn log_once(&mut self, obstacle: String) {
        if self.obstacle.as_ref() != Some(&obstacle) {
            tracing::warn!("{obstacle}");
            self.obstacle = Some(obstacle);
        }
    }
}

impl ManagedSecrets for Context {
    fn search<R>(&self, question: impl FnOnce(&SecretIndex) -> R) -> R {
        self.caches.secrets.search(question)
    }

    fn stored(&self, key: &Key) -> Option<Arc<Secret>> {
        self.caches.secrets.get(key)
    }

    fn is_in_use(&self, secret: &Secret, certificate: &str) -> bool {
        let owner = secret.ownership.owner.as_ref();
        owner
            .and_then(|owner| self.caches.objects.get(owner))
            .is_some_and(|owner| self.plan(&owner).follows(certificate))
    }
}
