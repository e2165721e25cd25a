//! The Secrets that cert-manager fills.

pub(super) mod certificate;
pub(super) mod rival_certificates;
