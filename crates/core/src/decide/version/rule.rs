//! The rule: take the pin that applies. With none, take the latest version that is enabled, not rolled back, and either
//! approved or able to replace the baseline.

use kvtls_x509::CertInfo;

use super::{Basis, Intent, Pick, RuleInputs, baseline::Baseline, is_held, pin, reads::Awaited};
use crate::{
    annotations::APPROVE,
    decide::observed::Candidate,
    problem::{Problem, VersionProblem},
};

/// Of the earlier versions that have never worked here. Each is one more read, at every poll.
pub(super) const MAX_TRIED: usize = 5;

pub(super) fn pick(inputs: &RuleInputs, intent: &Intent) -> Pick {
    let stay = |Awaited(problem)| inputs.keep(Basis::Kept).with_problem(problem);
    if let Some(pinned) = pin::follow(inputs, intent) {
        return pinned;
    }
    let baseline = match Baseline::of(inputs, intent) {
        Ok(baseline) => baseline,
        Err(awaited) => return stay(awaited),
    };
    let pick = latest_that_passes(inputs, &baseline).unwrap_or_else(stay);
    let judged = baseline.judge_the_newest(&pick);
    Pick { judged, ..pick }.with_problem(bad_approval(inputs, intent))
}

fn latest_that_passes(inputs: &RuleInputs, baseline: &Baseline) -> Result<Pick, Awaited> {
    let passes = |version: &&Candidate| {
        version.info.leaf_validity.contains(inputs.now) && !is_held(&baseline.judge(version))
    };
    if let Some(newest) = inputs.found.latest.as_ref().filter(passes) {
        return Ok(baseline.pick(newest));
    }
    // Only now is the vault asked for more than one version.
    let floor = baseline.floor()?;
    let mut tried = 0;
    for id in baseline.versions_above(floor)? {
        if tried >= MAX_TRIED && !baseline.has_worked(id) {
            continue;
        }
        let earlier = inputs.vault.usable(id)?;
        if let Some(version) = earlier.filter(passes) {
            return Ok(baseline.pick(version));
        }
        tried += usize::from(earlier.is_some());
    }
    Ok(match floor {
        Some(floor) if inputs.present() != Some(floor.id()) => baseline.pick(floor),
        _ => baseline.last_resort().with_problem(no_way_back(inputs)),
    })
}

fn bad_approval(inputs: &RuleInputs, intent: &Intent) -> Option<Problem> {
    let approval = intent.new_approval(inputs)?;
    let cause = inputs.vault.requested(approval, CertInfo::expiry)?.err()?;
    Some(inputs.not_followed(APPROVE, approval, cause))
}

fn no_way_back(inputs: &RuleInputs) -> Option<Problem> {
    let problem = VersionProblem::NoWayBack {
        secret: inputs.secret.to_owned(),
        version: inputs.present()?.to_owned(),
    };
    inputs.is_present_disabled().then(|| problem.into())
}
