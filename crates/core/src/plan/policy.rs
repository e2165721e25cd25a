//! The access policy: which namespaces may use which certificates.

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::{source::CertificateUri, text};

/// In a certificate's glob, it stands for the namespace that asks.
const NAMESPACE: &str = "{namespace}";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccessPolicy {
    rules: Vec<Rule>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    namespaces: Vec<NamespaceGlob>,
    certificates: Vec<CertificateGlob>,
}

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
struct NamespaceGlob(WildMatch);

/// The two halves match apart, so a `*` never reaches across the slash.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct CertificateGlob {
    vault: String,
    name: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(String);

impl AccessPolicy {
    pub fn parse(yaml: &str) -> Result<Self, PolicyError> {
        serde_saphyr::from_str(yaml)
            .map_err(|error| PolicyError(text::printable(&error.without_snippet().to_string())))
    }

    /// It looks only at the parsed vault and name, so no spelling or version of a URI gets another answer.
    pub fn allows(&self, namespace: &str, uri: &CertificateUri) -> bool {
        let fits =
            |glob: &str, text| WildMatch::new(&glob.replace(NAMESPACE, namespace)).matches(text);
        self.rules.iter().any(|rule| {
            rule.namespaces.iter().any(|glob| glob.0.matches(namespace))
                && rule
                    .certificates
                    .iter()
                    .any(|glob| fits(&glob.vault, uri.vault()) && fits(&glob.name, uri.name()))
        })
    }
}

impl From<String> for NamespaceGlob {
    fn from(glob: String) -> Self {
        Self(WildMatch::new(glob.trim()))
    }
}

impl TryFrom<String> for CertificateGlob {
    type Error = String;

    fn try_from(glob: String) -> Result<Self, String> {
        let is_glob = |half: &str| {
            !half.is_empty()
                && half
                    .replace(NAMESPACE, "")
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-*?".contains(&byte))
        };
        match glob.trim().to_ascii_lowercase().split_once('/') {
            Some((vault, name)) if is_glob(vault) && is_glob(name) => Ok(Self {
                vault: vault.to_owned(),
                name: name.to_owned(),
            }),
            _ => Err(format!(
                "{} is not <vault>/<certificate>, such as \"shop-vault/web-*\", \"kv-{NAMESPACE}/*\" or \"*/*\"",
                text::quoted(&glob)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::uri::tests::{SUFFIX, spelling};

    #[test]
    fn two_spellings_of_one_certificate_get_one_answer() {
        let policy = AccessPolicy::parse(
            "rules: [{namespaces: [shop, 'team-*'], certificates: ['Shop-Vault/WEB-*']}]",
        )
        .unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let (namespace, namespace_ok) = [
                ("shop", true),
                ("team-a", true),
                ("shop2", false),
                ("team", false),
            ][random.usize(..4)];
            let (vault, vault_ok) =
                [("shop-vault", true), ("shop-vault2", false)][random.usize(..2)];
            let (name, name_ok) = [
                ("web-1", true),
                ("web-", true),
                ("web", false),
                ("a-web-1", false),
            ][random.usize(..4)];
            for version in ["", "/0123456789abcdef0123456789abcdef"] {
                let text = spelling(&mut random, vault, name, version);
                let allowed =
                    policy.allows(namespace, &CertificateUri::parse(&text, SUFFIX).unwrap());
                assert_eq!(
                    allowed,
                    namespace_ok && vault_ok && name_ok,
                    "{namespace} {text}"
                );
            }
        }
    }

    #[test]
    fn a_mistake_is_an_error_with_its_line() {
        for (yaml, expected) in [
            (
                "rules:\n  - namespaces: [a]\n    certificate: [a/b]\n",
                "line 3",
            ),
            (
                "rules:\n  - namespaces: [a]\n    certificates: [https://a.vault.azure.net/b]\n",
                "<vault>/<certificate>",
            ),
            ("rule: []", "rule"),
            ("", ""),
        ] {
            let error = AccessPolicy::parse(yaml).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn one_rule_gives_each_namespace_its_own() {
        let rule = "rules: [{namespaces: ['*'], certificates: ['kv-{namespace}/*', 'shared/{namespace}']}]";
        let policy = AccessPolicy::parse(rule).unwrap();
        for (vault, name, is_allowed) in [
            ("kv-shop", "web", true),
            ("shared", "shop", true),
            ("kv-shop-2", "web", false),
            ("kv-blog", "shop", false),
            ("shared", "shop-web", false),
        ] {
            let uri =
                CertificateUri::parse(&format!("https://{vault}.{SUFFIX}/secrets/{name}"), SUFFIX);
            assert_eq!(
                policy.allows("shop", &uri.unwrap()),
                is_allowed,
                "{vault}/{name}"
            );
        }
        assert!(AccessPolicy::parse(&rule.replace("{namespace}", "{team}")).is_err());
    }
}
