//! What a Secret that is new to a certificate has to go by.

use std::sync::Arc;

use super::Command;
use crate::resources::Versions;

#[derive(Clone, Default)]
pub struct Precedents {
    /// Best first: that of its own name, that of its namespace, and the cluster's.
    pub wishes: Vec<Wish>,
    pub last_good: Option<LastGood>,
    /// Other Secrets are the last resort, should the operator's own reads lead to no version that can be used.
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
    /// The last good one. In case that has been disabled: those before it, and then the later ones that no Secret held back.
    pub candidates: Vec<String>,
    /// Those between it and the newest, in order.
    pub later: Vec<String>,
    /// It was taken from a Secret, since the operator has not read the vault for long enough.
    pub is_seeded: bool,
}

impl LastGood {
    /// Those between one of the candidates and the newest.
    pub fn after(&self, candidate: &str) -> &[String] {
        match self.later.iter().position(|id| id == candidate) {
            Some(position) => &self.later[position + 1..],
            None => &self.later,
        }
    }
}

impl Wish {
    pub(super) fn of(versions: &Versions) -> Option<Self> {
        let present = versions.present.as_ref()?;
        let (kind, version) = match &versions.pin {
            Some(pin) => (WishKind::Pin, pin),
            None if versions.approval.as_ref() == Some(present) => (WishKind::Approval, present),
            None => (WishKind::Rotation, present),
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

    /// Whether both rotate, or both are pinned to one version.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        match (self.kind, other.kind) {
            (WishKind::Pin, WishKind::Pin) => self.version == other.version,
            (one, other) => one != WishKind::Pin && other != WishKind::Pin,
        }
    }
}
