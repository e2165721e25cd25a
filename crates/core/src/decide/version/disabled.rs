//! Disabling the newest version in the vault is a rollback. It needs no right to list versions: the Secret has its history.

use kvtls_x509::hold::{Holding, Objection, Ruling};

use super::{Answer, Basis, Candidate, Choice};
use crate::problem::{Problem, VaultFailure, VersionProblem};

pub(super) fn go_back(choice: &Choice) -> Answer {
    let is_disabled = |problem: &Problem| problem.vault_failure() == Some(&VaultFailure::Disabled);
    if choice.uri.version().is_some() || !choice.found.problem.as_ref().is_some_and(is_disabled) {
        return Answer::pass();
    }
    let Some(present) = choice.present() else {
        return Answer::pass();
    };
    // The refusal does not say which version is the newest, so the Secret's own is asked for.
    let mut reads = vec![present];
    if !choice
        .version(present)
        .is_some_and(|read| read.is_err_and(is_disabled))
    {
        return Answer::pass().reading(reads);
    }
    for earlier in choice.versions.history.before(choice.uri.as_str(), present) {
        reads.push(&earlier.of.version);
        match choice.version(&earlier.of.version) {
            Some(Ok(earlier)) if is_safe(choice, earlier) => {
                return Answer::pick(Some(earlier), Basis::GoneBack).reading(reads);
            }
            Some(Err(problem)) if problem.is_an_outage() => return Answer::pass().reading(reads),
            None => return Answer::pass().reading(reads),
            Some(_) => {}
        }
    }
    let problem = VersionProblem::NoWayBack {
        secret: choice.secret.to_owned(),
        version: present.to_owned(),
    };
    Answer::pass().reading(reads).with_problem(problem.into())
}

/// It is judged as a renewal, but it may return to the private root that this Secret served before.
fn is_safe(choice: &Choice, earlier: &Candidate) -> bool {
    let serving = choice.serving();
    let passes = match choice.compare(serving, earlier, Holding::OnTheWayBack) {
        Ruling::Hold(Objection::OtherRoot { .. }) => {
            !serving.is_some_and(|serving| serving.is_trusted())
        }
        Ruling::Hold(_) => false,
        Ruling::Publish | Ruling::PublishDespite(_) => true,
    };
    passes && earlier.info.is_valid_at(choice.now) && earlier.info.revocation.is_none()
}

#[cfg(test)]
mod tests {
    use testbed::pki::{DAY, Leaf};

    use crate::decide::scene::*;

    /// docs/versions.md, "Disabled versions".
    #[test]
    fn a_secret_goes_back_to_the_nearest_version_that_is_enabled_and_sound() {
        let other_host = || Leaf::new(&["elsewhere.test"]);
        let expired = || Leaf::valid(&[HOST], -9 * DAY, -DAY);
        for (case, served, disabled, expected) in [
            ("the newest", vec![good(), good(), good()], &[2][..], 1),
            ("two", vec![good(), good(), good()], &[1, 2], 0),
            ("all", vec![good(), good()], &[0, 1], 1),
            ("the only one", vec![good()], &[0], 0),
            ("an old one", vec![good(), good()], &[0], 1),
            (
                "one that was held",
                vec![good(), good(), self_signed()],
                &[2],
                1,
            ),
            (
                "after one for another host",
                vec![other_host(), good()],
                &[1],
                1,
            ),
            ("after an expired one", vec![expired(), good()], &[1], 1),
            (
                "after another private root",
                vec![self_signed(), good()],
                &[1],
                0,
            ),
        ] {
            for restarts in [false, true] {
                let mut scene = Scene::new(web());
                for leaf in &served {
                    scene = scene.vault(leaf);
                    scene.settle();
                }
                for index in disabled {
                    scene = scene.disable(*index);
                }
                if restarts {
                    scene.restart();
                }
                scene.settle();
                assert!(scene.holds(&served[expected]), "{case}");
                let is_stuck = disabled.contains(&expected);
                assert_eq!(
                    scene.message().contains("still holds the disabled"),
                    is_stuck,
                    "{case}"
                );
            }
        }
    }

    #[test]
    fn a_pinned_secret_stays() {
        let second = good();
        let mut scene = Scene::serving(&good()).vault(&second);
        scene.settle();
        scene.ask("pin", &scene.id(1));
        scene = scene.disable(1);
        scene.settle();
        assert!(scene.holds(&second));
    }
}
