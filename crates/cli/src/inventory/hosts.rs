//! Which objects of an inventory share hosts, for the commands that look beyond one object.

use std::sync::Arc;

use kvtls_core::{
    api::ObjectId,
    key::Key,
    kinds::Object,
    plan::{HostIndex, Neighbour, Plan, Proxy},
    problem::Problem,
    stored::Versions,
};

use super::Inventory;
use crate::installation::installed::Installed;

pub(crate) struct Hosts<'a> {
    inventory: &'a Inventory,
    index: HostIndex,
}

impl<'a> Hosts<'a> {
    pub(crate) fn of(
        inventory: &'a Inventory,
        installed: &Installed,
        has_cert_manager: bool,
    ) -> Self {
        let mut index = HostIndex::default();
        for listed in inventory.objects.values() {
            let parent = inventory.parent_of(&listed.object);
            if let Some(plan) = installed.plan(listed, parent, has_cert_manager).plan {
                index.update(&listed.object, &plan, &|key| versions_of(inventory, key));
            }
        }
        Self { inventory, index }
    }

    pub(crate) fn conflicts(&self, object: &Object, plan: &Plan) -> Vec<Problem> {
        self.index
            .conflicts(object, plan, &|key| versions_of(self.inventory, key))
    }

    pub(crate) fn neighbours(
        &self,
        asker: &ObjectId,
        proxy: Proxy,
        names: &[String],
    ) -> Vec<Neighbour> {
        self.index
            .neighbours(asker, proxy, names, |id| self.inventory.object(id))
    }
}

fn versions_of(inventory: &Inventory, secret: &Key) -> Option<Arc<Versions>> {
    Some(inventory.secrets.get(secret)?.versions.clone())
}
