//! How one slot stands once its Secret or Certificate has been written.

use std::{collections::BTreeSet, sync::Arc};

use kvtls_x509::CertInfo;

use super::{
    Candidate, Event, Observed, SecretStatus,
    bundle::BundleReport,
    requeue::Wake,
    state::SecretState,
    write::{Applied, Step, WriteOutcome},
    write_backoff::WriteBackoff,
};
use crate::{
    health::{Health, Rotation},
    plan::Slot,
    problem::Problem,
};

#[derive(Default)]
pub struct SlotReport {
    pub state: SecretState,
    /// Any about getting a better certificate come first.
    pub problems: Vec<Problem>,
    /// `None` when we have no way to know.
    pub health: Option<Health>,
    /// The certificate that a proxy would get from the Secret now.
    pub(super) served: Option<Arc<CertInfo>>,
    /// `None` unless we fill it from a vault.
    pub(super) rotation: Option<Rotation>,
    /// The vault has yet to say all that a refresh would want to know.
    pub(super) is_refreshing: bool,
    /// The vault has yet to say anything at all.
    pub(super) is_unanswered: bool,
    /// Only in the report about `ca.crt`.
    pub(super) bundle: Option<BundleReport>,
    /// A vault Secret exists, and is this object's.
    pub(super) is_ours: bool,
    /// cert-manager says that the Secret is right for all the slot's hosts.
    pub(super) is_issued: bool,
    /// The places for which the Secret would be a step back from what they serve now.
    pub(super) staying: BTreeSet<usize>,
    /// Those that are sent once, as opposed to standing Warnings.
    pub(super) events: Vec<Event>,
    pub(super) wakes: Vec<Wake>,
    pub(super) follow_up: Option<VaultFollowUp>,
}

/// What to have at hand for a Secret, besides the vault's latest version.
#[derive(Clone)]
pub struct VaultFollowUp {
    pub secret: String,
    /// The Secret now holds this.
    pub copy: Option<Candidate>,
    /// The ids of the other versions to read.
    pub reads: Vec<String>,
}

impl SlotReport {
    /// For something that has no write of its own.
    pub(super) fn ready() -> Self {
        let mut report = Self::default();
        report.state.status = SecretStatus::Ready;
        report
    }

    /// As much as the write itself says.
    pub(super) fn of_write(applied: &Applied, observed: &Observed) -> Self {
        let Applied {
            output, outcome, ..
        } = applied;
        let mut report = Self {
            state: observed.state.secret(&output.name),
            ..Self::default()
        };
        report.state.status = SecretStatus::Ready;
        match (&output.step, outcome) {
            (Step::Blocked(problem), _) => {
                let is_anothers = matches!(problem, Problem::NameHeld { .. });
                report.state.status = if is_anothers {
                    SecretStatus::OwnedByAnother
                } else {
                    SecretStatus::Foreign
                };
                report.problems.push(problem.clone());
            }
            (Step::Defer(wait), _) => report.wakes.push(Wake::Resume(*wait)),
            (Step::Write(write), WriteOutcome::Written) if !observed.settings.dry_run => {
                report.state.backoff = Some(WriteBackoff::after(
                    report.state.backoff,
                    write.attempt,
                    observed.now.monotonic,
                ));
            }
            (Step::Write(write), WriteOutcome::Refused(cause)) => {
                report.state.status = SecretStatus::WriteRefused;
                let kind = write.api_type.kind();
                report.problems.push(Problem::WriteRefused {
                    kind,
                    name: output.name.clone(),
                    cause: cause.clone(),
                });
            }
            (Step::Write(_), WriteOutcome::Failed) => {
                report.state.status = SecretStatus::WriteRefused
            }
            (Step::Write(_) | Step::Keep, _) => {}
        }
        report
    }

    /// Its first problem stands for all that is wrong.
    pub(super) fn degraded(mut self, slot: &Slot) -> Self {
        self.problems = self
            .problems
            .into_iter()
            .map(|problem| slot.about(problem))
            .collect();
        self.health = self.problems.first().map(Health::degraded);
        self
    }
}
