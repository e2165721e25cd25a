//! The one thing to do next: the fix for the first step of the decision that does not pass.

use kvtls_core::{
    annotations,
    health::Verdict,
    plan::{Plan, Scope},
    problem::{Problem, Reason},
    resources::{ClassRef, Kind},
};

use super::Findings;
use crate::cli::output;

/// What only the operator can know while TLS is still being served, so it shows nowhere but in a Warning.
const HIDDEN: [Reason; 5] = [
    Reason::CertificateNotServed,
    Reason::CertificateUnavailable,
    Reason::CertificateInvalid,
    Reason::HostNotCovered,
    Reason::TlsContested,
];
/// A standing Warning is repeated every 30 minutes.
const STANDING_SECONDS: i64 = 35 * 60;

impl Findings<'_> {
    pub(super) fn next_step(&self) -> String {
        let steps = [
            Self::misspelling,
            Self::unknown_class,
            Self::plan_problem,
            Self::recorded_degraded,
            Self::secret_problem,
            Self::unserved_secret,
            Self::waiting,
            Self::stopped_rotation,
            Self::host_conflict,
            Self::hidden_warning,
        ];
        let step = steps.iter().find_map(|step| step(self));
        let reservation = if self.unseen.is_empty() {
            ""
        } else {
            ", as far as can be seen"
        };
        step.unwrap_or_else(|| format!("Nothing: all is well{reservation}."))
    }

    /// The operator's own verdict outranks a plan made from assumed settings.
    pub(super) fn trusts_plan(&self) -> bool {
        !self.instance.is_assumed || self.recorded.is_none()
    }

    /// Only the defaults say that it is not managed, and those may not be the operator's.
    pub(super) fn is_class_unknown(&self) -> bool {
        let is_ours = self.plan.as_ref().is_some_and(|plan| plan.class.is_ours);
        self.is_guess && !is_ours && self.object.class != ClassRef::AcmeSolver
    }

    /// Also when only the defaults say that it is managed.
    pub(super) fn is_class_unproven(&self) -> bool {
        let is_marked =
            self.recorded.is_some() || self.object.annotations.get(annotations::CLASS).is_some();
        self.is_class_unknown()
            || (self.is_guess && !is_marked && self.object.class != ClassRef::AcmeSolver)
    }

    fn unknown_class(&self) -> Option<String> {
        self.is_class_unknown().then(|| match self.object.has_opted_in() {
            true => "kvtls has not taken it up. Ask the platform team whether it is running, and manages this class and namespace.".to_owned(),
            false => how_to_opt_in(),
        })
    }

    fn misspelling(&self) -> Option<String> {
        self.misspelt
            .first()
            .map(|key| format!("Correct or remove {key}, which kvtls does not know."))
    }

    fn plan_problem(&self) -> Option<String> {
        if !self.trusts_plan() {
            return None;
        }
        let flag = if self.object.id.kind == Kind::Ingress {
            "--ingress-class, which is the chart's ingressClass"
        } else {
            "--gateway-class, which is the chart's gatewayClass"
        };
        Some(match &self.plan {
            None => "Add its namespace to --watch-namespaces, or give it the labels of --label-selector.".to_owned(),
            Some(plan) if !plan.class.is_ours && self.object.id.kind.is_custom() => {
                "Ask the platform team to set the chart's customResources.enabled.".to_owned()
            }
            Some(plan) if !plan.class.is_ours => {
                format!("Give it a class that kvtls manages, or add its class to {flag}.")
            }
            Some(_) if self.object.places().is_empty() && !self.object.id.kind.is_custom() => {
                "Add a listener that terminates TLS, such as one with protocol HTTPS.".to_owned()
            }
            Some(Plan { scope: Scope::Nothing, .. })
                if self.object.annotations.flag(annotations::CERT_MANAGER) == Ok(Some(true)) =>
            {
                "cert-manager is off as a source: set the chart's useIngressTls to default_off.".to_owned()
            }
            Some(Plan { scope: Scope::Nothing, .. }) => {
how_to_opt_in()
            }
            Some(plan) => fix(plan.problems.first()?),
        })
    }

    fn recorded_degraded(&self) -> Option<String> {
        let message = &self
            .recorded
            .as_ref()
            .filter(|health| health.verdict == Verdict::Degraded)?
            .message;
        let issuer = self.secrets.iter().any(|secret| {
            secret
                .issuance
                .as_ref()
                .is_some_and(|health| health.message == *message)
        });
        Some(if issuer {
            self.ask_cert_manager(message)
        } else {
            sentence(message)
        })
    }

    fn secret_problem(&self) -> Option<String> {
        self.secrets
            .iter()
            .find_map(|secret| secret.problems.first())
            .map(fix)
    }

    /// Under `--sync-unmanaged` the Secret is ours to fill, and the spec is its author's.
    fn unserved_secret(&self) -> Option<String> {
        let plan = self
            .plan
            .as_ref()
            .filter(|plan| plan.scope == Scope::SecretOnly)?;
        let unserved = plan
            .slots
            .iter()
            .find(|slot| !self.object.refers_to(&slot.secret))?;
        Some(format!(
            "It does not serve Secret {}: name that in spec.tls, or annotate it with {}: \"true\".",
            unserved.secret,
            annotations::MANAGED
        ))
    }

    fn waiting(&self) -> Option<String> {
        match &self.recorded {
            Some(health) if health.verdict == Verdict::Progressing => {
                Some(match self.plan.as_ref().is_some_and(Plan::uses_issuers) {
                    true => self.ask_cert_manager(&health.message),
                    false if self.instance.is_assumed => sentence(&health.message),
                    false => "Wait a few seconds for the vault's first answer.".to_owned(),
                })
            }
            None if self.instance.planner.settings.secret_sync
                && self.plan.as_ref()?.scope == Scope::Managed =>
            {
                let state = if self.instance.is_stopped {
                    "has no ready replica"
                } else {
                    "has not reconciled this object yet"
                };
                Some(format!(
                    "The operator {state}: check that it is running and is not in a dry run, and read its log."
                ))
            }
            _ => None,
        }
    }

    fn stopped_rotation(&self) -> Option<String> {
        let health = self.recorded.as_ref()?;
        health.stop().map(|_| sentence(&health.message))
    }

    fn host_conflict(&self) -> Option<String> {
        self.conflicts.first().map(fix)
    }

    fn hidden_warning(&self) -> Option<String> {
        let newest = self
            .notices
            .first()
            .filter(|notice| self.now.duration_since(notice.at).as_secs() < STANDING_SECONDS)?;
        let when = output::relative(newest.at, self.now);
        let is_hidden = HIDDEN
            .iter()
            .chain(self.instance.is_assumed.then_some(&Reason::HostConflict))
            .any(|reason| reason.to_string() == newest.reason);
        is_hidden.then(|| {
            format!(
                "TLS is being served. Unless the Warning of {when} has been seen to: {}.",
                newest.note
            )
        })
    }

    fn ask_cert_manager(&self, message: &str) -> String {
        format!(
            "{} For more, run: kubectl describe certificates -n {}",
            sentence(message),
            self.object.id.key.namespace()
        )
    }
}

fn how_to_opt_in() -> String {
    format!(
        "Annotate it with {}: \"true\", and with the certificate's URI in {}.",
        annotations::MANAGED,
        annotations::URI
    )
}

fn fix(problem: &Problem) -> String {
    sentence(&problem.with_fix())
}

/// It keeps its small first letter, which may be that of an annotation.
fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}
