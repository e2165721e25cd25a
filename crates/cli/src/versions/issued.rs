//! `kvtls approve` for an issuer's certificate that a safe cut-over is holding back. It has no versions to choose from.

use std::time::Duration;

use kvtls_core::{
    annotations,
    api::{ApiType, ObjectId},
};
use kvtls_io::cluster::{Cluster, Receipt, Write};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{Failure, output, target};

const POLL: Duration = Duration::from_millis(250);

/// Returns whether there was any.
pub(super) async fn approve(
    cluster: &Cluster,
    id: &ObjectId,
    is_dry_run: bool,
    timeout: Duration,
) -> Result<bool, Failure> {
    let held = held_for(cluster, id).await?;
    for (secret, thumbprint) in &held {
        let key = id.key.sibling(secret);
        if is_dry_run {
            output::print_line(&format!(
                "Secret {key} would be served, with certificate {thumbprint}"
            ))?;
            continue;
        }
        let patch = json!({"metadata": {"annotations": {annotations::APPROVE: thumbprint}}});
        cluster
            .write::<Receipt>(ApiType::Secret, &key, Write::MergeMetadata(patch))
            .await?;
        let deadline = Instant::now() + timeout;
        while held_for(cluster, id)
            .await?
            .iter()
            .any(|(still, _)| still == secret)
        {
            if Instant::now() >= deadline {
                return Err(Failure::other(format!(
                    "Secret {key} is still held back; the annotation stands, so try kvtls status -n {}",
                    key.namespace()
                )));
            }
            sleep(POLL).await;
        }
        output::print_line(&format!(
            "Secret {key} is served, with the approved certificate {thumbprint}"
        ))?;
    }
    Ok(!held.is_empty())
}

/// Each Secret's name, with the thumbprint that the operator has recorded.
async fn held_for(cluster: &Cluster, id: &ObjectId) -> Result<Vec<(String, String)>, Failure> {
    let listed = target::fetch(cluster, id).await?;
    let entries = listed
        .report()
        .into_iter()
        .flat_map(|report| &report.record.secrets);
    Ok(entries
        .filter_map(|entry| Some((entry.name.clone(), entry.held.clone()?)))
        .collect())
}
