//! The one Lease that an election is about.

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use kvtls_core::{api::FIELD_MANAGER, key::Key, settings::Settings};
use kvtls_io::cluster::{ApiError, Cluster};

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

    fn api(&self, client: Client) -> Api<Lease> {
        Api::namespaced(client, self.key.namespace())
    }
}

impl LeaseStore for ClusterLease {
    fn key(&self) -> &Key {
        &self.key
    }

    async fn get(&self) -> Result<Option<Lease>, ApiError> {
        let get = |client| async { self.api(client).get_opt(self.key.name()).await };
        self.cluster.call(get).await
    }

    async fn write(&self, lease: Lease) -> Result<Lease, ApiError> {
        let write = |client| async {
            let api = self.api(client);
            if lease.metadata.resource_version.is_some() {
                let params = PatchParams::apply(FIELD_MANAGER);
                api.patch(self.key.name(), &params, &Patch::Merge(&lease))
                    .await
            } else {
                api.create(&PostParams::default(), &lease).await
            }
        };
        self.cluster.call(write).await
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let only_ours = watcher::Config::default()
            .fields(&format!("metadata.name={}", self.key.name()))
            .timeout(20);
        let api = self.api(self.cluster.client());
        watcher(api, only_ours).default_backoff().map(drop).boxed()
    }
}
