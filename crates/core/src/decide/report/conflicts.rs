//! A conflict over a host is a Warning once it has lasted. Two objects that one apply changes disagree for a moment.

use std::time::{Duration, Instant};

use crate::{
    decide::{observed::Observed, requeue::Wake},
    problem::Problem,
};

const GRACE: Duration = Duration::from_secs(3);

pub(in crate::decide) struct Conflicts<'a> {
    pub lasting: &'a [Problem],
    pub since: Option<Instant>,
    pub wake: Option<Wake>,
}

pub(in crate::decide) fn of<'a>(observed: &'a Observed) -> Conflicts<'a> {
    let now = observed.now.monotonic;
    let since =
        (!observed.conflicts.is_empty()).then(|| observed.state.conflicts_since.unwrap_or(now));
    let left = since
        .map(|since| GRACE.saturating_sub(now - since))
        .filter(|left| !left.is_zero());
    Conflicts {
        lasting: if left.is_some() {
            &[]
        } else {
            &observed.conflicts
        },
        since,
        wake: left.map(Wake::After),
    }
}
