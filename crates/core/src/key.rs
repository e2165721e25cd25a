//! How an object is named within its kind: in queues and stores, and to people.

use std::{fmt, sync::Arc};

/// A namespace and a name, cheap to clone. Keys sort by namespace, then name.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Deserialize, serde::Serialize,
)]
pub struct Key(Arc<str>);

impl Key {
    /// An empty namespace means a cluster-scoped object.
    pub fn new(namespace: &str, name: &str) -> Self {
        match namespace {
            "" => Self(name.into()),
            _ => Self(format!("{namespace}/{name}").into()),
        }
    }

    /// The queue and store spelling: `namespace/name`, or `name` with no namespace.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }

    fn parts(&self) -> (&str, &str) {
        self.as_str().split_once('/').unwrap_or(("", self.as_str()))
    }
}

/// The display spelling: always `namespace/name`, so `/name` with no namespace.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings() {
        for (namespace, name, stored, shown) in [
            ("shop", "web", "shop/web", "shop/web"),
            ("", "nginx", "nginx", "/nginx"),
        ] {
            let key = Key::new(namespace, name);
            assert_eq!(key.as_str(), stored);
            assert_eq!(key.to_string(), shown);
            assert_eq!((key.namespace(), key.name()), (namespace, name));
        }
    }
}
