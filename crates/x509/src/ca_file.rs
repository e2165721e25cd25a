//! A file of CAs never loses or gains trust silently: whatever is left out of one is named.

use super::{
    contents::Contents,
    x509::{self, X509},
};
use crate::text::quoted;

/// The text continues "in the file, …".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Omission {
    #[error("{} is marked as not trusted for TLS, and is left out", quoted(.0))]
    Distrusted(String),
    #[error("{} is no CA, and is left out", quoted(.0))]
    NoCa(String),
    #[error(
        "something looks like a certificate but is cut off, wrongly labelled or in another text encoding, and is left out"
    )]
    Remains,
}

impl Omission {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Distrusted(_) => {
                "take it out, or store it as a plain certificate if it should be trusted"
            }
            Self::NoCa(_) => "store the CA that issued it, or have it issued again as a CA",
            Self::Remains => {
                "store each certificate whole, as PEM in UTF-8 with the label CERTIFICATE"
            }
        }
    }
}

impl Contents {
    /// Takes out each distrusted certificate, and any plain copy of it. Returns all that is missing so far.
    pub(super) fn drop_the_distrusted(&mut self) -> Vec<Omission> {
        self.certificates
            .retain(|certificate| !self.distrusted.contains(certificate));
        let subject = |bytes: &Vec<u8>| Some(X509::parse(&x509::der_of(bytes)?)?.subject_text());
        let distrusted = self
            .distrusted
            .iter()
            .filter_map(subject)
            .map(Omission::Distrusted);
        distrusted
            .chain(self.has_remains.then_some(Omission::Remains))
            .collect()
    }
}
