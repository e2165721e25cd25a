//! Where the operator's own reads do not reach back, a new Secret starts from what the certificate's others serve.

use std::cmp::Reverse;

use kvtls_x509::hold::Ruling;

use super::{
    Answer, Choice,
    start::{Awaited, Start},
};
use crate::{decide::ServedVersion, rollout::Mark};

pub(super) fn catch_up(choice: &Choice) -> Answer {
    Start::by(choice, from_the_best)
}

fn from_the_best(start: &mut Start) -> Result<Answer, Awaited> {
    let choice = start.choice;
    for served in best_first(choice) {
        let passes = |newest| {
            !matches!(
                choice.compare(Some(&served.info), newest, start.holding()),
                Ruling::Hold(_)
            )
        };
        if choice.found.latest.as_ref().is_some_and(passes) {
            break;
        }
        // Whoever can write that Secret can make it say anything, so the vault has to agree.
        if let Some(version) = start
            .read(&served.id)?
            .filter(|version| version.info.has_same_leaf(&served.info))
        {
            return start.catch_up(version, &[]);
        }
    }
    Ok(Answer::pass())
}

pub(super) fn has_one_that_fits(choice: &Choice) -> bool {
    best_first(choice)
        .first()
        .is_some_and(|served| served.info.uncovered(choice.hosts.wanted).is_empty())
}

/// The newest of those that fit best comes first, so no namespace can drag the others back to an old version.
fn best_first<'a>(choice: &Choice<'a>) -> Vec<&'a ServedVersion> {
    let newest = choice
        .found
        .latest
        .as_ref()
        .map(|newest| &newest.version.id);
    let counts = |served: &&ServedVersion| {
        let is_by_a_person =
            served.mark.is_pinned() || served.mark == Mark::Approved && newest == Some(&served.id);
        served.info.is_valid_at(choice.now) && (served.is_in_namespace || !is_by_a_person)
    };
    let mut served: Vec<_> = choice.found.served.iter().filter(counts).collect();
    served.sort_by_cached_key(|served| {
        let uncovered = served.info.uncovered(choice.hosts.wanted).len();
        let is_newest = newest == Some(&served.id);
        (
            uncovered,
            Reverse((
                served.is_in_namespace,
                is_newest,
                served.info.leaf_validity.not_before,
            )),
        )
    });
    served
}

#[cfg(test)]
mod tests {
    use testbed::pki::Leaf;

    use crate::{decide::scene::*, rollout::Mark::*};

    /// docs/versions.md, "New Secrets". The vault has two versions, and each row says who serves which.
    #[test]
    fn a_new_secret_gets_the_newest_version_unless_that_would_break_the_others() {
        let (here, afar) = (true, false);
        let other_host = || Leaf::new(&["elsewhere.test"]);
        for (case, second, served, expected) in [
            ("nothing served", self_signed(), vec![], 1),
            ("a renewal", good(), vec![(0, Plain, afar)], 1),
            ("a bad upload", self_signed(), vec![(0, Plain, afar)], 0),
            (
                "one without its host",
                other_host(),
                vec![(0, Plain, afar), (1, Plain, here)],
                0,
            ),
            (
                "an old one that lingers",
                self_signed(),
                vec![(0, Plain, afar), (1, Plain, afar)],
                1,
            ),
            (
                "approved afar",
                self_signed(),
                vec![(0, Plain, afar), (1, Approved, afar)],
                0,
            ),
            (
                "approved here",
                self_signed(),
                vec![(0, Plain, afar), (1, Approved, here)],
                1,
            ),
            ("pinned afar", self_signed(), vec![(0, Pinned, afar)], 1),
            (
                "a canary here",
                good(),
                vec![(0, Pinned, here), (1, Plain, here)],
                1,
            ),
        ] {
            let versions = [good(), second];
            let mut scene = Scene::new(web()).vault(&versions[0]).vault(&versions[1]);
            for (index, mark, is_in_namespace) in served {
                scene.served_elsewhere(scene.id(index), &versions[index], mark, is_in_namespace);
            }
            let writes = scene.settle().writes;
            assert!(scene.holds(&versions[expected]), "{case}");
            assert_eq!(scene.on_secret("pin"), "", "{case}");
            assert_eq!(writes, ["create keyvault-web; update the TLS"], "{case}");
        }
    }

    #[test]
    fn it_gets_the_served_version_when_the_newest_is_disabled() {
        let first = good();
        let mut scene = Scene::new(web()).vault(&first).vault(&good()).disable(1);
        scene.served_elsewhere(scene.id(0), &first, Plain, false);
        scene.settle();
        assert!(scene.holds(&first));
    }

    #[test]
    fn a_secret_that_lies_about_its_version_counts_for_nothing() {
        let newest = good();
        let mut scene = Scene::new(web()).vault(&good()).vault(&newest);
        for id in [scene.id(0), "0".repeat(32)] {
            scene.served_elsewhere(id, &from_another_root(), Plain, false);
        }
        scene.settle();
        assert!(scene.holds(&newest));
    }
}
