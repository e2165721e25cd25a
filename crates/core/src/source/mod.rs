//! Where a certificate comes from, and where it is served. Pure.

mod address;
mod issuer;
mod suffixes;
pub mod uri;

use std::fmt;

pub use address::Address;
pub use issuer::{Issuer, IssuerError, IssuerName, IssuerType};
pub use suffixes::{PairError, Suffixes};
pub use uri::{CertificateUri, UriError};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Vault(CertificateUri),
    Issuer(Issuer),
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("the URI {0}")]
    Uri(#[from] UriError),
    #[error(transparent)]
    Issuer(#[from] IssuerError),
}

impl Source {
    /// Reads a Key Vault URI, or an issuer as `<type>/<name>`.
    pub fn parse(text: &str, vault_suffix: &str) -> Result<Self, SourceError> {
        Ok(if text.contains("://") {
            Self::Vault(CertificateUri::parse(text, vault_suffix)?)
        } else {
            Self::Issuer(text.parse()?)
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vault(uri) => uri.fmt(f),
            Self::Issuer(issuer) => issuer.fmt(f),
        }
    }
}
