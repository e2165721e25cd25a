//! What kvtls notes in the annotations of an Ingress or a Gateway, besides the status record. A damaged note is none.

use serde::de::DeserializeOwned;

use super::{Health, Verdict};
use crate::annotations::{self as key, Annotations};

impl Annotations {
    pub fn health(&self) -> Option<Health> {
        let verdict = Verdict::named(self.get(key::HEALTH)?)?;
        let message = self.raw(key::HEALTH_MESSAGE).unwrap_or_default();
        Some(Health::new(verdict, message))
    }

    /// An Ingress's `spec.tls`, or each listener's `certificateRefs` by its name, as Kubernetes writes them.
    pub fn previous_tls<Tls: DeserializeOwned>(&self) -> Option<Tls> {
        serde_json::from_str(self.get(key::PREVIOUS_TLS)?).ok()
    }

    pub fn kept_hosts(&self) -> impl Iterator<Item = &str> {
        self.list(key::KEPT_HOSTS)
    }

    pub fn adopted_secrets(&self) -> impl Iterator<Item = &str> {
        self.list(key::ADOPTED_SECRETS)
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).into_iter().flat_map(|list| list.split(','))
    }
}
