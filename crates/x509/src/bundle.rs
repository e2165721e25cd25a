//! CA bundles. A bundle is written from certificates that parsed as CAs, never from a value's text, so nothing else
//! that the value holds can reach it.

use jiff::Timestamp;
use x509_parser::x509::X509Version;

use super::{
    Digest, Unusable,
    contents::Contents,
    to_pem,
    x509::{self, Der, X509},
};

pub(super) const MAX_CAS: usize = 256;
const MAX_BYTES: usize = 512 << 10;

/// The order of the fields is the order of a bundle.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ca {
    pub subject: String,
    pub expiry: Timestamp,
    der: Der,
}

/// The CAs in one version of a vault's value.
pub struct CaVersion {
    pub id: String,
    pub cas: Vec<Ca>,
}

/// Each CA once, in an order that does not depend on its sources'.
#[derive(Debug)]
pub struct Bundle {
    cas: Vec<Ca>,
    pub facts: BundleFacts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BundleFacts {
    pub digest: Digest,
    pub count: usize,
    pub first_expiry: Timestamp,
    pub last_expiry: Timestamp,
}

/// The text continues "the bundle …".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("would be empty, since every CA of its sources has expired")]
    Empty,
    #[error("would be past the limit of {MAX_CAS} certificates or 512 KiB")]
    TooLarge,
}

impl Ca {
    /// A PFX can take a second of CPU: call this off the async threads.
    pub fn all_in(value: &str) -> Result<Vec<Self>, Unusable> {
        let contents = Contents::from_value(value, "")?;
        if contents.certificates.is_empty() && contents.keys.is_empty() {
            return Err(Unusable::NotACertificate);
        }
        Self::among(&contents.certificates)
    }

    fn among(certificates: &[Vec<u8>]) -> Result<Vec<Self>, Unusable> {
        if certificates.len() > MAX_CAS {
            return Err(Unusable::TooManyCas);
        }
        let mut cas = Vec::new();
        for bytes in certificates {
            let der = x509::der_of(bytes).ok_or(Unusable::Damaged)?;
            let certificate = X509::parse(&der).ok_or(Unusable::Damaged)?;
            if is_a_ca(&certificate) {
                cas.push(Self {
                    subject: certificate.subject_text(),
                    expiry: certificate.validity.not_after,
                    der: der.clone(),
                });
            }
        }
        if cas.is_empty() {
            return Err(Unusable::NoCa);
        }
        Ok(cas)
    }
}

/// Roots from before basic constraints existed are still in use.
fn is_a_ca(certificate: &X509) -> bool {
    let is_an_old_root = certificate.parsed.version() == X509Version::V1
        && certificate.subject == certificate.issuer;
    certificate.parsed.is_ca() || is_an_old_root
}

impl Bundle {
    /// A CA that is not valid yet goes in, since a rollover adds it early.
    pub fn of<'a>(cas: impl IntoIterator<Item = &'a Ca>, now: Timestamp) -> Result<Self, Unfit> {
        let mut cas: Vec<_> = cas.into_iter().filter(|ca| now < ca.expiry).collect();
        cas.sort();
        cas.dedup();
        if cas.len() > MAX_CAS {
            return Err(Unfit::TooLarge);
        }
        let cas: Vec<_> = cas.into_iter().cloned().collect();
        let pem = pem_of(&cas);
        if pem.len() > MAX_BYTES {
            return Err(Unfit::TooLarge);
        }
        let facts = BundleFacts::of(&cas, pem.as_bytes()).ok_or(Unfit::Empty)?;
        Ok(Self { cas, facts })
    }

    pub fn pem(&self) -> String {
        pem_of(&self.cas)
    }
}

fn pem_of(cas: &[Ca]) -> String {
    cas.iter()
        .map(|ca| to_pem("CERTIFICATE", &ca.der))
        .collect()
}

impl BundleFacts {
    /// Of a `ca.crt` as it is stored. It is `None` if that holds no CA.
    pub fn read(pem: &[u8]) -> Option<Self> {
        let certificates = Contents::from_plain_pem(pem).ok()?.certificates;
        Self::of(&Ca::among(&certificates).ok()?, pem)
    }

    fn of(cas: &[Ca], pem: &[u8]) -> Option<Self> {
        let expiries = cas.iter().map(|ca| ca.expiry);
        Some(Self {
            digest: Digest::of(pem),
            count: cas.len(),
            first_expiry: expiries.clone().min()?,
            last_expiry: expiries.max()?,
        })
    }
}

impl Unfit {
    pub fn fix(self) -> &'static str {
        match self {
            Self::Empty => "add a CA that is in date",
            Self::TooLarge => "split it into several bundles, or keep only the CAs that are needed",
        }
    }
}
