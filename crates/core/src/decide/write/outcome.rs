//! What follows from the write to one Secret or Certificate, besides its status.

use super::{Applied, Step, WriteOutcome};
use crate::{
    decide::{
        memory::{Rival, SecretMemory, Trouble, events::Event, write_backoff::WriteBackoff},
        observed::{Candidate, Observed},
        requeue::Wake,
        version::Reads,
    },
    problem::Problem,
    rollout::VersionNews,
    status::Obstacle,
};

#[derive(Default)]
pub(in crate::decide) struct Outcome {
    pub memory: SecretMemory,
    /// Why the write was not made.
    pub problem: Option<Problem>,
    /// Those that are sent once, as opposed to standing Warnings.
    pub events: Vec<Event>,
    pub wakes: Vec<Wake>,
    pub follow_up: Option<VaultFollowUp>,
}

/// What to have at hand for a Secret, besides the vault's latest version.
#[derive(Clone)]
pub struct VaultFollowUp {
    pub secret: String,
    /// The Secret now holds this.
    pub copy: Option<Candidate>,
    pub reads: Reads,
    pub news: Option<VersionNews>,
}

impl Outcome {
    /// As much as the write itself says.
    pub(in crate::decide) fn of(applied: &Applied, observed: &Observed) -> Self {
        let name = &applied.output.name;
        let mut outcome = Self {
            memory: SecretMemory {
                trouble: None,
                ..observed.state.secret(name)
            },
            ..Self::default()
        };
        match (&applied.output.step, &applied.outcome) {
            (Step::Blocked(problem), _) => outcome.problem = Some(problem.clone()),
            (Step::Defer(wait), _) => outcome.wakes.push(Wake::Resume(*wait)),
            (Step::Write(write), WriteOutcome::Written) if !observed.settings.dry_run => {
                let backoff = WriteBackoff::after(
                    outcome.memory.backoff,
                    write.attempt,
                    observed.now.monotonic,
                );
                outcome.memory.backoff = Some(backoff);
            }
            (Step::Write(write), WriteOutcome::Refused(cause)) => {
                outcome.problem = Some(Problem::WriteRefused {
                    kind: write.api_type.kind(),
                    name: name.clone(),
                    cause: cause.clone(),
                });
            }
            (Step::Write(_) | Step::Keep | Step::LeaveToTheHolder, _) => {}
        }
        if outcome.problem.is_some() || applied.outcome == WriteOutcome::Failed {
            outcome.memory.trouble = Some(Trouble::Unwritable);
        }
        outcome
    }

    /// `seen` is what this reconcile has found in place of ours. A fight stands from one write to the next, so that
    /// the status does not follow each of them.
    pub(in crate::decide) fn noting_a_fight(
        mut self,
        seen: Option<Rival>,
        observed: &Observed,
    ) -> Self {
        let known = match observed.state.secret(&self.memory.name).trouble {
            Some(Trouble::Overwritten(rival)) => Some(rival),
            _ => None,
        };
        let is_a_fight = self
            .memory
            .backoff
            .is_some_and(|backoff| backoff.is_a_fight(observed.now.monotonic));
        if is_a_fight && let Some(rival) = seen.map(Box::new).or(known) {
            self.memory.trouble = Some(Trouble::Overwritten(rival));
        }
        self
    }

    pub(in crate::decide) fn rival(&self) -> Option<&Rival> {
        match &self.memory.trouble {
            Some(Trouble::Overwritten(rival)) => Some(rival),
            _ => None,
        }
    }
}

/// For a problem that keeps the object from having the Secret at all.
pub(in crate::decide) fn obstacle(problem: Problem) -> Obstacle {
    match problem.bare() {
        Problem::NameHeld { .. } | Problem::SharedDifferently { .. } => {
            Obstacle::OwnedByAnother(problem)
        }
        _ => Obstacle::Blocked(problem),
    }
}
