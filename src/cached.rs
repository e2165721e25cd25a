//! The types that the operator keeps a [`crate::store::Store`] of, and how each is made from what the API server sends.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;
use kvtls_core::{
    api::{ApiType, ObjectId},
    key::Key,
    kinds::{
        BundleTarget, CertManagerCertificate, IngressClass, Secret, ServiceAccount, UnopenedSecret,
    },
    rollout::SecretIndex,
};
use kvtls_io::cluster::{ApiError, Cluster};
use kvtls_keyvault::fair_semaphore::FairSemaphore;
use serde::de::DeserializeOwned;

use crate::chain_checker::off_the_async_thread;

pub(crate) trait Cached: Send + Sync + Sized + 'static {
    const API_TYPE: ApiType;
    type Json: DeserializeOwned + Send + Sync + 'static;
    /// What its store keeps in step with it, under the same lock.
    type Index: Default + Send;

    fn from_json(json: Arc<Self::Json>, namespace: &str) -> impl Future<Output = Arc<Self>> + Send;

    fn owner(&self) -> Option<&ObjectId>;

    fn reindex(_: &mut Self::Index, _: &Key, _old: Option<&Self>, _new: Option<&Self>) {}
}

/// Asks the API server, past any cache.
pub(crate) async fn live<T: Cached>(
    cluster: &Cluster,
    key: &Key,
) -> Result<Option<Arc<T>>, ApiError> {
    match cluster.get(T::API_TYPE, key).await? {
        Some(json) => Ok(Some(T::from_json(json, key.namespace()).await)),
        None => Ok(None),
    }
}

/// Anyone who can write a Secret chooses how costly its key is to check, so each namespace gets one thread.
static KEY_CHECKS: LazyLock<FairSemaphore> = LazyLock::new(|| FairSemaphore::new(3, 1));

impl Cached for Secret {
    const API_TYPE: ApiType = ApiType::Secret;
    type Json = UnopenedSecret;
    type Index = SecretIndex;

    async fn from_json(json: Arc<UnopenedSecret>, namespace: &str) -> Arc<Self> {
        if let Some(secret) = json.known() {
            return secret.into();
        }
        let _permit = KEY_CHECKS.acquire(namespace).await;
        off_the_async_thread(move || json.open()).await.into()
    }

    fn owner(&self) -> Option<&ObjectId> {
        self.ownership.owner.as_ref()
    }

    fn reindex(index: &mut SecretIndex, key: &Key, old: Option<&Self>, new: Option<&Self>) {
        index.update(key, old, new, Timestamp::now());
    }
}

/// A type that is cached just as it is deserialised.
pub(crate) trait Plain: DeserializeOwned + Send + Sync + 'static {
    const API_TYPE: ApiType;

    fn owner(&self) -> Option<&ObjectId> {
        None
    }
}

impl<T: Plain> Cached for T {
    const API_TYPE: ApiType = <T as Plain>::API_TYPE;
    type Json = T;
    type Index = ();

    async fn from_json(json: Arc<T>, _: &str) -> Arc<T> {
        json
    }

    fn owner(&self) -> Option<&ObjectId> {
        Plain::owner(self)
    }
}

impl Plain for IngressClass {
    const API_TYPE: ApiType = ApiType::IngressClass;
}

impl Plain for ServiceAccount {
    const API_TYPE: ApiType = ApiType::ServiceAccount;
}

impl Plain for BundleTarget {
    const API_TYPE: ApiType = ApiType::ConfigMap;

    fn owner(&self) -> Option<&ObjectId> {
        self.ownership.owner.as_ref()
    }
}

impl Cached for CertManagerCertificate {
    const API_TYPE: ApiType = ApiType::Certificate;
    type Json = Self;
    /// By Secret, the Certificates that name it.
    type Index = BTreeMap<Key, BTreeSet<Key>>;

    async fn from_json(json: Arc<Self>, _: &str) -> Arc<Self> {
        json
    }

    fn owner(&self) -> Option<&ObjectId> {
        self.ownership.owner.as_ref()
    }

    fn reindex(index: &mut Self::Index, key: &Key, old: Option<&Self>, new: Option<&Self>) {
        if let Some(old) = old
            && let Entry::Occupied(mut naming) = index.entry(key.sibling(old.secret_name()))
        {
            naming.get_mut().remove(key);
            if naming.get().is_empty() {
                naming.remove();
            }
        }
        if let Some(new) = new {
            index
                .entry(key.sibling(new.secret_name()))
                .or_default()
                .insert(key.clone());
        }
    }
}
