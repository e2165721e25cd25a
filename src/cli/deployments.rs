//! Finds the operator's Deployments, and reads the flags out of one.

use kube::api::ListParams;
use kvtls_core::resources::{ApiType, Untyped};
use serde_json::Value;

use crate::cluster::{ApiError, Cluster};

const SELECTOR: &str = "app.kubernetes.io/name=kvtls";

pub(super) struct Deployments {
    pub found: Vec<Untyped>,
    /// What to say if there are none.
    pub why_none: String,
    /// RBAC hides them, in some namespaces or in all.
    pub are_hidden: bool,
}

impl Deployments {
    /// In the `given` namespaces, or else wherever RBAC allows.
    pub(super) async fn find(cluster: &Cluster, given: &[String]) -> Result<Self, ApiError> {
        let mut deployments = Self {
            found: Vec::new(),
            why_none: "you may not list Deployments".to_owned(),
            are_hidden: false,
        };
        for namespace in given {
            deployments.add(cluster, namespace).await?;
        }
        if given.is_empty() && !deployments.add(cluster, "").await? {
            // Narrow rights may still cover the namespace at hand, or the one that the docs install into.
            let why_none = deployments.why_none.clone();
            for namespace in [cluster.default_namespace(), "kvtls"] {
                if deployments.found.is_empty() {
                    deployments.add(cluster, namespace).await?;
                }
            }
            deployments.why_none = why_none;
        }
        Ok(deployments)
    }

    /// Returns whether RBAC allowed it.
    async fn add(&mut self, cluster: &Cluster, namespace: &str) -> Result<bool, ApiError> {
        let ours = ListParams::default().labels(SELECTOR);
        if let Err(error) = cluster
            .list(ApiType::Deployment, namespace, ours, |found| {
                self.found.push(found)
            })
            .await
        {
            self.are_hidden = true;
            return error.forbidden_or_fatal().map(|_| false);
        }
        self.why_none = format!("no Deployment is labelled {SELECTOR}");
        Ok(true)
    }
}

pub(super) fn container_of(deployment: &Untyped) -> Option<&Value> {
    items(&deployment.spec["template"]["spec"]["containers"])
        .find(|container| container["name"] == "kvtls")
}

/// The arguments after `run`, and each setting's variable that no argument overrides.
pub(super) fn flags_of(container: &Value) -> Vec<String> {
    let words = items(&container["command"])
        .chain(items(&container["args"]))
        .filter_map(Value::as_str);
    let mut flags: Vec<_> = words
        .skip_while(|word| *word != "run")
        .skip(1)
        .map(str::to_owned)
        .collect();
    for variable in items(&container["env"]) {
        let unset = flag_for(variable).filter(|flag| {
            !flags
                .iter()
                .any(|given| given.split('=').next() == Some(flag))
        });
        flags.extend(
            unset
                .zip(variable["value"].as_str())
                .map(|(flag, value)| format!("{flag}={value}")),
        );
    }
    flags
}

pub(super) fn flag_for(variable: &Value) -> Option<String> {
    Some(format!(
        "--{}",
        variable["name"]
            .as_str()?
            .strip_prefix("KVTLS_")?
            .to_ascii_lowercase()
            .replace('_', "-")
    ))
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
