//! The one Lease that an election is about.

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use kvtls_core::{api::FIELD_MANAGER, key::Key, settings::Settings};
use kvtls_io::cluster::{ApiError, Cluster, creation};

use crate::watch::changes_of;

/// The tests of the election have one in memory.
pub(crate) trait LeaseStore {
    fn key(&self) -> &Key;

    async fn get(&self) -> Result<Option<Lease>, ApiError>;

    /// It fails with a 409 unless the stored one has this resource version, or both have none.
    async fn write(&self, lease: Lease) -> Result<Lease, ApiError>;

    /// It never ends.
    fn changes(&self) -> BoxStream<'static, ()>;
}

pub(crate) struct ClusterLease {
    cluster: Cluster,
    key: Key,
}

impl ClusterLease {
    pub(crate) fn new(cluster: Cluster, settings: &Settings) -> Self {
        Self {
            key: Key::new(cluster.default_namespace(), &settings.lease_name),
            // A request that hangs must leave time for another before the term ends.
            cluster: cluster.with_deadline(settings.lease_duration / 4),
        }
    }

    fn api(&self) -> Api<Lease> {
        self.cluster.typed(self.key.namespace())
    }
}

impl LeaseStore for ClusterLease {
    fn key(&self) -> &Key {
        &self.key
    }

    async fn get(&self) -> Result<Option<Lease>, ApiError> {
        self.cluster.call(self.api().get_opt(self.key.name())).await
    }

    async fn write(&self, lease: Lease) -> Result<Lease, ApiError> {
        let (api, cluster) = (self.api(), &self.cluster);
        if lease.metadata.resource_version.is_none() {
            return cluster.call(api.create(&creation(), &lease)).await;
        }
        let (params, patch) = (PatchParams::apply(FIELD_MANAGER), Patch::Merge(&lease));
        cluster
            .call(api.patch(self.key.name(), &params, &patch))
            .await
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        changes_of(self.api(), self.key.name()).map(drop).boxed()
    }
}
