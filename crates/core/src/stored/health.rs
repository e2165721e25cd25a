//! A verdict and its message, for an object or for one of its sources.

use std::fmt;

use crate::text;

const MAX_MESSAGE: usize = 1000;

/// In order from best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum Verdict {
    Healthy,
    Progressing,
    Degraded,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Healthy, Self::Progressing, Self::Degraded];

    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "Healthy",
            Self::Progressing => "Progressing",
            Self::Degraded => "Degraded",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|verdict| verdict.name() == name)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub verdict: Verdict,
    pub message: String,
    /// More is about to be known, so this is no reason to overturn a recorded verdict.
    pub is_provisional: bool,
}

impl Health {
    /// These name no version or date, so a renewal changes nothing.
    pub const ALL_VALID: &str = "every host has a valid certificate";
    pub const CAS_IN_PLACE: &str = "the CAs are in place";

    pub fn healthy() -> Self {
        Self::new(Verdict::Healthy, Self::ALL_VALID)
    }

    pub fn new(verdict: Verdict, message: &str) -> Self {
        Self {
            verdict,
            message: text::shorten(&text::printable(message), MAX_MESSAGE),
            is_provisional: false,
        }
    }

    pub fn provisional(self) -> Self {
        Self {
            is_provisional: true,
            ..self
        }
    }
}
