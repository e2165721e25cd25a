//! What a Secret that is new to a certificate has to go by.

use std::sync::Arc;

use super::Command;
use crate::resources::Versions;

#[derive(Clone, Default)]
pub struct Precedents {
    /// Best first: that of its own name, that of its namespace, and the cluster's.
    pub wishes: Vec<Wish>,
    pub last_good: Option<LastGood>,
    /// The operator's own reads cannot say what came before the newest version, so other Secrets have to.
    pub needs_other_secrets: bool,
}

/// What a Secret does, or a person has asked of all.
#[derive(Clone, Debug)]
pub struct Wish {
    pub kind: WishKind,
    pub version: String,
    pub command: Option<Arc<Command>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WishKind {
    Pin,
    Approval,
    /// It has this version, and takes each renewal that is not held.
    Rotation,
}

/// Ids of versions that were the newest in their time.
#[derive(Clone, Debug)]
pub struct LastGood {
    /// The last good one, and then those before it, in case it has been disabled.
    pub candidates: Vec<String>,
    /// Those between it and the newest, in order.
    pub later: Vec<String>,
    /// It was taken from a Secret, since the operator has not read the vault for long enough.
    pub is_seeded: bool,
}

impl Wish {
    pub(super) fn of(versions: &Versions) -> Option<Self> {
        let (kind, version) = match (&versions.pin, versions.present.as_ref()?) {
            (Some(pin), _) => (WishKind::Pin, pin),
            (None, present) if versions.approval.as_ref() == Some(present) => {
                (WishKind::Approval, present)
            }
            (None, present) => (WishKind::Rotation, present),
        };
        let command = versions
            .command
            .clone()
            .filter(|command| command.version.as_deref() == Some(version));
        Some(Self {
            kind,
            version: version.to_string(),
            command,
        })
    }

    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        (self.kind, &self.version) == (other.kind, &other.version)
    }
}
