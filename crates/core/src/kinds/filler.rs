//! Who fills a Secret, going by the marks that each leaves on it.

use serde::Serialize;

use crate::{
    annotations as key,
    api::{Kind, Metadata},
    stored::Ownership,
};

/// Scripts read this as JSON: add to it, but never rename one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Filler {
    Kvtls,
    CertManager,
    ExternalSecrets,
    Akv2k8s,
    CsiDriver,
    Reflector,
    Replicator,
    Flux,
    ArgoCd,
    Helm,
    Unknown,
    /// The Secret does not exist.
    Missing,
}

impl Filler {
    /// A mark may outlive whoever left it, so those that say more come first.
    pub fn of(secret: &Metadata) -> Self {
        let is_owned_by = |kind: &str| {
            secret
                .owner_references
                .iter()
                .any(|owner| &*owner.kind == kind)
        };
        let has = |annotation| secret.annotation(annotation).is_some();
        if Ownership::read(secret).owner.is_some() && (has(key::SOURCE) || has(key::ADOPTED)) {
            Self::Kvtls
        } else if is_owned_by("ExternalSecret") || has(key::EXTERNAL_SECRETS_HASH) {
            Self::ExternalSecrets
        } else if is_owned_by("AzureKeyVaultSecret") {
            Self::Akv2k8s
        } else if secret.label(key::CSI_LABEL) == Some("true") {
            Self::CsiDriver
        } else if has(key::REFLECTS) {
            Self::Reflector
        } else if key::REPLICATED.into_iter().any(has) {
            Self::Replicator
        } else if secret.label(key::FLUX_LABEL).is_some() {
            Self::Flux
        } else if has(key::ARGO_CD_ID) {
            Self::ArgoCd
        } else if has(key::CERTIFICATE_NAME) {
            Self::CertManager
        } else if has(key::HELM_RELEASE) {
            Self::Helm
        } else {
            Self::Unknown
        }
    }
}

impl std::fmt::Display for Filler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// As `Kind/name`, the first of its owners that is no object that kvtls could manage.
pub fn foreign_owner(secret: &Metadata) -> Option<String> {
    let mut owners = secret.owner_references.iter();
    let owner = owners.find(|owner| Kind::ALL.iter().all(|kind| kind.name() != &*owner.kind))?;
    Some(crate::text::shorten(
        &format!("{}/{}", owner.kind, owner.name),
        320,
    ))
}
