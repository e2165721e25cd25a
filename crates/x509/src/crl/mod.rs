//! Certificate revocation lists (RFC 5280, section 5): what to look up, and what a list says of it.

mod list;
mod signature;
mod stream;

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use x509_parser::extensions::{DistributionPointName, GeneralName, ParsedExtension};

pub use list::{Edition, List};

use super::{
    graph::{Graph, Index},
    x509::{Der, X509},
};
use crate::text::quoted;

/// A list must be DER, and no larger than this.
pub const MAX_SIZE: u64 = 128 << 20;

/// One certificate of a path, and all that it takes to find it on a list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    /// Its distribution points that are served over HTTP or HTTPS.
    pub addresses: Box<[String]>,
    /// Its subject, unless it is the leaf.
    pub name: Option<String>,
    /// Without leading zeros.
    serial: Box<[u8]>,
    is_ca: bool,
    /// `None` when a private root is neither in the chain nor in the bundle.
    issuer: Option<Der>,
}

/// What a list that counts says of one certificate.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Revoked(Revocation),
    NotListed {
        name: Option<String>,
        as_of: Timestamp,
    },
}

/// The text continues "the certificate …". Clusters store it: add fields, but never rename one.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Revocation {
    /// The subject of the intermediate, if that is what was revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    pub at: Timestamp,
    /// Its number in RFC 5280, section 5.3.1.
    pub reason: u8,
    /// The date of the list that said so.
    pub listed: Timestamp,
}

/// Why a list does not count. The text continues "the list …".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ListError {
    #[error("is cut off, damaged or not in DER")]
    Damaged,
    #[error("is larger than 128 MiB")]
    TooLarge,
    #[error("could not be read ({0})")]
    Unreadable(String),
    #[error("has a critical extension that kvtls does not know")]
    UnknownExtension,
    #[error("is a delta or an indirect list")]
    Indirect,
    #[error("is for other certificates")]
    OutOfScope,
    #[error("was due to be replaced at {0}")]
    Stale(Timestamp),
    #[error("is dated {0}, which has yet to come")]
    Early(Timestamp),
    #[error("is older than one that was read before")]
    Superseded,
    #[error("is not signed by the certificate's issuer, with a sound algorithm")]
    Forged,
    #[error(
        "cannot be verified, since the certificate's issuer is neither in its chain nor in --ca-bundle"
    )]
    NoIssuer,
}

impl Lookup {
    /// For each certificate on the route that names a list, but for a root.
    pub(super) fn along(graph: &Graph, route: &[Index]) -> Box<[Arc<Self>]> {
        let below_root = route
            .iter()
            .enumerate()
            .filter(|(_, index)| !graph.nodes[**index].is_self_signed);
        let lookups = below_root.filter_map(|(position, index)| {
            let node = &graph.nodes[*index];
            let addresses = addresses_in(&node.certificate);
            // The root need not be served to be at hand.
            let issuer = route.get(position + 1).or(node.issuers.first());
            (!addresses.is_empty()).then(|| {
                Arc::new(Self {
                    addresses,
                    name: (position > 0)
                        .then(|| crate::text::shorten(&node.certificate.subject_text(), 200)),
                    serial: significant(node.certificate.parsed.raw_serial()).into(),
                    is_ca: node.certificate.parsed.is_ca(),
                    issuer: issuer.map(|issuer| graph.certificate(*issuer).der.clone()),
                })
            })
        });
        lookups.collect()
    }

    /// What tells the CA that signs its lists from any other.
    pub fn issuer(&self) -> Result<&Arc<[u8]>, ListError> {
        self.issuer.as_ref().ok_or(ListError::NoIssuer)
    }
}

/// A list that another CA signs on the issuer's behalf is not followed.
fn addresses_in(certificate: &X509) -> Box<[String]> {
    let points = certificate
        .extensions()
        .filter_map(|extension| match extension {
            ParsedExtension::CRLDistributionPoints(points) => Some(&points.points),
            _ => None,
        });
    let direct = points.flatten().filter(|point| point.crl_issuer.is_none());
    let addresses = direct.flat_map(|point| addresses_of(point.distribution_point.as_ref()));
    let is_web = |address: &&str| {
        address
            .split_once("://")
            .is_some_and(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_ascii_lowercase()))
    };
    addresses
        .filter(is_web)
        .filter(|address| address.len() <= 2000)
        .take(8)
        .map(str::to_owned)
        .collect()
}

fn addresses_of<'a>(point: Option<&DistributionPointName<'a>>) -> Vec<&'a str> {
    let Some(DistributionPointName::FullName(names)) = point else {
        return Vec::new();
    };
    let address = |name: &GeneralName<'a>| match name {
        GeneralName::URI(address) => Some(*address),
        _ => None,
    };
    names.iter().filter_map(address).collect()
}

fn significant(serial: &[u8]) -> &[u8] {
    &serial[serial.iter().take_while(|byte| **byte == 0).count()..]
}

impl Revocation {
    const ON_HOLD: u8 = 6;
    const OFF_HOLD: u8 = 8;

    /// Any other revocation is for good.
    pub fn is_a_hold(&self) -> bool {
        self.reason == Self::ON_HOLD
    }

    /// Each new edition of a list says the same again.
    pub fn is_the_same_as(&self, other: &Self) -> bool {
        (&self.issuer, self.at, self.reason) == (&other.issuer, other.at, other.reason)
    }
}

impl fmt::Display for Revocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(issuer) = &self.issuer {
            write!(f, "has an issuer, {}, that ", quoted(issuer))?;
        }
        let reason = match self.reason {
            1 => "keyCompromise",
            2 => "cACompromise",
            3 => "affiliationChanged",
            4 => "superseded",
            5 => "cessationOfOperation",
            Self::ON_HOLD => "certificateHold",
            9 => "privilegeWithdrawn",
            10 => "aACompromise",
            _ => "unspecified",
        };
        write!(f, "was revoked at {} ({reason})", self.at)
    }
}
