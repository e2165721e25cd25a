//! What `explain` adds for our own resources: their spec, and their `ca.crt`.

use kvtls_core::{
    api::ApiType,
    kinds::{BundleTarget, Custom, Object},
    naming,
    text::quoted,
};
use kvtls_x509::Usage;

use super::{Failure, Findings, Reader};
use crate::output;

impl Reader<'_> {
    pub(super) async fn bundle_target(
        &mut self,
        object: &Object,
    ) -> Result<Option<Option<BundleTarget>>, Failure> {
        let custom = object.custom();
        let Some(custom) = custom
            .filter(|custom| !custom.ca_uris().is_empty() && naming::is_valid(&custom.target))
        else {
            return Ok(None);
        };
        let key = object.id.key.sibling(&custom.target);
        if custom.target_type() == ApiType::ConfigMap {
            return self.get(ApiType::ConfigMap, &key).await;
        }
        let secret = self.secret(&key).await?;
        Ok(secret.map(|secret| secret.as_deref().map(BundleTarget::from)))
    }
}

impl Findings<'_> {
    pub(super) fn spec(&self, custom: &Custom) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(spec) = custom.certificate() {
            let side = if spec.usage == Usage::Client {
                "client"
            } else {
                "server"
            };
            lines.push(format!("a {side}'s certificate from {}", quoted(&spec.uri)));
        }
        lines.extend(
            custom
                .ca_uris()
                .iter()
                .map(|uri| format!("CAs from {}", quoted(uri))),
        );
        lines.push(format!(
            "into {} {}",
            custom.target_type().kind(),
            custom.target
        ));
        lines.extend(
            self.object
                .service_account()
                .map(|name| format!("read as ServiceAccount {name}")),
        );
        lines
    }

    pub(super) fn bundle(&self) -> Vec<String> {
        let Some(target) = &self.bundle_target else {
            return Vec::new();
        };
        let stored = target.as_ref().and_then(|target| target.bundle.as_ref());
        let Some((stored, facts)) = stored.and_then(|stored| Some((stored, stored.facts?))) else {
            return vec!["none from kvtls is in place".to_owned()];
        };
        let summary = format!(
            "CAs: {}, the first to expire at {} ({})",
            facts.count,
            facts.first_expiry,
            output::relative(facts.first_expiry, self.now)
        );
        let sources = stored
            .sources
            .split(',')
            .map(|source| format!("  from {source}"));
        [summary].into_iter().chain(sources).collect()
    }
}
