//! Everything about a served certificate that is worth a Warning.

use jiff::Timestamp;

use super::{CertInfo, Defect, Doubt, crl::Revocation};
use crate::{
    Host,
    text::{listed, quoted},
};

/// The text continues "the certificate …".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Finding {
    #[error("{0}")]
    Revoked(Revocation),
    #[error("{0}")]
    Defect(Defect),
    #[error(
        "does not cover {} (it names {})",
        listed(hosts, 5),
        names_or_none(names)
    )]
    Uncovered {
        hosts: Vec<Host>,
        names: Vec<String>,
    },
    #[error("expires at {0}")]
    Expiring(Timestamp),
    #[error("has an issuer, {}, that expires at {at}", quoted(issuer))]
    IssuerExpiring { issuer: String, at: Timestamp },
    #[error("{0}")]
    Doubt(Doubt),
}

fn names_or_none(names: &[String]) -> String {
    if names.is_empty() {
        "no DNS name".to_owned()
    } else {
        listed(names, 5)
    }
}

impl Finding {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Revoked(_) => {
                "have it issued again with a new key, and upload that; if the Secret is pinned, run kvtls resume too"
            }
            Self::Defect(defect) => defect.fix(),
            Self::Uncovered { .. } => {
                "add the hosts to the certificate, or give them another source with kvtls.dev/host-overrides"
            }
            Self::Expiring(_) => {
                "renew it in Key Vault, and drop the version from the URI if it has one"
            }
            Self::IssuerExpiring { .. } => {
                "upload it with the CA's present chain, or have it issued again"
            }
            Self::Doubt(_) => "upload it with its whole chain, or add its root to --ca-bundle",
        }
    }
}

impl CertInfo {
    /// What is wrong with serving these hosts from it, worst first.
    pub fn findings(&self, hosts: &[Host], now: Timestamp) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.revocation.clone().map(Finding::Revoked));
        findings.extend(self.defects.iter().cloned().map(Finding::Defect));
        let hosts = self.uncovered(hosts);
        if !hosts.is_empty() {
            findings.push(Finding::Uncovered {
                hosts,
                names: self.all_names(),
            });
        }
        if self.is_valid_at(now) && now >= self.expiring_from() {
            findings.push(match self.expiring_issuer.clone() {
                Some(issuer) => Finding::IssuerExpiring {
                    issuer,
                    at: self.expiry(),
                },
                None => Finding::Expiring(self.expiry()),
            });
        }
        findings.extend(self.doubt.clone().map(Finding::Doubt));
        findings
    }
}
