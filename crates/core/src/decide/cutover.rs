//! When each host moves to its slot's Secret.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use kvtls_x509::{
    CertInfo,
    hold::{Change, Holding, Hosts, Ruling},
};

use super::{
    ErasedTls, Observed, ObservedSlot, OutgoingSecret, VaultSlot, claim, leftovers,
    outcome::Outcome, requeue::Wake,
};
use crate::{
    annotations, naming,
    plan::{Plan, Scope, Slot},
    problem::{CertManagerProblem, Problem},
    resources::{Kind, Leftover, Object, ObjectId, Patch, Tls},
    settings::Settings,
    source::Source,
    status::{Obstacle, SecretStatus, ServedCertificate},
};

pub(super) struct SpecPatch {
    pub patch: Patch,
    /// The TLS that the patch leads to.
    pub wanted: Tls,
    /// Whether it only keeps hosts served until their Secret is ready.
    pub is_a_restoration: bool,
    pub problems: Vec<Problem>,
    pub wake: Option<Wake>,
}

/// The Secrets that hosts are about to leave for a slot's Secret, and that it must be compared with first. Each comes with
/// the places that it serves.
pub fn secrets_to_compare<'a>(
    object: &'a Object,
    plan: &Plan,
    settings: &Settings,
) -> BTreeMap<&'a str, Vec<usize>> {
    if !settings.safe_cutover || !plan.may_change_the_spec(object) {
        return BTreeMap::new();
    }
    // The Gateway API takes any text for a name, and what is no name cannot even be asked for.
    let mut secrets = object.places_by_secret(&naming::is_valid);
    let leftovers = object.leftovers();
    let catch_alls = leftovers
        .iter()
        .filter(|leftover| matches!(leftover, Leftover::CatchAll { .. }));
    let catch_alls: HashSet<_> = catch_alls.map(Leftover::secret).collect();
    secrets.retain(|secret, served| {
        let mut others = plan.slots.iter().filter(|slot| slot.secret != *secret);
        others.any(|slot| {
            catch_alls.contains(secret)
                || slot
                    .places
                    .iter()
                    .any(|(place, _)| served.binary_search(place).is_ok())
        })
    });
    secrets
}

/// Whether some of the slot's places are served from another Secret that holds a certificate.
pub(super) fn displaces_a_certificate(slot: &Slot, observed: &Observed) -> bool {
    let serves_a_place = |leaving: &OutgoingSecret| {
        slot.places
            .iter()
            .any(|(place, _)| leaving.places.binary_search(place).is_ok())
    };
    observed
        .serving_now
        .iter()
        .any(|(secret, leaving)| *secret != slot.secret && serves_a_place(leaving))
}

/// Keeps each place where it is for which `next` would be a step back.
pub(super) fn hold_back(
    object: &Object,
    slot: &Slot,
    next: &CertInfo,
    observed: &Observed,
    mut status: SecretStatus,
    mut outcome: Outcome,
) -> (SecretStatus, Outcome) {
    let mut staying = BTreeSet::new();
    for (problem, places) in steps_back(object, slot, next, observed) {
        staying.extend(places);
        status.problems.insert(0, problem.clone());
        status.obstacle = Some(Obstacle::StepBack(problem, staying.clone()));
        // No watch follows a Secret that is not ours.
        outcome.wakes.push(Wake::Recheck);
    }
    (status, outcome)
}

/// For each Secret that serves some of the slot's places better than `next` would: why, and those places.
pub(super) fn steps_back(
    object: &Object,
    slot: &Slot,
    next: &CertInfo,
    observed: &Observed,
) -> Vec<(Problem, Vec<usize>)> {
    let now = observed.now.wall;
    if !observed.settings.hold_regressions
        || !next.is_valid_at(now)
        || observed.serving_now.is_empty()
    {
        return Vec::new();
    }
    let places = object.places();
    let step_back = |(secret, leaving): (&String, &OutgoingSecret)| {
        let present = &*leaving.info;
        let would_move = |index: &usize| {
            let place = places[*index];
            // A listener's further references are leftovers, and are judged as such.
            let is_first = place
                .listener
                .is_none_or(|listener| listener.references.first() == Some(&Some(secret.clone())));
            leaving.places.binary_search(index).is_ok()
                && is_first
                && place.host.is_none_or(|host| next.covers(host))
        };
        let moving: Vec<_> = slot
            .places
            .iter()
            .map(|(index, _)| *index)
            .filter(would_move)
            .collect();
        if moving.is_empty() {
            return None;
        }
        // A place with no host name, or a wildcard, serves whichever names the present certificate has under it.
        let mut wanted = BTreeSet::new();
        for place in moving.iter().map(|index| places[*index]) {
            wanted.extend(place.host.cloned());
            if place.listener.is_some() || place.host.is_none() {
                wanted
                    .extend(leftovers::names_for(place.host, secret, observed).unwrap_or_default());
            }
        }
        let wanted = Vec::from_iter(wanted);
        let hosts = Hosts {
            wanted: &wanted,
            ..Hosts::default()
        };
        let change = Change {
            present,
            next,
            hosts,
            now,
        };
        let Ruling::Hold(objection) = change.ruling(Holding::EveryRegression) else {
            return None;
        };
        let from = secret.clone();
        let problem = match &slot.source {
            Source::Vault(_) => Problem::CutoverHeld {
                from,
                to: slot.secret.clone(),
                objection: objection.into(),
            },
            Source::Issuer(issuer) => CertManagerProblem::CutoverHeld {
                from,
                issuer: issuer.to_string(),
                objection,
            }
            .into(),
        };
        Some((slot.about(problem), moving))
    };
    let others = observed
        .serving_now
        .iter()
        .filter(|(secret, _)| **secret != slot.secret);
    others.filter_map(step_back).collect()
}

/// A safe cut-over puts erased TLS back, and a Gateway gets a Warning.
pub fn tracks_erasures(kind: Kind, settings: &Settings) -> bool {
    settings.safe_cutover || matches!(kind, Kind::Gateway | Kind::ListenerSet)
}

/// What an update has erased, or still leaves erased. The watch keeps this, since no reconcile sees the version before.
pub fn erased(old: &Object, new: &Object, before: Option<ErasedTls>) -> Option<ErasedTls> {
    let present = new.tls();
    let still = before.and_then(|before| {
        Some(ErasedTls {
            tls: before.tls.erased_in(&present)?,
            ..before
        })
    });
    let just_now = old.tls().erased_in(&present).map(|tls| ErasedTls {
        tls,
        is_by_opt_in: !old.has_opted_in(),
        previous_tls: old
            .annotations
            .raw(annotations::PREVIOUS_TLS)
            .map(Box::from),
    });
    match (still, just_now) {
        (Some(still), Some(just_now)) => Some(ErasedTls {
            tls: still.tls.restored_from(just_now.tls),
            ..still
        }),
        (still, just_now) => still.or(just_now),
    }
}

pub(super) fn spec_patch(
    object: &Object,
    plan: &Plan,
    secrets: &[SecretStatus],
    observed: &Observed,
) -> SpecPatch {
    // A name that a person chose must not be a way to have us serve someone else's key.
    let is_ours = |slot: usize| {
        if plan.slots[slot].is_named {
            secrets[slot].is_ours
        } else {
            !secrets[slot].is_another_objects()
        }
    };
    let stand_ins = stand_ins(secrets, observed);
    let secret_of = |slot: usize| stand_ins[slot].unwrap_or(&plan.slots[slot].secret);
    let pointing = |kept: &[Leftover], may_move: &dyn Fn(usize, usize) -> bool| {
        let wanted = plan.wanted_tls(object, kept, |slot, place| {
            may_move(slot, place).then(|| secret_of(slot))
        });
        SpecPatch {
            is_a_restoration: stand_ins.iter().any(Option::is_some),
            ..SpecPatch::to(object, wanted)
        }
    };
    let at_once = pointing(&[], &|slot, _| is_ours(slot));
    if !observed.settings.safe_cutover || at_once.patch.is_empty() && observed.erased.is_none() {
        return at_once;
    }
    let places = object.places();
    let is_ready = |slot: usize, index: usize| {
        let secret = &secrets[slot];
        let is_covered = secret
            .certificate()
            .is_some_and(|ServedCertificate { info, .. }| {
                info.is_valid_at(observed.now.wall)
                    && places[index].host.is_none_or(|host| info.covers(host))
            });
        let is_held_back = secret
            .places_held_back()
            .is_some_and(|places| places.contains(&index));
        is_ours(slot) && (secret.is_issued() || is_covered) && !is_held_back
    };
    let mut slots = plan.slots.iter().enumerate();
    let is_all_ready = plan.problems.is_empty()
        && slots.all(|(at, slot)| slot.places.iter().all(|(index, _)| is_ready(at, *index)));
    // Someone else's Secret comes back even then, since it may serve names that we do not.
    let is_needed = |erased: &ErasedTls| {
        let is_theirs = |secret: &String| !leftovers::is_ours(object, plan, observed, secret);
        erased.is_by_opt_in || !is_all_ready || erased.tls.secrets().iter().any(is_theirs)
    };
    let is_ours_to_restore = matches!(plan.scope, Scope::Managed | Scope::Unclear);
    if let Some(erased) = observed
        .erased
        .as_ref()
        .filter(|erased| is_ours_to_restore && is_needed(erased))
    {
        let ours = erased.tls.clone().without_listeners(&plan.ignored);
        let restoration = SpecPatch {
            is_a_restoration: true,
            ..SpecPatch::to(object, object.tls().restored_from(ours))
        };
        if !restoration.patch.is_empty() {
            return restoration;
        }
    }

    let (kept, problems) = leftovers::staying(object, plan, secrets, observed);
    let has_tls = object.places_with_tls();
    let may_move = |slot, index: usize| is_ready(slot, index) || is_ours(slot) && !has_tls[index];
    let safe = pointing(&kept, &may_move);
    // Someone else fills the Secret that a host is waiting for, and we do not watch it.
    let wake =
        (safe.patch != at_once.patch && !observed.settings.secret_sync).then_some(Wake::Recheck);
    SpecPatch {
        problems,
        wake,
        ..safe
    }
}

/// For each slot whose Secret is still empty, its predecessor. So a listener that is renamed in an outage stays served.
fn stand_ins<'a>(secrets: &[SecretStatus], observed: &'a Observed) -> Vec<Option<&'a str>> {
    let stand_in = |(found, secret): (&'a ObservedSlot, &SecretStatus)| match found {
        ObservedSlot::Vault(found) if secret.certificate().is_none() => {
            Some(found.predecessor.as_ref()?.0.as_str())
        }
        _ => None,
    };
    observed.slots.iter().zip(secrets).map(stand_in).collect()
}

impl SpecPatch {
    fn to(object: &Object, wanted: Tls) -> Self {
        Self {
            patch: object.set_tls(&wanted),
            wanted,
            is_a_restoration: false,
            problems: Vec::new(),
            wake: None,
        }
    }
}

/// The spec once every cut-over has finished, for `kvtls plan`, which knows each slot's rival and no Secret.
pub fn in_the_end(
    object: &Object,
    plan: &Plan,
    rivals: &[Option<ObjectId>],
    settings: &Settings,
) -> (Patch, Vec<Problem>) {
    let conflict = |(slot, rival): (&Slot, &Option<ObjectId>)| {
        let found = VaultSlot {
            rival: rival.clone(),
            ..VaultSlot::default()
        };
        claim::conflict(object, &slot.secret, &found, settings).map(|conflict| slot.about(conflict))
    };
    let conflicts: Vec<_> = plan.slots.iter().zip(rivals).map(conflict).collect();
    (
        object.set_tls(&plan.wanted_tls(object, &[], |slot, _| {
            conflicts[slot]
                .is_none()
                .then_some(&plan.slots[slot].secret)
        })),
        conflicts.into_iter().flatten().collect(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use testbed::{
        manifests::{Edit, URI, gateway, listener, rules, tls_secret},
        pki::{DAY, Leaf},
    };

    use crate::{decide::scene::*, health::Verdict::*};

    /// docs/objects.md, "Safe cut-over".
    #[test]
    fn a_host_moves_at_once_unless_the_cutover_is_safe() {
        let expired = Leaf::valid(&[HOST], -9 * DAY, -DAY);
        let elsewhere = Leaf::new(&["elsewhere.example.com"]);
        let (safe, lenient) = ("--safe-cutover", "--safe-cutover --hold-regressions=false");
        for (flags, theirs, ours, moves, verdict) in [
            ("", Some(good()), None, true, Degraded),
            ("", Some(good()), Some(self_signed()), true, Healthy),
            (safe, Some(good()), None, false, Degraded),
            (safe, Some(good()), Some(expired.clone()), false, Degraded),
            (safe, Some(good()), Some(elsewhere), false, Degraded),
            (safe, Some(good()), Some(self_signed()), false, Degraded),
            (safe, Some(good()), Some(good()), true, Healthy),
            (safe, Some(expired), Some(self_signed()), true, Healthy),
            (safe, None, Some(self_signed()), true, Healthy),
            (lenient, Some(good()), Some(self_signed()), true, Healthy),
        ] {
            let mut scene = Scene::new(web().with_tls("theirs", &[HOST]))
                .flags(flags)
                .vault_down();
            if let Some(theirs) = &theirs {
                scene = scene.with_secret(tls_secret("theirs", theirs));
            }
            if let Some(ours) = &ours {
                scene = scene.vault(ours);
            }
            scene.reconcile();
            let expected = (vec![if moves { SECRET } else { "theirs" }], Some(verdict));
            assert_eq!(
                (scene.tls_secrets(), scene.verdict()),
                expected,
                "{flags} {} {}",
                theirs.is_some(),
                ours.is_some()
            );
        }
    }

    #[test]
    fn tls_that_is_erased_comes_back_until_the_new_secret_is_ready() {
        use testbed::manifests::MANAGED;
        let theirs = unmanaged().with_tls("theirs", &[HOST]);
        for (flags, update, expected) in [
            ("--safe-cutover", web(), vec!["theirs"]),
            (
                "--safe-cutover",
                web().annotated(URI, "nonsense"),
                vec!["theirs"],
            ),
            (
                "--safe-cutover",
                web().annotated(MANAGED, "ture"),
                vec!["theirs"],
            ),
            ("--safe-cutover", web().annotated(MANAGED, "false"), vec![]),
            ("", web().annotated(URI, "nonsense"), vec![]),
        ] {
            let mut scene = Scene::new(theirs.clone()).flags(flags);
            for _ in 0..2 {
                scene.update(update.clone());
                scene.reconcile();
                assert_eq!(scene.tls_secrets(), expected, "{flags} {update}");
            }
            scene = scene.flags("--safe-cutover").vault(&good());
            scene.update(web());
            // What an opt-in erased comes back first, so that the new certificate is compared with it.
            scene.reconcile();
            scene.reconcile();
            assert_eq!(scene.tls_secrets(), [SECRET]);
        }
    }

    #[test]
    fn a_host_with_no_tls_has_nothing_to_wait_for() {
        let mut scene = Scene::new(web()).flags("--safe-cutover").vault_down();
        scene.reconcile();
        assert_eq!(scene.tls_secrets(), [SECRET]);
    }

    #[test]
    fn only_a_secret_that_can_exist_is_looked_up() {
        for (name, expected) in [("theirs", 1), ("certs/wildcard", 0), (SECRET, 0)] {
            let (object, plan) = Scene::new(web().with_tls(name, &[HOST])).planned();
            let settings = crate::settings::Settings::from_flags(&["--safe-cutover"]).unwrap();
            assert_eq!(
                super::secrets_to_compare(&object, &plan, &settings).len(),
                expected
            );
        }
    }

    #[test]
    fn a_wrong_first_upload_does_not_keep_out_the_right_one() {
        let object = web().with_tls("theirs", &[HOST]);
        let mut scene = Scene::new(object)
            .flags("--safe-cutover")
            .with_secret(tls_secret("theirs", &good()));
        for (upload, expected) in [(from_another_root(), "theirs"), (good(), SECRET)] {
            scene = scene.vault(&upload);
            scene.reconcile();
            assert_eq!(scene.tls_secrets(), [expected]);
        }
    }

    fn edge(listeners: &[Value]) -> Value {
        gateway("web", listeners).with(&["metadata"], web()["metadata"].take())
    }

    #[test]
    fn a_listener_for_many_names_moves_only_with_all_that_it_serves() {
        let deep = "a.b.example.com";
        for (hostname, names, moves) in [
            (None, &[HOST][..], false),
            (None, &[HOST, deep, "*.example.com", "other.test"], true),
            (Some("*.example.com"), &["*.example.com"], false),
            (Some("*.example.com"), &["*.example.com", deep], true),
            (Some(HOST), &[HOST], true),
        ] {
            let tls = json!({"certificateRefs": [{"name": "theirs"}]});
            let https =
                json!({"name": "https", "protocol": "HTTPS", "hostname": hostname, "tls": tls});
            let theirs = Leaf::new(&[HOST, "*.example.com", deep, "other.test"]);
            let mut scene = Scene::new(edge(&[https]))
                .flags("--safe-cutover")
                .with_secret(tls_secret("theirs", &theirs))
                .vault(&Leaf::new(names));
            scene.settle();
            assert_eq!(
                scene.object["spec"]["listeners"][0]["tls"] != tls,
                moves,
                "{hostname:?} {names:?}"
            );
        }
    }

    #[test]
    fn only_a_listener_that_has_opted_in_gets_its_references_back() {
        let listeners = |references: Value| {
            let with = |name, options| {
                listener(name, HOST).with(
                    &["tls"],
                    json!({"certificateRefs": references, "options": options}),
                )
            };
            edge(&[
                with("ours", json!({URI: WEB})),
                with("theirs", json!({"a": "b"})),
            ])
            .with(&["metadata", "annotations"], json!({}))
        };
        let mut scene = Scene::new(listeners(json!([{"name": "theirs"}])))
            .flags("--safe-cutover")
            .vault_down();
        scene.update(listeners(json!([])));
        scene.settle();
        let first = |at: usize| {
            scene.object["spec"]["listeners"][at]["tls"]["certificateRefs"][0]["name"].clone()
        };
        assert_eq!([first(0), first(1)], [json!("theirs"), Value::Null]);
    }

    #[test]
    fn the_way_back_outlasts_a_replace() {
        let mut scene = Scene::new(web().with_tls("theirs", &[HOST]))
            .flags("--safe-cutover")
            .vault(&good());
        scene.settle();
        let record = |scene: &Scene| {
            scene.object["metadata"]["annotations"]["kvtls.dev/previous-tls"].clone()
        };
        let before = record(&scene);
        scene.update(web());
        scene.settle();
        assert!(before.is_string() && record(&scene) == before);
    }

    #[test]
    fn a_version_that_is_held_back_is_no_yardstick() {
        const NEW_HOST: &str = "new.example.com";
        let wrong = testbed::forge::from_another_root;
        for (next, is_taken) in [
            (Leaf::new(&[HOST, NEW_HOST]), true),
            (Leaf::new(&[HOST]), false),
            (wrong(&[HOST, NEW_HOST]), false),
        ] {
            let object = web()
                .with(&["spec", "rules"], rules(&[HOST, NEW_HOST]))
                .with_tls("theirs", &[HOST]);
            let mut scene = Scene::new(object)
                .flags("--safe-cutover")
                .with_secret(tls_secret("theirs", &good()))
                .vault(&wrong(&[HOST, NEW_HOST]));
            scene.settle();
            assert_eq!(scene.tls_secrets().len(), 2);
            scene = scene.vault(&next);
            scene.settle();
            assert_eq!(
                (scene.holds(&next), scene.tls_secrets() == [SECRET]),
                (is_taken, is_taken),
                "{}",
                scene.message()
            );
        }
    }
}
