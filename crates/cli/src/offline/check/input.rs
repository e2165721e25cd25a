//! The chain in a file that `check` is given.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use kvtls_io::file;
use kvtls_x509::{Certificate, Chain, Unusable};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::offline::input::documents_in;

pub(super) struct Input {
    pub chain: Arc<Chain>,
    pub has_key: bool,
}

impl Input {
    pub(super) fn open(bytes: &[u8], password: &str) -> Result<Self, Unusable> {
        if let Some(secret) = secret_in(bytes) {
            return Self::of_secret(&secret);
        }
        match Certificate::from_file(bytes, password) {
            Ok(certificate) => Ok(Self {
                chain: certificate.chain,
                has_key: true,
            }),
            Err(Unusable::NoKey) => Self::without_a_key(bytes, password),
            Err(cause) => Err(cause),
        }
    }

    /// It is judged as a proxy would serve it.
    fn of_secret(secret: &Value) -> Result<Self, Unusable> {
        let [tls_crt, tls_key] =
            ["tls.crt", "tls.key"].map(|name| match secret["stringData"][name].as_str() {
                Some(text) => Ok(Zeroizing::new(text.into())),
                None => {
                    let encoded = secret["data"][name]
                        .as_str()
                        .unwrap_or_default()
                        .replace(['\r', '\n'], "");
                    BASE64_STANDARD
                        .decode(encoded)
                        .map(Zeroizing::new)
                        .map_err(|_| Unusable::Damaged)
                }
            });
        let (tls_crt, tls_key) = (tls_crt?, tls_key?);
        if tls_key.is_empty() {
            return Self::without_a_key(&tls_crt, "");
        }
        Ok(Self {
            chain: kvtls_x509::served_chain(&tls_crt, &tls_key)?.into(),
            has_key: true,
        })
    }

    fn without_a_key(bytes: &[u8], password: &str) -> Result<Self, Unusable> {
        Ok(Self {
            chain: kvtls_x509::chain_in_file(bytes, password)?,
            has_key: false,
        })
    }
}

/// The first that has a `tls.crt`. Why a file is no manifest is never said, since a parser's error may quote a key.
fn secret_in(bytes: &[u8]) -> Option<Value> {
    let documents = documents_in(String::new(), file::read_text(bytes).ok()?).ok()?;
    let has_a_chain = |value: &Value| {
        ["data", "stringData"]
            .iter()
            .any(|field| !value[field]["tls.crt"].is_null())
    };
    documents
        .iter()
        .map(|document| document.value())
        .find(|value| value["kind"] == "Secret" && has_a_chain(value))
}
