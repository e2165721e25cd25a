//! A new Secret starts from what is being served. Proxies pool certificates, so one with a bad version breaks the others.

use std::cmp::Reverse;

use kvtls_x509::hold::{Holding, Ruling};

use super::{Answer, Basis, Candidate, Choice};
use crate::decide::{Mark, ServedVersion};

pub(super) fn from_what_is_served(choice: &Choice) -> Answer {
    let found = choice.found;
    let is_new = choice.serving().is_none();
    let is_answered = found.latest.is_some() || found.is_newest_useless();
    if !(is_new || choice.awaits_cutover) || !is_answered {
        return Answer::pass();
    }
    let mut neighbours = found.served.iter().filter(|served| served.is_in_namespace);
    let is_namespace_pinned =
        found.secret.is_none() && neighbours.all(|served| served.mark == Mark::Pinned);
    let mut reads = Vec::new();
    for served in best_first(choice) {
        let covers_all = served.info.uncovered(choice.hosts.wanted).is_empty();
        let joins_the_pin = is_namespace_pinned && served.mark == Mark::Pinned && covers_all;
        let ruling = found
            .latest
            .as_ref()
            .map(|newest| ruling(choice, served, newest));
        if !joins_the_pin && matches!(ruling, Some(Ruling::Publish | Ruling::PublishDespite(_))) {
            break;
        }
        reads.push(served.id.as_str());
        // Whoever can write that Secret can make it say anything, so the vault has to agree.
        let answer = match choice.version(&served.id) {
            Some(Ok(version)) if !version.info.has_same_leaf(&served.info) => continue,
            Some(Ok(version)) if joins_the_pin => Answer::pick(Some(version), Basis::Pinned),
            Some(Ok(version)) => {
                Answer::pick(Some(version), Basis::ServedElsewhere).with_ruling(ruling)
            }
            Some(Err(problem)) if problem.is_an_outage() => {
                choice.keep(Basis::Kept).with_problem(problem.clone())
            }
            Some(Err(_)) => continue,
            None => choice.keep(Basis::Kept),
        };
        return answer.reading(reads);
    }
    Answer::pass().reading(reads)
}

fn ruling(choice: &Choice, served: &ServedVersion, newest: &Candidate) -> Ruling {
    let holding = if choice.awaits_cutover {
        Holding::EveryRegression
    } else {
        choice.holding
    };
    choice.compare(Some(&served.info), newest, holding)
}

/// The newest of those that fit best comes first, so no namespace can drag the others back to an old version.
fn best_first<'a>(choice: &Choice<'a>) -> Vec<&'a ServedVersion> {
    let newest = choice
        .found
        .latest
        .as_ref()
        .map(|newest| &newest.version.id);
    let counts = |served: &&ServedVersion| {
        let is_by_a_person = served.mark == Mark::Pinned
            || served.mark == Mark::Approved && newest == Some(&served.id);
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

    use crate::decide::{Mark::*, scene::*};

    /// docs/incidents.md, "New Secrets". The vault has two versions, and each row says who serves which.
    #[test]
    fn a_new_secret_gets_the_newest_version_unless_that_would_break_the_others() {
        let (here, afar) = (true, false);
        let other_host = || Leaf::new(&["elsewhere.test"]);
        for (case, second, served, expected, is_pinned) in [
            ("nothing served", self_signed(), vec![], 1, false),
            ("a renewal", good(), vec![(0, Plain, afar)], 1, false),
            (
                "a bad upload",
                self_signed(),
                vec![(0, Plain, afar)],
                0,
                false,
            ),
            (
                "one without its host",
                other_host(),
                vec![(0, Plain, afar), (1, Plain, here)],
                0,
                false,
            ),
            (
                "an old one that lingers",
                self_signed(),
                vec![(0, Plain, afar), (1, Plain, afar)],
                1,
                false,
            ),
            (
                "approved afar",
                self_signed(),
                vec![(0, Plain, afar), (1, Approved, afar)],
                0,
                false,
            ),
            (
                "approved here",
                self_signed(),
                vec![(0, Plain, afar), (1, Approved, here)],
                1,
                false,
            ),
            (
                "pinned afar",
                self_signed(),
                vec![(0, Pinned, afar)],
                1,
                false,
            ),
            (
                "pinned here",
                good(),
                vec![(0, Pinned, here), (1, Plain, afar)],
                0,
                true,
            ),
            (
                "a canary here",
                good(),
                vec![(0, Pinned, here), (1, Plain, here)],
                1,
                false,
            ),
        ] {
            let versions = [good(), second];
            let mut scene = Scene::new(web()).vault(&versions[0]).vault(&versions[1]);
            for (index, mark, is_in_namespace) in served {
                scene.served_elsewhere(scene.id(index), &versions[index], mark, is_in_namespace);
            }
            let writes = scene.settle().writes;
            assert!(scene.holds(&versions[expected]), "{case}");
            assert_eq!(!scene.on_secret("pin").is_empty(), is_pinned, "{case}");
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
