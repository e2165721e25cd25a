//! The other Ingresses and Gateways that can be seen, for commands that look beyond one object.

use std::{collections::HashMap, sync::Arc};

use kube::api::ListParams;
use kvtls_core::{
    key::Key,
    plan::{HostIndex, Neighbour, Plan, Proxy},
    problem::Problem,
    resources::{ApiType, Kind, Object, ObjectId, Untyped, Versions, ownership},
};

use super::{Failure, installed::Installed};
use crate::cluster::{ApiError, Cluster};

#[derive(Default)]
pub(super) struct Surroundings {
    objects: HashMap<ObjectId, Arc<Object>>,
    versions: HashMap<Key, Arc<Versions>>,
    hosts: HostIndex,
    has_cert_manager: bool,
    pub unseen: Vec<String>,
}

impl Surroundings {
    pub(super) async fn look(cluster: &Cluster, installed: &Installed) -> Result<Self, Failure> {
        let mut found = Self {
            has_cert_manager: cluster.serves(ApiType::Certificate).await,
            ..Self::default()
        };
        let ours = ListParams::default().labels(&ownership::selector());
        let mut note = |secret: Untyped| {
            let versions = Versions::read(&secret.metadata);
            found
                .versions
                .insert(secret.metadata.key(), versions.into());
        };
        as_widely_as_allowed(cluster, async |namespace| {
            cluster
                .list_metadata(ApiType::Secret, namespace, ours.clone(), &mut note)
                .await
        })
        .await?;
        for kind in Kind::ROUTING {
            let mut note = |stored: Untyped| found.add(kind, &stored, installed);
            let sees_all = as_widely_as_allowed(cluster, async |namespace| {
                cluster
                    .list(
                        ApiType::Managed(kind),
                        namespace,
                        ListParams::default(),
                        &mut note,
                    )
                    .await
            })
            .await?;
            if !sees_all && kind == Kind::Ingress {
                let part = "objects in other namespaces with the same hosts: RBAC does not let you read that";
                found.unseen.push(part.to_owned());
            }
        }
        Ok(found)
    }

    fn add(&mut self, kind: Kind, stored: &Untyped, installed: &Installed) {
        let Ok(object) = stored.object(kind) else {
            return;
        };
        let parent = object.parent().and_then(|id| self.get(&id));
        if let (_, Some(plan)) =
            installed.plan(stored, &object, parent.as_deref(), self.has_cert_manager)
        {
            self.hosts
                .update(&object, &plan, &|key| self.versions.get(key).cloned());
        }
        self.objects.insert(object.id.clone(), object.into());
    }

    pub(super) fn get(&self, id: &ObjectId) -> Option<Arc<Object>> {
        self.objects.get(id).cloned()
    }

    pub(super) fn conflicts(&self, object: &Object, plan: &Plan) -> Vec<Problem> {
        self.hosts
            .conflicts(object, plan, &|key| self.versions.get(key).cloned())
    }

    pub(super) fn neighbours(
        &self,
        asker: &ObjectId,
        proxy: Proxy,
        names: &[String],
    ) -> Vec<Neighbour> {
        self.hosts
            .neighbours(asker, proxy, names, |id| self.get(id))
    }
}

/// In every namespace, else in the one at hand, else not at all. Returns whether it was the first.
async fn as_widely_as_allowed(
    cluster: &Cluster,
    mut list: impl AsyncFnMut(&str) -> Result<(), ApiError>,
) -> Result<bool, ApiError> {
    for namespace in ["", cluster.default_namespace()] {
        match list(namespace).await {
            Ok(()) => return Ok(namespace.is_empty()),
            Err(error) => _ = error.forbidden_or_fatal()?,
        }
    }
    Ok(false)
}
