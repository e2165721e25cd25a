//! `kvtls.dev/approve`: publish this version despite a hold.

use kvtls_x509::{CertInfo, hold::Ruling};

use super::{Answer, Basis, Choice, newest};
use crate::annotations::APPROVE;

pub(super) fn follow(choice: &Choice) -> Answer {
    let Some(approval) = choice.versions.approval.as_deref() else {
        return Answer::pass();
    };
    let is_of_present = choice.versions.present.as_deref() == Some(approval);
    if is_of_present && choice.versions.held.as_deref() != Some(approval) {
        return Answer::pass();
    }
    let answer = match choice.requested(approval, CertInfo::expiry) {
        // With nothing held, the newest version is the better one.
        Some(Ok(approved)) if is_newest_held(choice) => {
            Answer::pick(Some(approved), Basis::Approved)
        }
        Some(Ok(_)) | None => Answer::pass(),
        Some(Err(cause)) => {
            Answer::pass().with_problem(choice.not_followed(APPROVE, approval, cause))
        }
    };
    answer.reading([approval])
}

fn is_newest_held(choice: &Choice) -> bool {
    let latest = choice.found.latest.as_ref();
    latest.is_some_and(|latest| matches!(newest::ruling(choice, latest), Ruling::Hold(_)))
}

#[cfg(test)]
mod tests {
    use testbed::pki::{DAY, Leaf};

    use crate::decide::scene::*;

    /// docs/incidents.md, "A held renewal".
    #[test]
    fn an_approval_releases_one_version_and_later_ones_are_checked() {
        for is_overtaken in [false, true] {
            let approved = from_another_root();
            let mut scene = Scene::serving(&good()).vault(&approved);
            scene.settle();
            scene.ask("approve", &scene.id(1));
            if !is_overtaken {
                assert_eq!(scene.settle().events, ["CertificateRotated"]);
                assert_eq!(scene.on_secret("held"), "");
            }
            scene = scene.vault(&self_signed());
            scene.settle();
            assert!(scene.holds(&approved));
            assert_eq!(scene.on_secret("held"), scene.id(2));
        }
    }

    #[test]
    fn a_bad_approval_warns_and_leaves_the_secret_as_it_is() {
        for approval in [Some("yes".to_owned()), Some("0".repeat(32)), None] {
            let first = good();
            let mut scene = Scene::serving(&first).vault(&Leaf::valid(&[HOST], -9 * DAY, -DAY));
            scene.ask("approve", &approval.unwrap_or(scene.id(1)));
            scene.settle();
            assert!(scene.holds(&first) && scene.message().contains("is not followed"));
        }
    }

    #[test]
    fn an_approval_goes_when_the_secret_moves_on() {
        let renewed = good();
        let mut scene = Scene::serving(&good())
            .vault(&self_signed())
            .vault(&renewed);
        scene.ask("approve", &scene.id(1));
        scene.settle();
        scene = scene.vault(&self_signed());
        scene.settle();
        assert!(scene.holds(&renewed) && scene.on_secret("approve").is_empty());
    }
}
