//! What `status` says of one object, from its annotations and those of its Secrets.

use std::collections::HashMap;

use jiff::Timestamp;
use kube::api::ListParams;
use kvtls_core::{
    annotations,
    health::{Health, Rotation, Verdict},
    key::Key,
    plan::{Plan, Scope},
    problem::Problem,
    resources::{
        ApiType, CertManagerCertificate, Guarded, Kind, Object, Untyped, Versions, ownership,
    },
    source::Source,
};
use kvtls_x509::Host;
use serde::Serialize;

use super::table::short;
use crate::{cli::Failure, cluster::Cluster};

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(PartialEq, Serialize)]
pub(super) struct Row {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub hosts: Vec<Host>,
    pub sources: Vec<String>,
    pub health: Option<Verdict>,
    pub message: Option<String>,
    /// What the verdict does not say: why there is none, or that a new source has not arrived.
    pub note: Option<String>,
    /// The earliest, among the certificates being served.
    pub expires: Option<Timestamp>,
    /// The worst, among its vault Secrets.
    pub rotation: Option<Rotation>,
    /// Why rotation has stopped. The JSON has it in the message.
    #[serde(skip)]
    pub stop: Option<String>,
}

/// What one of our Secrets says that it holds.
pub(super) struct Record {
    source: String,
    expires: Option<Timestamp>,
    /// `None` for one of cert-manager's.
    versions: Option<Versions>,
}

/// Only the metadata of Secrets is asked for, so no key travels.
pub(super) async fn records(
    cluster: &Cluster,
    namespace: &str,
    unseen: &mut Vec<String>,
) -> Result<HashMap<Key, Record>, Failure> {
    let mut records = HashMap::new();
    let ours = ListParams::default().labels(&ownership::selector());
    let secret = |Untyped {
                      metadata: secret, ..
                  }| {
        let expires = secret
            .annotation(annotations::EXPIRES)
            .and_then(|time| time.parse().ok());
        records.extend(secret.annotation(annotations::SOURCE).map(|source| {
            (
                secret.key(),
                Record {
                    source: source.to_owned(),
                    expires,
                    versions: Some(Versions::read(&secret)),
                },
            )
        }));
    };
    if let Err(error) = cluster
        .list_metadata(ApiType::Secret, namespace, ours.clone(), secret)
        .await
    {
        unseen.push(format!(
            "the expiry of Secrets: {}",
            error.forbidden_or_fatal()?
        ));
    }
    let certificate = |certificate: Guarded<CertManagerCertificate>| {
        if let Some(found) = &certificate.value {
            records.insert(
                certificate.key(),
                Record {
                    source: found.issuer(),
                    expires: found.issuance.not_after,
                    versions: None,
                },
            );
        }
    };
    if let Err(error) = cluster
        .list(ApiType::Certificate, namespace, ours, certificate)
        .await
    {
        unseen.push(format!(
            "the expiry of Certificates: {}",
            error.forbidden_or_fatal()?
        ));
    }
    Ok(records)
}

impl Row {
    pub(super) fn id(&self) -> (Kind, &str, &str) {
        (self.kind, &self.namespace, &self.name)
    }

    pub(super) fn of(
        object: &Object,
        plan: Option<Plan>,
        records: &HashMap<Key, Record>,
    ) -> Option<Self> {
        let health = Health::recorded(object);
        let key = &object.id.key;
        let plan = plan.filter(|plan| plan.scope != Scope::Nothing);
        if health.is_none() && plan.is_none() {
            return None;
        }
        let served: Vec<_> = object
            .references()
            .into_iter()
            .filter_map(|secret| records.get(&key.sibling(secret?)))
            .collect();
        let planned: Vec<_> = plan
            .iter()
            .flat_map(|plan| &plan.slots)
            .map(|slot| slot.source.to_string())
            .chain(
                plan.iter()
                    .flat_map(|plan| &plan.ca_sources)
                    .map(ToString::to_string),
            )
            .collect();
        let slots = plan
            .iter()
            .flat_map(|plan| &plan.slots)
            .filter(|slot| matches!(slot.source, Source::Vault(_)));
        let mut outdated = slots.filter_map(|slot| {
            records
                .get(&key.sibling(&slot.secret))
                .filter(|record| record.source != slot.source.to_string())
        });
        let note = match &health {
            Some(_) => outdated
                .next()
                .map(|record| format!("still serving {}", short(&record.source))),
            None if object.places().is_empty() && !object.id.kind.is_custom() => {
                Some("no listener terminates TLS".to_owned())
            }
            None => plan
                .iter()
                .flat_map(|plan| &plan.problems)
                .next()
                .map(Problem::with_fix),
        };
        let sources = if planned.is_empty() {
            let of_cas = object
                .custom()
                .into_iter()
                .flat_map(|custom| custom.ca_uris());
            served
                .iter()
                .map(|record| &record.source)
                .chain(of_cas)
                .cloned()
                .collect()
        } else {
            planned
        };
        // The message on a Gateway of Istio's is not kept up to date.
        let recent = health.as_ref().filter(|_| !object.restarts_on_edit);
        Some(Self {
            rotation: rotation(object, plan.as_ref(), recent, records),
            stop: recent.and_then(Health::stop).map(str::to_owned),
            kind: object.id.kind,
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            hosts: distinct(
                object
                    .places()
                    .iter()
                    .filter_map(|place| place.host.cloned()),
            ),
            sources: distinct(sources),
            health: health.as_ref().map(|health| health.verdict),
            message: health.map(|health| health.message),
            note,
            expires: served
                .iter()
                .filter_map(|record| record.expires)
                .min()
                .or(object.custom().and_then(|custom| custom.status.expires)),
        })
    }
}

/// The worst of the object's vault Secrets, if that can be told.
fn rotation(
    object: &Object,
    plan: Option<&Plan>,
    health: Option<&Health>,
    records: &HashMap<Key, Record>,
) -> Option<Rotation> {
    let planned = plan
        .iter()
        .flat_map(|plan| &plan.slots)
        .map(|slot| slot.secret.as_str());
    let of_secret = |name: &str| {
        let versions = records
            .get(&object.id.key.sibling(name))?
            .versions
            .as_ref()?;
        let is_left_behind =
            plan.is_some_and(|plan| !plan.problems.is_empty() && !plan.wants(name));
        Some(
            match Rotation::recorded(versions, health.and_then(|health| health.stop_of(name))) {
                Rotation::Current if is_left_behind => Rotation::Stale,
                rotation => rotation,
            },
        )
    };
    let has_a_bundle = object
        .custom()
        .is_some_and(|custom| custom.status.certificates.is_some());
    let of_bundle = has_a_bundle.then(|| match health {
        Some(health) if health.is_about_a_bundle() => Rotation::Stale,
        _ => Rotation::Current,
    });
    let worst = object
        .references()
        .into_iter()
        .flatten()
        .chain(planned)
        .filter_map(of_secret)
        .chain(of_bundle)
        .max();
    // A Degraded verdict tells of its own cause, and may hide that the vault refuses too.
    let is_degraded = health.is_some_and(|health| health.verdict == Verdict::Degraded);
    worst.filter(|worst| *worst != Rotation::Current || !is_degraded)
}

fn distinct<T: Clone + Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items
        .into_iter()
        .filter(|item| seen.insert(item.clone()))
        .collect()
}
