//! The one patch to the object itself: its TLS, our annotations and our finalizer.

use std::time::Duration;

use super::verdict;
use crate::{
    annotations as key,
    decide::{
        memory::{ObjectState, events::Event, write_backoff::WriteBackoff},
        observed::{Observed, claim},
        requeue::Wake,
        spec::{
            cutover::{self, SpecPatch},
            leftovers,
        },
    },
    kinds::{Object, Patch, Tls},
    plan::{Plan, Scope},
    problem::{GatewayProblem, MissingReference, Problem},
    status::Report,
    stored::{Health, Reason},
    text::{listed, quoted},
};

/// All of an object's annotations together may be 256 KiB.
const MAX_PREVIOUS_TLS: usize = 64 << 10;

pub struct ObjectPatch {
    pub edit: Patch,
    /// For the log. It completes "would …".
    pub action: &'static str,
    /// To send once the patch has been written, as is the state to keep.
    pub events: Vec<Event>,
    pub state: ObjectState,
}

/// What our annotations on the object are to say, or its status.
pub(in crate::decide) struct Status<'a> {
    pub report: Option<&'a Report>,
    /// A refresh cannot be answered yet.
    pub is_refreshing: bool,
    /// To the status of one of our own resources.
    pub edit: Patch,
}

pub(in crate::decide) enum Step {
    Nothing,
    /// A fight with another writer holds the patch back for this long.
    Defer(Duration),
    Send(Box<ObjectPatch>),
}

impl ObjectPatch {
    /// One that has no bearing on the state.
    pub(in crate::decide) fn plain(edit: Patch, action: &'static str, state: &ObjectState) -> Self {
        Self {
            edit,
            action,
            events: Vec::new(),
            state: state.clone(),
        }
    }
}

/// `state` is the next one, as far as it has been decided.
pub(in crate::decide) fn decide(
    object: &Object,
    plan: &Plan,
    observed: &Observed,
    change: SpecPatch,
    mut status: Status,
    state: &ObjectState,
) -> Step {
    let mut spec = change.patch.clone();
    let is_ours = |secret: &str| leftovers::is_ours(object, plan, observed, secret);
    let displaced = if spec.is_empty() {
        None
    } else {
        object.tls().displaced_by(&change.wanted, &is_ours)
    };
    // Where the way back cannot be in the same write as the spec, it goes before.
    let way_back = displaced.as_ref().and_then(|it| previous_tls(object, it));
    if object.has_marks_in_its_status() && way_back.is_some() {
        let edit = object.annotate(&[(key::PREVIOUS_TLS, way_back.as_deref())]);
        if !edit.is_empty() {
            (status.edit, spec) = (edit, Patch::default());
        }
    }
    // The status goes first, so that whoever sees a refresh answered finds its verdict.
    let is_for_the_status = !status.edit.is_empty();
    let metadata = if is_for_the_status {
        status.edit
    } else {
        metadata(
            object,
            plan,
            observed,
            status,
            state,
            &change,
            way_back.as_deref(),
        )
    };
    if spec.is_empty() && metadata.is_empty() {
        return Step::Nothing;
    }
    let now = observed.now.monotonic;
    let is_erased = !spec.is_empty() && change.wanted.erased_in(&object.tls()).is_some();
    // A status usually follows the spec, but must not wait for one that never sticks.
    let is_a_fight = state.spec_backoff.is_some_and(|it| it.is_a_fight(now));
    if is_a_fight && metadata.is_for_the_status() && !is_erased && state.patch_refusal.is_none() {
        spec = Patch::default();
    }
    let changes_spec = !spec.is_empty();
    // Two instances that both take an object for theirs would otherwise undo each other's annotations at full speed.
    let (repeated, backoff) = if changes_spec {
        (&spec, state.spec_backoff)
    } else {
        (&metadata, state.annotation_backoff)
    };
    let attempt = repeated.fingerprint();
    if let Some(wait) = backoff.and_then(|backoff| backoff.wait(attempt, is_erased, now)) {
        return Step::Defer(wait);
    }

    let backoff = WriteBackoff::after(backoff, attempt, now);
    let action = if changes_spec {
        "update the TLS"
    } else if is_for_the_status {
        "update the status"
    } else {
        "update the annotations and finalizer"
    };
    let mut patch = ObjectPatch::plain(spec.and(metadata), action, state);
    patch.state.settle(plan.scope);
    if !changes_spec {
        patch.state.annotation_backoff = Some(backoff);
    } else if backoff.is_a_fight(now) {
        patch.state.spec_backoff = Some(backoff);
        let contest = match change.wanted.erased_in(&object.tls()) {
            Some(erased) => erasure(&erased),
            None => Problem::Contested {
                kind: object.id.kind,
                manager: object.tls_writer.other().map(str::to_owned),
                missing: cutover::secrets_to_compare(object, plan, observed.settings)
                    .into_keys()
                    .find(|it| !observed.serving_now.contains_key(*it))
                    .map(str::to_owned),
            },
        };
        patch.state.contest = Some(contest.into());
    } else {
        patch.state.spec_backoff = Some(backoff);
        // An Event costs the API server as much as this write. A cold start owes one only where TLS is replaced.
        if !object.is_from_the_start || !object.references().is_empty() {
            patch.events.push(Event {
                reason: Reason::TlsUpdated,
                note: update_note(object, plan, &change, displaced.as_ref()),
            });
        }
        patch
            .events
            .extend(warning_of_erased_references(plan, observed));
    }
    Step::Send(Box::new(patch))
}

/// Every client-side apply erases a listener's references, so the first time is worth a Warning.
fn warning_of_erased_references(plan: &Plan, observed: &Observed) -> Option<Event> {
    let erased = &observed.erased.as_ref()?.tls;
    let were_ours = matches!(erased, Tls::Listeners(_))
        && erased.secrets().iter().all(|secret| plan.wants(secret));
    were_ours.then(|| Event::about(&erasure(erased)))
}

fn erasure(erased: &Tls) -> Problem {
    match erased {
        Tls::Entries(_) => Problem::Erased,
        Tls::Listeners(_) => GatewayProblem::Erased(MissingReference::all_in(erased)).into(),
    }
}

fn metadata(
    object: &Object,
    plan: &Plan,
    observed: &Observed,
    Status {
        report,
        is_refreshing,
        ..
    }: Status,
    state: &ObjectState,
    change: &SpecPatch,
    way_back: Option<&str>,
) -> Patch {
    if !verdict::is_wanted(object, plan) {
        // Annotations on an object of another class may be those of another kvtls, which records that class.
        let is_anothers =
            !plan.class.is_ours && object.annotations.raw(key::CLASS) == plan.class.name.as_deref();
        return if is_anothers && !observed.state.was_managed {
            Patch::default()
        } else {
            object.release()
        };
    }
    let has_finalizer = observed.settings.finalizer;
    let refreshed = object.annotations.raw(if is_refreshing {
        key::REFRESHED
    } else {
        key::REFRESH
    });
    let is_marked = has_finalizer || report.is_some() || refreshed.is_some();
    let report = if object.id.kind.has_a_status() {
        None
    } else {
        report
    };
    let verdict = report.map(|report| report.health.verdict.name());
    let finalizer = if has_finalizer {
        object.add_finalizer()
    } else {
        object.remove_finalizer()
    };
    let (class, selector) = if is_marked {
        (
            plan.class.name.as_deref(),
            observed.settings.selector_text(),
        )
    } else {
        (None, None)
    };
    let record = report.and_then(|report| report.annotation_for(object));
    let mut wanted = vec![
        (key::HEALTH, verdict),
        (
            key::HEALTH_MESSAGE,
            report.map(|report| report.health.message.as_str()),
        ),
        (key::STATUS, record.as_deref()),
        (key::REFRESHED, refreshed),
        (key::CLASS, class),
    ];
    // An object from a release that did not record the selector gets it with its next real change.
    let changes_spec = !change.patch.is_empty();
    let is_changing = changes_spec
        || object.id.kind.has_a_status()
        || !finalizer.is_empty()
        || !object.annotate(&wanted).is_empty();

    if is_changing || object.annotations.raw(key::SELECTOR).is_some() {
        wanted.push((key::SELECTOR, selector.as_deref()));
    }
    // The same goes for its adopted Secrets, unless we have just written one.
    let has_written = state
        .secrets
        .iter()
        .any(|secret| secret.is_adopted && secret.backoff.is_some());
    let adopted = claim::adopted_secrets(object, state);
    if is_changing || has_written || object.annotations.raw(key::ADOPTED_SECRETS).is_some() {
        wanted.push((key::ADOPTED_SECRETS, adopted.as_deref()));
    }
    if changes_spec {
        wanted.push((key::KEPT_HOSTS, change.kept_hosts.as_deref()));
    }
    let erased = observed
        .erased
        .as_ref()
        .and_then(|erased| erased.previous_tls.as_deref());
    let previous = way_back
        .or(object.annotations.raw(key::PREVIOUS_TLS))
        .or(erased);
    if previous.is_some() {
        wanted.push((key::PREVIOUS_TLS, previous));
    }
    object.annotate(&wanted).and(finalizer)
}

fn previous_tls(object: &Object, displaced: &Tls) -> Option<String> {
    let record = match object.previous_tls() {
        Some(recorded) => recorded.updated_with(displaced.clone()),
        None => displaced.clone(),
    };
    serde_json::to_string(&record)
        .ok()
        .filter(|json| json.len() <= MAX_PREVIOUS_TLS)
}

pub(in crate::decide) fn verdict_alone(object: &Object, plan: &Plan, health: &Health) -> Patch {
    object.annotate(&[
        (key::HEALTH, Some(health.verdict.name())),
        (key::HEALTH_MESSAGE, Some(&health.message)),
        (key::STATUS, None),
        (key::CLASS, plan.class.name.as_deref()),
    ])
}

/// A fight over the spec, and when it will be over if the rival stops.
pub(in crate::decide) fn fight(plan: &Plan, observed: &Observed) -> Option<(Problem, Wake)> {
    let now = observed.now.monotonic;
    let backoff = observed.state.spec_backoff?;
    if !backoff.is_a_fight(now) || plan.scope != Scope::Managed {
        return None;
    }
    let problem = observed.state.contest.as_deref()?.clone();
    Some((problem, Wake::After(backoff.time_to_peace(now))))
}

fn update_note(
    object: &Object,
    plan: &Plan,
    change: &SpecPatch,
    displaced: Option<&Tls>,
) -> String {
    let field = object.id.kind.tls_field();
    let secrets_of = |tls: &Tls| listed(&Vec::from_iter(tls.secrets()), 3);
    if change.is_a_restoration {
        return format!(
            "put {field} back for Secret {}, until each host's new Secret is ready",
            secrets_of(&change.wanted)
        );
    }
    let secrets: Vec<_> = plan.slots.iter().map(|slot| &slot.secret).collect();
    let mut note = format!("set {field} for Secret {}", listed(&secrets, 3));
    if let Some(displaced) = displaced {
        note += &format!(", displacing Secret {}", secrets_of(displaced));
        let dropped = displaced.hosts_dropped_by(&change.wanted);
        if !dropped.is_empty() {
            note += &format!(" and dropping {}", listed(&dropped, 5));
        }
    }
    if let Some(manager) = object.tls_writer.other().map(quoted) {
        note += &format!(
            ", in place of what {manager} had set: remove {field} from that manifest, or name its Secret in {}",
            key::SECRET_NAME
        );
    }
    note
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use testbed::manifests::{Edit, MANAGED};

    use super::*;
    use crate::decide::scene::*;

    fn ours(scene: &Scene) -> String {
        let annotations = scene.object["metadata"]["annotations"]
            .as_object()
            .unwrap()
            .keys();
        let finalizers = scene.object["metadata"]["finalizers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let keys = annotations
            .map(String::as_str)
            .chain(finalizers)
            .filter_map(|key| key.strip_prefix("kvtls.dev/"));
        keys.collect::<Vec<_>>().join(" ")
    }

    /// docs/configuration.md, "Annotations", and docs/operations.md, "Several instances".
    #[test]
    fn our_annotations_and_finalizer_come_and_go_with_the_management() {
        type Edited = fn(Value) -> Value;
        let rows: [(&str, Edited, &str); 7] = [
            ("", |object| object, "health health-message class"),
            (
                "--finalizer",
                |object| object,
                "health health-message class cleanup",
            ),
            (
                "--label-selector=!hidden",
                |object| object,
                "health health-message class",
            ),
            (
                "--label-selector=!hidden --finalizer",
                |object| object,
                "health health-message class selector cleanup",
            ),
            (
                "--finalizer",
                |object| object.annotated(MANAGED, "false"),
                "",
            ),
            ("", |object| object.of_class("nginx"), ""),
            (
                "",
                |object| object.of_class("nginx").annotated(key::CLASS, "nginx"),
                "health health-message class",
            ),
        ];
        for (row, (flags, edit, expected)) in rows.into_iter().enumerate() {
            let mut scene = Scene::serving(&good()).flags(flags);
            scene.restart();
            scene.object = edit(scene.object);
            scene.reconcile();
            assert_eq!(ours(&scene), expected, "row {row}");
        }
    }

    #[test]
    fn what_is_displaced_is_recorded_and_named() {
        let object = web().with_tls("theirs", &[HOST, "old.example.com"]);
        let mut scene = Scene::new(object.clone()).vault(&good());
        let note = scene
            .reconcile()
            .decision
            .patch
            .unwrap()
            .events
            .remove(0)
            .note;
        assert_eq!(
            note,
            "set spec.tls for Secret keyvault-web, displacing Secret theirs and dropping old.example.com"
        );
        scene.object["spec"]["rules"] = testbed::manifests::rules(&["new.example.com"]);
        scene.reconcile();
        assert_eq!(
            scene.object["metadata"]["annotations"][key::PREVIOUS_TLS],
            object["spec"]["tls"].to_string()
        );
    }

    #[test]
    fn tls_that_is_erased_again_and_again_is_back_at_once_and_blamed_on_no_field() {
        let mut scene = Scene::serving(&good());
        let mut notes = Vec::new();
        for _ in 0..9 {
            scene.object["spec"]["tls"] = Value::Null;
            scene.pass(Duration::from_millis(260));
            notes.extend(
                scene
                    .reconcile()
                    .decision
                    .events
                    .into_iter()
                    .map(|event| event.note),
            );
            assert_eq!(scene.tls_secrets(), [SECRET]);
        }
        assert!(
            matches!(&notes[..], [note] if note.starts_with("spec.tls keeps being erased")),
            "{notes:?}"
        );
    }

    /// docs/gateways.md, "Istio".
    #[test]
    fn a_gateway_whose_pods_get_its_annotations_has_its_marks_in_the_status() {
        use testbed::manifests::{URI, gateway, listener};
        const OWN_ANNOTATIONS: [&str; 3] = ["spec", "infrastructure", "annotations"];
        // What the annotations and the conditions hold, once nothing more is written.
        let settled = |scene: &mut Scene| {
            assert!((0..6).any(|_| scene.reconcile().writes().is_empty()));
            let conditions = scene.object["status"]["conditions"].as_array();
            let reasons = conditions
                .into_iter()
                .flatten()
                .map(|it| it["reason"].as_str().unwrap());
            format!("{}|{}", ours(scene), reasons.collect::<Vec<_>>().join(" "))
        };
        let edge = gateway("web", &[listener("https", HOST)])
            .with(&["metadata"], web()["metadata"].take())
            .with(
                &["status", "conditions"],
                json!([{"type": "Accepted", "reason": "Theirs"}]),
            );
        let mut scene = Scene::new(edge).vault(&good());
        let annotated = "health health-message class|Theirs";
        assert_eq!(settled(&mut scene), annotated);

        type Edited = fn(Value) -> Value;
        let copied: Edited = |it| it.with(&OWN_ANNOTATIONS, Value::Null);
        let story: [(Edited, &str); 8] = [
            // As after an upgrade: what is there stays until it would mislead.
            (copied, &format!("{annotated} Healthy Recorded")),
            (
                |it| it.annotated(URI, "nonsense"),
                "|Theirs Degraded Recorded",
            ),
            (|it| it.annotated(URI, WEB), "|Theirs Healthy Recorded"),
            (|it| it.with(&OWN_ANNOTATIONS, json!({})), annotated),
            (copied, &format!("{annotated} Healthy Recorded")),
            (|it| it.annotated(MANAGED, "false"), "|Theirs"),
            (
                |it| it.annotated(MANAGED, "true"),
                "|Theirs Healthy Recorded",
            ),
            (|it| it.annotated(MANAGED, "false"), "|Theirs"),
        ];
        for (step, (edit, expected)) in story.into_iter().enumerate() {
            scene.object = edit(scene.object);
            assert_eq!(settled(&mut scene), expected, "step {step}");
        }
    }

    fn on_their_secret() -> Value {
        use testbed::manifests::{gateway, listener};
        let theirs =
            listener("https", HOST).with(&["tls", "certificateRefs"], json!([{"name": "theirs"}]));
        gateway("web", &[theirs])
            .with(&["metadata"], web()["metadata"].take())
            .with(&["spec", "infrastructure"], Value::Null)
    }

    #[test]
    fn a_verdict_in_the_status_does_not_wait_for_a_spec_that_never_sticks() {
        let mut scene = Scene::new(on_their_secret()).vault(&good());
        for _ in 0..8 {
            scene.object["spec"] = on_their_secret()["spec"].take();
            scene.reconcile();
        }
        assert_eq!(
            scene.object["status"]["conditions"][0]["reason"],
            "Degraded"
        );
    }

    #[test]
    fn the_way_back_is_kept_while_the_marks_move_to_the_annotations() {
        let bare = on_their_secret().with(
            &["spec", "listeners"],
            json!([testbed::manifests::listener("https", HOST)]),
        );
        let mut scene = Scene::new(bare).vault(&good());
        (0..3).for_each(|_| drop(scene.reconcile()));
        scene.object["spec"] = on_their_secret()["spec"]
            .take()
            .with(&["infrastructure", "annotations"], json!({}));
        (0..6).for_each(|_| drop(scene.reconcile()));
        let way_back = &scene.object["metadata"]["annotations"][key::PREVIOUS_TLS];
        assert_eq!(way_back, r#"{"https":[{"name":"theirs"}]}"#);
    }

    #[test]
    fn a_refresh_is_echoed_only_with_its_result() {
        let mut scene = Scene::serving(&good());
        scene.object = scene.object.annotated(key::REFRESH, "now");
        for (is_refreshing, expected) in [(true, Value::Null), (false, json!("now"))] {
            scene.is_refreshing = is_refreshing;
            scene.reconcile();
            assert_eq!(
                scene.object["metadata"]["annotations"][key::REFRESHED],
                expected
            );
        }
    }

    /// docs/troubleshooting.md, `TlsContested`.
    #[test]
    fn a_fight_over_the_spec_is_slowed_and_named() {
        let mut scene = Scene::serving(&good());
        let mut round = || {
            scene.object = scene.object.take().with_tls("theirs", &[HOST]);
            let result = scene.reconcile();
            format!(
                "{}|{}{}",
                !result.writes().is_empty(),
                result.normal_events(),
                result.warnings()
            )
        };
        assert_eq!(
            [(); 5].map(|()| round()),
            [
                "true|TlsUpdated",
                "true|TlsUpdated",
                "true|",
                "false|TlsContested",
                "false|"
            ]
        );
    }
}
