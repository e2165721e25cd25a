//! The record of what is not well with an object: `kvtls.dev/status`, or the same fields in a resource's status.
//!
//! Clusters store it: add fields, but never rename one. The comments on the fields are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Command, Health, Reason};
use crate::{api::ObjectId, text};

/// All of an object's annotations together may be 256 KiB.
pub(crate) const MAX_BYTES: usize = 32 << 10;
/// As long as the verdict's message may be, so that a message made from a note reads the same.
const MAX_NOTE: usize = 1000;
const CHECKSUM: &str = "checksum";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The Secrets that are not simply current, worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<Entry>,
    /// How many more there are than fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub omitted: Option<usize>,
    /// What is wrong with the object as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Note>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The Secret, or a bundle's ConfigMap.
    pub name: String,
    /// What it should be filled from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// nothing, version, earlierSource, adopted, or caBundle in the entry about ca.crt.
    #[schemars(with = "String")]
    pub serving: Contents,
    /// current, waiting, pinned, held or stale.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub rotation: Option<RotationState>,
    /// Why it does not rotate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Note>,
    /// The version that it is pinned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// Who pinned it, when and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_by: Option<Command>,
    /// The value of a pin or an approval that cannot be followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_followed: Option<String>,
    /// The thumbprint of an issuer's certificate that a safe cut-over is holding back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    /// Why hosts cannot rely on what it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Note>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Note {
    /// The reason of its Warning, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    /// What is wrong, and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Contents {
    #[default]
    Nothing,
    Version,
    EarlierSource,
    Adopted,
    CaBundle,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RotationState {
    Current,
    Waiting,
    /// Only a command says this, where nothing records the state.
    Unknown,
    Pinned,
    Held,
    Stale,
}

impl RotationState {
    /// Those that the operator decides on.
    pub const DECIDED: [Self; 5] = [
        Self::Current,
        Self::Waiting,
        Self::Pinned,
        Self::Held,
        Self::Stale,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Waiting => "waiting",
            Self::Unknown => "unknown",
            Self::Pinned => "pinned",
            Self::Held => "held",
            Self::Stale => "stale",
        }
    }
}

impl Contents {
    /// A certificate that the object's URI did not give.
    pub fn is_from_elsewhere(self) -> bool {
        matches!(self, Self::EarlierSource | Self::Adopted)
    }
}

impl Note {
    pub(crate) fn new(reason: Option<Reason>, message: &str) -> Self {
        let message = text::shorten(&text::printable(message), MAX_NOTE);
        Self { reason, message }
    }
}

impl Entry {
    pub fn has_stopped(&self) -> bool {
        self.rotation > Some(RotationState::Current)
    }

    pub fn is_waiting(&self) -> bool {
        self.rotation == Some(RotationState::Waiting)
    }

    pub fn is_pinned(&self) -> bool {
        self.rotation == Some(RotationState::Pinned)
    }
}

impl Record {
    /// With as many of the entries as fit, in their order.
    pub(crate) fn new(mut secrets: Vec<Entry>, problems: Vec<Note>) -> Self {
        // Room for the field names and the checksum.
        let mut size = 100 + json!(problems).to_string().len();
        let first_too_many = secrets.iter().position(|entry| {
            size += json!(entry).to_string().len() + 1;
            size > MAX_BYTES
        });
        let omitted = first_too_many.map(|first| secrets.split_off(first).len());
        Self {
            secrets,
            omitted,
            problems,
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The entry about a key pair.
    pub fn secret(&self, name: &str) -> Option<&Entry> {
        let is_it = |entry: &&Entry| entry.name == name && entry.serving != Contents::CaBundle;
        self.secrets.iter().find(is_it)
    }

    pub fn ca_bundle(&self) -> Option<&Entry> {
        self.secrets
            .iter()
            .find(|entry| entry.serving == Contents::CaBundle)
    }

    pub(crate) fn to_annotation(&self, id: &ObjectId, health: &Health) -> String {
        let mut fields = json!(self);
        fields[CHECKSUM] = checksum(&fields, id, health).into();
        fields.to_string()
    }

    /// `None` unless the operator wrote it for this object and this verdict.
    pub(crate) fn from_annotation(text: &str, id: &ObjectId, health: &Health) -> Option<Self> {
        if text.len() > MAX_BYTES {
            return None;
        }
        let mut fields: Value = serde_json::from_str(text).ok()?;
        let found = fields.as_object_mut()?.shift_remove(CHECKSUM)?;
        if found != checksum(&fields, id, health) {
            return None;
        }
        Self::deserialize(fields).ok()
    }
}

/// It shows up a record that was edited or copied, or that an earlier release has left behind with a new verdict. It is
/// no signature: whoever can edit the annotations can also forge the verdict.
fn checksum(fields: &Value, id: &ObjectId, health: &Health) -> String {
    let covered = json!([id.to_string(), health.verdict, health.message, fields]);
    hex::encode(&Sha256::digest(covered.to_string())[..4])
}
