//! What the operator knows of each certificate as a whole: the rollout record, and what it has seen since.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Command, ManagedSecrets, Precedents, RolloutRecord, Served, Wish, WishKind,
    succession::Succession,
};
use crate::key::Key;

#[derive(Default)]
pub struct Rollouts {
    /// `None` when the operator may not have one. Only other Secrets count then.
    record: Option<RolloutRecord>,
    successions: BTreeMap<Box<str>, Succession>,
}

/// What one reconcile saw of a certificate.
#[derive(Clone)]
pub struct Sighting {
    pub certificate: String,
    pub secret: Key,
    pub newest: Option<String>,
    pub is_newest_unusable: bool,
    /// The Secret holds a version back or is pinned, or there is none to go on to.
    pub stays_behind: bool,
    /// The id and the start of the version that it stays on, if no person chose that and the vault has confirmed it.
    pub seed: Option<(String, Timestamp)>,
}

impl Rollouts {
    pub fn record(&self) -> Option<&RolloutRecord> {
        self.record.as_ref()
    }

    /// Takes a record that has been read. An entry that we did not write, as after a start or a restore, is believed.
    pub fn note_read(&mut self, record: Option<RolloutRecord>) {
        for (certificate, succession) in record.iter().flat_map(|record| &record.successions) {
            if self
                .record()
                .and_then(|known| known.successions.get(certificate))
                != Some(succession)
            {
                self.successions
                    .insert(certificate.as_str().into(), succession.clone());
            }
        }
        self.record = record;
    }

    pub fn note_written(&mut self, record: RolloutRecord) {
        self.record = Some(record);
    }

    /// Returns whether a [`Self::review`] is due.
    pub fn note(
        &mut self,
        sighting: &Sighting,
        secrets: &impl ManagedSecrets,
        now: Timestamp,
    ) -> bool {
        let Some(record) = &self.record else {
            return false;
        };
        let certificate = sighting.certificate.as_str();
        let is_new = !self.successions.contains_key(certificate);
        let succession = self.successions.entry(certificate.into()).or_default();
        succession.note_read(sighting.newest.as_deref(), sighting.is_newest_unusable);
        if let Some((version, valid_from)) = &sighting.seed {
            succession.seed(version, *valid_from);
        }
        // At once, since the Secret may be deleted before the record is next written.
        if is_new
            || sighting.stays_behind
                && !succession.is_settled()
                && succession.has_room_for(&sighting.secret)
        {
            review(certificate, succession, record, secrets, now);
        }
        is_new || !succession.is_settled() || record.successions.contains_key(certificate)
    }

    /// For a Secret that is new to the certificate, or has nothing to serve.
    pub fn precedents(
        &mut self,
        sighting: &Sighting,
        secrets: &impl ManagedSecrets,
        now: Timestamp,
    ) -> Precedents {
        let Sighting {
            certificate,
            secret,
            newest,
            ..
        } = sighting;
        let newest = newest.as_deref();
        // As in a cold start, where this is asked thousands of times.
        let is_uniform = newest
            .is_some_and(|newest| secrets.search(|index| index.is_all_on(certificate, newest)));
        let mut precedents = Precedents {
            needs_other_secrets: true,
            ..Precedents::default()
        };
        let (mut own, mut cluster) = (None, None);
        if let Some(record) = &self.record {
            let succession = self
                .successions
                .entry(certificate.as_str().into())
                .or_default();
            succession.note_read(newest, sighting.is_newest_unusable);
            review(certificate, succession, record, secrets, now);
            precedents.last_good = succession.last_good(newest);
            precedents.needs_other_secrets = succession.needs_other_secrets();
            own = wish_of_its_name(sighting, record, secrets, now);
            cluster = record.pins.get(certificate).and_then(wish_of_the_cluster);
        }
        if is_uniform && own.is_none() && cluster.is_none() && precedents.last_good.is_none() {
            return Precedents::default();
        }
        precedents.wishes.extend(own);
        precedents
            .wishes
            .extend(wish_of_its_namespace(secret, certificate, secrets));
        precedents.wishes.extend(cluster);
        precedents
    }

    /// Looks at every certificate, and returns the merge patch that brings the record up to date.
    pub fn review(&mut self, secrets: &impl ManagedSecrets, now: Timestamp) -> Option<Value> {
        let record = self.record.as_ref()?;
        let mut spent: Vec<_> = record.approvals.keys().cloned().collect();
        self.successions.retain(|certificate, succession| {
            if review(certificate, succession, record, secrets, now)
                || succession.is_worth_recording()
            {
                spent.retain(|approved| *approved != **certificate);
            }
            succession.is_worth_recording() || secrets.search(|index| index.has(certificate))
        });
        // After a start, the vault may have yet to answer for a certificate that is in use.
        spent.retain(|approved| {
            self.successions.contains_key(approved.as_str())
                || !secrets.search(|index| index.has(approved))
        });
        let wanted = self
            .successions
            .iter()
            .filter(|(_, succession)| succession.is_worth_recording());
        record.patch_to(
            wanted
                .map(|(certificate, succession)| (&**certificate, succession))
                .collect(),
            &spent,
        )
    }

    /// Whether nothing is held or pinned, so that the record need not be looked at.
    pub fn is_quiet(&self) -> bool {
        let is_empty = |record: &RolloutRecord| {
            record.successions.is_empty() && record.approvals.is_empty() && record.pins.is_empty()
        };
        self.record().is_none_or(is_empty) && self.successions.values().all(Succession::is_settled)
    }
}

/// Returns whether any Secret is behind.
fn review(
    certificate: &str,
    succession: &mut Succession,
    record: &RolloutRecord,
    secrets: &impl ManagedSecrets,
    now: Timestamp,
) -> bool {
    let version_in =
        |commands: &BTreeMap<String, Command>| commands.get(certificate)?.version.clone();
    let pin = version_in(&record.pins);
    // One that nothing follows, as to a disabled version, must not end a hold.
    if let Some(pin) = pin
        .as_ref()
        .filter(|pin| secrets.search(|index| index.is_served(certificate, pin)))
    {
        succession.note_pin(pin);
    }
    if let Some(approval) = version_in(&record.approvals) {
        succession.note_approval(&approval);
    }
    succession.review(certificate, secrets, pin.as_deref(), now)
}

/// What a Secret of this name had when it was deleted, unless a command with `-A` has come since.
fn wish_of_its_name(
    sighting: &Sighting,
    record: &RolloutRecord,
    secrets: &impl ManagedSecrets,
    now: Timestamp,
) -> Option<Wish> {
    let departure = secrets.search(|index| {
        index
            .departed
            .find(&sighting.secret, &sighting.certificate, now)
            .cloned()
    })?;
    let mut commands = record.commands.iter();
    let is_void = commands
        .any(|later| later.certificate == sighting.certificate && later.command.at > departure.at);
    (!is_void).then_some(departure.wish)
}

/// What the certificate's other Secrets in the namespace do, if they agree. So a canary stays one.
fn wish_of_its_namespace(
    secret: &Key,
    certificate: &str,
    secrets: &impl ManagedSecrets,
) -> Option<Wish> {
    let neighbours = Served::beside(secret, certificate, secrets)
        .into_iter()
        .filter(|served| served.is_in_namespace);
    let mut wishes: Vec<_> = neighbours
        .filter_map(|served| Wish::of(&served.secret.versions))
        .collect();
    wishes.sort_by_key(|wish| wish.kind != WishKind::Approval);
    let first = wishes.first()?;
    wishes
        .iter()
        .all(|wish| wish.agrees_with(first))
        .then(|| first.clone())
}

fn wish_of_the_cluster(pin: &Command) -> Option<Wish> {
    let command = Command {
        inherited: true,
        ..pin.clone()
    };
    Some(Wish {
        kind: WishKind::Pin,
        version: pin.version.clone()?,
        command: Some(Arc::new(command)),
    })
}
