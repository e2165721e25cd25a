//! What can be wrong between kvtls and cert-manager, once the plan is right.

use std::borrow::Cow;

use jiff::Timestamp;
use kvtls_x509::hold::Objection;

use crate::{annotations as key, stored::Reason, text::quoted};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CertManagerProblem {
    #[error(
        "cert-manager's Certificate {} also fills Secret {}",
        quoted(certificate),
        quoted(secret)
    )]
    Rival { certificate: String, secret: String },
    #[error(
        "Secret {} was filled for cert-manager's Certificate {}, and kvtls may not see whether that is still there",
        quoted(secret),
        quoted(certificate)
    )]
    PossibleRival { certificate: String, secret: String },
    #[error(
        "Secret {} goes on being served, because the certificate from {issuer} {objection}",
        quoted(from)
    )]
    CutoverHeld {
        from: String,
        issuer: String,
        objection: Objection,
    },
    #[error(
        "Certificate {certificate} was due for renewal at {due}, and cert-manager says: {cause}"
    )]
    RenewalStuck {
        certificate: String,
        due: Timestamp,
        cause: String,
        command: String,
    },
}

impl CertManagerProblem {
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Rival { .. } | Self::PossibleRival { .. } => Reason::SecretConflict,
            Self::CutoverHeld { objection, .. } => Reason::for_objection(objection),
            Self::RenewalStuck { .. } => Reason::CertificateExpiring,
        }
    }

    pub(super) fn fix(&self) -> Cow<'static, str> {
        match self {
            Self::Rival { .. } => format!(
                "remove any cert-manager.io/ or {} annotation that asks for it, and then delete that Certificate",
                key::TLS_ACME
            )
            .into(),
            Self::PossibleRival { .. } => format!(
                "delete that Certificate, and then remove {} from the Secret",
                key::CERTIFICATE_NAME
            )
            .into(),
            Self::CutoverHeld { .. } => {
                "check that this issuer is meant, or add its root to --ca-bundle; to have it all the same, run kvtls approve".into()
            }
            Self::RenewalStuck { command, .. } => format!("run {command}").into(),
        }
    }
}
