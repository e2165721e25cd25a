//! The Secrets and ConfigMaps that a namespace's objects refer to, as the API server has them. Clean-up asks before it deletes one.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::api::ListParams;
use kvtls_core::{
    api::{ApiType, Guarded, Kind, Untyped},
    key::Key,
    kinds::{Mention, Object},
    settings::Settings,
    weak_map::WeakMap,
};
use kvtls_io::cluster::{ApiError, Cluster};
use tokio::sync::Mutex;

/// How old a list may be when it is shared, so that many clean-ups in one namespace do not each list all of it.
const FRESH: Duration = Duration::from_secs(1);

/// By namespace, the last live list, for as long as another clean-up is waiting to share it.
#[derive(Default)]
pub(crate) struct References(WeakMap<String, Mutex<Option<Listed>>>);

struct Listed {
    began: Instant,
    keys: Arc<HashSet<Key>>,
}

impl References {
    /// Asks the API server, with no filter: the caches leave out other instances' objects, and may lag.
    pub(crate) async fn of(
        &self,
        cluster: &Cluster,
        namespace: &str,
        settings: &Settings,
    ) -> Result<Arc<HashSet<Key>>, ApiError> {
        let asked = Instant::now();
        let last = self.0.get_or_insert(namespace.to_owned(), Arc::default());
        let mut last = last.lock().await;
        if let Some(last) = last.as_ref().filter(|last| last.began + FRESH > asked) {
            return Ok(last.keys.clone());
        }
        let began = Instant::now();
        let keys = list(cluster, namespace, settings).await?;
        Ok(last
            .insert(Listed {
                began,
                keys: Arc::new(keys),
            })
            .keys
            .clone())
    }
}

async fn list(
    cluster: &Cluster,
    namespace: &str,
    settings: &Settings,
) -> Result<HashSet<Key>, ApiError> {
    let mut keys = HashSet::new();
    let mut mentions = Vec::new();
    for kind in Kind::ROUTING {
        let note = |object: Guarded<Object>| {
            if let Some(object) = object.value {
                keys.extend(object.tls_secrets());
                mentions.extend_from_slice(&object.mentions);
            }
        };
        cluster
            .list(
                ApiType::Managed(kind),
                namespace,
                ListParams::default(),
                note,
            )
            .await?;
    }
    if settings.custom_resources {
        let note = |policy: Untyped| {
            mentions.extend(Mention::in_references(
                &policy.spec["validation"],
                namespace,
            ));
        };
        cluster
            .list(
                ApiType::BackendTlsPolicy,
                namespace,
                ListParams::default(),
                note,
            )
            .await?;
    }
    keys.extend(mentions.into_iter().map(|mention| mention.key));
    Ok(keys)
}
