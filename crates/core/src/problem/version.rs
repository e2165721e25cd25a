//! What can be wrong with the version that a person, or a disabled version, has sent a Secret to.

use jiff::Timestamp;
use kvtls_x509::{Host, crl::Revocation};

use super::Problem;
use crate::{
    annotations as key,
    stored::{Command, Reason},
    text::{listed, quoted},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum VersionProblem {
    #[error(
        "{annotation} on Secret {} is {}, and is not followed: {cause}",
        quoted(secret),
        quoted(value)
    )]
    NotFollowed {
        annotation: &'static str,
        secret: String,
        value: String,
        cause: BadRequest,
    },
    #[error(
        "the pin of Secret {} to {} has ended, since its certificate was about to expire",
        quoted(secret),
        quoted(pin)
    )]
    PinEnded { secret: String, pin: String },
    #[error(
        "Secret {} still holds the disabled version {version}, since kvtls finds no earlier one that is enabled and passes the checks",
        quoted(secret)
    )]
    NoWayBack { secret: String, version: String },
    #[error(
        "Secret {} is pinned to a version that does not cover {}{}",
        quoted(secret),
        listed(hosts, 5),
        command.as_ref().map(|command| format!(" ({command})")).unwrap_or_default()
    )]
    PinLacksHosts {
        secret: String,
        hosts: Vec<Host>,
        command: Option<Command>,
    },
    #[error(
        "no new Secret is filled while the rollout record, which may hold a rollback, cannot be read: {0}"
    )]
    RecordUnreadable(String),
}

/// Why a pin or an approval cannot be followed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadRequest {
    #[error("a version is 32 letters and digits")]
    Malformed,
    #[error(transparent)]
    Unreadable(Box<Problem>),
    #[error("that version is valid only from {from} until {until}")]
    OutOfDate { from: Timestamp, until: Timestamp },
    #[error("that version {0}")]
    Revoked(Revocation),
}

impl VersionProblem {
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::NotFollowed { cause, .. } => match cause {
                BadRequest::Malformed => Reason::InvalidInput,
                BadRequest::Unreadable(problem) => problem.reason(),
                BadRequest::Revoked(_) => Reason::CertificateRevoked,
                BadRequest::OutOfDate { .. } => Reason::CertificateInvalid,
            },
            Self::PinEnded { .. } => Reason::CertificateExpiring,
            Self::NoWayBack { .. } => Reason::CertificateUnavailable,
            Self::PinLacksHosts { .. } => Reason::HostNotCovered,
            Self::RecordUnreadable(_) => Reason::CertificateUnavailable,
        }
    }

    pub(super) fn fix(&self) -> &'static str {
        match self {
            Self::NotFollowed {
                annotation: key::PIN,
                ..
            } => "choose another with kvtls rollback --to, or run kvtls resume",
            Self::NotFollowed { .. } => "remove that annotation, or run kvtls approve",
            Self::PinLacksHosts { .. } => {
                "run kvtls resume once the newest version is good, or give those hosts another source"
            }
            Self::RecordUnreadable(_) => "have the platform team run kvtls doctor, and mend that",
            Self::PinEnded { .. } => "check the version that has taken over, with kvtls history",
            Self::NoWayBack { .. } => {
                "upload a new version, or choose one with kvtls rollback --to"
            }
        }
    }
}
