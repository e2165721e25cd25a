//! The phrases of `kvtls.dev/health-message` that release 0.2.0 depends on, and a reader for what its operator wrote.
//!
//! That release has no record: its commands look for these phrases, and its operator says nothing else. Either command
//! line has to work with either operator, so never change a phrase. Nothing else reads a sentence back.

use super::{Contents, Entry, Note, Record, RotationState};
use crate::{
    annotations::{APPROVE, PIN},
    health::{Health, Verdict},
    text::quoted,
};

const ROTATION_OF: &str = ", but rotation of ";
const HAS_STOPPED: &str = " has stopped: ";
const PINNED_TO: &str = "it is pinned to ";
const CA_BUNDLE: &str = "ca.crt";

pub(super) fn rotation_stopped(verdict: Verdict, secret: &str, cause: &str) -> Health {
    let state = match verdict {
        Verdict::Healthy => Health::ALL_VALID,
        _ => "the certificate of an earlier URI is still served",
    };
    let secret = quoted(secret);
    Health::new(
        verdict,
        &format!("{state}{ROTATION_OF}Secret {secret}{HAS_STOPPED}{cause}"),
    )
}

pub(super) fn bundle_stopped(cause: &str) -> Health {
    let message = format!(
        "{}{ROTATION_OF}{CA_BUNDLE}{HAS_STOPPED}{cause}",
        Health::CAS_IN_PLACE
    );
    Health::new(Verdict::Healthy, &message)
}

pub(super) fn pinned(pin: &str) -> String {
    format!("{PINNED_TO}{pin}: run kvtls resume to end that")
}

/// As much of a record as a message gives, which tells of one Secret at most.
pub(super) fn read(health: &Health) -> Record {
    Record {
        secrets: Vec::from_iter(entry_in(health)),
        ..Record::default()
    }
}

fn entry_in(health: &Health) -> Option<Entry> {
    let (_, rest) = health.message.split_once(ROTATION_OF)?;
    let (subject, cause) = rest.split_once(HAS_STOPPED)?;
    let (name, serving) = match (subject, health.verdict) {
        (CA_BUNDLE, _) => (CA_BUNDLE, Contents::CaBundle),
        (_, Verdict::Healthy) => (subject.split('"').nth(1)?, Contents::Version),
        _ => (subject.split('"').nth(1)?, Contents::EarlierSource),
    };
    let rotation = if cause.starts_with(PINNED_TO) || cause.starts_with(PIN) {
        RotationState::Pinned
    } else if cause.starts_with(APPROVE)
        || cause.starts_with("the Secret keeps its valid certificate")
    {
        RotationState::Held
    } else {
        RotationState::Stale
    };
    // As in: kvtls.dev/pin on Secret "web" is "latest", and is not followed.
    let request = cause.strip_prefix(PIN).or(cause.strip_prefix(APPROVE));
    Some(Entry {
        name: name.to_owned(),
        serving,
        rotation: Some(rotation),
        cause: Some(Note::new(None, cause)),
        not_followed: request
            .and_then(|request| request.split('"').nth(3))
            .map(str::to_owned),
        ..Entry::default()
    })
}
