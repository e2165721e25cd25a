//! `kvtls.dev/pin`: serve this version, whatever the vault's newest is.

use kvtls_x509::{CertInfo, hold::Holding};

use super::{Basis, Chosen, Intent, Judged, RuleInputs, is_held};
use crate::{annotations::PIN, decide::observed::Candidate, problem::BadRequest};

/// A pin that this passes over is removed by the write that brings another version. So a mistake in the URI that is
/// taken back leaves the pin standing.
pub(super) fn follow(inputs: &RuleInputs, intent: &Intent) -> Option<Chosen> {
    let pin = intent.wanted.pin.as_deref()?;
    if intent.wanted.is_pinned_as_adopted() {
        let has_time = inputs.now < inputs.serving()?.last_hour_from();
        return has_time.then(|| Chosen::of(None, Basis::Pinned));
    }
    Some(
        match inputs.vault.requested(pin, CertInfo::last_hour_from) {
            None => inputs.keep(Basis::KeptForAPin),
            Some(Ok(pinned)) if intent.is_pin_inherited => unless_held(inputs, intent, pinned),
            Some(Ok(pinned)) if is_repaired_by_hand(inputs, pinned) => {
                Chosen::of(None, Basis::Pinned)
            }
            Some(Ok(pinned)) => match &pinned.info.revocation {
                Some(revocation) if !is_meant(inputs, intent, pin) => {
                    keep_while_there_is_time(inputs, pin, BadRequest::Revoked(revocation.clone()))?
                }
                _ => Chosen::of(Some(pinned), Basis::Pinned),
            },
            Some(Err(cause)) => keep_while_there_is_time(inputs, pin, cause)?,
        },
    )
}

/// What is inherited never replaces working TLS unchecked.
fn unless_held(inputs: &RuleInputs, intent: &Intent, pinned: &Candidate) -> Chosen {
    let holding = inputs.holding.max(Holding::OnTheWayBack);
    let ruling = inputs.compare(inputs.serving(), pinned, holding);
    if !is_held(&ruling) || intent.covers(pinned, inputs) {
        return Chosen::of(Some(pinned), Basis::Pinned);
    }
    let version = pinned.clone();
    Chosen {
        judged: Some(Judged { version, ruling }),
        ..inputs.keep(Basis::Kept)
    }
}

/// The Secret has that version already, or a person has named it. A rollback picks one without having read a list.
fn is_meant(inputs: &RuleInputs, intent: &Intent, pin: &str) -> bool {
    let command = intent.wanted.pinned_by();
    inputs.present() == Some(pin) || command.is_none_or(|command| command.named)
}

/// The Secret has the pinned leaf, with a better chain than the vault's.
fn is_repaired_by_hand(inputs: &RuleInputs, pinned: &Candidate) -> bool {
    let in_place = inputs.found.in_place();
    in_place.is_some_and(|in_place| in_place.has_same_leaf(&pinned.info))
        && inputs.present() == Some(pinned.id())
        && is_held(&inputs.against_the_secret(pinned, inputs.holding))
}

fn keep_while_there_is_time(inputs: &RuleInputs, pin: &str, cause: BadRequest) -> Option<Chosen> {
    let kept = inputs.keep(Basis::KeptForAPin);
    let is_outage = cause.is_an_outage();
    let has_time = match inputs.serving() {
        Some(serving) => inputs.now < serving.last_hour_from(),
        None => is_outage || inputs.vault.is_awaited(),
    };
    let is_followed = is_outage && inputs.present() == Some(pin);
    let problem = (!is_followed).then(|| inputs.not_followed(PIN, pin, cause));
    has_time.then(|| kept.with_problem(problem))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use testbed::{
        manifests::{Edit, URI},
        pki::{DAY, Leaf},
    };

    use crate::decide::scene::*;

    /// It has served `first` and then another, and is pinned to `first`.
    fn rolled_back(first: &Leaf) -> Scene {
        let mut scene = Scene::serving(first).vault(&good());
        scene.settle();
        scene.ask("pin", &scene.id(0));
        assert_eq!(
            scene.settle().events,
            ["CertificateRotated", "RotationPaused"]
        );
        scene
    }

    /// docs/checks.md, "Pins".
    #[test]
    fn a_pin_outlasts_everything_but_a_resume_and_another_uri() {
        type Mishap = fn(Scene) -> Scene;
        let mishaps: [(&str, Mishap, bool); 8] = [
            ("an upload", |scene| scene.vault(&good()), true),
            ("an outage", Scene::vault_down, true),
            (
                "a restart",
                |mut scene| {
                    scene.restart();
                    scene
                },
                true,
            ),
            (
                "a deletion",
                |mut scene| {
                    scene.secrets.clear();
                    scene
                },
                true,
            ),
            (
                "an edit",
                |mut scene| {
                    scene.put_in_secret(&good());
                    scene
                },
                true,
            ),
            (
                "a typo that is taken back",
                |mut scene| {
                    scene.object = scene.object.annotated(URI, format!("{WEB}x"));
                    scene = scene.vault_down();
                    scene.settle();
                    scene.object = scene.object.annotated(URI, WEB);
                    scene.vault(&good())
                },
                true,
            ),
            (
                "another URI",
                |mut scene| {
                    scene.object = scene.object.annotated(URI, format!("{WEB}x"));
                    scene
                },
                false,
            ),
            (
                "a resume",
                |mut scene| {
                    scene.ask("pin", "");
                    scene.vault(&good())
                },
                false,
            ),
        ];
        for (case, mishap, stays) in mishaps {
            let first = good();
            let mut scene = mishap(rolled_back(&first));
            scene.settle();
            assert_eq!(
                (scene.holds(&first), scene.on_secret("pin") == scene.id(0)),
                (stays, stays),
                "{case}"
            );
            assert_eq!(scene.message().contains("pinned"), stays, "{case}");
        }
    }

    #[test]
    fn what_was_rolled_back_from_stays_out_until_it_is_named_or_time_runs_out() {
        for way_in in [Some("approve"), Some("pin"), None] {
            let first = Leaf::valid(&[HOST], -9 * DAY, 3 * DAY);
            let mut scene = Scene::serving(&first).vault(&good());
            scene.settle();
            for pin in [scene.id(0), String::new()] {
                scene.ask("pin", &pin);
                scene.settle();
            }
            scene.restart();
            scene.settle();
            assert!(scene.holds(&first) && scene.message().contains("undone by a rollback"));
            match way_in {
                Some(annotation) => scene.ask(annotation, &scene.id(1)),
                None => scene.pass(Duration::from_mins(3 * 24 * 60 - 30)),
            }
            scene.settle();
            assert_eq!(scene.on_secret("version"), scene.id(1), "{way_in:?}");
        }
    }

    #[test]
    fn a_pin_passes_every_hold_but_the_one_on_dates() {
        for (pinned, is_followed) in [
            (self_signed(), true),
            (Leaf::new(&["elsewhere.test"]), true),
            (Leaf::valid(&[HOST], -9 * DAY, -DAY), false),
            (Leaf::valid(&[HOST], DAY, 9 * DAY), false),
            (Leaf::valid(&[HOST], -DAY, 600), false),
        ] {
            let mut scene = Scene::serving(&good()).vault(&pinned).vault(&good());
            scene.ask("pin", &scene.id(1));
            let events = scene.settle().events;
            assert_eq!(scene.holds(&pinned), is_followed);
            assert_eq!(events == ["CertificateInvalid"], !is_followed, "{events:?}");
        }
    }

    #[test]
    fn a_bad_pin_warns_and_leaves_the_secret_as_it_is() {
        for (pin, reason) in [
            (Some("latest".to_owned()), "InvalidInput"),
            (Some("0".repeat(32)), "CertificateUnavailable"),
            (None, "CertificateUnavailable"),
        ] {
            let first = good();
            let mut scene = Scene::serving(&first)
                .vault(&good())
                .disable(1)
                .vault(&good());
            scene.ask("pin", &pin.unwrap_or(scene.id(1)));
            assert_eq!(scene.settle().events, [reason]);
            assert!(scene.holds(&first) && scene.message().contains("is not followed"));
        }
    }

    #[test]
    fn any_pin_ends_in_the_last_hour() {
        for is_malformed in [false, true] {
            let next = good();
            let mut scene = Scene::serving(&Leaf::valid(&[HOST], -DAY, 2 * 3600)).vault(&next);
            scene.ask(
                "pin",
                &if is_malformed {
                    "x".to_owned()
                } else {
                    scene.id(0)
                },
            );
            scene.settle();
            assert!(!scene.holds(&next));
            scene.pass(Duration::from_mins(61));
            assert_eq!(
                scene.settle().events,
                [
                    "CertificateRotated",
                    "CertificateExpiring",
                    "RotationResumed"
                ][..3 - usize::from(is_malformed)]
            );
            assert!(scene.holds(&next) && scene.on_secret("pin").is_empty());
        }
    }

    #[test]
    fn a_pause_keeps_a_chain_that_was_mended_by_hand() {
        let whole = good();
        let alone = Leaf::of(whole.chain[..1].to_vec(), whole.key.clone());
        let mut scene = Scene::serving(&alone);
        scene.put_in_secret(&whole);
        scene.ask("pin", &scene.id(0));
        let before = scene.secrets[SECRET]["data"].clone();
        scene.settle();
        assert_eq!(scene.secrets[SECRET]["data"], before);
    }
}
