//! What a check can find wrong with a certificate, in words.

use std::fmt;

use jiff::Timestamp;

use crate::text::{quoted, shorten};

/// A reason for which clients or proxies refuse a certificate. Its text continues "the certificate …".
#[derive(Clone, Debug, PartialEq)]
pub struct Defect {
    /// The name of the check that found it.
    pub check: &'static str,
    /// The subject of the issuer that has the flaw, unless the leaf has it.
    pub issuer: Option<String>,
    pub flaw: Flaw,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("expired at {0}")]
    Expired(Timestamp),
    #[error("is not valid before {0}")]
    NotYetValid(Timestamp),
    #[error("is signed with {0}, which OpenSSL and Go refuse")]
    BrokenHash(&'static str),
    #[error("is signed with {}, which OpenSSL or Go cannot verify", shorten(.0, 100))]
    SignatureAlgorithm(String),
    #[error("has so many possible issuers that clients give up before they find its own")]
    TooManySignatures,
    #[error("has an RSA key of only {0} bits, which OpenSSL refuses")]
    SmallKey(usize),
    #[error("is signed by an RSA key of only {0} bits, which OpenSSL refuses")]
    SignedBySmallKey(usize),
    #[error("has {}, which OpenSSL, Go or browsers refuse", shorten(.0, 100))]
    KeyType(String),
    #[error("has {0}, so programs written in Go, such as Traefik, cannot read it")]
    Encoding(String),
    #[error("has critical {0} of a type that Go does not know, such as a directory name")]
    CriticalNameType(&'static str),
    #[error("requires a policy that every certificate on the path has, and Go finds none")]
    NoCommonPolicy,
    #[error(
        "has its name in another string type than the certificate below it has, so Go does not find it"
    )]
    OtherStringType,
    #[error("comes with a certificate that it does not need, {}, which {}", quoted(.0), .1)]
    ComesWith(String, Box<Flaw>),
    #[error("is not marked as a CA that may sign certificates")]
    NotACa,
    #[error("has another key identifier or serial number than the certificate below it asks for")]
    OtherIdentifier,
    #[error("may have at most {0} CAs below it")]
    PathTooLong(u32),
    #[error("may not sign for {}", quoted(.0))]
    NameForbidden(String),
    #[error("has more name constraints than clients will check")]
    TooManyConstraints,
    #[error("has an extended key usage without serverAuth")]
    NotForServers,
    #[error("has an extended key usage without clientAuth")]
    NotForClients,
    #[error("has a key usage that allows no TLS handshake")]
    KeyUsage,
    #[error("has the critical extension {}, which clients do not know", quoted(.0))]
    UnknownExtension(String),
    #[error("has the malformed extension {}", quoted(.0))]
    MalformedExtension(String),
    #[error("has the extension {} twice", quoted(.0))]
    RepeatedExtension(String),
    #[error("has a negative serial number, which proxies written in Go cannot load")]
    NegativeSerial,
    #[error("spells out its curve's parameters, which proxies written in Go cannot load")]
    ExplicitCurve,
    #[error("comes without its issuer {0}")]
    IssuerAbsent(AbsentIssuer),
}

/// A CA that a certificate names and that we do not have.
#[derive(Clone, Debug, PartialEq)]
pub struct AbsentIssuer {
    pub name: String,
    pub address: Option<String>,
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.issuer {
            Some(issuer) => write!(f, "has an issuer, {}, that {}", quoted(issuer), self.flaw),
            None => self.flaw.fmt(f),
        }
    }
}

impl fmt::Display for AbsentIssuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(&self.name))?;
        match &self.address {
            Some(address) => write!(f, " (which it says is at {})", quoted(address)),
            None => Ok(()),
        }
    }
}

impl Defect {
    pub fn fix(&self) -> &'static str {
        match (&self.flaw, &self.issuer) {
            (Flaw::NotYetValid(_), _) => "wait until then, or upload a version that is valid now",
            (Flaw::Expired(_), None) => {
                "renew it in Key Vault, and drop the version from the URI if it has one"
            }
            (Flaw::Expired(_) | Flaw::OtherIdentifier | Flaw::OtherStringType, Some(_)) => {
                "upload it with the CA's present chain, or have it issued again"
            }
            (Flaw::IssuerAbsent(_), _) => {
                "upload it together with its chain, or add the issuer to --ca-bundle"
            }
            (Flaw::BrokenHash(_), None) => "have it issued again, signed with SHA-256 or better",
            (Flaw::SignatureAlgorithm(_), _) => {
                "have that certificate issued again with RSA or ECDSA and SHA-256, which on a Windows CA takes AlternateSignatureAlgorithm=0"
            }
            (Flaw::KeyType(_) | Flaw::SmallKey(_), None) => {
                "have it issued again for a new key: RSA of 2048 to 4096 bits, P-256 or P-384"
            }
            (Flaw::KeyType(_) | Flaw::SmallKey(_) | Flaw::SignedBySmallKey(_), _) => {
                "have it issued by a CA whose key is RSA of 2048 to 4096 bits, P-256 or P-384"
            }
            (Flaw::ComesWith(..) | Flaw::TooManySignatures, _) => {
                "keep only the leaf and its own issuers"
            }
            (Flaw::Encoding(_) | Flaw::CriticalNameType(_) | Flaw::NegativeSerial, Some(_)) => {
                "have that CA's certificate issued again without that, and upload the new chain"
            }
            (Flaw::NotForServers | Flaw::KeyUsage, None) => {
                "have it issued again as a TLS server certificate"
            }
            (Flaw::NotForClients, None) => "have it issued again as a TLS client certificate",
            (Flaw::ExplicitCurve, None) => "have it issued again, for a key on a named curve",
            (_, None) => "have it issued again without that",
            (_, Some(_)) => {
                "have it issued by a CA that may issue it, and upload it with that CA's chain"
            }
        }
    }
}
