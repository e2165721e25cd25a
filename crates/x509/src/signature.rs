//! Did this certificate's key sign that certificate? The answer may be that we cannot tell.

use aws_lc_rs::signature::{self as aws, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::x509::X509;

const RSA: &str = "1.2.840.113549.1.1.1";
const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const EC: &str = "1.2.840.10045.2.1";
const ED25519: &str = "1.3.101.112";
const P256: &str = "1.2.840.10045.3.1.7";
const P384: &str = "1.3.132.0.34";
const P521: &str = "1.3.132.0.35";

/// In order from least to most sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Signed {
    No,
    /// The names fit, and our library cannot evaluate the signature. Other clients can, so it counts as an issuer.
    Unknown,
    Yes,
}

/// Evaluates a limited number of signatures, so that a chain cannot choose how long we take.
pub(super) struct Verifier {
    left: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Hash {
    /// Or its predecessors.
    Md5,
    Sha1,
    Sha256,
    Sha384,
    Sha512,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
enum Scheme {
    Pkcs1(Hash),
    Pss {
        hash: Hash,
        /// The only parameters that our library takes: a salt as long as the hash, and that hash for the mask too.
        is_standard: bool,
    },
    Ecdsa(Hash),
    Dsa(Hash),
    Ed25519,
    Other,
}

impl Verifier {
    pub(super) fn with_limit(signatures: usize) -> Self {
        Self { left: signatures }
    }

    pub(super) fn signed(&mut self, subject: &X509, issuer: &X509) -> Signed {
        let scheme = Scheme::of(subject);
        if subject.issuer != issuer.subject || !scheme.suits_key_of(issuer) {
            return Signed::No;
        }
        let (Some(algorithm), 1..) = (scheme.algorithm_for(issuer), self.left) else {
            return if differ(subject.issuer_key_id(), issuer.key_id()) {
                Signed::No
            } else {
                Signed::Unknown
            };
        };
        self.left -= 1;
        let key = UnparsedPublicKey::new(algorithm, issuer.public_key());
        match key.verify(
            subject.parsed.tbs_certificate.as_ref(),
            &subject.parsed.signature_value.data,
        ) {
            Ok(()) => Signed::Yes,
            Err(_) => Signed::No,
        }
    }
}

/// Key identifiers are optional, so only two that are both there can tell keys apart.
pub(super) fn differ(one: Option<&[u8]>, other: Option<&[u8]>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

/// The name of the certificate's signature hash, if clients have given it up.
pub(super) fn broken_hash(certificate: &X509) -> Option<&'static str> {
    match Scheme::of(certificate) {
        Scheme::Pkcs1(hash)
        | Scheme::Pss { hash, .. }
        | Scheme::Ecdsa(hash)
        | Scheme::Dsa(hash) => match hash {
            Hash::Md5 => Some("MD5 or an older hash"),
            Hash::Sha1 => Some("SHA-1"),
            _ => None,
        },
        Scheme::Ed25519 | Scheme::Other => None,
    }
}

/// Whether an EC key spells out its curve's parameters, where it should name the curve.
pub(super) fn has_explicit_curve(certificate: &X509) -> bool {
    key_type(certificate) == EC && curve(certificate).is_none()
}

fn key_type(certificate: &X509) -> String {
    certificate
        .parsed
        .public_key()
        .algorithm
        .algorithm
        .to_id_string()
}

fn curve(certificate: &X509) -> Option<String> {
    let parameters = certificate
        .parsed
        .public_key()
        .algorithm
        .parameters
        .as_ref()?;
    let is_named = parameters.tag() == x509_parser::asn1_rs::Tag::Oid;
    parameters
        .as_oid()
        .ok()
        .filter(|_| is_named)
        .map(|oid| oid.to_id_string())
}

impl Scheme {
    fn of(certificate: &X509) -> Self {
        let algorithm = &certificate.parsed.signature_algorithm;
        match algorithm.algorithm.to_id_string().as_str() {
            "1.2.840.113549.1.1.2" | "1.2.840.113549.1.1.3" | "1.2.840.113549.1.1.4" => {
                Self::Pkcs1(Hash::Md5)
            }
            "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" => Self::Pkcs1(Hash::Sha1),
            "1.2.840.113549.1.1.11" => Self::Pkcs1(Hash::Sha256),
            "1.2.840.113549.1.1.12" => Self::Pkcs1(Hash::Sha384),
            "1.2.840.113549.1.1.13" => Self::Pkcs1(Hash::Sha512),
            "1.2.840.10045.4.1" => Self::Ecdsa(Hash::Sha1),
            "1.2.840.10045.4.3.2" => Self::Ecdsa(Hash::Sha256),
            "1.2.840.10045.4.3.3" => Self::Ecdsa(Hash::Sha384),
            "1.2.840.10045.4.3.4" => Self::Ecdsa(Hash::Sha512),
            "1.2.840.10040.4.3" => Self::Dsa(Hash::Sha1),
            ED25519 => Self::Ed25519,
            RSA_PSS => match algorithm.parameters.as_ref().map(RsaSsaPssParams::try_from) {
                Some(Ok(parameters)) => Self::pss(&parameters),
                _ => Self::Other,
            },
            _ => Self::Other,
        }
    }

    fn pss(parameters: &RsaSsaPssParams) -> Self {
        let (hash, length) = match parameters.hash_algorithm_oid().to_id_string().as_str() {
            "1.3.14.3.2.26" => (Hash::Sha1, 20),
            "2.16.840.1.101.3.4.2.1" => (Hash::Sha256, 32),
            "2.16.840.1.101.3.4.2.2" => (Hash::Sha384, 48),
            "2.16.840.1.101.3.4.2.3" => (Hash::Sha512, 64),
            _ => (Hash::Other, 0),
        };
        let has_one_hash = parameters
            .mask_gen_algorithm()
            .is_ok_and(|mask| mask.hash == *parameters.hash_algorithm_oid());
        Self::Pss {
            hash,
            is_standard: has_one_hash && parameters.salt_length() == length,
        }
    }

    fn suits_key_of(self, issuer: &X509) -> bool {
        let key_type = key_type(issuer);
        match self {
            Self::Pkcs1(_) | Self::Pss { .. } => key_type == RSA || key_type == RSA_PSS,
            Self::Ecdsa(_) => key_type == EC,
            Self::Ed25519 => key_type == ED25519,
            Self::Dsa(_) | Self::Other => true,
        }
    }

    /// `None` unless a failure would prove that the key did not sign. The library also fails for a key size or a
    /// salt that it does not take, and says the same then.
    fn algorithm_for(self, issuer: &X509) -> Option<&'static dyn VerificationAlgorithm> {
        let has_usual_rsa_size = issuer
            .rsa_bits()
            .is_some_and(|bits| (2048..=8192).contains(&bits));
        Some(match self {
            Self::Pkcs1(hash) if has_usual_rsa_size => match hash {
                Hash::Sha1 => &aws::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
                Hash::Sha256 => &aws::RSA_PKCS1_2048_8192_SHA256,
                Hash::Sha384 => &aws::RSA_PKCS1_2048_8192_SHA384,
                Hash::Sha512 => &aws::RSA_PKCS1_2048_8192_SHA512,
                _ => return None,
            },
            Self::Pss {
                hash,
                is_standard: true,
            } if has_usual_rsa_size => match hash {
                Hash::Sha256 => &aws::RSA_PSS_2048_8192_SHA256,
                Hash::Sha384 => &aws::RSA_PSS_2048_8192_SHA384,
                Hash::Sha512 => &aws::RSA_PSS_2048_8192_SHA512,
                _ => return None,
            },
            Self::Ecdsa(hash) => match (curve(issuer)?.as_str(), hash) {
                (P256, Hash::Sha256) => &aws::ECDSA_P256_SHA256_ASN1,
                (P256, Hash::Sha384) => &aws::ECDSA_P256_SHA384_ASN1,
                (P256, Hash::Sha512) => &aws::ECDSA_P256_SHA512_ASN1,
                (P384, Hash::Sha256) => &aws::ECDSA_P384_SHA256_ASN1,
                (P384, Hash::Sha384) => &aws::ECDSA_P384_SHA384_ASN1,
                (P384, Hash::Sha512) => &aws::ECDSA_P384_SHA512_ASN1,
                (P521, Hash::Sha256) => &aws::ECDSA_P521_SHA256_ASN1,
                (P521, Hash::Sha384) => &aws::ECDSA_P521_SHA384_ASN1,
                (P521, Hash::Sha512) => &aws::ECDSA_P521_SHA512_ASN1,
                _ => return None,
            },
            Self::Ed25519 => &aws::ED25519,
            _ => return None,
        })
    }
}
