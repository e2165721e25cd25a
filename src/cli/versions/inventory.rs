//! The vault Secrets that kvtls looks after, and which of them a command is about.

use std::collections::HashMap;

use clap::Args;
use jiff::Timestamp;
use kube::api::ListParams;
use kvtls_core::{
    annotations,
    health::Health,
    key::Key,
    plan::Scope,
    resources::{ApiType, Kind, Metadata, ObjectId, Ownership, Untyped, Versions, ownership},
    source::CertificateUri,
    text::quoted,
};

use crate::{
    cli::{Failure, installed::Installed, output, target},
    cluster::Cluster,
};

pub(super) struct VaultSecret {
    pub key: Key,
    pub uid: String,
    pub owner: ObjectId,
    pub uri: CertificateUri,
    pub versions: Versions,
    pub expires: Option<Timestamp>,
    /// Its owner's, if that is recorded and kept up to date.
    pub health: Option<Health>,
}

#[derive(Args)]
pub(super) struct Selection {
    /// An object, such as ingress/web
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required_unless_present = "certificate")]
    object: Vec<String>,

    /// The Secrets that hold this certificate
    #[arg(long, value_name = "VAULT/NAME", value_parser = certificate)]
    certificate: Option<String>,

    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "object")]
    all_namespaces: bool,
}

fn certificate(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let uri = match text.split_once('/') {
        Some((vault, name)) if !vault.contains([':', '.']) => {
            format!("https://{vault}.vault/certificates/{name}")
        }
        _ => text.to_owned(),
    };
    let uri = CertificateUri::recorded(&uri).filter(|uri| uri.version().is_none());
    uri.map(|uri| uri.short())
        .ok_or("write VAULT/NAME as kvtls certificates lists it, or a URI with no version")
}

impl Selection {
    pub(super) fn namespace<'a>(&self, cluster: &'a Cluster) -> &'a str {
        if self.all_namespaces {
            ""
        } else {
            cluster.default_namespace()
        }
    }

    pub(super) fn is_an_object(&self) -> bool {
        !self.object.is_empty()
    }

    /// There is at least one.
    pub(super) async fn secrets(
        &self,
        cluster: &Cluster,
        installed: &Installed,
    ) -> Result<Vec<VaultSecret>, Failure> {
        let mut owner = None;
        if self.is_an_object() {
            let (kind, name) = target::parse(&self.object)?;
            if kind == Kind::KeyVaultCABundle {
                return Err(Failure::input(
                    "a bundle keeps no history: kvtls explain shows its versions, and a version at the end of a URI pins that source",
                ));
            }
            owner = Some(target::fetch(cluster, kind, &name).await?.1.id);
        }
        let namespace = self.namespace(cluster);
        let mut secrets = list(cluster, installed, namespace).await?;
        secrets.retain(|secret| {
            owner.as_ref().is_none_or(|owner| secret.owner == *owner)
                && self
                    .certificate
                    .as_ref()
                    .is_none_or(|certificate| secret.uri.short() == *certificate)
        });
        if !secrets.is_empty() {
            return Ok(secrets);
        }
        let what = self
            .certificate
            .as_deref()
            .map_or("a Key Vault certificate".to_owned(), quoted);
        Err(Failure::other(match owner {
            Some(owner) => format!(
                "kvtls looks after no Secret with {what} for {owner}; try kvtls explain {} -n {namespace}",
                owner.as_argument()
            ),
            None => format!(
                "kvtls looks after no Secret with {what}{}; kvtls certificates -A lists those in use",
                output::in_namespace(namespace)
            ),
        }))
    }
}

/// In the order of their names. One whose owner has gone, or opted out, would follow nothing and is left out.
pub(super) async fn list(
    cluster: &Cluster,
    installed: &Installed,
    namespace: &str,
) -> Result<Vec<VaultSecret>, Failure> {
    // The owners come first. The operator writes a Secret before the verdict, so no verdict is newer than its Secret.
    let mut owners = HashMap::new();
    let mut hidden = Vec::new();
    for &kind in cluster.kinds().await {
        let note = |stored: Untyped| {
            let Ok(object) = stored.object(kind) else {
                return;
            };
            let health = Health::recorded(&object);
            let (instance, plan) = installed.plan(&stored, &object, None, true);
            // With `--sync-unmanaged` a bare URI is enough, and there is no verdict.
            let has_a_bare_uri = object.annotations.get(annotations::URI).is_some()
                && object.annotations.get(annotations::MANAGED).is_none();
            let is_planned = plan.is_some_and(|plan| plan.scope != Scope::Nothing);
            if health.is_some() || is_planned || instance.is_assumed && has_a_bare_uri {
                owners.insert(object.id, health.filter(|_| !object.restarts_on_edit));
            }
        };
        if let Err(error) = cluster
            .list(
                ApiType::Managed(kind),
                namespace,
                ListParams::default(),
                note,
            )
            .await
        {
            error.forbidden_or_fatal()?;
            hidden.push(kind);
        }
    }
    let mut secrets = Vec::new();
    let note = |stored: Untyped| {
        let Some(mut secret) = VaultSecret::read(&stored.metadata) else {
            return;
        };
        let owner = owners.get(&secret.owner);
        if owner.is_some() || hidden.contains(&secret.owner.kind) {
            secret.health = owner.cloned().flatten();
            secrets.push(secret);
        }
    };
    let ours = ListParams::default().labels(&ownership::selector());
    cluster
        .list_metadata(ApiType::Secret, namespace, ours, note)
        .await?;
    secrets.sort_by(|one, other| one.key.cmp(&other.key));
    Ok(secrets)
}

impl VaultSecret {
    pub(super) fn read(metadata: &Metadata) -> Option<Self> {
        let versions = Versions::read(metadata);
        Some(Self {
            key: metadata.key(),
            uid: metadata.uid.clone(),
            owner: Ownership::read(metadata).owner?,
            uri: CertificateUri::recorded(versions.source.as_ref()?)?,
            expires: metadata
                .annotation(annotations::EXPIRES)
                .and_then(|time| time.parse().ok()),
            versions,
            health: None,
        })
    }

    /// Why it does not rotate, if its owner's verdict says.
    pub(super) fn stop(&self) -> Option<&str> {
        self.health.as_ref()?.stop_of(self.key.name())
    }
}
