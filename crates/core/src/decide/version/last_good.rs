//! A new Secret gets no version that it would have held back, had it been there since the last good one.

use kvtls_x509::hold::Ruling;

use super::{
    Answer, Basis, Candidate, Choice, served,
    start::{Awaited, Start},
};
use crate::rollout::LastGood;

pub(super) fn catch_up(choice: &Choice) -> Answer {
    Start::by(choice, from_the_last_good)
}

fn from_the_last_good(start: &mut Start) -> Result<Answer, Awaited> {
    let choice = start.choice;
    let Some(last_good) = &choice.found.precedents.last_good else {
        return Ok(Answer::pass());
    };
    // A seed came from one Secret, and counts for no more than the others do.
    if last_good.is_seeded && served::has_one_that_fits(choice) {
        return Ok(Answer::pass());
    }
    if let Some(newest) = plain_renewal(start, last_good) {
        return Ok(start.offer(newest, Basis::Newest));
    }
    for id in &last_good.candidates {
        if let Some(version) = start.read(id)? {
            return start.catch_up(version, last_good.after(id));
        }
    }
    Ok(Answer::pass())
}

/// The newest version, if it directly follows the last good one and passes. That is so during nearly every rotation,
/// and a new Secret then need not wait for the vault to give the old one again.
fn plain_renewal<'a>(start: &Start<'_, 'a>, last_good: &LastGood) -> Option<&'a Candidate> {
    let found = start.choice.found;
    let (previous, newest) = found.previous.as_ref().zip(found.latest.as_ref())?;
    let follows =
        last_good.later.is_empty() && last_good.candidates.first() == Some(&previous.version.id);
    (follows && !matches!(start.ruling(previous, newest), Ruling::Hold(_))).then_some(newest)
}

#[cfg(test)]
mod tests {
    use super::LastGood;
    use crate::decide::scene::*;

    /// The first version is the last good one.
    #[test]
    fn only_a_plain_renewal_spares_a_new_secret_the_wait_for_the_last_good_version() {
        for (case, later, waits, expected) in [
            ("a renewal", vec![good()], false, 1),
            ("a bad upload", vec![from_another_root()], true, 0),
            (
                "two bad uploads",
                vec![self_signed(), self_signed()],
                true,
                0,
            ),
            (
                "a renewal after a bad upload",
                vec![self_signed(), good()],
                true,
                2,
            ),
        ] {
            let versions: Vec<_> = [good()].into_iter().chain(later).collect();
            let mut scene = versions.iter().fold(Scene::new(web()), Scene::vault);
            scene.precedents.last_good = Some(LastGood {
                candidates: vec![scene.id(0)],
                later: (1..versions.len() - 1).map(|at| scene.id(at)).collect(),
                is_seeded: false,
            });
            scene.reconcile();
            assert_eq!(scene.secrets.is_empty(), waits, "{case}");
            scene.settle();
            assert!(scene.holds(&versions[expected]), "{case}");
        }
    }
}
