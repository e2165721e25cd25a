//! The operator's settings as its Deployment has them, so that a command decides as the operator does.

use std::{path::Path, sync::Arc};

use kube::api::ListParams;
use kvtls_core::{
    plan::{AccessPolicy, Plan, PlanInputs, Planner},
    resources::{ApiType, IngressClass, Kind, Object, Untyped},
    settings::Settings,
};
use kvtls_x509::Trust;
use serde_json::Value;

use super::{Failure, inferred};
use crate::{cluster::Cluster, operator::FromFile};

const SELECTOR: &str = "app.kubernetes.io/name=kvtls";

/// What can be seen of how the cluster is set up.
pub(super) struct Installed {
    /// Never empty: with none in sight, there is one with the default settings.
    instances: Vec<Instance>,
    classes: Vec<Arc<IngressClass>>,
    sees_classes: bool,
    /// Each part that could not be seen, and why.
    pub unseen: Vec<String>,
}

pub(super) struct Instance {
    pub planner: Planner,
    policy: Option<AccessPolicy>,
    pub trust: Trust,
    /// Where the settings came from.
    pub origin: String,
    pub is_assumed: bool,
    pub is_stopped: bool,
}

impl Installed {
    pub(super) async fn find(cluster: &Cluster) -> Result<Self, Failure> {
        let mut installed = Self {
            instances: Vec::new(),
            classes: Vec::new(),
            sees_classes: true,
            unseen: Vec::new(),
        };
        let class = |class| installed.classes.push(class);
        if let Err(error) = cluster
            .list(ApiType::IngressClass, "", ListParams::default(), class)
            .await
        {
            installed.sees_classes = false;
            installed
                .unseen
                .push(format!("IngressClasses: {}", error.forbidden_or_fatal()?));
        }
        let mut deployments = Vec::<Untyped>::new();
        let ours = ListParams::default().labels(SELECTOR);
        let mut why_none = "you may not list Deployments".to_owned();
        // Narrow rights may still cover the namespace at hand, or the one that the docs install into.
        for namespace in ["", cluster.default_namespace(), "kvtls"] {
            match cluster
                .list(ApiType::Deployment, namespace, ours.clone(), |found| {
                    deployments.push(found)
                })
                .await
            {
                Ok(()) if namespace.is_empty() || !deployments.is_empty() => {
                    why_none = format!("no Deployment is labelled {SELECTOR}");
                    break;
                }
                Ok(()) => {}
                Err(error) => _ = error.forbidden_or_fatal()?,
            }
        }
        for deployment in &deployments {
            match installed.read(cluster, deployment).await {
                Ok(instance) => installed.instances.push(instance),
                Err(cause) => {
                    why_none = format!(
                        "the flags of Deployment {} cannot be read ({cause})",
                        deployment.metadata.key()
                    )
                }
            }
        }
        if installed.instances.is_empty() {
            let origin = format!("not seen, since {why_none}");
            let planner =
                planner_for(&["--custom-resources".to_owned()]).map_err(Failure::other)?;
            installed.instances.push(Instance {
                planner,
                policy: None,
                trust: Trust::default(),
                origin,
                is_assumed: true,
                is_stopped: false,
            });
        }
        Ok(installed)
    }

    /// The instance that looks after the object, else the first. The plan is `None` if that one does not watch it.
    pub(super) fn plan(
        &self,
        stored: &Untyped,
        object: &Object,
        parent: Option<&Object>,
        has_cert_manager: bool,
    ) -> (&Instance, Option<Plan>) {
        let plans = self
            .instances
            .iter()
            .filter(|instance| instance.planner.settings.watches(&stored.metadata))
            .map(|instance| {
                let inputs = PlanInputs {
                    ingress_classes: &self.classes,
                    parent,
                    policy: instance.policy.as_ref(),
                    has_cert_manager,
                };
                let planner = &instance.planner;
                let plan = planner.plan(object, &inputs);
                let inferred = self
                    .is_guess(instance, object, &plan)
                    .then(|| inferred::plan(object, &planner.settings, &inputs));
                (instance, inferred.flatten().unwrap_or(plan))
            });
        plans
            .min_by_key(|(_, plan)| !plan.class.is_ours)
            .map_or((&self.instances[0], None), |(instance, plan)| {
                (instance, Some(plan))
            })
    }

    /// Whether something that cannot be seen might give the object another class, or another answer about it.
    pub(super) fn is_guess(&self, instance: &Instance, object: &Object, plan: &Plan) -> bool {
        let needs_classes = object.id.kind == Kind::Ingress && !plan.class.is_ours;
        instance.is_assumed || (needs_classes && !self.sees_classes)
    }

    async fn read(&mut self, cluster: &Cluster, deployment: &Untyped) -> Result<Instance, String> {
        let pod = &deployment.spec["template"]["spec"];
        let container = items(&pod["containers"])
            .find(|container| container["name"] == "kvtls")
            .ok_or("no container is named kvtls")?;
        let planner = planner_for(&flags_of(container))?;
        let is_indirect =
            |variable: &Value| flag_for(variable).is_some() && !variable["valueFrom"].is_null();
        if items(&container["envFrom"]).next().is_some()
            || items(&container["env"]).any(is_indirect)
        {
            self.unseen.push(format!(
                "any setting that Deployment {} takes from a ConfigMap or Secret",
                deployment.metadata.key()
            ));
        }
        let policy = self
            .mounted(
                cluster,
                deployment,
                planner.settings.access_policy.as_deref(),
            )
            .await;
        let trust = self
            .mounted(cluster, deployment, planner.settings.ca_bundle.as_deref())
            .await
            .unwrap_or_default();
        let is_stopped = deployment.status["readyReplicas"]
            .as_u64()
            .unwrap_or_default()
            == 0;
        Ok(Instance {
            planner,
            policy,
            trust,
            origin: format!("from Deployment {}", deployment.metadata.key()),
            is_assumed: false,
            is_stopped,
        })
    }

    /// A file that a flag names, from the ConfigMap that is mounted there.
    async fn mounted<T: FromFile>(
        &mut self,
        cluster: &Cluster,
        deployment: &Untyped,
        path: Option<&Path>,
    ) -> Option<T> {
        let path = path?;
        let mut value = None;
        if let Some((name, file)) = config_map_at(&deployment.spec["template"]["spec"], path) {
            let map = cluster
                .get::<Untyped>(ApiType::ConfigMap, &deployment.metadata.key().sibling(name))
                .await
                .ok()
                .flatten();
            value = map.and_then(|map| T::from_text(map.data[file].as_str()?).ok());
        }
        if value.is_none() {
            self.unseen.push(format!(
                "the {} of Deployment {}",
                T::NAME,
                deployment.metadata.key()
            ));
        }
        value
    }
}

/// The ConfigMap and key behind a path in the pod.
fn config_map_at<'a>(pod: &'a Value, path: &'a Path) -> Option<(&'a str, &'a str)> {
    let mut mounts =
        items(&pod["containers"]).flat_map(|container| items(&container["volumeMounts"]));
    let mount = mounts.find(|mount| mount["mountPath"].as_str().map(Path::new) == path.parent())?;
    let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"])?;
    Some((
        volume["configMap"]["name"].as_str()?,
        path.file_name()?.to_str()?,
    ))
}

fn planner_for(flags: &[String]) -> Result<Planner, String> {
    let settings = Settings::from_flags(flags).map_err(|error| {
        error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned()
    })?;
    Planner::new(settings).map_err(|error| error.to_string())
}

/// The arguments after `run`, and each setting's variable that no argument overrides.
fn flags_of(container: &Value) -> Vec<String> {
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

fn flag_for(variable: &Value) -> Option<String> {
    Some(format!(
        "--{}",
        variable["name"]
            .as_str()?
            .strip_prefix("KVTLS_")?
            .to_ascii_lowercase()
            .replace('_', "-")
    ))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
