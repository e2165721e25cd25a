//! Limits `kvtls release` to the objects of one installation, where several share a namespace.

use std::sync::Arc;

use clap::Args;
use kube::api::ListParams;
use kvtls_core::{
    annotations,
    api::{ApiType, Kind},
    kinds::{ClassRef, IngressClass, Object},
};
use kvtls_io::cluster::Cluster;
use wildmatch::WildMatch;

use crate::{Failure, output};

#[derive(Args)]
#[command(
    next_help_heading = "With any of these, only the objects that they cover (they have no defaults here)"
)]
pub(crate) struct Classes {
    /// Ingress classes, by name
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    ingress_class: Vec<String>,

    /// Ingress classes, by their controller
    #[arg(long, value_name = "GLOBS", value_delimiter = ',')]
    ingress_controllers: Vec<String>,

    /// Gateway classes
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    gateway_class: Vec<String>,

    /// KeyVaultCertificates and KeyVaultCABundles
    #[arg(long)]
    pub custom_resources: bool,
}

impl Classes {
    pub(crate) async fn retain(
        &self,
        objects: &mut Vec<Object>,
        cluster: &Cluster,
    ) -> Result<(), Failure> {
        let lists = [
            &self.ingress_class,
            &self.ingress_controllers,
            &self.gateway_class,
        ];
        if lists.iter().all(|list| list.is_empty()) && !self.custom_resources {
            return Ok(());
        }
        let mut existing = Vec::new();
        if self.globs().next().is_some() {
            let note = |class| existing.push(class);
            cluster
                .list(ApiType::IngressClass, "", ListParams::default(), note)
                .await?;
        }
        objects.retain(|object| {
            self.cover(object, &existing).unwrap_or_else(|| {
                output::remark(&format!(
                    "{} stays as it is, since its class cannot be told: release it by name, with no class flag.",
                    object.id
                ));
                false
            })
        });
        Ok(())
    }

    /// It goes by the class that the operator recorded, else the object's own. `None` when there is neither.
    fn cover(&self, object: &Object, existing: &[Arc<IngressClass>]) -> Option<bool> {
        if object.id.kind.is_custom() {
            return Some(self.custom_resources);
        }
        let class = match (object.annotations.get(annotations::CLASS), &object.class) {
            (Some(recorded), _) => recorded,
            (None, ClassRef::Named(name)) => name,
            (None, _) => return None,
        };
        let is_among = |names: &[String]| names.iter().any(|name| name.trim() == class);
        if object.id.kind != Kind::Ingress {
            return Some(is_among(&self.gateway_class));
        }
        let has_our_controller = match existing.iter().find(|found| found.name == class) {
            Some(found) => self.globs().any(|glob| glob.matches(&found.controller)),
            // A parent chart deletes its IngressClass before our hook runs. A finalizer that is left would block a
            // deletion for ever, whereas another operator puts its own back.
            None => self.globs().next().is_some() && !object.remove_finalizer().is_empty(),
        };
        Some(is_among(&self.ingress_class) || has_our_controller)
    }

    fn globs(&self) -> impl Iterator<Item = WildMatch> {
        let globs = self.ingress_controllers.iter().map(|glob| glob.trim());
        globs.filter(|glob| !glob.is_empty()).map(WildMatch::new)
    }
}
