//! What kvtls notes on the Secret or ConfigMap of one of our resources.

use kvtls_x509::BundleFacts;
use serde::{Deserialize, Serialize};

use crate::{annotations as key, api::Metadata, source::CertificateUri};

/// A bundle that kvtls wrote, as it is now.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredBundle {
    /// `None` when it holds no CA any more.
    pub facts: Option<BundleFacts>,
    pub sources: String,
}

impl StoredBundle {
    pub(crate) fn read(metadata: &Metadata, pem: &[u8]) -> Option<Self> {
        Some(Self {
            sources: metadata.annotation(key::CA_SOURCES)?.to_owned(),
            facts: BundleFacts::read(pem),
        })
    }

    /// Whether it was made from some version of each of these, and from nothing else.
    pub fn is_from(&self, uris: &[CertificateUri]) -> bool {
        let is_of = |(source, uri): (&str, &CertificateUri)| {
            CertificateUri::recorded(source).is_some_and(|source| {
                source.endpoint() == uri.endpoint()
                    && source.name() == uri.name()
                    && (uri.version().is_none() || source.version() == uri.version())
            })
        };
        let sources = self.sources.split(',');
        sources.clone().count() == uris.len() && sources.zip(uris).all(is_of)
    }
}

/// As JSON this is the value of `kvtls.dev/template`, which clusters store.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct TemplateKeys {
    pub labels: Vec<String>,
    pub annotations: Vec<String>,
}

impl TemplateKeys {
    /// A damaged one is empty.
    pub(crate) fn read(metadata: &Metadata) -> Option<Self> {
        let json = metadata.annotation(key::TEMPLATE)?;
        Some(serde_json::from_str(json).unwrap_or_default())
    }
}
