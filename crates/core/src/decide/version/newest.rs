//! The usual case: the vault's newest version, unless it would break something that works now.

use kvtls_x509::hold::Ruling;

use super::{Answer, Basis, Candidate, Choice};

pub(super) fn unless_held(choice: &Choice) -> Answer {
    let kept = choice.keep(Basis::Kept);
    let Some(newest) = &choice.found.latest else {
        return kept;
    };
    // After a restart, a damaged Secret has only its annotations to say that this version was held.
    let was_held = choice.versions.held.as_deref() == Some(&newest.version.id);
    if was_held && choice.serving().is_none() && choice.awaits_any(&kept.reads) {
        return kept;
    }
    match ruling(choice, newest) {
        held @ Ruling::Hold(_) => kept.with_ruling(newest, held),
        ruling => Answer::pick(Some(newest), Basis::Newest).with_ruling(newest, ruling),
    }
}

/// Our copy and its predecessor count too, or deleting or renaming the Secret would let a held version through.
pub(super) fn ruling(choice: &Choice, newest: &Candidate) -> Ruling {
    let predecessor = choice
        .found
        .predecessor
        .as_ref()
        .map(|(_, predecessor)| predecessor);
    let predecessor = predecessor.filter(|predecessor| {
        predecessor.stored.versions.approval.as_deref() != Some(&newest.version.id)
    });
    let copy = choice
        .copy()
        .map(|copy| &copy.info)
        .or(predecessor.and_then(|predecessor| predecessor.info.as_ref()));
    match (
        choice.against_the_secret(newest),
        choice.compare(copy, newest, choice.holding),
    ) {
        (held @ Ruling::Hold(_), _) | (_, held @ Ruling::Hold(_)) => held,
        (Ruling::Publish, ruling) | (ruling, _) => ruling,
    }
}

#[cfg(test)]
mod tests {
    use testbed::pki::Leaf;

    use crate::decide::scene::*;

    /// docs/certificates.md, "Rotation", and docs/checks.md, "Holding".
    #[test]
    fn the_secret_follows_the_vault_unless_that_would_break_it() {
        let first = good();
        let renewed = good();
        let theirs = good();
        let bad = self_signed();
        type Mishap = fn(&mut Scene, &Leaf);
        let nothing: Mishap = |_, _| {};
        let restart: Mishap = |scene, _| scene.restart();
        let deleted: Mishap = |scene, _| scene.secrets.clear();
        let edited: Mishap = |scene, theirs| scene.put_in_secret(theirs);
        for (case, mishap, next, expected, warnings) in [
            ("a renewal", nothing, Some(&renewed), &renewed, ""),
            ("an outage", nothing, None, &first, "CertificateUnavailable"),
            (
                "a bad upload",
                nothing,
                Some(&bad),
                &first,
                "CertificateInvalid",
            ),
            (
                "the same after a restart",
                restart,
                Some(&bad),
                &first,
                "CertificateInvalid",
            ),
            (
                "deleted in an outage",
                deleted,
                None,
                &first,
                "CertificateUnavailable",
            ),
            (
                "deleted during a hold",
                deleted,
                Some(&bad),
                &first,
                "CertificateInvalid",
            ),
            (
                "edited in an outage",
                edited,
                None,
                &first,
                "CertificateUnavailable",
            ),
            (
                "edited before a renewal",
                edited,
                Some(&renewed),
                &renewed,
                "",
            ),
        ] {
            let mut scene = Scene::serving(&first);
            mishap(&mut scene, &theirs);
            scene = match next {
                Some(next) => scene.vault(next),
                None => scene.vault_down(),
            };
            assert_eq!(scene.reconcile().warnings(), warnings, "{case}");
            assert!(scene.holds(expected), "{case}");
        }
    }

    #[test]
    fn a_hand_edit_gets_no_protection_even_after_a_restart() {
        let ours = self_signed();
        let mut scene = Scene::serving(&ours);
        scene.put_in_secret(&good());
        scene.restart();
        scene.reconcile();
        assert!(scene.holds(&ours));
    }

    #[test]
    fn a_hold_is_recorded_and_outlasts_a_restart_and_a_damaged_secret() {
        let first = good();
        let mut scene = Scene::serving(&first).vault(&self_signed());
        assert_eq!(
            scene.settle().writes,
            ["merge keyvault-web; update the annotations and finalizer"]
        );
        assert_eq!(scene.on_secret("held"), scene.id(1));
        scene.restart();
        scene = scene.patch_secret(&serde_json::json!({"data": {"tls.key": "anVuaw=="}}));
        scene.settle();
        assert!(scene.holds(&first));
        scene = scene.vault(&good());
        scene.settle();
        assert_eq!(scene.on_secret("held"), "");
    }
}
