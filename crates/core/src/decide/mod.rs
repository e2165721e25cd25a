//! Every decision of a reconcile, as pure functions. Nothing here reads a clock, a cache or a client.
//!
//! There are two decisions, because what the spec may point at depends on whether the Secret's write succeeded:
//! [`outputs`] says what to write to each Secret and Certificate, and [`object`] what follows for the object itself.

mod bundle;
mod certificate;
pub mod claim;
pub mod cleanup;
mod conflicts;
pub mod cutover;
mod events;
pub mod handshakes;
mod health;
mod leftovers;
mod observed;
mod patch;
mod report;
pub mod requeue;
mod rotation;
#[cfg(test)]
mod scene;
pub mod secret;
mod secret_report;
mod state;
mod status;
pub mod streak;
mod version;
pub mod write;
mod write_backoff;

use std::time::Duration;

pub use cleanup::Prune;
pub use events::Event;
pub use health::ObjectMetrics;
pub use observed::{
    CaSource, ErasedTls, IssuerSlot, Mark, Now, Observed, ObservedBundle, ObservedSecret,
    ObservedSlot, OutgoingSecret, Owned, ServedVersion, VaultSlot,
};
pub use patch::ObjectPatch;
pub use report::{SlotReport, VaultFollowUp};
use requeue::Wake;
pub use state::{ObjectState, SecretStatus};
pub use version::Candidate;
use write::{Applied, Output, WriteOutcome};

use crate::{
    health::{Health, Verdict},
    plan::{Plan, Scope},
    problem::Problem,
    resources::{ApiType, Kind, Object},
};

/// How long the spec waits for the vault's first answer, so that it usually points at a Secret that exists.
const FIRST_FETCH_WAIT: Duration = Duration::from_secs(1);

/// All that is left to do for an object once its Secrets and Certificates have been written.
#[derive(Default)]
pub struct Decision {
    pub prune: Prune,
    pub patch: Option<ObjectPatch>,
    /// For the metrics, unless the patch fails.
    pub metrics: ObjectMetrics,
    pub events: Vec<Event>,
    pub follow_ups: Vec<VaultFollowUp>,
    pub wakes: Vec<Wake>,
    pub state: ObjectState,
}

/// One for each slot of the plan, in order, or the one of a bundle. Then any for Secrets that no slot writes.
pub fn outputs(object: &Object, plan: &Plan, observed: &Observed) -> Vec<Output> {
    let mut outputs = Vec::new();
    let mut others = Vec::new();
    for (slot, found) in plan.slots.iter().zip(&observed.slots) {
        match found {
            ObservedSlot::Vault(found) => {
                outputs.push(secret::output(object, slot, found, observed))
            }
            ObservedSlot::Issuer(found) => {
                let output = certificate::output(object, slot, found, observed);
                others.extend(certificate::link_secret(object, &output, found));
                outputs.push(output);
            }
        }
    }
    others.extend(
        observed
            .unplanned
            .iter()
            .filter_map(|(name, found)| secret::restore(object, name, found, observed)),
    );
    outputs.extend(bundle::output(object, observed));
    outputs.extend(others);
    outputs
}

/// How each slot stands, and then `ca.crt` if there is one. `explain` asks this too, of outputs that it has not applied.
pub fn slot_reports(
    object: &Object,
    plan: &Plan,
    observed: &Observed,
    applied: &[Applied],
) -> Vec<SlotReport> {
    let slots = plan.slots.iter().zip(&observed.slots).zip(applied);
    let reports = slots.map(|((slot, found), applied)| match found {
        ObservedSlot::Vault(found) => {
            let report = secret_report::of(object, slot, found, applied, observed);
            cutover::hold_back(object, slot, report, observed)
        }
        ObservedSlot::Issuer(found) => certificate::report(slot, found, applied, observed),
    });
    reports
        .chain(bundle::report(object, plan, applied.first(), observed))
        .collect()
}

pub fn object(object: &Object, plan: &Plan, observed: &Observed, applied: &[Applied]) -> Decision {
    let reports = slot_reports(object, plan, observed, applied);
    let others: Vec<_> = applied[plan.slots.len()..]
        .iter()
        .filter(|_| object.id.kind != Kind::KeyVaultCABundle)
        .map(|other| SlotReport::of_write(other, observed))
        .collect();
    let mut decision = Decision::summing_up(reports.iter().chain(&others), plan, observed);
    if applied
        .iter()
        .any(|applied| applied.outcome == WriteOutcome::Failed)
    {
        return decision;
    }
    let is_pending = reports
        .iter()
        .any(|report| report.state.status == SecretStatus::Pending);
    decision.state.waiting_since = is_pending.then(|| {
        observed
            .state
            .waiting_since
            .unwrap_or(observed.now.monotonic)
    });
    // With its TLS erased, the object cannot wait.
    let is_pending = is_pending && observed.erased.is_none();
    // The reconcile ends here and comes again, so a slow vault keeps no other from running.
    if let Some(left) = first_fetch_wait(&decision.state, observed.now).filter(|_| is_pending) {
        decision.wakes.push(Wake::Resume(left));
        return decision;
    }

    let spec = cutover::spec_patch(object, plan, &reports, observed);
    let health = health::of_object(object, plan, &reports, &spec.patch, observed.settings);
    decision.metrics = ObjectMetrics::of(object, plan, observed, &reports, health.as_ref());
    decision.wakes.extend(spec.wake);

    let contested = patch::contested(object, plan, observed);
    let restarts = (object.restarts_on_edit && plan.scope == Scope::Managed)
        .then_some(Problem::GatewayRestartsOnEdit);
    let borrowed = cleanup::borrowed(object, plan, observed);
    let conflicts = conflicts::of(observed);
    decision.state.conflicts_since = conflicts.since;
    decision.wakes.extend(conflicts.wake);
    let of_slots = reports
        .iter()
        .chain(&others)
        .flat_map(|report| &report.problems);
    let problems = plan
        .problems
        .iter()
        .chain(of_slots)
        .chain(&spec.problems)
        .chain(&contested)
        .chain(&borrowed)
        .chain(conflicts.lasting)
        .chain(&observed.not_served)
        .chain(&restarts);
    let warnings = events::warnings(problems, &observed.state.warnings, observed.now);
    decision.events.extend(warnings.due);
    decision.wakes.extend(warnings.wake);
    decision.state.warnings = warnings.standing;

    let cleanup = cleanup::unwanted(object, plan, observed);
    decision.state.unwanted = cleanup.waiting;
    let is_refreshing = reports.iter().any(|report| report.is_refreshing);
    match patch::decide(
        object,
        plan,
        observed,
        spec,
        patch::Status {
            health: health.as_ref(),
            is_refreshing,
            edit: status::patch(object, plan, &reports, health.as_ref(), observed.now.wall),
        },
        &decision.state,
    ) {
        // A patch comes back through the watch, and that reconcile sees what the spec has let go of.
        patch::Step::Send(patch) => decision.patch = Some(*patch),
        patch::Step::Defer(wait) => decision.wakes.push(Wake::Resume(wait)),
        patch::Step::Nothing => {
            decision.state.settle(plan.scope);
            decision.prune = cleanup.prune;
            decision.wakes.extend(cleanup.wakes);
        }
    }
    decision
}

/// For an object that is being deleted. It needs no plan and no vault, and holds whether or not `--finalizer` is on.
pub fn deletion(object: &Object, owned: &[Owned], state: &ObjectState) -> Decision {
    let edit = object.remove_finalizer();
    if edit.is_empty() {
        return Decision {
            state: state.clone(),
            ..Decision::default()
        };
    }
    Decision {
        prune: cleanup::with_the_owner(object, owned),
        patch: Some(ObjectPatch::plain(edit, "remove the finalizer", state)),
        state: state.clone(),
        ..Decision::default()
    }
}

/// What follows when the API server refuses the object's patch. `metrics` and `state` are as they were decided.
pub fn refused_patch(
    object: &Object,
    plan: &Plan,
    cause: String,
    metrics: ObjectMetrics,
    state: &ObjectState,
    now: Now,
) -> Decision {
    let mut decision = Decision {
        state: state.clone(),
        ..Decision::default()
    };
    // A patch made against an old version can fail validation too, but only once.
    let Some(warned) = decision.state.patch_refusal.replace(Box::default()) else {
        return decision;
    };
    let problem = Problem::WriteRefused {
        kind: ApiType::Managed(object.id.kind).kind(),
        name: object.id.key.name().to_owned(),
        cause,
    };
    let warnings = events::warnings([&problem], &warned, now);
    decision.events = warnings.due;
    decision.state.patch_refusal = Some(warnings.standing);
    decision.metrics = metrics.degraded();
    // The verdict alone may be let through where the TLS was not.
    // It is written once, since a cause that differs each time would otherwise keep us writing.
    let is_recorded =
        Health::recorded(object).is_some_and(|health| health.verdict == Verdict::Degraded);
    if decision.metrics.verdict().is_some() && !is_recorded && !object.id.kind.is_custom() {
        let edit = patch::verdict_alone(object, plan, &Health::degraded(&problem));
        decision.patch = (!edit.is_empty())
            .then(|| ObjectPatch::plain(edit, "record the verdict", &decision.state));
    }
    decision
}

/// What is left of the wait for the vault's first answer. All of it is, if the wait has yet to begin.
fn first_fetch_wait(state: &ObjectState, now: Now) -> Option<Duration> {
    let waited = state
        .waiting_since
        .map_or(Duration::ZERO, |since| now.monotonic - since);
    FIRST_FETCH_WAIT
        .checked_sub(waited)
        .filter(|left| !left.is_zero())
}

impl Decision {
    /// What the writes so far come to, whether or not the reconcile goes on.
    fn summing_up<'a>(
        reports: impl Iterator<Item = &'a SlotReport>,
        plan: &Plan,
        observed: &Observed,
    ) -> Self {
        let mut decision = Self {
            state: observed.state.clone(),
            ..Self::default()
        };
        let mut secrets = Vec::new();
        let mut bundle = None;
        for report in reports {
            decision.events.extend_from_slice(&report.events);
            decision.wakes.extend_from_slice(&report.wakes);
            decision.follow_ups.extend(report.follow_up.clone());
            if report.state.status.is_obstructed() {
                decision.wakes.push(Wake::Recheck);
            }
            secrets.push(report.state.clone());
            bundle = bundle.or(report.bundle.as_ref());
        }
        decision.state.secrets = secrets.into();
        decision.state.bundle = bundle.and_then(|bundle| bundle.last_good.clone());
        decision.state.was_managed |= plan.scope != Scope::Nothing;
        decision
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use testbed::manifests::{Edit, MANAGED, URI};

    use super::{scene::*, *};

    /// The table in docs/certificates.md, "The rule".
    #[test]
    fn the_two_annotations_decide_what_becomes_of_the_spec() {
        for (managed, uri, tls, warnings, verdict) in [
            (None, Some(WEB), None, "", None),
            (Some("false"), Some(WEB), None, "", None),
            (Some("yes"), Some(WEB), None, "InvalidInput", None),
            (
                Some("TRUE"),
                None,
                None,
                "KeyvaultUriAnnotationMissing",
                Some(Verdict::Degraded),
            ),
            (
                Some("true"),
                Some("nonsense"),
                None,
                "InvalidInput",
                Some(Verdict::Degraded),
            ),
            (
                Some("true"),
                Some(WEB),
                Some("keyvault-web"),
                "",
                Some(Verdict::Healthy),
            ),
        ] {
            let mut object = unmanaged().with_tls("theirs", &[HOST]);
            for (key, value) in [(MANAGED, managed), (URI, uri)]
                .into_iter()
                .filter(|(_, value)| value.is_some())
            {
                object = object.annotated(key, value);
            }
            let mut scene = Scene::new(object).vault(&good());
            let result = scene.reconcile();
            assert_eq!(result.warnings(), warnings, "{managed:?} {uri:?}");
            assert_eq!(
                (scene.tls_secrets(), scene.verdict()),
                (vec![tls.unwrap_or("theirs")], verdict)
            );
        }
    }

    #[test]
    fn the_spec_waits_a_second_for_the_vault_and_no_longer() {
        let mut scene = Scene::new(web());
        assert_eq!(
            scene.reconcile().decision.wakes,
            [Wake::Resume(FIRST_FETCH_WAIT)]
        );
        scene.pass(Duration::from_millis(600));
        assert_eq!(
            scene.reconcile().decision.wakes,
            [Wake::Resume(Duration::from_millis(400))]
        );
        assert_eq!(scene.tls_secrets(), [""; 0]);
        scene.pass(Duration::from_millis(400));
        scene.reconcile();
        assert_eq!(
            (scene.tls_secrets(), scene.verdict()),
            (vec!["keyvault-web"], Some(Verdict::Progressing))
        );
    }

    #[test]
    fn a_write_that_fails_leaves_the_object_alone_and_one_that_is_refused_does_not() {
        for (outcome, tls, verdict, warnings) in [
            (WriteOutcome::Failed, vec![], None, ""),
            (
                WriteOutcome::Refused("quota".into()),
                vec!["keyvault-web"],
                Some(Verdict::Degraded),
                "CertificateUnavailable",
            ),
        ] {
            let mut scene = Scene::new(web()).vault(&good());
            assert_eq!(scene.reconcile_with(&outcome).warnings(), warnings);
            assert_eq!((scene.tls_secrets(), scene.verdict()), (tls, verdict));
        }
    }

    #[test]
    fn a_patch_that_is_refused_twice_is_degraded_and_warned_about_once() {
        let scene = Scene::new(web().annotated("kvtls.dev/health", "Healthy")).vault(&good());
        let (object, plan) = scene.planned();
        let mut state = ObjectState::default();
        for (verdict, warnings) in [
            (None, 0),
            (Some(Verdict::Degraded), 1),
            (Some(Verdict::Degraded), 0),
        ] {
            let healthy = ObjectMetrics::Managed {
                verdict: Some(Verdict::Healthy),
                expiries: Box::default(),
                rotations: Box::default(),
            };
            let decision =
                refused_patch(&object, &plan, "denied".into(), healthy, &state, scene.now);
            assert_eq!(
                (decision.metrics.verdict(), decision.events.len()),
                (verdict, warnings)
            );
            assert_eq!(decision.patch.is_some(), verdict.is_some());
            assert!(
                !json!(decision.patch.map(|patch| patch.edit))
                    .to_string()
                    .contains("/spec")
            );
            state = decision.state;
        }
    }

    #[test]
    fn a_second_reconcile_and_a_restart_write_nothing() {
        let mut scene = Scene::new(web()).flags("--finalizer").vault(&good());
        assert_eq!(
            scene.reconcile().writes(),
            "create keyvault-web; update the TLS"
        );
        assert_eq!(scene.reconcile().writes(), "");
        scene.restart();
        assert_eq!(scene.reconcile().writes(), "");
    }
}
