//! Rotation that has stopped while TLS goes on being served, and how the verdict's message says so.

use super::Health;
use crate::{resources::Versions, source::CertificateUri, text::quoted};

const ROTATION_OF: &str = "rotation of ";
const HAS_STOPPED: &str = " has stopped: ";
const PINNED: &str = "it is pinned to ";

/// How a vault Secret stands to the vault's newest version, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Rotation {
    Current,
    Pinned,
    Held,
    /// The newest version cannot be read, used or written.
    Stale,
}

impl Rotation {
    pub const ALL: [Self; 4] = [Self::Current, Self::Pinned, Self::Held, Self::Stale];

    /// As a command sees it: from a Secret's annotations, and the cause that its owner's verdict gives for a stop.
    pub fn recorded(versions: &Versions, stop: Option<&str>) -> Self {
        let uri = versions
            .source
            .as_ref()
            .and_then(|source| CertificateUri::recorded(source));
        match stop {
            _ if versions.pin.is_some() => Self::Pinned,
            _ if versions.held.is_some() => Self::Held,
            Some(_) => Self::Stale,
            None if uri.is_some_and(|uri| uri.version().is_some()) => Self::Pinned,
            None => Self::Current,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Pinned => "pinned",
            Self::Held => "held",
            Self::Stale => "stale",
        }
    }
}

/// The operator and the commands read these messages back, so they are made and taken apart in this one place.
impl Health {
    /// Why rotation has stopped, if the message says that it has.
    pub fn stop(&self) -> Option<&str> {
        Some(
            self.message
                .split_once(ROTATION_OF)?
                .1
                .split_once(HAS_STOPPED)?
                .1,
        )
    }

    /// The same, if it is about this Secret.
    pub fn stop_of(&self, secret: &str) -> Option<&str> {
        let (_, rest) = self.message.split_once(ROTATION_OF)?;
        rest.strip_prefix(&format!("Secret {}", quoted(secret)))?
            .strip_prefix(HAS_STOPPED)
    }

    pub fn is_about_a_bundle(&self) -> bool {
        self.message
            .contains(&format!("{ROTATION_OF}ca.crt{HAS_STOPPED}"))
    }

    pub fn is_about_a_pin(&self) -> bool {
        self.stop().is_some_and(|cause| {
            cause.starts_with(PINNED) || cause.starts_with(crate::annotations::PIN)
        })
    }
}
