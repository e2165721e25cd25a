//! The ways in which a value gives no key and certificate to serve.

use super::{MAX_CERTIFICATES, bundle::MAX_CAS};

/// Why a value cannot be served. No variant carries any part of the value.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("is not a certificate (neither PEM nor a PFX in base64 or hex)")]
    NotACertificate,
    #[error("is cut off or damaged")]
    Damaged,
    #[error("is protected by a password")]
    Password,
    #[error("is encrypted with an unsupported cipher, such as RC4")]
    Cipher,
    #[error("asks for more than 2,000,000 key-derivation rounds")]
    TooManyRounds,
    #[error("holds more than {MAX_CERTIFICATES} certificates or keys")]
    TooManyCertificates,
    #[error("holds a private key but no certificate")]
    NoCertificate,
    #[error("holds no private key (a non-exportable key stays in the vault)")]
    NoKey,
    #[error("holds a private key that matches none of its certificates")]
    KeyMismatch,
    #[error("has an RSA key under 2048 bits, which browsers refuse")]
    WeakRsa,
    #[error("has an RSA key with more than two primes, which kvtls cannot read")]
    ManyPrimes,
    #[error("has a secp256k1 key, which browsers refuse")]
    Secp256k1,
    #[error("has a private key that is damaged, or neither RSA nor EC on a NIST curve")]
    KeyType,
    #[error("holds only certificates that are marked as not trusted for TLS")]
    Distrusted,
    #[error("holds no CA certificate")]
    NoCa,
    #[error("holds more than {MAX_CAS} certificates")]
    TooManyCas,
}

impl Unusable {
    /// Whether we never got to see what is inside.
    pub fn is_unopened(self) -> bool {
        matches!(
            self,
            Self::NotACertificate
                | Self::Damaged
                | Self::Password
                | Self::Cipher
                | Self::TooManyRounds
        )
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::NotACertificate => "point the URI at a certificate",
            Self::Password => "import it as a Key Vault certificate, which removes the password",
            Self::Cipher | Self::TooManyRounds => {
                "export it again with default settings, or as PEM"
            }
            Self::TooManyCertificates => "keep only the leaf, its issuers and its key",
            Self::Distrusted => "store each as a plain certificate if it should be trusted",
            Self::NoCa => "store the certificate of the CA that issues the others",
            Self::TooManyCas => "keep only the CAs that are needed",
            Self::NoKey => {
                "mark the key as exportable in the certificate's policy and make a new version, or upload it with its key"
            }
            Self::Damaged | Self::NoCertificate | Self::KeyMismatch => {
                "upload the whole certificate again with its own key"
            }
            Self::WeakRsa | Self::ManyPrimes | Self::Secp256k1 | Self::KeyType => {
                "issue it again with RSA of 2048 bits or more, P-256 or P-384"
            }
        }
    }
}
