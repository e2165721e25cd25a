//! The one Lease that an election is about.

use futures::{StreamExt, stream::BoxStream};
use kube::runtime::{WatchStreamExt, watcher};
use kvtls_core::{
    key::Key,
    resources::{ApiType, Untyped},
    settings::Settings,
};
use serde::de::IgnoredAny;

use crate::cluster::{ApiError, Cluster, Write};

pub(in crate::operator) trait Lease {
    fn key(&self) -> &Key;

    async fn get(&self) -> Result<Option<Untyped>, ApiError>;

    async fn write(&self, write: Write) -> Result<Untyped, ApiError>;

    /// It never ends.
    fn changes(&self) -> BoxStream<'static, ()>;
}

pub(in crate::operator) struct ClusterLease {
    cluster: Cluster,
    key: Key,
}

impl ClusterLease {
    pub(in crate::operator) fn new(cluster: Cluster, settings: &Settings) -> Self {
        Self {
            key: Key::new(cluster.default_namespace(), &settings.lease_name),
            // A request that hangs must leave time for another before the term ends.
            cluster: cluster.with_deadline(settings.lease_duration / 4),
        }
    }
}

impl Lease for ClusterLease {
    fn key(&self) -> &Key {
        &self.key
    }

    async fn get(&self) -> Result<Option<Untyped>, ApiError> {
        self.cluster.get(ApiType::Lease, &self.key).await
    }

    async fn write(&self, write: Write) -> Result<Untyped, ApiError> {
        self.cluster.write(ApiType::Lease, &self.key, write).await
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let only_ours = watcher::Config::default()
            .fields(&format!("metadata.name={}", self.key.name()))
            .timeout(20);
        let api = self
            .cluster
            .api::<IgnoredAny>(ApiType::Lease, self.key.namespace());
        watcher(api, only_ours).default_backoff().map(drop).boxed()
    }
}
