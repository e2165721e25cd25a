//! The rollout record, as a command finds, reads and writes it: with the rights of the person who runs it.

use std::collections::BTreeSet;

use kvtls_core::{
    key::Key,
    resources::{ApiType, Untyped},
    rollout::{Command, RolloutRecord},
    text::listed,
};

use crate::{
    cli::{
        deployments::{Deployments, container_of, flags_of},
        inventory::View,
    },
    cluster::{ApiError, Cluster, Receipt, Write},
};

const DEFAULT_LEASE: &str = "kvtls";
/// The operator writes to it too, at most once a second.
const ATTEMPTS: usize = 5;

/// That of each installation. The error says why none can be told.
pub(super) async fn locate(view: &View) -> Result<BTreeSet<Key>, String> {
    let given = &view.operator_namespaces;
    let Deployments {
        found, why_none, ..
    } = Deployments::find(&view.cluster, given)
        .await
        .map_err(|error| error.to_string())?;
    let mut records: BTreeSet<_> = found.iter().map(record_of).collect();
    for namespace in given {
        if records.iter().all(|record| record.namespace() != namespace) {
            records.insert(Key::new(namespace, &RolloutRecord::name(DEFAULT_LEASE)));
        }
    }
    match found.len() {
        _ if !given.is_empty() => Ok(records),
        0 => Err(format!(
            "{why_none}, so name the namespace of kvtls with --operator-namespace"
        )),
        1 => Ok(records),
        // Anyone can label a Deployment.
        _ => {
            let names: Vec<_> = found
                .iter()
                .map(|deployment| deployment.metadata.key().to_string())
                .collect();
            Err(format!(
                "several Deployments say that they are kvtls ({}), so choose with --operator-namespace",
                listed(&names, 10)
            ))
        }
    }
}

/// It goes by the one flag, so that it also works for an operator with flags that this command line does not know.
fn record_of(deployment: &Untyped) -> Key {
    let flags = container_of(deployment).map(flags_of).unwrap_or_default();
    let mut words = flags.iter().flat_map(|flag| flag.splitn(2, '='));
    let lease = words
        .find(|word| *word == "--lease-name")
        .and_then(|_| words.next());
    let lease = lease
        .filter(|lease| kvtls_core::naming::is_valid(lease))
        .unwrap_or(DEFAULT_LEASE);
    deployment
        .metadata
        .key()
        .sibling(&RolloutRecord::name(lease))
}

/// Those that can be seen, for a command that does without the rest.
pub(in crate::cli) async fn visible(view: &View) -> Vec<RolloutRecord> {
    let mut records = Vec::new();
    for key in locate(view).await.unwrap_or_default() {
        records.extend(read(&view.cluster, &key).await.ok());
    }
    records
}

async fn read(cluster: &Cluster, key: &Key) -> Result<RolloutRecord, String> {
    let map = cluster
        .get::<Untyped>(ApiType::ConfigMap, key)
        .await
        .map_err(|error| refusal(key, &error))?;
    RolloutRecord::read(map.as_ref())
}

/// Returns the record as it was before.
pub(super) async fn write(
    cluster: &Cluster,
    key: &Key,
    certificate: &str,
    command: &Command,
) -> Result<RolloutRecord, String> {
    for _ in 0..ATTEMPTS {
        let record = read(cluster, key).await?;
        let exists = record.resource_version.is_some();
        let write = if exists {
            Write::Merge(record.patch_for(certificate, command))
        } else {
            Write::Apply(RolloutRecord::empty(key.name()))
        };
        match cluster
            .write::<Receipt>(ApiType::ConfigMap, key, write)
            .await
        {
            Ok(_) if exists => return Ok(record),
            Err(error) if error.code() != Some(409) => return Err(refusal(key, &error)),
            _ => {}
        }
    }
    Err(format!("ConfigMap {key} keeps changing, so run this again"))
}

fn refusal(key: &Key, error: &ApiError) -> String {
    if error.is_forbidden() {
        format!(
            "you may not write ConfigMap {key}, which takes the chart's Role for pinning the cluster"
        )
    } else {
        format!("ConfigMap {key}: {error}")
    }
}
