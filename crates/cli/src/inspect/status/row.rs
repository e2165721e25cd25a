//! What `status` says of one object, from what is recorded on it and on its Secrets.

use jiff::Timestamp;
use kvtls_core::{
    api::ApiType,
    kinds::Object,
    plan::Plan,
    problem::Problem,
    rollout::steps::abbreviated,
    status::Report,
    stored::{Command, Contents, RotationState, Verdict},
    text::quoted,
};
use kvtls_x509::Host;
use serde::Serialize;

use super::table::short;
use crate::{
    inspect::survey::Facts,
    inventory::{Inventory, Listed, Management, VaultSecret},
};

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct Row {
    /// `Secret` for an adopted one that no object uses.
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub hosts: Vec<Host>,
    pub sources: Vec<String>,
    pub health: Option<Verdict>,
    pub message: Option<String>,
    /// What the verdict does not say: why there is none, that a new source has not arrived, or a Warning that stands.
    pub note: Option<String>,
    /// The earliest, among the certificates being served.
    pub expires: Option<Timestamp>,
    /// The worst, among its vault Secrets.
    pub rotation: Option<RotationState>,
    /// Who pinned the first of those that is pinned, when and why.
    #[serde(rename = "pinnedBy")]
    pub pinned_by: Option<Command>,
    /// Why rotation has stopped. The JSON has it in the message.
    #[serde(skip)]
    pub stop: Option<String>,
    /// With `--all` there is a row for each of the object's Secrets.
    #[serde(flatten)]
    pub secret: Option<SecretRow>,
}

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct SecretRow {
    /// As `namespace/name` if it is in another namespace.
    pub secret: String,
    pub issuer: Option<String>,
    #[serde(flatten)]
    pub facts: Facts,
}

impl Row {
    pub(super) fn id(&self) -> (&str, &str, &str, Option<&str>) {
        let secret = self.secret.as_ref().map(|row| row.secret.as_str());
        (self.kind, &self.namespace, &self.name, secret)
    }

    pub(super) fn of(listed: &Listed, inventory: &Inventory) -> Self {
        let object = &listed.object;
        let key = &object.id.key;
        let referenced = || {
            object
                .references()
                .into_iter()
                .flatten()
                .map(|name| key.sibling(name))
        };
        let issued: Vec<_> = referenced()
            .filter_map(|key| inventory.certificates.get(&key))
            .collect();
        let served: Vec<_> = referenced()
            .filter_map(|key| inventory.secrets.get(&key))
            .collect();
        let expiries = served.iter().map(|secret| secret.expires).chain(
            issued
                .iter()
                .map(|certificate| certificate.issuance.not_after),
        );
        let (sources, note) = match &listed.management {
            Management::Expected(plan) => expected(object, plan),
            _ => recorded(listed, inventory),
        };
        let health = listed.report().map(|report| &report.health);
        let warning = || {
            let report = listed
                .fresh_report()
                .filter(|report| report.health.verdict == Verdict::Healthy)?;
            Some(report.record.problems.first()?.message.clone())
        };
        Self {
            kind: object.id.kind.name(),
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            hosts: distinct(
                object
                    .places()
                    .iter()
                    .filter_map(|place| place.host.cloned()),
            ),
            sources: distinct(sources),
            health: health.map(|health| health.verdict),
            message: health.map(|health| health.message.clone()),
            note: note.or_else(warning),
            expires: expiries
                .flatten()
                .min()
                .or(object.custom().and_then(|custom| custom.status.expires)),
            rotation: rotation(listed, &served, inventory),
            pinned_by: served
                .iter()
                .find_map(|secret| secret.versions.pinned_by())
                .or_else(|| {
                    listed
                        .fresh_report()?
                        .record
                        .secrets
                        .iter()
                        .find_map(|entry| entry.pinned_by.as_ref())
                })
                .cloned(),
            stop: listed.fresh_report().and_then(|report| stop(report)),
            secret: None,
        }
    }

    pub(super) fn argument(&self) -> String {
        format!("{}/{}", self.kind.to_ascii_lowercase(), self.name)
    }
}

/// The sources of an object that has no verdict, and why it has none.
fn expected(object: &Object, plan: &Plan) -> (Vec<String>, Option<String>) {
    let of_slots = plan.slots.iter().map(|slot| slot.source.to_string());
    let sources = of_slots.chain(plan.ca_sources.iter().map(ToString::to_string));
    let note = if object.lacks_a_tls_listener() {
        Some("no listener terminates TLS".to_owned())
    } else {
        plan.problems.first().map(Problem::with_fix)
    };
    (sources.collect(), note)
}

/// The sources of an object that has a verdict, and a note if a Secret still holds what an earlier one gave.
fn recorded(listed: &Listed, inventory: &Inventory) -> (Vec<String>, Option<String>) {
    let object = &listed.object;
    let named = object.named_uris();
    let entries = listed
        .report()
        .into_iter()
        .flat_map(|report| &report.record.secrets);
    let (mut sources, mut earlier) = (Vec::new(), None);
    for name in object.references().into_iter().flatten() {
        let key = object.id.key.sibling(name);
        sources.extend(
            inventory
                .certificates
                .get(&key)
                .map(|certificate| certificate.issuer()),
        );
        match inventory.secrets.get(&key) {
            Some(secret) if secret.users().all(|user| *user != object.id) => {}
            Some(secret) if named.is_empty() || named.contains(&secret.uri) => {
                sources.push(secret.uri.to_string())
            }
            Some(secret) => earlier = Some(&secret.uri),
            None => {}
        }
    }
    sources.extend(entries.filter_map(|entry| entry.source.clone()));
    // Nothing records a URI that the vault has yet to answer for, nor those of a `ca.crt`.
    let is_incomplete = listed
        .fresh_report()
        .is_none_or(|report| !report.lists_everything());
    if earlier.is_some()
        || is_incomplete
        || object.custom().is_some()
        || inventory.gaps.hides(ApiType::Secret)
    {
        sources.extend(named.iter().map(ToString::to_string));
    }
    (
        sources,
        earlier.map(|uri| format!("still serving {}", short(uri.as_str()))),
    )
}

/// The worst of the object's vault Secrets, and of its `ca.crt`.
fn rotation(
    listed: &Listed,
    served: &[&VaultSecret],
    inventory: &Inventory,
) -> Option<RotationState> {
    let object = &listed.object;
    let mut states: Vec<_> = served.iter().map(|secret| secret.rotation()).collect();
    let Some(report) = listed.fresh_report() else {
        return states.into_iter().max();
    };
    // A Secret that hosts have yet to move to is in the record alone, as is any that RBAC hides.
    for entry in &report.record.secrets {
        match inventory.secrets.get(&object.id.key.sibling(&entry.name)) {
            _ if [Contents::Nothing, Contents::CaBundle].contains(&entry.serving) => {}
            Some(secret) => states.extend(entry.rotation.map(|_| secret.rotation())),
            None => states.extend(entry.rotation),
        }
    }
    if object
        .custom()
        .is_some_and(|custom| custom.status.certificates.is_some())
    {
        states.push(
            match report.record.ca_bundle().and_then(|entry| entry.rotation) {
                Some(rotation) => rotation,
                None if report.lists_everything() => RotationState::Current,
                None => RotationState::Unknown,
            },
        );
    }
    states.into_iter().max()
}

/// Where TLS works and rotation has stopped, the cause says more in a table's width than the message does.
fn stop(report: &Report) -> Option<String> {
    let worst = report.record.secrets.first()?;
    let is_the_message = report.health.verdict == Verdict::Healthy
        || worst.serving.is_from_elsewhere() && worst.problem.is_none();
    if !is_the_message {
        return None;
    }
    match (&worst.pin, &worst.pinned_by) {
        (Some(pin), Some(command)) if worst.not_followed.is_none() => {
            // The reason comes first, since a narrow table cuts the rest.
            let reason = command
                .reason
                .as_ref()
                .map(|reason| format!(" for {}", quoted(reason)))
                .unwrap_or_default();
            let by = command.by.as_deref().unwrap_or("someone");
            Some(format!(
                "it is pinned to {}{reason}, by {by} at {:.0}: run kvtls resume to end that",
                abbreviated(pin),
                command.at
            ))
        }
        _ => Some(worst.cause.as_ref()?.message.clone()),
    }
}

fn distinct<T: Clone + Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items
        .into_iter()
        .filter(|item| seen.insert(item.clone()))
        .collect()
}
