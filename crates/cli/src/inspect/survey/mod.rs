//! What is in the TLS Secrets that objects refer to, whoever fills them. It needs no operator.
//!
//! Each Secret is asked for by name, so no other travels. Its key is dropped as soon as it has been matched.

mod secret;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kvtls_core::{
    api::ApiType,
    key::Key,
    kinds::{Filler, Object, UnopenedSecret},
    naming,
};
use kvtls_x509::Usage;

use crate::{
    Failure,
    inventory::{Inventory, Listed, View},
    output::progress::Progress,
};
pub(crate) use secret::{Condition, Facts, Surveyed};

const CONCURRENCY: usize = 16;

pub(crate) struct Survey {
    pub secrets: BTreeMap<Key, Surveyed>,
    pub now: Timestamp,
}

impl Survey {
    pub(crate) async fn of_objects<'a>(
        objects: impl Iterator<Item = &'a Object>,
        view: &View,
    ) -> Result<Self, Failure> {
        Self::read(objects.flat_map(secrets_of).collect(), view).await
    }

    /// Those that the objects refer to, and those that stay although nothing fills them any more.
    pub(crate) async fn of_everything(inventory: &Inventory, view: &View) -> Result<Self, Failure> {
        let abandoned: BTreeSet<_> = inventory
            .abandoned_secrets()
            .map(|secret| secret.key.clone())
            .collect();
        let staying = inventory
            .abandoned_secrets()
            .filter(|secret| secret.is_adopted || secret.owner.kind.is_custom());
        let mut wanted: BTreeMap<_, _> = staying
            .map(|secret| (secret.key.clone(), Usage::Server))
            .collect();
        for Listed { object, .. } in inventory.objects.values() {
            wanted.extend(secrets_of(object));
        }
        let mut survey = Self::read(wanted, view).await?;
        for (_, secret) in survey
            .secrets
            .iter_mut()
            .filter(|(key, _)| abandoned.contains(key))
        {
            secret.filled_by = Filler::Unknown;
            secret.is_abandoned = true;
        }
        Ok(survey)
    }

    pub(crate) async fn read(wanted: BTreeMap<Key, Usage>, view: &View) -> Result<Self, Failure> {
        let now = Timestamp::now();
        if wanted.is_empty() {
            return Ok(Self {
                secrets: BTreeMap::new(),
                now,
            });
        }
        let trust = view.installed().await?.trust();
        let mut progress = Progress::new("are read", wanted.len());
        let read = async |(key, usage): (Key, Usage)| {
            // The Gateway API takes any text for a name.
            let reply = if naming::is_valid(key.name()) && naming::is_valid(key.namespace()) {
                view.cluster
                    .get::<UnopenedSecret>(ApiType::Secret, &key)
                    .await
            } else {
                Ok(None)
            };
            (key, Surveyed::of(reply, usage, trust, now))
        };
        let mut results = stream::iter(wanted).map(read).buffer_unordered(CONCURRENCY);
        let mut secrets = BTreeMap::new();
        while let Some((key, surveyed)) = results.next().await {
            secrets.insert(key, surveyed?);
            progress.reach(secrets.len());
        }
        Ok(Self { secrets, now })
    }

    /// The object's Secrets, each judged for the hosts that it serves.
    pub(crate) fn of(&self, object: &Object) -> impl Iterator<Item = (Key, &Surveyed, Facts)> {
        object.tls_secrets().into_iter().filter_map(move |key| {
            let surveyed = self.secrets.get(&key)?;
            let facts = surveyed.facts(&object.hosts_borrowing(&key), self.now);
            Some((key, surveyed, facts))
        })
    }
}

/// Each with the usage that it is to be judged for.
fn secrets_of(object: &Object) -> impl Iterator<Item = (Key, Usage)> {
    let usage = object.usage();
    object
        .tls_secrets()
        .into_iter()
        .map(move |key| (key, usage))
}

/// For a command without `--all`, so that an empty answer is not taken for good news.
pub(crate) fn left_out<'a>(objects: impl Iterator<Item = &'a Listed>) -> Option<String> {
    let others =
        objects.filter(|listed| !listed.is_managed() && !listed.object.tls_secrets().is_empty());
    match others.count() {
        0 => None,
        1 => Some(
            "1 object with TLS is left out, since kvtls does not manage it. Add --all to include it."
                .to_owned(),
        ),
        count => Some(format!(
            "{count} objects with TLS are left out, since kvtls does not manage them. Add --all to include them."
        )),
    }
}

/// The last line of a table, from its rows, worst first. Each has an object as `kubectl` takes it, if any uses the Secret.
pub(crate) fn next_command<'a>(
    rows: impl Iterator<Item = (&'a Facts, Option<String>)> + Clone,
) -> String {
    let is_for_kvtls =
        |facts: &Facts| !matches!(facts.filled_by, Filler::Kvtls | Filler::CertManager);
    let mut used = rows.filter_map(|(facts, object)| Some((facts, object?)));
    let adoptable = used
        .clone()
        .filter(|(facts, _)| is_for_kvtls(facts))
        .find_map(|(facts, _)| facts.thumbprint.as_ref());
    match (used.next(), adoptable) {
        (Some((worst, object)), _) if worst.verdict < Condition::Hidden => {
            format!("\nNext: kvtls explain {object}\n")
        }
        (_, Some(thumbprint)) => format!(
            "\nNext: kvtls adopt --thumbprint {thumbprint} -A --uri <its URI in Key Vault>\n"
        ),
        (Some(_), None) => "\nNext: kvtls verify --all -A\n".to_owned(),
        (None, None) => String::new(),
    }
}
