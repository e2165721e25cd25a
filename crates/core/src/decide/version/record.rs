//! What a Secret's annotations are to say once it holds the chosen version.

use jiff::Timestamp;
use kvtls_x509::CertInfo;

use super::{Basis, Candidate, Choice, Pick};
use crate::{
    resources::{
        History, Versions,
        history::{Description, Entry},
    },
    rollout::WishKind,
    text,
};

pub(super) fn after(choice: &Choice, pick: &Pick) -> Versions {
    let mut versions = choice.versions.clone();
    versions.held = held(choice, pick);
    if let Some(notes) = &choice.found.revocations.notes {
        versions.revoked = notes.clone();
    }
    let Some(next) = pick
        .version
        .as_ref()
        .filter(|next| !next.is_recorded_in(choice.versions))
    else {
        return versions;
    };
    let id = next.version.id.as_str();
    versions.history = history(choice, next, pick.basis);
    versions.set_source(&next.uri);
    versions.present = Some(id.into());
    versions.pin = (pick.basis == Basis::Pinned).then(|| id.into());
    // One that was left standing could later publish an old version.
    versions.approval.take_if(|approval| **approval != *id);
    if choice.present().is_none() && choice.versions.source.is_some() {
        versions.command = None;
    }
    if let Some(wish) = &pick.inherited {
        versions.command = wish.command.clone();
        if wish.kind == WishKind::Approval {
            versions.approval = Some(id.into());
        }
    }
    versions
}

fn held(choice: &Choice, pick: &Pick) -> Option<Box<str>> {
    let found = choice.found;
    let is_unknown = pick.judged.is_none()
        && pick.basis == Basis::Kept
        && found
            .problem
            .as_ref()
            .is_none_or(|problem| problem.is_an_outage());
    match &pick.judged {
        _ if matches!(pick.basis, Basis::Pinned | Basis::KeptForAPin) => None,
        _ if is_unknown => choice.versions.held.clone(),
        Some(judged) => judged
            .objection()
            .map(|_| judged.version.version.id.as_str().into()),
        None => None,
    }
}

fn history(choice: &Choice, next: &Candidate, basis: Basis) -> History {
    let mut history = choice.versions.history.clone();
    let source = next.uri.to_string();
    // The version that is leaving has no entry if a release without histories wrote it, or the history was damaged.
    let leaving = choice
        .copy()
        .filter(|copy| copy.is_recorded_in(choice.versions))
        .map(|copy| &copy.info)
        .or(choice.found.in_place());
    if let (Some(source), Some(present)) = (&choice.versions.source, &choice.versions.present)
        && history.find(source, present).is_none()
    {
        history = history.with(entry(source, present, leaving.map(|info| &**info), None));
    }
    // A pin to a version that is not in the history is a rollback too, unless that version is a later one.
    let is_newest = choice.is_newest(&next.version.id);
    let is_later = leaving.is_some_and(|leaving| {
        next.info.leaf_validity.not_before > leaving.leaf_validity.not_before
    });
    let is_a_rollback = basis == Basis::Pinned && !is_newest && !is_later;
    // Nor is a version that a safe cut-over held back any way back.
    let was_never_accepted = choice.versions.held == choice.versions.present;
    if (is_a_rollback || was_never_accepted)
        && let Some(present) = choice.present()
    {
        history = history.with_rolled_back(&source, present);
    }
    let now = Timestamp::from_second(choice.now.as_second()).ok();
    history.with(entry(&source, &next.version.id, Some(&next.info), now))
}

fn entry(source: &str, version: &str, info: Option<&CertInfo>, since: Option<Timestamp>) -> Entry {
    let leaf = info.and_then(|info| info.summaries().next());
    let description = Description {
        source: source.to_owned(),
        version: version.to_owned(),
        starts: info.map(|info| info.leaf_validity.not_before),
        expires: info.map(CertInfo::expiry),
        issuer: leaf.as_ref().map(|leaf| text::shorten(&leaf.issuer, 100)),
        sha256: leaf.map(|leaf| leaf.sha256),
    };
    Entry::new(description, since)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use testbed::manifests::Edit;

    use crate::decide::scene::*;

    #[test]
    fn a_missing_or_damaged_history_is_left_until_a_rotation_writes_it_afresh() {
        for history in [Value::Null, json!("[{")] {
            let mut scene = Scene::serving(&good())
                .patch_secret(&json!({}).annotated("kvtls.dev/history", history));
            assert_eq!(scene.reconcile().writes(), "");
            scene = scene.vault(&good());
            assert_eq!(scene.reconcile().writes(), "merge keyvault-web");
            let history: Value = serde_json::from_str(scene.on_secret("history")).unwrap();
            for (index, has_a_date) in [false, true].into_iter().enumerate() {
                let entry = &history[index];
                assert_eq!(
                    (&entry["version"], &entry["source"]),
                    (&json!(scene.id(index)), &json!(WEB))
                );
                assert_eq!(entry["since"].is_string(), has_a_date);
                assert_eq!(entry["sha256"].as_str().unwrap().len(), 64);
            }
        }
    }

    #[test]
    fn a_deleted_secret_comes_back_with_its_history() {
        let mut scene = Scene::serving(&good()).vault(&good());
        scene.settle();
        let history = scene.on_secret("history").to_owned();
        scene.secrets.clear();
        scene.settle();
        assert_eq!(scene.on_secret("history"), history);
    }
}
