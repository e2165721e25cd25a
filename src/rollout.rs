//! Keeps the rollout record and the operator's memory of it in step, and wakes the objects that a command is about.

use std::{convert::Infallible, future::ready, sync::Arc, time::Duration};

use futures::StreamExt;
use kvtls_core::{
    api::{ApiType, Untyped},
    key::Key,
    rollout::{Rollouts, VersionNews},
    stored::{Rollout, RolloutRecord},
};
use kvtls_io::cluster::{ApiError, Cluster, Write};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{Context, queue::Priority, watch::changes_of};

const BETWEEN_WRITES: Duration = Duration::from_millis(500);
/// A write costs as much as the record is large. So the more it has, the longer news of versions is gathered for one.
const GATHER_FOR_EACH_CERTIFICATE: Duration = Duration::from_millis(1);
/// In case the watch has missed something, or is not allowed.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

pub(crate) struct Record {
    key: Key,
    known: Mutex<Rollouts>,
    is_due: Notify,
    has_news: Notify,
    /// The last that was logged, so that one which stands is logged once.
    obstacle: Mutex<String>,
}

impl Record {
    pub(crate) fn new(namespace: &str, lease: &str) -> Self {
        Self {
            key: Key::new(namespace, &RolloutRecord::name(lease)),
            known: Mutex::default(),
            is_due: Notify::new(),
            has_news: Notify::new(),
            obstacle: Mutex::default(),
        }
    }

    pub(crate) fn get(&self, certificate: &str) -> Result<Arc<Rollout>, String> {
        self.known.lock().get(certificate)
    }

    pub(crate) fn note(&self, news: VersionNews, ctx: &Context) {
        let certificate = news.certificate.clone();
        let signal = match news.verdict {
            Some(_) => &self.is_due,
            None => &self.has_news,
        };
        let is_a_verdict_due = self.known.lock().note(news);
        if is_a_verdict_due {
            wake(Some(vec![certificate]), ctx);
        }
        signal.notify_one();
    }

    /// Before the first write, so that what was held before a restart or a restore stays held.
    pub(crate) async fn load(&self, ctx: &Context) {
        while let Err(error) = self.read(ctx).await {
            self.log_once(format!(
                "could not read the rollout record, and will try again: {error}"
            ));
            sleep(BETWEEN_WRITES).await;
        }
    }

    pub(crate) async fn keep_up_to_date(&self, watching: &Cluster, ctx: &Context) -> Infallible {
        if !ctx.settings().secret_sync {
            return std::future::pending().await;
        }
        let api = watching.api::<Untyped>(ApiType::ConfigMap, self.key.namespace());
        // Our own write is no news.
        let is_news = |revision: &Option<u64>| {
            ready(revision.is_none_or(|it| it > self.known.lock().revision()))
        };
        let mut changes = changes_of(api, self.key.name()).filter(is_news);
        let gathering = async {
            loop {
                self.has_news.notified().await;
                self.is_due.notify_one();
                let certificates = self.known.lock().count();
                sleep(GATHER_FOR_EACH_CERTIFICATE.mul_f64(certificates as f64)).await;
            }
        };
        let updates = async {
            loop {
                tokio::select! {
                    Some(_) = changes.next() => {}
                    _ = timeout(LOOK_AGAIN, self.is_due.notified()) => {}
                }
                match self.update(ctx).await {
                    Ok(()) => {}
                    Err(error) if error.is_stale() => self.is_due.notify_one(),
                    Err(error) => self.log_once(format!(
                        "could not update the rollout record, and will try again: {error}"
                    )),
                }
                sleep(BETWEEN_WRITES).await;
            }
        };
        tokio::select! {
            never = gathering => never,
            never = updates => never,
        }
    }

    async fn update(&self, ctx: &Context) -> Result<(), ApiError> {
        self.read(ctx).await?;
        let is_in_use =
            |certificate: &str| ctx.caches.secrets.search(|index| index.has(certificate));
        let update = self.known.lock().update(is_in_use);
        let Some(update) = update.filter(|_| !ctx.settings().dry_run) else {
            return Ok(());
        };
        if !self.known.lock().is_stored() {
            let empty = Write::Apply(RolloutRecord::empty(self.key.name()));
            self.write(empty, "create the rollout record", ctx).await?;
            self.is_due.notify_one();
            return Ok(());
        }
        let patch = Write::Merge(update.patch.clone());
        let stored = self.write(patch, "update the rollout record", ctx).await?;
        if let Ok(record) = RolloutRecord::read(stored.as_ref()) {
            let changed = self.known.lock().note_written(update, record);
            wake(Some(changed), ctx);
        }
        Ok(())
    }

    async fn read(&self, ctx: &Context) -> Result<(), ApiError> {
        let record = match ctx.cluster.get(ApiType::ConfigMap, &self.key).await {
            Ok(map) => RolloutRecord::read(map.as_ref()),
            Err(error) if error.is_forbidden() => Err(format!(
                "RBAC does not let kvtls read ConfigMap {}, as the chart's Role does",
                self.key
            )),
            Err(error) => return Err(error),
        };
        let damaged = |record: &RolloutRecord| {
            let key = kvtls_core::text::quoted(record.damaged.values().next()?);
            Some(format!("it has a damaged entry, {key}"))
        };
        if let Some(cause) = record
            .as_ref()
            .map_or_else(|cause| Some(cause.clone()), damaged)
        {
            self.log_once(format!("the rollout record cannot be read: {cause}"));
        }
        let changed = self.known.lock().note_read(record);
        wake(changed, ctx);
        Ok(())
    }

    async fn write(
        &self,
        write: Write,
        action: &str,
        ctx: &Context,
    ) -> Result<Option<Untyped>, ApiError> {
        ctx.writer
            .send(ApiType::ConfigMap, &self.key, write, action)
            .await
    }

    fn log_once(&self, obstacle: String) {
        let mut last = self.obstacle.lock();
        if *last != obstacle {
            tracing::warn!("{obstacle}");
            *last = obstacle;
        }
    }
}

/// `None` stands for all certificates.
fn wake(certificates: Option<Vec<String>>, ctx: &Context) {
    let Some(certificates) = certificates else {
        return ctx.wake_all(Priority::Bulk);
    };
    for certificate in certificates {
        ctx.queue
            .wake(ctx.vaults.users_of(&certificate), Priority::Urgent);
    }
}
