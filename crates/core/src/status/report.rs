//! What an object says of itself: its verdict, which is the worst of its parts, and the record that goes with it.

use std::cmp::Reverse;

use super::{Entry, Note, Record, RotationState, SecretStatus, entry::Occasion, released_messages};
use crate::{
    annotations,
    health::{Health, Verdict},
    problem::{Problem, Reason},
    resources::{Object, Versions},
    source::CertificateUri,
};

const MAX_MISTAKES: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub health: Health,
    pub record: Record,
    /// The object has no record that can be read, so this one has only what the verdict's message gives.
    pub is_partial: bool,
}

/// All that a report is made from.
pub struct Findings<'a> {
    pub secrets: Vec<&'a SecretStatus>,
    /// In the object itself. Each makes it Degraded.
    pub mistakes: &'a [Problem],
    /// Those that leave the verdict alone, and that only the operator can know of.
    pub warnings: Vec<&'a Problem>,
    /// The reasons of those that cannot be told yet, as after a restart. What is recorded of them stays.
    pub undecided: Vec<Reason>,
    pub answers_a_refresh: bool,
    pub changes_the_spec: bool,
}

impl Report {
    /// `None` when there is nothing to judge.
    pub fn of(object: &Object, findings: &Findings) -> Option<Self> {
        let recorded = Self::recorded(object);
        let before = recorded
            .as_ref()
            .map(|report| report.record.clone())
            .unwrap_or_default();
        let occasion = Occasion {
            recorded: &before,
            answers_a_refresh: findings.answers_a_refresh,
            has_a_status: object.id.kind.has_a_status(),
        };
        let mut secrets = Vec::new();
        for status in &findings.secrets {
            let entry = status.entry(&occasion);
            secrets.extend(status.health(&entry).map(|health| (health, entry)));
        }
        secrets.sort_by_key(|(health, _)| {
            (Reverse(health.verdict), health.message == Health::ALL_VALID)
        });

        // A recorded verdict stands until there is news, and a change to the spec is news.
        let is_provisional = secrets.iter().any(|(health, _)| health.is_provisional);
        if is_provisional && !findings.changes_the_spec && recorded.is_some() {
            return recorded;
        }
        let health = match findings.mistakes.first() {
            Some(mistake) => Health::degraded(mistake),
            None => Health {
                is_provisional: false,
                ..secrets.first()?.0.clone()
            },
        };
        secrets.retain(|(health, entry)| health.verdict != Verdict::Healthy || entry.has_stopped());
        let entries = secrets.into_iter().map(|(_, entry)| entry).collect();
        let record = Record::new(entries, notes(findings, &before));
        // What stands from a message alone is not worth a write.
        let is_partial = recorded
            .is_some_and(|old| old.is_partial && old.health == health && old.record == record);
        Some(Self {
            health,
            record,
            is_partial,
        })
    }

    /// What the object's annotations say, or its status if that is about the present spec.
    pub fn recorded(object: &Object) -> Option<Self> {
        let health = Health::recorded(object)?;
        let record = match object.custom() {
            Some(custom) => Some(custom.status.record.clone()),
            None => annotated_record(object, &health),
        };
        if let Some(record) = record.filter(|record| !record.is_empty()) {
            return Some(Self {
                health,
                record,
                is_partial: false,
            });
        }
        // There is no record when all is well, and otherwise only under release 0.2.0.
        let record = released_messages::read(&health);
        let is_partial = health.verdict != Verdict::Healthy || !record.is_empty();
        Some(Self {
            health,
            record,
            is_partial,
        })
    }

    /// Whether the object has a `kvtls.dev/status` that is not the operator's record of its present verdict.
    pub fn is_unreadable_on(object: &Object) -> bool {
        object.annotations.raw(annotations::STATUS).is_some()
            && Health::recorded(object)
                .is_some_and(|health| annotated_record(object, &health).is_none())
    }

    /// What to store. There is nothing when all is well.
    pub fn record_to_store(&self) -> Option<&Record> {
        (!self.is_partial && !self.record.is_empty()).then_some(&self.record)
    }

    /// The value of `kvtls.dev/status`.
    pub fn annotation_for(&self, object: &Object) -> Option<String> {
        Some(
            self.record_to_store()?
                .to_annotation(&object.id, &self.health),
        )
    }

    /// Whether a Secret with no entry is known to be current.
    pub fn lists_everything(&self) -> bool {
        !self.is_partial && self.record.omitted.is_none()
    }

    /// The first Secret that does not rotate.
    pub fn stop(&self) -> Option<&Entry> {
        self.record.secrets.iter().find(|entry| entry.has_stopped())
    }
}

impl RotationState {
    /// As a command shows it. Pins and holds are on the Secret, and the rest only in its owner's report.
    pub fn shown(secret: &str, versions: &Versions, report: Option<&Report>) -> Self {
        let entry = report.and_then(|report| report.record.secret(secret));
        let uri = versions
            .source
            .as_ref()
            .and_then(|source| CertificateUri::recorded(source));
        if entry.is_some_and(|entry| entry.rotation == Some(Self::Stale)) {
            Self::Stale
        } else if versions.pin.is_some() {
            Self::Pinned
        } else if versions.held.is_some() {
            Self::Held
        } else if uri.is_some_and(|uri| uri.version().is_some()) {
            Self::Pinned
        } else if entry.is_some() || report.is_some_and(Report::lists_everything) {
            Self::Current
        } else {
            Self::Unknown
        }
    }
}

fn annotated_record(object: &Object, health: &Health) -> Option<Record> {
    Record::from_annotation(
        object.annotations.raw(annotations::STATUS)?,
        &object.id,
        health,
    )
}

fn notes(findings: &Findings, before: &Record) -> Vec<Note> {
    let mistakes = findings.mistakes.iter().take(MAX_MISTAKES);
    let known = mistakes
        .chain(findings.warnings.iter().copied())
        .map(Note::about);
    let recorded_for = |reason: &Reason| {
        before
            .problems
            .iter()
            .find(|note| note.reason == Some(*reason))
    };
    known
        .chain(findings.undecided.iter().filter_map(recorded_for).cloned())
        .collect()
}
