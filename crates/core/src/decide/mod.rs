//! Every decision of a reconcile, as pure functions. Nothing here reads a clock, a cache or a client.
//!
//! There are two decisions, because what the spec may point at depends on whether the Secret's write succeeded:
//! [`outputs`] says what to write to each Secret and Certificate, and [`for_object`] what follows for the object itself.
//! Each group below uses only those above it.

pub mod requeue;

mod memory;

pub mod observed;

pub mod probe;
mod version;

pub mod write;

mod bundle;
pub mod spec;

mod issuer;
pub mod secret;

mod report;

#[cfg(test)]
mod scene;

use std::time::Duration;

use bundle::bundle_status;
use issuer::{certificate, rival_certificates};
use memory::events;
pub use memory::{ObjectState, events::Event};
pub use observed::{
    CaSource, Candidate, ErasedTls, IssuerSlot, ListedVersion, Observed, ObservedBundle,
    ObservedSecret, ObservedSlot, OutgoingSecret, Owned, ProbeResult, RivalCertificates, VaultSlot,
};
pub use report::patch::ObjectPatch;
use report::{patch, refusals, resource_status, verdict};
pub use requeue::Now;
use requeue::Wake;
pub use secret::cleanup::Prune;
use secret::{cleanup, lending, secret_status::VaultSecret};
use spec::cutover;
pub use version::Reads;
pub use write::outcome::VaultFollowUp;
use write::{Applied, Output, WriteOutcome, outcome::Outcome};

use crate::{
    api::{ApiType, Kind},
    kinds::Object,
    naming,
    plan::{Plan, Scope},
    problem::Problem,
    status::{ObjectMetrics, Rotation, SecretStatus, Serving},
    stored::{Health, Verdict},
};

/// A conflict over a host is a Warning once it has lasted. Two objects that one apply changes disagree for a moment.
const CONFLICT_GRACE: Duration = Duration::from_secs(3);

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
                others.extend(secret::link(object, slot, found));
                outputs.push(secret::output(object, slot, found, observed));
            }
            ObservedSlot::Issuer(found) => {
                let output = certificate::output(object, slot, found, observed);
                others.extend(certificate::link_secret(object, &output, found));
                outputs.push(output);
            }
        }
    }
    for (name, found) in &observed.unplanned {
        others.extend(secret::restore(object, name, found, observed));
    }
    outputs.extend(bundle::output(object, observed));
    outputs.extend(others);
    outputs.extend(lending::outputs(object, plan, &observed.owned, &outputs));
    outputs
}

/// The status of each slot's Secret, in order, and then of any other. `explain` asks this too, of outputs that it has
/// not applied.
pub fn statuses(
    object: &Object,
    plan: &Plan,
    observed: &Observed,
    applied: &[Applied],
) -> Vec<SecretStatus> {
    conclude(object, plan, observed, applied).0
}

pub fn for_object(
    object: &Object,
    plan: &Plan,
    observed: &Observed,
    applied: &[Applied],
) -> Decision {
    let (secrets, outcomes) = conclude(object, plan, observed, applied);
    let mut decision = Decision::following(outcomes, object, plan, observed);
    decision.state.refusals = refusals::track(object, plan, &secrets, observed);
    let any_is = |outcome| applied.iter().any(|applied| applied.outcome == outcome);
    if any_is(WriteOutcome::Failed) {
        return decision;
    }
    // Our own write wakes nothing, and what it has made may have to be lent out.
    if observed.has_borrowers && !observed.settings.dry_run && any_is(WriteOutcome::Written) {
        decision.wakes.push(Wake::Resume(Duration::ZERO));
    }
    if secrets.iter().any(SecretStatus::is_pending) {
        let state = &mut decision.state;
        let left = state.wait_for_the_vault(object, observed.vault_backlog, observed.now);
        // With its TLS erased, the object cannot wait. Else the reconcile ends here and comes again, so a slow vault
        // keeps no other from running.
        if observed.erased.is_none() && !left.is_zero() {
            decision.wakes.push(Wake::Resume(left));
            return decision;
        }
    } else {
        decision.state.waits_until = None;
    }

    let spec = cutover::spec_patch(object, plan, &secrets, observed);
    let (mut fight, end_of_fight) = patch::fight(plan, observed).unzip();
    let of_refusals = refusals::wake(&decision.state.refusals, observed.now.monotonic);
    let wakes = [spec.wake, end_of_fight, of_refusals];
    decision.wakes.extend(wakes.into_iter().flatten());
    let mut mistakes = plan.problems.clone();
    mistakes.extend(refusals::problems(&decision.state.refusals).cloned());
    mistakes.extend(fight.take_if(|it| it.is_a_fight_that_breaks_tls()));
    let report = verdict::report(
        object,
        plan,
        observed,
        &secrets,
        &mistakes,
        &spec.patch,
        fight.as_ref(),
    );
    decision.metrics = match plan.scope {
        Scope::Nothing => ObjectMetrics::Unmanaged,
        _ => ObjectMetrics::of(
            report.as_ref().map(|report| report.health.verdict),
            &secrets,
            bundle_status::expiries(observed),
        ),
    };
    let of_secrets = secrets.iter().flat_map(SecretStatus::warnings);
    let of_spec = spec.problems.iter().chain(&fight);
    decision.warn(
        mistakes.iter().chain(of_secrets).chain(of_spec),
        object,
        observed,
    );

    let status = patch::Status {
        report: report.as_ref(),
        is_refreshing: verdict::is_refreshing(&secrets, observed),
        edit: resource_status::patch(object, plan, observed, &secrets, report.as_ref()),
    };
    let cleanup = cleanup::unwanted(object, plan, observed);
    decision.state.unwanted = cleanup.waiting;
    match patch::decide(object, plan, observed, spec, status, &decision.state) {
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

fn conclude(
    object: &Object,
    plan: &Plan,
    observed: &Observed,
    applied: &[Applied],
) -> (Vec<SecretStatus>, Vec<Outcome>) {
    let mut concluded = Vec::new();
    for ((slot, found), applied) in plan.slots.iter().zip(&observed.slots).zip(applied) {
        let mut outcome = Outcome::of(applied, observed);
        let mut status = SecretStatus {
            name: slot.secret.clone(),
            source: Some(slot.source.clone()),
            ..SecretStatus::default()
        };
        match found {
            ObservedSlot::Vault(found) => VaultSecret {
                object,
                slot,
                found,
                applied,
                observed,
            }
            .conclude(&mut status, &mut outcome),
            ObservedSlot::Issuer(found) => {
                certificate::conclude(
                    object,
                    slot,
                    found,
                    applied,
                    observed,
                    &mut status,
                    &mut outcome,
                );
            }
        }
        // No watch follows a Secret that is not ours, such as the one that these places stay on.
        if !status.held_back.is_empty() {
            outcome.wakes.push(Wake::Recheck);
        }
        let rival = rival_certificates::warning(object, slot, found, &status, observed);
        status.problems.extend(rival);
        concluded.push((status, outcome));
    }
    let of_bundle = bundle_status::conclude(object, plan, applied.first(), observed);
    let has_its_own_write = of_bundle.is_some() && object.id.kind == Kind::KeyVaultCABundle;
    concluded.extend(of_bundle);
    for applied in applied
        .iter()
        .skip(plan.slots.len() + usize::from(has_its_own_write))
    {
        let outcome = Outcome::of(applied, observed);
        let status = SecretStatus {
            name: applied.output.name.clone(),
            problems: Vec::from_iter(outcome.problem.clone()),
            ..SecretStatus::default()
        };
        concluded.push((status, outcome));
    }
    let (mut secrets, outcomes): (Vec<_>, _) = concluded.into_iter().unzip();
    secrets.extend(left_without_a_source(object, plan, observed));
    (secrets, outcomes)
}

/// A mistake or a refusal can leave a vault Secret in use with no slot.
fn left_without_a_source(object: &Object, plan: &Plan, observed: &Observed) -> Vec<SecretStatus> {
    let Some(mistake) = plan.problems.first() else {
        return Vec::new();
    };
    let is_left = |owned: &&Owned| {
        owned.api_type == ApiType::Secret
            && !plan.wants(&owned.name)
            && object.refers_to(&owned.name)
            && !naming::is_for_an_issuer(&object.id.key, &owned.name)
    };
    let status = |owned: &Owned| SecretStatus {
        name: owned.name.clone(),
        is_ours: true,
        serving: Serving::Unchecked,
        rotation: Some(Rotation::Stale(mistake.clone())),
        ..SecretStatus::default()
    };
    observed.owned.iter().filter(is_left).map(status).collect()
}

/// For an object that is being deleted. It needs no plan and no vault, and holds whether or not `--finalizer` is on.
pub fn deletion(object: &Object, owned: &[Owned], state: &ObjectState) -> Decision {
    let edit = object.remove_finalizer();
    let mut decision = Decision::keeping(state);
    if !edit.is_empty() {
        decision.prune = cleanup::with_the_owner(object, owned);
        decision.patch = Some(ObjectPatch::plain(edit, "remove the finalizer", state));
    }
    decision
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
    let mut decision = Decision::keeping(state);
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
    if decision.metrics.verdict().is_some() && !is_recorded && !object.id.kind.has_a_status() {
        let edit = patch::verdict_alone(object, plan, &Health::degraded(&problem));
        decision.patch = (!edit.is_empty())
            .then(|| ObjectPatch::plain(edit, "record the verdict", &decision.state));
    }
    decision
}

impl Decision {
    /// With nothing to do yet.
    fn keeping(state: &ObjectState) -> Self {
        Self {
            state: state.clone(),
            ..Self::default()
        }
    }

    /// What the writes so far come to, whether or not the reconcile goes on.
    fn following(
        outcomes: Vec<Outcome>,
        object: &Object,
        plan: &Plan,
        observed: &Observed,
    ) -> Self {
        let mut decision = Self::keeping(&observed.state);
        let mut secrets = Vec::with_capacity(outcomes.len());
        for outcome in outcomes {
            decision.events.extend(outcome.events);
            decision.wakes.extend(outcome.wakes);
            decision.follow_ups.extend(outcome.follow_up);
            if outcome.memory.trouble.is_some() {
                decision.wakes.push(Wake::Recheck);
            }
            secrets.push(outcome.memory);
        }
        decision.state.secrets = secrets.into();
        decision.state.bundle = bundle::wanted(object, observed);
        decision.state.was_managed |= plan.scope != Scope::Nothing;
        decision
    }

    /// Adds the Warnings that are due: for these problems, and for those that bear on nothing else.
    fn warn<'a>(
        &mut self,
        problems: impl Iterator<Item = &'a Problem>,
        object: &Object,
        observed: &Observed,
    ) {
        let (now, conflicts) = (observed.now, &observed.conflicts);
        let since = observed.state.conflicts_since.unwrap_or(now.monotonic);
        self.state.conflicts_since = (!conflicts.is_empty()).then_some(since);
        let mut problems: Vec<_> = problems.cloned().collect();
        problems.extend(cleanup::former_targets(object, observed));
        problems.extend(observed.unfilled.iter().map(Problem::unfilled));
        match now.left_of(CONFLICT_GRACE, since) {
            Some(left) if !conflicts.is_empty() => self.wakes.push(Wake::After(left)),
            _ => problems.extend_from_slice(conflicts),
        }
        problems.extend(observed.probe.problem().cloned());
        let warnings = events::warnings(&problems, &observed.state.warnings, now);
        self.events.extend(warnings.due);
        self.wakes.extend(warnings.wake);
        self.state.warnings = warnings.standing;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use testbed::manifests::{Edit, MANAGED, URI};

    use super::{scene::*, *};

    /// The table in docs/objects.md, "Which Ingresses kvtls manages".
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
            [Wake::Resume(memory::FIRST_FETCH_WAIT)]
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
    fn only_what_a_start_has_found_also_waits_for_our_own_rate_limit() {
        let mut scene = Scene::new(web());
        for (backlog, is_from_the_start, seconds) in [
            (60, true, 61),
            (90, true, 51),
            (30, true, 31),
            (30, false, 1),
        ] {
            scene.vault_backlog = Duration::from_secs(backlog);
            scene.is_from_the_start = is_from_the_start;
            let waiting = scene.reconcile();
            let wake = Wake::Resume(Duration::from_secs(seconds));
            assert_eq!(waiting.decision.wakes, [wake]);
            assert_eq!(waiting.writes(), "");
            scene.pass(Duration::from_secs(10));
        }
        assert_eq!(scene.reconcile().writes(), "update the TLS");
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
                lives: Box::default(),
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
