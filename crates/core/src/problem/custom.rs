//! What can be wrong with a KeyVaultCertificate or KeyVaultCABundle alone.

use jiff::Timestamp;
use kvtls_x509::{Finding, Omission, Unfit, hold::Objection};

use super::Problem;
use crate::{source::UriError, stored::Reason, text::quoted};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CustomProblem {
    #[error("the URI in {field} {cause}")]
    UriInvalid { field: String, cause: UriError },
    #[error("spec.uris is empty")]
    NoUris,
    #[error("{field} names {}, which is no valid name", quoted(name))]
    NameInvalid { field: &'static str, name: String },
    #[error("spec.secretTemplate is not applied, because it {0}")]
    TemplateInvalid(String),
    #[error(
        "the CA {} of {} expired at {at}, and is left out of ca.crt",
        quoted(subject),
        quoted(certificate)
    )]
    CaExpired {
        certificate: String,
        subject: String,
        at: Timestamp,
    },
    #[error("in {}, {omission} of ca.crt", quoted(certificate))]
    Omitted {
        certificate: String,
        omission: Omission,
    },
    #[error("something else keeps overwriting ca.crt")]
    Overwritten,
    #[error("ca.crt stays as it is, because it {0}")]
    Unfit(Unfit),
    #[error("{kind} {} exists and belongs to {}", quoted(name), holder.as_deref().map_or("someone else".to_owned(), quoted))]
    TargetTaken {
        kind: &'static str,
        name: String,
        holder: Option<String>,
    },
    #[error(
        "{kind} {} is no longer filled, and stays for whatever still uses it",
        quoted(name)
    )]
    LeftBehind { kind: &'static str, name: String },
}

impl CustomProblem {
    pub(super) fn reason(&self) -> Reason {
        use CustomProblem::*;
        match self {
            UriInvalid { .. } | NoUris | NameInvalid { .. } | TemplateInvalid(_) => {
                Reason::InvalidInput
            }
            CaExpired { .. } | Omitted { .. } | Unfit(_) => Reason::CertificateInvalid,
            TargetTaken { .. } | Overwritten => Reason::SecretConflict,
            LeftBehind { .. } => Reason::SecretBorrowed,
        }
    }

    pub(super) fn fix(&self) -> &'static str {
        use CustomProblem::*;
        match self {
            UriInvalid { .. } | NoUris => {
                "write a URI such as https://<the vault's host>/certificates/<name>"
            }
            NameInvalid { .. } => "set it to a name of lower-case letters, digits, dashes and dots",
            TemplateInvalid(_) => "correct that entry, or take it out",
            CaExpired { .. } => {
                "take it out of the vault's value, or take that URI out of the spec"
            }
            Omitted { omission, .. } => omission.fix(),
            Unfit(unfit) => unfit.fix(),
            Overwritten => "find that writer in the target's managedFields, and stop it",
            TargetTaken { .. } => "name another in spec.target, or delete it once nothing needs it",
            LeftBehind { .. } => "point its users at the new one, and then delete it",
        }
    }
}

/// For the problems whose usual fix is an annotation that a KeyVaultCertificate does not have.
pub(super) fn fix_in_fields(problem: &Problem) -> Option<&'static str> {
    let drops_hosts = |objection: &Objection| matches!(objection, Objection::DropsHosts(_));
    Some(match problem {
        Problem::Served {
            finding: Finding::Uncovered { .. },
            ..
        } => "add the hosts to the certificate, or take them out of spec.hosts",
        Problem::Held { objection, .. } if drops_hosts(objection) => {
            "upload a version for every host, or take that host out of spec.hosts; to have it all the same, run kvtls approve"
        }
        Problem::PublishedDespite { objection, .. } if drops_hosts(objection) => {
            "upload a version for every host, or take that host out of spec.hosts"
        }
        Problem::NotAdoptable { .. } => "name a new Secret in spec.secretName",
        Problem::NameHeld { .. } => {
            "name another Secret in spec.secretName, or annotate this one with kvtls.dev/adopt=true once its holder is gone"
        }
        _ => return None,
    })
}
