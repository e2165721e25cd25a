//! What the metrics say of an object.

use jiff::Timestamp;

use super::{RotationState, SecretStatus};
use crate::{
    health::Verdict,
    source::{CertificateUri, Source},
};

#[derive(Clone, Debug, Default)]
pub enum ObjectMetrics {
    /// The reconcile did not get far enough to say.
    #[default]
    Unchanged,
    Unmanaged,
    Managed {
        verdict: Option<Verdict>,
        /// When the certificate in each of its vault Secrets expires, and the next CA of each source of `ca.crt`.
        expiries: Box<[(CertificateUri, Timestamp)]>,
        /// One for each of those Secrets. An outage counts here, though it is not recorded.
        rotations: Box<[RotationState]>,
    },
}

impl ObjectMetrics {
    pub fn of(
        verdict: Option<Verdict>,
        secrets: &[SecretStatus],
        ca_expiries: Vec<(CertificateUri, Timestamp)>,
    ) -> Self {
        let expiry = |secret: &SecretStatus| match &secret.source {
            Some(Source::Vault(uri)) if !secret.is_another_objects() => {
                Some((uri.clone(), secret.certificate()?.info.expiry()))
            }
            _ => None,
        };
        // A `ca.crt` beside a key pair is in a Secret that is counted already, and a shared one is counted once.
        let is_counted = |secret: &&SecretStatus| {
            secret.is_ours
                && !secret.follows_its_holder
                && secret.bundle().is_none_or(|bundle| bundle.is_alone)
        };
        let rotation = |secret: &SecretStatus| Some(secret.rotation.as_ref()?.state());
        Self::Managed {
            verdict,
            expiries: secrets
                .iter()
                .filter_map(expiry)
                .chain(ca_expiries)
                .collect(),
            rotations: secrets
                .iter()
                .filter(is_counted)
                .filter_map(rotation)
                .collect(),
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        match self {
            Self::Managed { verdict, .. } => *verdict,
            Self::Unchanged | Self::Unmanaged => None,
        }
    }

    /// If it has a verdict at all.
    pub fn degraded(mut self) -> Self {
        if let Self::Managed {
            verdict: Some(verdict),
            ..
        } = &mut self
        {
            *verdict = Verdict::Degraded;
        }
        self
    }
}
