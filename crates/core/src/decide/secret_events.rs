//! The Events for a write to a vault Secret. A repair gets none.

use kvtls_x509::hold::Ruling;

use super::{
    Candidate, Event, ObservedSecret, secret,
    secret_status::VaultSecret,
    version::{Basis, Chosen},
};
use crate::{
    problem::{Problem, Reason, VersionProblem},
    resources::Versions,
    text::quoted,
};

fn is_rotation(before: &ObservedSecret, written: &Candidate) -> bool {
    let ObservedSecret { stored, info } = before;
    let Some(info) = info else { return false };
    // The CSI driver rewrites a Secret whole: with none of our annotations, and the key in another encoding.
    let is_rewrite = stored.versions.present.is_none() && info.has_same_leaf(&written.info);
    !is_rewrite && !written.is_in(stored) && !written.is_recorded_in(&stored.versions)
}

pub(super) fn for_write(secret: &VaultSecret, chosen: &Chosen) -> Vec<Event> {
    let VaultSecret {
        object,
        slot,
        found,
        observed,
        ..
    } = *secret;
    let Some(written) = &chosen.version else {
        return Vec::new();
    };
    let before = &secret::versions(&slot.secret, found, observed);
    let mut events = Vec::new();
    if found
        .secret
        .as_ref()
        .is_some_and(|before| is_rotation(before, written))
    {
        events.push(Event {
            reason: Reason::CertificateRotated,
            note: rotation_note(&slot.secret, before, written, chosen.basis),
        });
    }
    if let Some(Ruling::PublishDespite(objection)) = &chosen.ruling
        && object.refers_to(&slot.secret)
    {
        let despite = Problem::PublishedDespite {
            certificate: written.uri.short(),
            version: written.version.id.clone(),
            objection: objection.clone().into(),
        };
        events.push(Event::about(&slot.about(despite)));
    }
    if let (Some(pin), None, None) = (
        &before.pin,
        &chosen.versions.pin,
        before.source_other_than(&written.uri),
    ) {
        let ended = VersionProblem::PinEnded {
            secret: slot.secret.clone(),
            pin: pin.to_string(),
        };
        events.push(Event::about(&slot.about(ended.into())));
    }
    events
}

fn rotation_note(secret: &str, before: &Versions, written: &Candidate, basis: Basis) -> String {
    let mut note = format!(
        "Secret {} now holds version {}, which expires at {}",
        quoted(secret),
        written.version.id,
        written.info.expiry()
    );
    if let Some(old) = &before.present {
        note += &format!(", in place of version {old}");
    }
    note + match basis {
        Basis::Pinned => ", because of a pin",
        Basis::Approved => ", because of an approval",
        Basis::GoneBack => ", which is disabled",
        Basis::Kept | Basis::KeptForAPin | Basis::Newest | Basis::ServedElsewhere => "",
    }
}
