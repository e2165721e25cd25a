//! A certificate that is out of date is better than none, unless it would take another object's host down. Some
//! proxies pool all certificates by name, whoever owns them and whatever their dates.

use super::{Choice, Pick};
use crate::problem::{HostProblem, Problem};

pub(super) fn objection(choice: &Choice, pick: &Pick) -> Option<Problem> {
    let next = pick.version.as_ref()?;
    let neighbour = choice.found.neighbour_at_risk.as_ref()?;
    let objection = HostProblem::OutOfDateCopy {
        certificate: next.uri.short(),
        version: next.version.id.clone(),
        neighbour: neighbour.id.to_string(),
        hosts: neighbour.hosts.clone(),
    };
    (!next.info.leaf_validity.contains(choice.now)).then(|| objection.into())
}
