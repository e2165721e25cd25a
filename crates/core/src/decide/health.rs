//! The verdict. For a Key Vault source it follows what the Secret holds, so an outage alone changes nothing.

use jiff::Timestamp;
use kvtls_x509::CertInfo;

use super::{Observed, Owned, SecretStatus, SlotReport};
use crate::{
    health::{Health, Rotation, Verdict},
    plan::{Plan, Scope, Slot},
    problem::Problem,
    resources::{ApiType, Object, Patch},
    settings::Settings,
    source::{CertificateUri, Source},
};

/// What the metrics are to say of an object.
#[derive(Clone, Debug, Default)]
pub enum ObjectMetrics {
    /// The reconcile did not get far enough to say.
    #[default]
    Unchanged,
    Unmanaged,
    Managed {
        verdict: Option<Verdict>,
        /// When the certificate in each of its vault Secrets expires.
        expiries: Box<[(CertificateUri, Timestamp)]>,
        /// One for each of those Secrets.
        rotations: Box<[Rotation]>,
    },
}

/// What is wrong with the certificate that a slot's Secret holds, worst first.
pub(super) fn problems(slot: &Slot, served: &CertInfo, now: Timestamp) -> Vec<Problem> {
    let findings = served.findings(&slot.hosts, now).into_iter();
    findings
        .map(|finding| Problem::Served {
            secret: slot.secret.clone(),
            finding,
        })
        .collect()
}

pub(super) fn is_good(slot: &Slot, served: &CertInfo, now: Timestamp) -> bool {
    served.defects.is_empty()
        && now < served.critical_from()
        && served.uncovered(&slot.hosts).is_empty()
}

/// For a vault Secret that has no good certificate.
pub(super) fn without_a_good_certificate(
    slot: &Slot,
    problems: &[Problem],
    is_pending: bool,
) -> Health {
    match problems.first() {
        Some(problem) if !is_pending => Health::degraded(problem),
        _ => Health::new(
            Verdict::Progressing,
            &format!("waiting for {}", slot.source),
        )
        .provisional(),
    }
}

/// A value that we don't accept is no reason to write, but a Healthy from before it must not be left standing.
pub(super) fn is_annotated(object: &Object, plan: &Plan) -> bool {
    plan.scope == Scope::Managed
        || plan.scope == Scope::Unclear && Health::recorded(object).is_some()
}

/// The worst of its parts. A recorded verdict stands until there is news, and a change to the spec is news.
pub(super) fn of_object(
    object: &Object,
    plan: &Plan,
    reports: &[SlotReport],
    spec: &Patch,
    settings: &Settings,
) -> Option<Health> {
    if !is_annotated(object, plan) {
        return None;
    }
    let is_judged = settings.secret_sync || plan.uses_issuers();
    let of_plan = plan
        .problems
        .iter()
        .filter(|_| is_judged)
        .map(Health::degraded);
    let parts = of_plan
        .chain(reports.iter().filter_map(|report| report.health.clone()))
        .collect();
    Health::worst(parts, Health::recorded(object).filter(|_| spec.is_empty()))
}

impl ObjectMetrics {
    pub(super) fn of(
        object: &Object,
        plan: &Plan,
        observed: &Observed,
        reports: &[SlotReport],
        health: Option<&Health>,
    ) -> Self {
        if plan.scope == Scope::Nothing {
            return Self::Unmanaged;
        }
        let expiry = |(slot, report): (&Slot, &SlotReport)| match (&slot.source, &report.served) {
            (Source::Vault(uri), Some(served))
                if report.state.status != SecretStatus::OwnedByAnother =>
            {
                Some((uri.clone(), served.expiry()))
            }
            _ => None,
        };
        let of_cas = reports
            .iter()
            .flat_map(|report| &report.bundle)
            .flat_map(|bundle| bundle.expiries.clone());
        // A mistake or a refusal leaves a Secret in use with no slot.
        let is_left = |owned: &&Owned| {
            owned.api_type == ApiType::Secret
                && !plan.problems.is_empty()
                && !plan.wants(&owned.name)
                && object.refers_to(&owned.name)
        };
        let left = observed
            .owned
            .iter()
            .filter(is_left)
            .map(|_| Rotation::Stale);
        Self::Managed {
            rotations: reports
                .iter()
                .filter_map(|report| report.rotation)
                .chain(left)
                .collect(),
            verdict: health.map(|health| health.verdict),
            expiries: plan
                .slots
                .iter()
                .zip(reports)
                .filter_map(expiry)
                .chain(of_cas)
                .collect(),
        }
    }

    pub(super) fn verdict(&self) -> Option<Verdict> {
        match self {
            Self::Managed { verdict, .. } => *verdict,
            Self::Unchanged | Self::Unmanaged => None,
        }
    }

    /// If it has a verdict at all.
    pub(super) fn degraded(mut self) -> Self {
        if let Self::Managed {
            verdict: Some(verdict),
            ..
        } = &mut self
        {
            *verdict = Verdict::Degraded;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use testbed::{
        forge::Draft,
        manifests::{Edit, MANAGED},
        pki::{DAY, Leaf},
        renewals::for_clients,
    };

    use crate::{decide::scene::*, health::Verdict::*};

    /// docs/gitops.md, "The verdict", and docs/checks.md, "Defects".
    #[test]
    fn the_verdict_follows_what_the_secret_holds() {
        let lone_leaf = Draft::leaf(&[HOST])
            .issued_by(&Draft::ca("ca").self_signed())
            .with(&[]);
        for (leaf, verdict, warnings) in [
            (good(), Healthy, ""),
            (self_signed(), Healthy, ""),
            (lone_leaf, Healthy, "ChainIncomplete"),
            (
                Leaf::valid(&[HOST], -80 * DAY, 10 * DAY),
                Healthy,
                "CertificateExpiring",
            ),
            (
                Leaf::valid(&[HOST], -85 * DAY, 5 * DAY),
                Degraded,
                "CertificateExpiring",
            ),
            (Leaf::valid(&[HOST], -DAY, 5 * DAY), Healthy, ""),
            (
                Leaf::valid(&[HOST], -9 * DAY, -DAY),
                Degraded,
                "CertificateInvalid",
            ),
            (
                for_clients(Draft::leaf(&[HOST])).self_signed().with(&[]),
                Degraded,
                "CertificateInvalid",
            ),
            (
                Leaf::new(&["elsewhere.example.com"]),
                Degraded,
                "HostNotCovered",
            ),
        ] {
            let mut scene = Scene::new(web()).vault(&leaf);
            let result = scene.reconcile();
            assert_eq!(
                (scene.verdict(), &*result.warnings()),
                (Some(verdict), warnings)
            );
            assert_eq!(result.decision.metrics.verdict(), Some(verdict));
            scene = scene.vault_down();
            scene.reconcile();
            assert_eq!(scene.verdict(), Some(verdict), "an outage changes nothing");
        }
    }

    #[test]
    fn a_recorded_verdict_stands_until_there_is_news() {
        let mut scene = Scene::new(web()).vault_down();
        scene.reconcile();
        scene.restart();
        scene.problem = None;
        for _ in 0..2 {
            assert_eq!(
                (scene.reconcile().writes(), scene.verdict()),
                (String::new(), Some(Degraded))
            );
            scene.pass(std::time::Duration::from_secs(2));
        }
    }

    #[test]
    fn an_unclear_opt_in_overturns_a_verdict_and_an_opt_out_removes_it() {
        for (managed, expected) in [("yes", Some(Degraded)), ("false", None)] {
            let mut scene = Scene::serving(&good());
            scene.object = scene.object.annotated(MANAGED, managed);
            scene.reconcile();
            assert_eq!(
                (scene.verdict(), scene.tls_secrets()),
                (expected, vec![SECRET])
            );
        }
    }

    #[test]
    fn there_is_no_verdict_on_what_someone_else_fills_or_points_at() {
        for (flags, managed) in [
            ("--secret-sync=false", "true"),
            ("--sync-unmanaged", "false"),
        ] {
            let mut scene = Scene::new(web().annotated(MANAGED, managed))
                .flags(flags)
                .vault(&good());
            scene.reconcile();
            assert_eq!(
                (
                    scene.verdict(),
                    scene.secrets.len(),
                    scene.tls_secrets().len()
                ),
                (
                    None,
                    usize::from(managed == "false"),
                    usize::from(managed == "true")
                )
            );
        }
    }
}
