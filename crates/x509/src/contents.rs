//! Takes the certificates and keys out of a value, in whichever format it is.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use zeroize::Zeroizing;

use super::{
    MAX_CERTIFICATES, Unusable,
    ber::Node,
    pfx,
    x509::{self, Der},
};

const SIGNED_DATA: &str = "1.2.840.113549.1.7.2";
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// The DER items of a PFX or PEM file, in the order that they were found.
#[derive(Default)]
pub(super) struct Contents {
    pub certificates: Vec<Vec<u8>>,
    pub keys: Vec<Zeroizing<Vec<u8>>>,
}

impl Contents {
    /// The format is told from the value, because a secret's content type is optional and often wrong.
    pub(super) fn from_value(value: &str, password: &str) -> Result<Self, Unusable> {
        if value.contains("-----BEGIN ") {
            return Self::from_pasted_pem(value);
        }
        // `az keyvault secret set --encoding` wraps a file of any kind in hex or base64.
        let joined = Zeroizing::new(
            value
                .trim_start_matches('\u{feff}')
                .split_whitespace()
                .collect::<String>(),
        );
        let decoded = hex::decode(joined.as_bytes())
            .ok()
            .or_else(|| BASE64.decode(joined.as_bytes()).ok());
        match decoded.map(Zeroizing::new) {
            Some(bytes) => Self::from_der(&bytes, password)
                .unwrap_or_else(|| Self::from_pasted_pem(&text_of(&bytes))),
            // How any large DER structure starts, in base64 and in hex.
            None if joined.len() > 100
                && (joined.starts_with("MII") || joined.starts_with("3082")) =>
            {
                Err(Unusable::Damaged)
            }
            None => Err(Unusable::NotACertificate),
        }
    }

    /// A binary file, or one that holds a value.
    pub(super) fn from_file(bytes: &[u8], password: &str) -> Result<Self, Unusable> {
        Self::from_der(bytes, password)
            .unwrap_or_else(|| Self::from_value(&text_of(bytes), password))
    }

    /// `None` when it is no PFX, certificate or PKCS#7.
    fn from_der(bytes: &[u8], password: &str) -> Option<Result<Self, Unusable>> {
        let keyless = |certificates| Self {
            certificates,
            keys: Vec::new(),
        };
        if pfx::looks_like_one(bytes) {
            Some(pfx::open(bytes, password))
        } else if x509_parser::parse_x509_certificate(bytes).is_ok() {
            Some(Ok(keyless(vec![bytes.to_vec()])))
        } else {
            is_pkcs7(bytes).then(|| pkcs7_certificates(bytes).map(keyless))
        }
    }

    /// PEM as people store it. Text that has been through JSON or a shell has a literal `\n` for each line end.
    pub(super) fn from_pasted_pem(text: &str) -> Result<Self, Unusable> {
        let without_returns = Zeroizing::new(text.replace("\\r", ""));
        let text = Zeroizing::new(without_returns.replace("\\n", "\n"));
        let mut contents = Self::default();
        for block in blocks(text.as_bytes())? {
            match block.tag() {
                "PKCS7" | "PKCS #7 SIGNED DATA" | "CMS" => {
                    contents
                        .certificates
                        .extend(pkcs7_certificates(block.contents())?);
                }
                // Windows' certificate services give a PKCS#7 chain this label.
                "CERTIFICATE" if is_pkcs7(block.contents()) => {
                    contents
                        .certificates
                        .extend(pkcs7_certificates(block.contents())?);
                }
                "X509 CERTIFICATE" | "TRUSTED CERTIFICATE" => {
                    contents.certificates.push(block.into_contents())
                }
                _ => contents.add(block)?,
            }
        }
        Ok(contents)
    }

    /// PEM as a proxy reads it from a Secret.
    pub(super) fn from_plain_pem(text: &[u8]) -> Result<Self, Unusable> {
        let mut contents = Self::default();
        for block in blocks(text)? {
            contents.add(block)?;
        }
        Ok(contents)
    }

    pub(super) fn parsed_certificates(&self) -> Result<Vec<Der>, Unusable> {
        if self.certificates.len().max(self.keys.len()) > MAX_CERTIFICATES {
            return Err(Unusable::TooManyCertificates);
        }
        self.certificates
            .iter()
            .map(|bytes| x509::der_of(bytes).ok_or(Unusable::Damaged))
            .collect()
    }

    fn add(&mut self, block: pem::Pem) -> Result<(), Unusable> {
        match block.tag() {
            "ENCRYPTED PRIVATE KEY" => return Err(Unusable::Password),
            _ if block.headers().get("DEK-Info").is_some() => return Err(Unusable::Password),
            "CERTIFICATE" => self.certificates.push(block.into_contents()),
            tag if tag.ends_with("PRIVATE KEY") => {
                self.keys.push(Zeroizing::new(block.into_contents()))
            }
            _ => {}
        }
        Ok(())
    }
}

fn text_of(bytes: &[u8]) -> Zeroizing<String> {
    Zeroizing::new(encoding_rs::UTF_8.decode(bytes).0.into_owned())
}

fn blocks(text: &[u8]) -> Result<Vec<pem::Pem>, Unusable> {
    let blocks = pem::parse_many(text).map_err(|_| Unusable::Damaged)?;
    // The parser passes over a block with no end, and a chain that lost its tail must not pass for a whole one.
    if blocks.len()
        != text
            .windows(10)
            .filter(|window| window == b"-----BEGIN")
            .count()
    {
        return Err(Unusable::Damaged);
    }
    Ok(blocks)
}

fn is_pkcs7(bytes: &[u8]) -> bool {
    Node::read(bytes)
        .and_then(|node| node.inner()?.oid())
        .is_ok_and(|oid| oid == SIGNED_DATA)
}

/// The `certificates` field of a SignedData (RFC 5652, section 5.1). It is often BER, which the `cms` crate refuses.
fn pkcs7_certificates(bytes: &[u8]) -> Result<Vec<Vec<u8>>, Unusable> {
    const CERTIFICATES_TAG: u8 = 0xa0;
    let [_type, signed_data] = Node::read(bytes)?.fields()?;
    let fields = signed_data.inner()?.children()?;
    match fields
        .iter()
        .find(|field| field.encoded.first() == Some(&CERTIFICATES_TAG))
    {
        Some(set) => Ok(set
            .children()?
            .iter()
            .map(|certificate| certificate.encoded.to_vec())
            .collect()),
        None => Ok(Vec::new()),
    }
}
