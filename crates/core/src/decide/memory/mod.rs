//! What one reconcile of an object leaves for the next. A restart loses it and is none the worse.

pub(super) mod events;
pub(super) mod write_backoff;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::requeue::Now;
use crate::{
    kinds::{Object, RefusalCause, SourcedBundle},
    plan::Scope,
    problem::Problem,
    stored::Versions,
};
use events::SentWarning;
use write_backoff::WriteBackoff;

/// How long the spec waits for the vault's first answer, so that it usually points at a Secret that exists.
pub(super) const FIRST_FETCH_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct ObjectState {
    /// Until its annotations have been taken off again.
    pub(super) was_managed: bool,
    pub(super) secrets: Box<[SecretMemory]>,
    /// The last good one, which stands in while a source cannot be read.
    pub(super) bundle: Option<Arc<SourcedBundle>>,
    pub(super) spec_backoff: Option<WriteBackoff>,
    /// What the other side of that fight does.
    pub(super) contest: Option<Box<Problem>>,
    pub(super) refusals: Box<[Tracked]>,
    pub(super) annotation_backoff: Option<WriteBackoff>,
    /// Set while the object's patch is being refused, with the Warning about that.
    pub(super) patch_refusal: Option<Box<[SentWarning]>>,
    /// Reconciles that failed in a row.
    pub failures: u32,
    /// Looks in a row at something that no watch tells us of, such as a Secret that is not ours going away.
    pub rechecks: u32,
    /// Until when the spec waits for the vault's first answer.
    pub(super) waits_until: Option<Instant>,
    /// Since when another object has disagreed about a host.
    pub(super) conflicts_since: Option<Instant>,
    /// The name of each Secret that is to go, and since when.
    pub(super) unwanted: Box<[(Box<str>, Instant)]>,
    pub(super) warnings: Box<[SentWarning]>,
}

/// The same, for one Secret or Certificate.
#[derive(Clone, Debug, Default)]
pub(super) struct SecretMemory {
    pub(super) name: Box<str>,
    pub(super) trouble: Option<Trouble>,
    /// So that it is put back as it was, should someone delete it.
    pub(super) is_adopted: bool,
    /// For the same reason.
    pub(super) versions: Option<Arc<Versions>>,
    pub(super) backoff: Option<WriteBackoff>,
    /// When the API server last said that there is none.
    pub(super) absent_at: Option<Instant>,
}

/// Something is in the way, and no watch will say when it has gone.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Trouble {
    /// It is not ours, or the API server refuses the write.
    Unwritable,
    /// Another writer keeps putting something else in it.
    Overwritten(Box<Rival>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rival {
    pub manager: Option<String>,
    /// Clients would refuse what it puts there.
    pub is_unfit: bool,
}

/// One refusal by a Gateway's controller, from when it is first seen until it no longer counts.
#[derive(Clone, Debug)]
pub(super) struct Tracked {
    pub subject: Subject,
    pub problem: Problem,
    /// The problem keeps its words for a generation, since a controller's may differ each time.
    pub generation: Option<i64>,
    pub counts: bool,
    /// Since when it has been there and not counted, or the other way round.
    pub changed_at: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    Parent,
    Condition(Option<String>, RefusalCause),
}

impl SecretMemory {
    pub(super) fn rival(&self) -> Option<&Rival> {
        match &self.trouble {
            Some(Trouble::Overwritten(rival)) => Some(rival),
            _ => None,
        }
    }
}

impl ObjectState {
    /// An object that is none of our business has nothing worth the memory.
    pub fn is_needed(&self) -> bool {
        self.was_managed
            || self.annotation_backoff.is_some()
            || self.failures > 0
            || !self.unwanted.is_empty()
            || !self.warnings.is_empty()
    }

    pub(super) fn secret(&self, name: &str) -> SecretMemory {
        let known = self.secrets.iter().find(|secret| &*secret.name == name);
        known.cloned().unwrap_or_else(|| SecretMemory {
            name: name.into(),
            ..SecretMemory::default()
        })
    }

    /// Whether the wait for the vault's first answer goes on, or has yet to begin.
    pub(super) fn awaits_the_vault(&self, now: Now) -> bool {
        self.waits_until.is_none_or(|end| now.monotonic < end)
    }

    /// Begins that wait, or goes on with it. Returns what is left of it.
    ///
    /// A start also sits out our own rate limit. To go ahead would cost each object another write, and serve nobody.
    pub(super) fn wait_for_the_vault(
        &mut self,
        object: &Object,
        backlog: Duration,
        now: Now,
    ) -> Duration {
        let now = now.monotonic;
        let mut end = now + FIRST_FETCH_WAIT;
        if object.is_from_the_start {
            end += backlog;
        }
        end = self.waits_until.map_or(end, |earlier| earlier.min(end));
        self.waits_until = Some(end);
        end.saturating_duration_since(now)
    }

    /// The object is as it should be.
    pub(super) fn settle(&mut self, scope: Scope) {
        self.was_managed = scope != Scope::Nothing;
        self.patch_refusal = None;
    }
}
