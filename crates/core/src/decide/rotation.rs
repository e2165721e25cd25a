//! Whether a vault Secret still follows its vault, and what the verdict says when it does not.

use super::{VaultSlot, version::Chosen};
use crate::{
    health::{Health, Rotation, Verdict},
    problem::{Problem, VaultFailure},
    resources::Object,
};

/// A Secret once its write has been tried.
pub(super) struct Outcome<'a> {
    pub secret: &'a str,
    pub found: &'a VaultSlot,
    pub chosen: &'a Chosen,
    pub held: Option<&'a Problem>,
    pub is_write_refused: bool,
    /// Its certificate is that of an earlier URI, or the one that it was adopted with.
    pub is_from_elsewhere: bool,
}

impl Outcome<'_> {
    pub(super) fn rotation(&self) -> Rotation {
        if self.chosen.is_pinned() {
            Rotation::Pinned
        } else if self.found.problem.is_some() || self.is_write_refused {
            Rotation::Stale
        } else if self.chosen.versions.held.is_some() {
            Rotation::Held
        } else {
            Rotation::Current
        }
    }

    /// The health of a Secret whose certificate is good.
    pub(super) fn health(&self, object: &Object) -> Health {
        let verdict = if self.is_from_elsewhere {
            Verdict::Degraded
        } else {
            Verdict::Healthy
        };
        let stopped = |cause: &str| Health::stopped(verdict, self.secret, cause);
        let is_blocked =
            self.chosen.is_pinned() || self.held.is_some() || self.found.problem.is_some();
        let of_versions = self.chosen.problems.iter().filter(|_| is_blocked);
        let of_newest = self
            .found
            .problem
            .iter()
            .chain(self.held)
            .filter(|_| !self.chosen.is_pinned());
        let causes: Vec<_> = of_versions.chain(of_newest).collect();
        let lasting = causes.iter().find(|cause| !cause.is_an_outage());
        // An outage causes no write, unless a refresh is about to be answered anyway.
        let outage = causes
            .first()
            .filter(|_| object.awaits_refresh() && !self.found.is_refreshing);
        let is_unknown = self.found.is_unanswered()
            || self.chosen.is_reading
            || lasting.or(outage).is_none()
                && self
                    .found
                    .problem
                    .as_ref()
                    .is_some_and(Problem::is_an_outage);
        let recorded = Health::recorded(object).filter(|recorded| {
            recorded.verdict == verdict
                && recorded.stop_of(self.secret).is_some()
                && recorded.is_about_a_pin() == self.chosen.is_pinned()
        });
        if let Some(recorded) = recorded.filter(|_| is_unknown) {
            return recorded;
        }
        // A typo in the vault's name looks like a network error. And a status must not call an untried URI Ready.
        let is_unreachable = |cause: &&&Problem| {
            object.id.kind.is_custom()
                || matches!(cause.vault_failure(), Some(VaultFailure::Network(_)))
        };
        let typo = causes
            .iter()
            .find(is_unreachable)
            .filter(|_| self.is_from_elsewhere);
        match (lasting.or(outage).or(typo), &self.chosen.versions.pin) {
            (Some(cause), _) => stopped(&cause.with_fix()),
            (None, Some(pin)) if self.chosen.is_pinned() => Health::pinned(self.secret, pin),
            // The Warning has the API server's words, which may differ each time.
            _ if self.is_write_refused => {
                stopped("the API server refuses to write it: see the Warning")
            }
            _ => Health::healthy(),
        }
    }
}

#[cfg(test)]
mod tests {
    use testbed::manifests::{Edit, URI, tls_secret};

    use crate::{
        decide::scene::*,
        health::Verdict::{Degraded, Healthy},
        problem::VaultFailure::*,
    };

    /// docs/gitops.md, "The verdict".
    #[test]
    fn a_refusal_shows_and_under_a_new_uri_it_degrades() {
        for (failure, has_new_uri, verdict, shows) in [
            (Role, false, Healthy, true),
            (Firewall, false, Healthy, true),
            (Timeout, false, Healthy, false),
            (Throttled, false, Healthy, false),
            (Network("no such host".into()), false, Healthy, false),
            (NotFound, true, Degraded, true),
            (Network("no such host".into()), true, Degraded, true),
            (Throttled, true, Healthy, false),
        ] {
            let mut scene = Scene::serving(&good()).failing(failure.clone());
            if has_new_uri {
                scene.object = scene.object.annotated(URI, format!("{WEB}x"));
            }
            let writes = scene.settle().writes;
            assert_eq!(
                (scene.verdict(), scene.message().contains("has stopped")),
                (Some(verdict), shows),
                "{failure:?}"
            );
            assert_eq!(writes.len(), usize::from(shows));

            // Neither an outage nor a restart takes it back.
            scene = scene.vault_down();
            assert_eq!(scene.reconcile().writes(), "");
            scene.restart();
            scene.problem = None;
            assert_eq!(scene.reconcile().writes(), "");

            scene = scene.vault(&good());
            scene.settle();
            assert_eq!(
                (scene.verdict(), scene.message()),
                (Some(Healthy), "every host has a valid certificate")
            );
        }
    }

    #[test]
    fn an_adopted_secret_that_the_vault_has_never_filled_is_as_under_a_new_uri() {
        let adopting = || {
            let consenting = tls_secret(SECRET, &good()).annotated("kvtls.dev/adopt", "true");
            Scene::new(web()).with_secret(consenting)
        };
        for (mut scene, verdict) in [
            (adopting().failing(NotFound), Degraded),
            (adopting().failing(Role), Degraded),
            (adopting().vault(&self_signed()), Degraded),
            (adopting().failing(Throttled), Healthy),
            (adopting().vault(&good()), Healthy),
        ] {
            scene.settle();
            assert_eq!(scene.verdict(), Some(verdict), "{}", scene.message());
            assert_eq!(scene.tls_secrets(), [SECRET]);
        }
    }

    #[test]
    fn a_hold_shows_and_under_a_new_uri_it_degrades() {
        for (uri, verdict) in [(WEB.to_owned(), Healthy), (format!("{WEB}x"), Degraded)] {
            let mut scene = Scene::serving(&good()).vault(&self_signed());
            scene.object = scene.object.annotated(URI, uri);
            scene.settle();
            assert_eq!(scene.verdict(), Some(verdict));
            assert!(scene.message().contains("kvtls approve"));
        }
    }

    #[test]
    fn the_answer_to_a_refresh_names_an_outage() {
        let mut scene = Scene::serving(&good()).vault_down();
        scene.object = scene.object.annotated("kvtls.dev/refresh", "1");
        assert_eq!(scene.settle().writes.len(), 1);
        assert!(scene.message().contains("did not answer in time"));
    }
}
