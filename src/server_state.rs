//! What all watches need to know of the API server: which CRDs it has, and whether its history has gone back.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use kvtls_core::api::ApiType;
use kvtls_io::cluster::Cluster;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};

const DISCOVERY_HOLDS: Duration = Duration::from_secs(2);
const REVISION_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct ServerState {
    pub cluster: Cluster,
    served: Mutex<HashMap<ApiType, (Instant, bool)>>,
    /// The highest that we have seen.
    revision: AtomicU64,
    /// When the last check of it ended. Those who waited for that one need no other.
    checked: Mutex<Option<Instant>>,
    restores: watch::Sender<()>,
}

impl ServerState {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            served: Mutex::default(),
            revision: AtomicU64::default(),
            checked: Mutex::default(),
            restores: watch::Sender::default(),
        }
    }

    /// One question answers for the watches of all namespaces, which would else each keep failing to list.
    pub(crate) async fn serves(&self, api_type: ApiType) -> bool {
        let mut served = self.served.lock().await;
        if let Some((_, known)) = served
            .get(&api_type)
            .filter(|(at, _)| at.elapsed() < DISCOVERY_HOLDS)
        {
            return *known;
        }
        let is_served = self.cluster.serves(api_type).await;
        served.insert(api_type, (Instant::now(), is_served));
        is_served
    }

    pub(crate) fn restores(&self) -> watch::Receiver<()> {
        self.restores.subscribe()
    }

    /// Only for Ingresses, since other types may be kept in an etcd with revisions of its own.
    pub(crate) fn note(&self, revision: u64) {
        self.revision.fetch_max(revision, Relaxed);
    }

    pub(crate) async fn look_out_for_restores(&self) -> Infallible {
        loop {
            self.check_for_a_restore().await;
            sleep(REVISION_EVERY).await;
        }
    }

    /// After etcd is restored from a copy, a watch that resumes from a later revision gets no error and no events.
    pub(crate) async fn check_for_a_restore(&self) {
        let asked = Instant::now();
        let mut checked = self.checked.lock().await;
        if checked.is_some_and(|checked| checked > asked) {
            return;
        }
        let last = self.revision.load(Relaxed);
        if let Ok(revision) = self.cluster.revision().await {
            if revision < last {
                tracing::warn!(
                    from = last,
                    to = revision,
                    "the cluster's revision has gone back, so everything is listed again"
                );
                self.revision.store(0, Relaxed);
                self.restores.send_replace(());
            }
            self.note(revision);
        }
        *checked = Some(Instant::now());
    }
}
