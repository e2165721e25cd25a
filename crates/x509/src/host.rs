//! Host names, and which names in a certificate or TLS entry stand for them.

use serde::{Deserialize, Serialize};

/// A host as a rule or listener writes it. It may be a wildcard, `*.example.com`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Host(Box<str>);

impl Host {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The names, in lower case, that a client which asks for this host accepts. A wildcard stands for exactly one
    /// label, so a wildcard host is matched only by the same wildcard.
    pub fn matching_names(&self) -> impl Iterator<Item = String> {
        let wildcard = self
            .0
            .split_once('.')
            .map(|(_, parent)| format!("*.{}", parent.to_ascii_lowercase()));
        [self.0.to_ascii_lowercase()].into_iter().chain(wildcard)
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with("*.")
    }

    /// The host itself and each domain above it, longest first.
    pub fn suffixes(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |rest| Some(rest.split_once('.')?.1))
    }
}

impl From<&str> for Host {
    fn from(host: &str) -> Self {
        Self(host.into())
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_exactly_when_its_labels_do() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut labels = || {
            let mut labels: Vec<_> = (0..random.usize(2..5))
                .map(|_| ["a", "A", "b", "ab"][random.usize(..4)])
                .collect();
            if random.bool() {
                labels[0] = "*";
            }
            labels
        };
        let mut matches = 0;
        for _ in 0..20_000 {
            let host = labels();
            let name = labels();
            let expected = host.len() == name.len()
                && host
                    .iter()
                    .zip(&name)
                    .all(|(h, n)| *n == "*" || h.eq_ignore_ascii_case(n));
            let mut names = Host::from(&*host.join("."))
                .matching_names()
                .collect::<Vec<_>>()
                .into_iter();
            assert_eq!(
                names.any(|known| known == name.join(".").to_lowercase()),
                expected,
                "{host:?} {name:?}"
            );
            matches += usize::from(expected);
        }
        assert!(matches > 100);
    }
}
