//! Finds the operator's Deployments, and reads the flags out of one.

use std::path::Path;

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec, DeploymentStatus},
    core::v1::{Container, EnvVar, PodSpec},
};
use kube::{ResourceExt, api::ListParams};
use kvtls_core::{key::Key, settings::Settings};
use kvtls_io::cluster::{ApiError, Cluster};

/// Of the Lease, and of the namespace that the docs install into.
pub(crate) const DEFAULT_NAME: &str = "kvtls";
const SELECTOR: &str = "app.kubernetes.io/name=kvtls";

pub(crate) struct Deployments {
    pub found: Vec<Deployed>,
    /// What to say if there are none.
    pub why_none: String,
    /// RBAC hides them, in some namespaces or in all.
    pub are_hidden: bool,
}

/// One of them, with each optional part filled in.
#[derive(Clone)]
pub(crate) struct Deployed {
    pub key: Key,
    pub chart_version: Option<String>,
    pub spec: DeploymentSpec,
    pub status: DeploymentStatus,
    pub pod: PodSpec,
    /// The one that is named kvtls.
    pub container: Option<Container>,
}

impl Deployments {
    /// In the `given` namespaces, or else wherever RBAC allows.
    pub(crate) async fn find(cluster: &Cluster, given: &[String]) -> Result<Self, ApiError> {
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
            for namespace in [cluster.default_namespace(), DEFAULT_NAME] {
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
        match cluster
            .call(cluster.typed::<Deployment>(namespace).list(&ours))
            .await
        {
            Ok(found) => self.found.extend(found.into_iter().map(Deployed::from)),
            Err(error) => {
                self.are_hidden = true;
                return error.forbidden_or_fatal().map(|_| false);
            }
        }
        self.why_none = format!("no Deployment is labelled {SELECTOR}");
        Ok(true)
    }
}

impl From<Deployment> for Deployed {
    fn from(deployment: Deployment) -> Self {
        let key = Key::new(
            &deployment.namespace().unwrap_or_default(),
            &deployment.name_any(),
        );
        let chart_version = deployment
            .labels()
            .get("app.kubernetes.io/version")
            .cloned();
        let mut spec = deployment.spec.unwrap_or_default();
        let pod = spec.template.spec.take().unwrap_or_default();
        Self {
            key,
            chart_version,
            container: pod.containers.iter().find(|it| it.name == "kvtls").cloned(),
            spec,
            status: deployment.status.unwrap_or_default(),
            pod,
        }
    }
}

impl Deployed {
    fn variables(&self) -> impl Iterator<Item = &EnvVar> {
        self.container
            .iter()
            .flat_map(|container| container.env.iter().flatten())
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&EnvVar> {
        self.variables().find(|variable| variable.name == name)
    }

    pub(crate) fn has_env_from(&self) -> bool {
        self.container
            .iter()
            .any(|container| container.env_from.is_some())
    }

    /// Whether a setting may come from a ConfigMap or a Secret.
    pub(crate) fn has_hidden_settings(&self) -> bool {
        let is_hidden =
            |variable: &EnvVar| flag_for(variable).is_some() && variable.value_from.is_some();
        self.has_env_from() || self.variables().any(is_hidden)
    }

    pub(crate) fn settings(&self) -> Result<Settings, String> {
        let first_line = |error: clap::Error| error.to_string().lines().take(1).collect();
        Settings::from_flags(&self.flags()).map_err(first_line)
    }

    /// The arguments after `run`, and each setting's variable that no argument overrides.
    pub(crate) fn flags(&self) -> Vec<String> {
        let words = self
            .container
            .iter()
            .flat_map(|it| it.command.iter().chain(&it.args).flatten());
        let mut flags = Vec::from_iter(words.skip_while(|word| *word != "run").skip(1).cloned());
        for variable in self.variables() {
            if let Some((flag, value)) = flag_for(variable).zip(variable.value.as_ref())
                && !flags
                    .iter()
                    .any(|given| given.split('=').next() == Some(&flag))
            {
                flags.push(format!("{flag}={value}"));
            }
        }
        flags
    }

    /// The ConfigMap and key behind a path in the pod.
    pub(crate) fn config_map_at<'a>(&'a self, path: &'a Path) -> Option<(&'a str, &'a str)> {
        let mut mounts = self.container.as_ref()?.volume_mounts.iter().flatten();
        let mount = mounts.find(|mount| Some(Path::new(&mount.mount_path)) == path.parent())?;
        let volume = self
            .pod
            .volumes
            .iter()
            .flatten()
            .find(|it| it.name == mount.name)?;
        Some((
            &volume.config_map.as_ref()?.name,
            path.file_name()?.to_str()?,
        ))
    }
}

fn flag_for(variable: &EnvVar) -> Option<String> {
    let name = variable.name.strip_prefix("KVTLS_")?;
    Some(format!("--{}", name.to_ascii_lowercase().replace('_', "-")))
}
