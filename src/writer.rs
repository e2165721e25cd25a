//! Every write of the operator's goes through `Writer`, which sends nothing in a dry run or after the Lease is lost.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::events::v1::Event;
use kvtls_core::{api::ApiType, key::Key};
use kvtls_io::cluster::{ApiError, Cluster, Write, creation};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{RwLock, RwLockReadGuard},
    time::{Instant, timeout},
};

use crate::pace::Pace;

/// Well within a pod's grace period.
const LAST_WRITES: Duration = Duration::from_secs(10);

pub(crate) struct Writer {
    cluster: Arc<Cluster>,
    is_dry_run: bool,
    pub term: Term,
    pub pace: Pace,
    stopping: RwLock<()>,
}

/// Until when this replica may write. With no election there is no limit.
#[derive(Default)]
pub(crate) struct Term(Mutex<Option<Instant>>);

impl Writer {
    pub(crate) fn new(cluster: Arc<Cluster>, is_dry_run: bool) -> Self {
        Self {
            cluster,
            is_dry_run,
            term: Term::default(),
            pace: Pace::default(),
            stopping: RwLock::default(),
        }
    }

    /// For writes that belong together. A stop waits while this is held.
    pub(crate) async fn postpone_a_stop(&self) -> RwLockReadGuard<'_, ()> {
        self.stopping.read().await
    }

    /// No other write needs finishing: each is whole in itself, and the next reconcile starts from what it finds.
    pub(crate) async fn stop(&self) {
        let _no_more = timeout(LAST_WRITES, self.stopping.write()).await;
        self.term.end();
    }

    /// The object as stored, or `None` in a dry run. `action` completes "would …" in the log.
    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        api_type: ApiType,
        key: &Key,
        write: Write,
        action: &str,
    ) -> Result<Option<T>, ApiError> {
        let request = self.cluster.write(api_type, key, write);
        let stored = self.guard(api_type.kind(), key, action, request).await?;
        if stored.is_some() {
            tracing::info!(kind = api_type.kind(), name = %key, "{action}");
        }
        Ok(stored)
    }

    pub(crate) async fn publish(
        &self,
        event: &Event,
        about: &Key,
        action: &str,
    ) -> Result<(), ApiError> {
        let (events, params) = (self.cluster.typed(about.namespace()), creation());
        let create = self.cluster.call(events.create(&params, event));
        self.guard("Event", about, action, create).await.map(drop)
    }

    async fn guard<T>(
        &self,
        kind: &str,
        key: &Key,
        action: &str,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<Option<T>, ApiError> {
        if self.is_dry_run {
            tracing::info!(kind, name = %key, "dry run: would {action}");
            return Ok(None);
        }
        let _turn = self.pace.turn(key.namespace()).await;
        // Checked by the clock before each write, because a frozen process wakes up with no idea how long it slept.
        if self.term.is_over() {
            return Err(ApiError::Deposed);
        }
        let began = Instant::now();
        let result = request.await;
        match &result {
            Err(ApiError::Throttled(_)) => self.pace.throttled(),
            _ => self.pace.answered(began.elapsed()),
        }
        result.map(Some)
    }
}

impl Term {
    pub(crate) fn extend_to(&self, end: Instant) {
        *self.0.lock() = Some(end);
    }

    pub(crate) fn end(&self) {
        self.extend_to(Instant::now());
    }

    pub(crate) fn is_over(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() >= end)
    }
}
