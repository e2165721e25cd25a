//! Entry points for the fuzz targets: each parser that we wrote, with what must hold of its result.

use kvtls_core::{
    naming,
    plan::AccessPolicy,
    source::{CertificateUri, Source, Suffixes},
};

const SUFFIX: &str = "vault.azure.net";

/// The text of an annotation or a flag.
pub fn annotation(text: &str) {
    if let Ok(source) = Source::parse(text, SUFFIX) {
        assert_eq!(
            Source::parse(&source.to_string(), SUFFIX).ok(),
            Some(source)
        );
    }
    if let Ok(uri) = CertificateUri::parse(text, SUFFIX) {
        assert_eq!(uri.endpoint(), format!("https://{}.{SUFFIX}", uri.vault()));
    }
    if let Ok(overrides) = Suffixes::parse(text, |source| Source::parse(source, SUFFIX)) {
        overrides.find(&text.into());
    }
    if let Ok(selector) = kvtls_core::settings::selector(text) {
        assert!(kvtls_core::settings::selector(&selector.to_string()).is_ok());
    }
    assert!(naming::fit(text.to_owned()).len() <= 253);
    assert!(!kvtls_core::text::excerpt(text).contains(char::is_control));
}

/// A file given to a command.
pub fn file(text: &str) {
    drop(AccessPolicy::parse(text));
    drop(crate::offline::input::documents_in(
        String::new(),
        text.to_owned(),
    ));
}
