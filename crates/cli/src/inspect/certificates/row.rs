//! One row for each certificate, from the metadata of our Secrets or from a survey of all of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use kvtls_core::{
    api::ObjectId,
    key::Key,
    stored::{Command, RotationState},
};
use kvtls_io::revocation;
use serde::Serialize;

use crate::{
    inspect::survey::{Facts, Survey},
    inventory::{Inventory, VaultSecret},
    migrate::copies::Copy,
};

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    /// As `vault/name`, if kvtls fills it.
    pub certificate: Option<String>,
    pub version: Option<String>,
    pub issuer: Option<String>,
    pub expires: Option<Timestamp>,
    pub not_before: Option<Timestamp>,
    /// As a percentage of its whole life.
    pub life_used: Option<u64>,
    /// Where its revocation lists are, if its Secret was read.
    pub distribution_hosts: Option<BTreeSet<String>>,
    /// One of the Secrets that hold it.
    #[serde(skip)]
    pub sample: Option<Key>,
    /// Each as `Kind namespace/name`.
    pub objects: BTreeSet<String>,
    /// How many of kvtls's Secrets with it are in each state.
    pub secrets: BTreeMap<RotationState, usize>,
    /// The command with `-A` that has pinned new Secrets to this version.
    pub cluster_pin: Option<Command>,
    #[serde(flatten)]
    pub surveyed: Option<Surveyed>,
}

/// What `--all` adds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Surveyed {
    pub names: Vec<String>,
    /// Each as `namespace/name`.
    pub secret_names: Vec<String>,
    /// Those are the copies that `kvtls adopt` made.
    pub is_copy: bool,
    /// For the object that it serves worst.
    #[serde(flatten)]
    pub facts: Facts,
    #[serde(skip)]
    pub worst_served: Option<ObjectId>,
}

impl Row {
    /// What only the certificate itself says.
    pub(super) fn learn_from(&mut self, survey: &Survey) {
        let secret = self.sample.as_ref().and_then(|key| survey.secrets.get(key));
        if let Some(info) = secret.and_then(|secret| secret.certificate.as_ref()) {
            self.not_before = Some(info.leaf_validity.not_before);
            self.distribution_hosts = Some(revocation::hosts_of(info));
        }
    }

    pub(super) fn share_of_life(&self, now: Timestamp) -> Option<u64> {
        let (start, end) = self.not_before.zip(self.expires)?;
        let share = now
            .duration_since(start)
            .div_duration_f64(end.duration_since(start));
        Some((100.0 * share.clamp(0.0, 1.0)) as u64)
    }

    fn add(&mut self, secret: &VaultSecret) {
        let versions = &secret.versions;
        self.certificate = Some(secret.uri.short());
        self.version = versions.present.as_deref().map(str::to_owned);
        let entry = versions
            .present
            .as_ref()
            .and_then(|version| versions.history.find(secret.uri.as_str(), version));
        self.issuer = self
            .issuer
            .take()
            .or(entry.and_then(|entry| entry.of.issuer.clone()));
        self.expires = self.expires.into_iter().chain(secret.expires).min();
        self.not_before = self.not_before.or(entry.and_then(|entry| entry.of.starts));
        self.sample = Some(secret.key.clone());
        self.objects.extend(secret.users().map(ToString::to_string));
        *self.secrets.entry(secret.rotation()).or_default() += 1;
    }
}

/// One that was adopted, and has yet to be filled, holds no version of its certificate.
fn is_filled(secret: &&VaultSecret) -> bool {
    secret.versions.source.is_some()
}

pub(super) fn of_vault_secrets(secrets: &[VaultSecret]) -> Vec<Row> {
    let mut rows = BTreeMap::<_, Row>::new();
    for secret in secrets.iter().filter(is_filled) {
        rows.entry((secret.uri.short(), &secret.versions.present))
            .or_default()
            .add(secret);
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| row.expires);
    rows
}

/// Secrets share a row if one filler has put one certificate in them. One with no certificate has a row to itself.
pub(super) fn of_a_survey(survey: &Survey, inventory: &Inventory, copies: &[Copy]) -> Vec<Row> {
    let mut uses = HashMap::<Key, Vec<_>>::new();
    for listed in inventory.objects.values() {
        for (key, _, facts) in survey.of(&listed.object) {
            uses.entry(key)
                .or_default()
                .push((facts, Some(&listed.object.id)));
        }
    }
    let copies: BTreeSet<_> = copies.iter().map(|copy| &copy.key).collect();
    let mut rows = BTreeMap::<_, Row>::new();
    for (key, secret) in &survey.secrets {
        let unused = secret.facts(&[], survey.now);
        let ours = inventory
            .secrets
            .get(key)
            .filter(is_filled)
            .filter(|_| !secret.is_abandoned);
        let is_copy = copies.contains(key) && !uses.contains_key(key);
        let identity = unused.thumbprint.clone().unwrap_or_else(|| key.to_string());
        let version = ours.map(|ours| (ours.uri.short(), &ours.versions.present));
        let row = rows
            .entry((identity, secret.filled_by, is_copy, version))
            .or_default();
        let surveyed = row.surveyed.get_or_insert_with(|| Surveyed {
            names: secret
                .certificate
                .iter()
                .flat_map(|info| info.all_names())
                .collect(),
            secret_names: Vec::new(),
            is_copy,
            facts: unused.clone(),
            worst_served: None,
        });
        surveyed.secret_names.push(key.to_string());
        for (facts, object) in uses.remove(key).unwrap_or_else(|| vec![(unused, None)]) {
            row.objects.extend(object.map(ToString::to_string));
            if facts.verdict < surveyed.facts.verdict
                || facts.verdict == surveyed.facts.verdict && surveyed.worst_served.is_none()
            {
                (surveyed.facts, surveyed.worst_served) = (facts, object.cloned());
            }
        }
        (row.issuer, row.expires) = (secret.issuer(), secret.expires());
        row.sample = Some(key.clone());
        row.learn_from(survey);
        if let Some(ours) = ours {
            row.add(ours);
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| {
        (
            row.surveyed
                .as_ref()
                .map(|surveyed| (surveyed.is_copy, surveyed.facts.verdict)),
            row.expires,
        )
    });
    rows
}
