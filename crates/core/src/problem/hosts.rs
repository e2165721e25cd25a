//! What stands between a right Secret and a right handshake: another object, or the proxy.

use std::net::SocketAddr;

use kvtls_x509::Host;

use crate::{
    stored::Reason,
    text::{listed, quoted},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum HostProblem {
    #[error(
        "{rival} gives {} {gives}, and a proxy serves only one of the two",
        listed(hosts, 5)
    )]
    Conflict {
        hosts: Vec<Host>,
        rival: String,
        gives: Disagreement,
    },
    #[error(
        "version {version} of {} is out of date and is not published, since a proxy could serve it in place of the valid certificate that {neighbour} has for {}",
        quoted(certificate),
        listed(hosts, 3)
    )]
    OutOfDateCopy {
        certificate: String,
        version: String,
        neighbour: String,
        hosts: Vec<Host>,
    },
    #[error(
        "for {host}, {address} serves {instead}, and not what is in Secret {}",
        quoted(secret)
    )]
    NotServed {
        host: String,
        address: SocketAddr,
        secret: String,
        instead: ServedInstead,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Disagreement {
    #[error("another source")]
    Source,
    #[error("another version of the certificate, because of a pin")]
    Version,
    #[error("a Secret that kvtls does not fill")]
    Secret,
}

/// Whose certificate a proxy serves, when it is not the Secret's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ServedInstead {
    #[error("the certificate of {0}")]
    AnotherObject(String),
    #[error("the earlier version {0}")]
    EarlierVersion(String),
    #[error("its default certificate, {}", quoted(.0))]
    Default(String),
    #[error("an unknown certificate, {} from {}", quoted(subject), quoted(issuer))]
    Unknown { subject: String, issuer: String },
}

impl ServedInstead {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::AnotherObject(_) => {
                "give both objects the same source, or take the host or that certificate out of the other"
            }
            Self::EarlierVersion(_) => {
                "look for another Secret that still holds it, since a proxy may pool certificates; if there is none, read the proxy's log, and restart it"
            }
            Self::Default(_) => {
                "the proxy has not taken up this object or its Secret, so check the class, and read the proxy's log"
            }
            Self::Unknown { .. } => {
                "check the address, and look for a load balancer that ends TLS, or another object with this host"
            }
        }
    }
}

impl HostProblem {
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Conflict { .. } => Reason::HostConflict,
            Self::OutOfDateCopy { .. } => Reason::CertificateInvalid,
            Self::NotServed { .. } => Reason::CertificateNotServed,
        }
    }

    pub(super) fn fix(&self) -> &'static str {
        match self {
            Self::Conflict {
                gives: Disagreement::Version,
                ..
            } => "pin or resume both together, as kvtls does with --certificate",
            Self::NotServed { instead, .. } => instead.fix(),
            Self::Conflict { .. } => "give both the same source, or take the host out of one",
            Self::OutOfDateCopy { .. } => {
                "renew it in Key Vault, or use the same URI as that object"
            }
        }
    }
}
