//! What Secrets that have just been deleted were told, for when an object is deleted and created again.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    key::Key,
    kinds::Object,
    stored::{Ownership, Versions},
};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);
const MAX_PER_NAMESPACE: usize = 200;

/// By namespace, oldest first.
#[derive(Default)]
pub(super) struct Departed(HashMap<String, VecDeque<Departure>>);

pub(super) struct Departure {
    pub secret: Key,
    pub ownership: Ownership,
    pub certificate: String,
    pub versions: Arc<Versions>,
    pub at: Timestamp,
}

impl Departed {
    pub(super) fn note(&mut self, departure: Departure) {
        let is_spent = |earlier: &Departure| earlier.is_forgotten_at(departure.at);
        let namespace = departure.secret.namespace();
        if let Some(list) = self.0.get_mut(namespace) {
            list.retain(|earlier| earlier.secret != departure.secret);
        }
        if !departure.versions.has_been_told() {
            return;
        }
        self.0.retain(|_, list| !list.back().is_none_or(is_spent));
        let list = self.0.entry(namespace.to_owned()).or_default();
        if list.len() == MAX_PER_NAMESPACE {
            list.pop_front();
        }
        list.push_back(departure);
    }

    /// The last that had this name, or that an earlier object of the owner's name had: a Gateway may come back with
    /// other listeners.
    pub(super) fn find(
        &self,
        secret: &Key,
        owner: &Object,
        certificate: &str,
        now: Timestamp,
    ) -> Option<&Departure> {
        let was_its =
            |it: &Ownership| it.owner.as_ref() == Some(&owner.id) && !it.is_linked_to(owner);
        self.0.get(secret.namespace())?.iter().rfind(|departure| {
            (departure.secret == *secret || was_its(&departure.ownership))
                && departure.certificate == certificate
                && !departure.is_forgotten_at(now)
        })
    }
}

impl Departure {
    fn is_forgotten_at(&self, now: Timestamp) -> bool {
        now.duration_since(self.at) > KEPT_FOR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn departure(namespace: &str, name: &str, is_pinned: bool) -> Departure {
        let versions = Versions {
            pin: is_pinned.then(|| "a".repeat(32).into()),
            ..Versions::default()
        };
        Departure {
            secret: Key::new(namespace, name),
            ownership: Ownership::read(&Default::default()),
            certificate: "shop/web".to_owned(),
            versions: versions.into(),
            at: START,
        }
    }

    #[test]
    fn a_pin_is_kept_for_an_hour_whatever_other_namespaces_delete() {
        let mut departed = Departed::default();
        departed.note(departure("shop", "web", true));
        for number in 0..1000 {
            departed.note(departure("busy", &number.to_string(), true));
        }
        assert_eq!(departed.0["busy"].len(), MAX_PER_NAMESPACE);
        let web = Key::new("shop", "web");
        let owner: Object =
            serde_json::from_str(&testbed::manifests::ingress("web", &[]).to_string()).unwrap();
        for (certificate, minutes, is_found) in [
            ("shop/web", 59, true),
            ("shop/web", 61, false),
            ("shop/other", 0, false),
        ] {
            let now = START + SignedDuration::from_mins(minutes);
            assert_eq!(
                departed.find(&web, &owner, certificate, now).is_some(),
                is_found
            );
        }
        departed.note(departure("shop", "web", false));
        assert!(departed.find(&web, &owner, "shop/web", START).is_none());
    }
}
