//! The objects of other controllers that fill a Secret without owning it.

use kube::api::ListParams;
use kvtls_core::{
    api::{ApiType, Guarded, Untyped},
    kinds::{CertManagerCertificate, Filler},
};
use kvtls_io::cluster::Cluster;

use crate::{Failure, migrate::copies::WholeSecret};

/// Where RBAC hides the Certificates, the Secret's annotation has to do.
pub(super) async fn filling_certificate(
    secret: &WholeSecret,
    cluster: &Cluster,
) -> Result<Option<String>, Failure> {
    let namespace = &secret.metadata.namespace;
    let mut name = None;
    let note = |stored: Guarded<CertManagerCertificate>| {
        if stored
            .value
            .as_ref()
            .is_some_and(|certificate| certificate.secret_name() == secret.metadata.name)
        {
            name = Some(stored.key().name().to_owned());
        }
    };
    if let Err(error) = cluster
        .list(ApiType::Certificate, namespace, ListParams::default(), note)
        .await
    {
        error.forbidden_or_fatal()?;
        name = secret.opened.certificate_name.as_deref().map(str::to_owned);
    }
    Ok(name.map(|name| format!("is filled by cert-manager: run kubectl delete certificate/{name} -n {namespace} --cascade=orphan")))
}

/// With the creation policy Orphan or Merge. Where RBAC hides them, the Secret's annotation has to do.
pub(super) async fn filling_external_secret(
    secret: &WholeSecret,
    cluster: &Cluster,
) -> Result<Option<String>, Failure> {
    let (namespace, mut name) = (&secret.metadata.namespace, None);
    let note = |stored: Untyped| {
        if stored.spec["target"]["name"]
            .as_str()
            .unwrap_or(&stored.metadata.name)
            == secret.metadata.name
        {
            name = Some(stored.metadata.name);
        }
    };
    if let Err(error) = cluster
        .list(
            ApiType::ExternalSecret,
            namespace,
            ListParams::default(),
            note,
        )
        .await
    {
        error.forbidden_or_fatal()?;
        name = (secret.opened.filler == Filler::ExternalSecrets).then(|| "<its name>".to_owned());
    }
    Ok(name.map(|name| format!("is filled by External Secrets: set its spec.target.deletionPolicy to Retain, and run kubectl delete externalsecret/{name} -n {namespace} --cascade=orphan")))
}
