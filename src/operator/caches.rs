//! All that the watches have seen.

use std::{collections::HashMap, sync::Arc};

use kvtls_core::{
    decide::ErasedTls,
    plan::HostIndex,
    resources::{
        ApiType, BundleTarget, CertManagerCertificate, IngressClass, Object, ObjectId, Secret,
        ServiceAccount,
    },
};
use parking_lot::Mutex;

use super::{borrowers::Borrowers, objects::Objects, served::Served, store::Store};

pub(super) struct Caches {
    pub objects: Arc<Objects>,
    pub borrowers: Borrowers,
    pub config_map_users: Borrowers,
    /// It depends on plans, so the leader keeps it as it reconciles.
    pub hosts: Mutex<HostIndex>,
    /// Only under `--safe-cutover`, and only until that TLS is back.
    pub erased: Mutex<HashMap<ObjectId, ErasedTls>>,
    pub classes: Store<IngressClass>,
    pub secrets: Store<Secret>,
    pub config_maps: Store<BundleTarget>,
    pub served: Arc<Served>,
    pub certificates: Store<CertManagerCertificate>,
    pub accounts: Store<ServiceAccount>,
}

impl Caches {
    pub(super) fn new(objects: Arc<Objects>) -> Self {
        let served = Arc::<Served>::default();
        let index = served.clone();
        Self {
            objects,
            served,
            borrowers: Borrowers::new(Object::borrowed_secrets),
            config_map_users: Borrowers::new(Object::mentioned_config_maps),
            hosts: Mutex::default(),
            erased: Mutex::default(),
            classes: Store::new(ApiType::IngressClass, |_| None),
            secrets: Store::new(ApiType::Secret, |secret: &Secret| {
                secret.ownership.owner.as_ref()
            })
            .with_index(move |key, old, new| index.update(key, old, new)),
            config_maps: Store::new(ApiType::ConfigMap, |target| target.ownership.owner.as_ref()),
            certificates: Store::new(ApiType::Certificate, |certificate| {
                certificate.ownership.owner.as_ref()
            }),
            accounts: Store::new(ApiType::ServiceAccount, |_| None),
        }
    }
}
