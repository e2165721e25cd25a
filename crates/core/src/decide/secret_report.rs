//! How the Secret of a Key Vault slot stands once its write has been tried, and the Events for that write.

use std::time::Duration;

use kvtls_x509::hold::Ruling;

use super::{
    Candidate, Event, Observed, ObservedSecret, SecretStatus, SlotReport, VaultFollowUp, VaultSlot,
    claim::{is_adopted, is_claimed},
    health,
    requeue::Wake,
    rotation::Outcome,
    secret,
    version::{Basis, Chosen},
    write::{Applied, Step, WriteOutcome},
};
use crate::{
    plan::Slot,
    problem::{Problem, Reason, VersionProblem},
    resources::{Object, Versions},
    source::Source,
    text::quoted,
};

pub(super) fn of(
    object: &Object,
    slot: &Slot,
    found: &VaultSlot,
    applied: &Applied,
    observed: &Observed,
) -> SlotReport {
    let chosen = &applied.output.chosen;
    let mut report = SlotReport {
        served: found.in_place().cloned(),
        is_refreshing: found.is_refreshing || chosen.is_reading,
        is_unanswered: found.is_unanswered() || chosen.is_reading,
        ..SlotReport::of_write(applied, observed)
    };
    if found.is_absent || found.secret.is_some() {
        report.state.absent_at = found.is_absent.then_some(observed.now.monotonic);
    }
    let before = secret::versions(&slot.secret, found, observed);
    if !observed.settings.secret_sync {
        report.state.versions = Some(before);
        return SlotReport {
            health: None,
            ..report.degraded(slot)
        };
    }
    if matches!(applied.output.step, Step::Blocked(_)) {
        report.state.versions = None;
        return report.degraded(slot);
    }
    let is_written = applied.outcome == WriteOutcome::Written;
    let is_up_to_date = is_written || applied.outcome == WriteOutcome::Unchanged;
    let written = chosen.version.as_ref().filter(|_| is_up_to_date);
    if let Some(written) = written {
        report.served = Some(written.info.clone());
    }
    if let Some(written) = written.filter(|_| is_written) {
        report.events = announce(object, slot, found, &before, written, chosen);
    }
    let after = if is_written {
        chosen.versions.clone()
    } else {
        before
    };
    report.state.is_adopted = is_adopted(&slot.secret, found, observed);
    report.is_ours = is_written
        || found
            .stored()
            .is_some_and(|stored| is_claimed(object, stored));
    report.follow_up = Some(VaultFollowUp {
        secret: slot.secret.clone(),
        copy: written.cloned(),
        reads: chosen.reads.clone(),
    });
    let held = held(found, chosen);
    let outcome = Outcome {
        secret: &slot.secret,
        found,
        chosen,
        held: held.as_ref(),
        is_write_refused: matches!(applied.outcome, WriteOutcome::Refused(_)),
        is_from_elsewhere: after.source.is_none()
            || matches!(&slot.source, Source::Vault(uri) if after.source_other_than(uri).is_some()),
    };
    report.state.versions = Some(after);
    report.rotation = report.is_ours.then(|| outcome.rotation());

    if is_losing(slot, &report, applied, observed) {
        report.state.status = SecretStatus::Contested;
        report.problems = vec![Problem::Overwritten(slot.secret.clone())];
        return report.degraded(slot);
    }
    let is_waiting = found.is_unanswered() || chosen.is_reading;
    if found.secret.is_none() && is_waiting && report.served.is_none() {
        report.state.status = SecretStatus::Pending;
    }
    let now = observed.now.wall;
    let of_served = report
        .served
        .iter()
        .flat_map(|served| health::problems(slot, served, now));
    let problems = report
        .problems
        .drain(..)
        .chain(chosen.problems.clone())
        .chain(found.problem.clone())
        .chain(held.clone())
        .chain(of_served);
    report.problems = problems.map(|problem| slot.about(problem)).collect();
    report.health = Some(match &report.served {
        Some(served) if health::is_good(slot, served, now) => outcome.health(object),
        _ => health::without_a_good_certificate(
            slot,
            &report.problems,
            is_waiting || applied.outcome == WriteOutcome::Deferred,
        ),
    });

    let read = found.latest.iter().chain(found.by_id.values().flatten());
    let dated = report
        .served
        .iter()
        .chain(read.map(|version| &version.info));
    report.wakes.extend(
        dated
            .filter_map(|info| info.next_change(now))
            .map(|time| Wake::at(time, now)),
    );
    // No watch says when the neighbour has gone.
    if found.neighbour_at_risk.is_some() {
        report.wakes.push(Wake::Recheck);
    }
    // Our own write wakes nothing, and the newest version has yet to be compared with the one that was approved.
    if is_written && chosen.basis == Basis::Approved && !observed.settings.dry_run {
        report.wakes.push(Wake::Resume(Duration::ZERO));
    }
    report
}

fn held(found: &VaultSlot, chosen: &Chosen) -> Option<Problem> {
    let (Some(Ruling::Hold(objection)), Some(latest)) = (&chosen.ruling, &found.latest) else {
        return None;
    };
    Some(Problem::Held {
        certificate: latest.uri.short(),
        version: latest.version.id.clone(),
        objection: objection.clone().into(),
    })
}

fn is_rotation(before: &ObservedSecret, written: &Candidate) -> bool {
    let ObservedSecret { stored, info } = before;
    let Some(info) = info else { return false };
    // The CSI driver rewrites a Secret whole: with none of our annotations, and the key in another encoding.
    let is_rewrite = stored.versions.present.is_none() && info.has_same_leaf(&written.info);
    !is_rewrite && !written.is_in(stored) && !written.is_recorded_in(&stored.versions)
}

/// The Events for a write. A repair gets none.
fn announce(
    object: &Object,
    slot: &Slot,
    found: &VaultSlot,
    before: &Versions,
    written: &Candidate,
    chosen: &Chosen,
) -> Vec<Event> {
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

/// While a rival's bad certificate is served most of the time, the verdict stays Degraded rather than follow each write.
fn is_losing(slot: &Slot, report: &SlotReport, applied: &Applied, observed: &Observed) -> bool {
    let serves_bad = report
        .served
        .as_ref()
        .is_some_and(|served| !health::is_good(slot, served, observed.now.wall));
    let has_begun_to = applied.outcome == WriteOutcome::Deferred && serves_bad;
    let was_losing = observed.state.secret(&slot.secret).status == SecretStatus::Contested;
    (has_begun_to || was_losing)
        && report
            .state
            .backoff
            .is_some_and(|backoff| backoff.is_a_fight(observed.now.monotonic))
}
