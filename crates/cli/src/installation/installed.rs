//! The operator's settings as its Deployment has them, for `explain`, and for objects on which it has recorded nothing.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use kube::api::ListParams;
use kvtls_core::{
    api::{ApiType, Kind, Untyped},
    kinds::{IngressClass, Object},
    plan::{AccessPolicy, Plan, PlanInputs, Planner, Scope},
    settings::Settings,
    status::Report,
    stored::Verdict,
};
use kvtls_io::{cluster::Cluster, settings_file::FromFile};
use kvtls_x509::Trust;

use super::{
    deployments::{Deployed, Deployments},
    inferred,
};
use crate::{Failure, inventory::Listed};

/// What can be seen of how the cluster is set up.
pub(crate) struct Installed {
    /// Never empty: with none in sight, there is one with the default settings.
    pub instances: Vec<Instance>,
    pub classes: Vec<Arc<IngressClass>>,
    pub sees_classes: bool,
    pub sees_deployments: bool,
    /// Each part that could not be seen, and why.
    pub unseen: Vec<String>,
}

pub(crate) struct Instance {
    pub planner: Planner,
    pub deployment: Option<Deployed>,
    pub policy: Option<AccessPolicy>,
    /// What is wrong with each file that a flag names.
    pub broken_files: Vec<String>,
    pub trust: Trust,
    /// Where the settings came from.
    pub origin: String,
    pub is_assumed: bool,
}

pub(crate) struct Planned<'a> {
    pub instance: &'a Instance,
    /// `None` when that instance does not watch the object.
    pub plan: Option<Plan>,
    /// The plan rests on settings or IngressClasses that could not be seen.
    pub is_guess: bool,
    /// What the instance's settings say of the object, if the operator has recorded otherwise. The plan is then the one
    /// that fits the record.
    pub disagreement: Option<String>,
}

impl Installed {
    pub(crate) async fn find(
        cluster: &Cluster,
        operator_namespaces: &[String],
    ) -> Result<Self, Failure> {
        let mut installed = Self {
            instances: Vec::new(),
            classes: Vec::new(),
            sees_classes: true,
            sees_deployments: true,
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
        let Deployments {
            found: deployments,
            mut why_none,
            are_hidden,
        } = Deployments::find(cluster, operator_namespaces).await?;
        installed.sees_deployments = !are_hidden || !deployments.is_empty();
        for deployment in &deployments {
            match installed.read(cluster, deployment).await {
                Ok(instance) => installed.instances.push(instance),
                Err(cause) => {
                    why_none = format!(
                        "the flags of Deployment {} cannot be read ({cause})",
                        deployment.key
                    )
                }
            }
        }
        if installed.instances.is_empty() {
            let origin = format!("not seen, since {why_none}");
            let settings = Settings::from_flags(&["--custom-resources"]).map_err(Failure::other)?;
            let planner = Planner::new(settings).map_err(Failure::other)?;
            installed.instances.push(Instance {
                planner,
                deployment: None,
                policy: None,
                broken_files: Vec::new(),
                trust: Trust::default(),
                origin,
                is_assumed: true,
            });
        }
        Ok(installed)
    }

    /// The roots that the first instance trusts.
    pub(crate) fn trust(&self) -> &Trust {
        &self.instances[0].trust
    }

    /// By the instance that looks after the object, else the first.
    pub(crate) fn plan(
        &self,
        listed: &Listed,
        parent: Option<&Object>,
        has_cert_manager: bool,
    ) -> Planned<'_> {
        let plans = self.instances.iter().map(|instance| {
            let inputs = PlanInputs {
                ingress_classes: &self.classes,
                parent,
                policy: instance.policy.as_ref(),
                has_cert_manager,
            };
            self.plan_by(instance, listed, inputs)
        });
        let rank = |planned: &Planned| match &planned.plan {
            Some(plan) => (false, !plan.class.is_ours, planned.disagreement.is_some()),
            None => (true, true, true),
        };
        plans.min_by_key(rank).expect("there is always an instance")
    }

    fn plan_by<'a>(
        &self,
        instance: &'a Instance,
        listed: &Listed,
        inputs: PlanInputs,
    ) -> Planned<'a> {
        let (object, planner) = (&*listed.object, &instance.planner);
        let is_watched = planner
            .settings
            .watches(object.id.key.namespace(), &listed.labels);
        let plan = is_watched.then(|| planner.plan(object, &inputs));
        let needs_classes = object.id.kind == Kind::Ingress
            && plan.as_ref().is_some_and(|plan| !plan.class.is_ours);
        if instance.is_assumed || needs_classes && !self.sees_classes {
            let plan = inferred::plan(object, &planner.settings, &inputs).or(plan);
            let is_guess =
                instance.is_assumed || plan.as_ref().is_some_and(|plan| !plan.class.is_ours);
            return Planned {
                instance,
                plan,
                is_guess,
                disagreement: None,
            };
        }
        // The operator's verdict outranks settings that it may not be running with, as during a rollout.
        if let Some(disagreement) = listed
            .report()
            .and_then(|report| disagreement(report, plan.as_ref()))
            && let Some(inferred) = inferred::plan(
                object,
                &planner.settings,
                &PlanInputs {
                    policy: None,
                    ..inputs
                },
            )
            && inferred.scope == Scope::Managed
            && inferred.problems.is_empty()
        {
            return Planned {
                instance,
                plan: Some(inferred),
                is_guess: false,
                disagreement: Some(disagreement),
            };
        }
        Planned {
            instance,
            plan,
            is_guess: false,
            disagreement: None,
        }
    }

    async fn read(&mut self, cluster: &Cluster, deployment: &Deployed) -> Result<Instance, String> {
        deployment
            .container
            .as_ref()
            .ok_or("no container is named kvtls")?;
        let planner = Planner::new(deployment.settings()?).map_err(|error| error.to_string())?;
        if deployment.has_hidden_settings() {
            self.unseen.push(format!(
                "any setting that Deployment {} takes from a ConfigMap or Secret",
                deployment.key
            ));
        }
        let settings = &planner.settings;
        let policy = self
            .mounted(cluster, deployment, settings.access_policy.as_deref())
            .await;
        let trust = self
            .mounted::<Trust>(cluster, deployment, settings.ca_bundle.as_deref())
            .await;
        let broken_files = [policy.as_ref().err(), trust.as_ref().err()]
            .into_iter()
            .flatten()
            .cloned()
            .collect();
        Ok(Instance {
            planner,
            deployment: Some(deployment.clone()),
            policy: policy.unwrap_or_default(),
            broken_files,
            trust: trust.unwrap_or_default().unwrap_or_default(),
            origin: format!("from Deployment {}", deployment.key),
            is_assumed: false,
        })
    }

    /// A file that a flag names, from the ConfigMap that is mounted there. It is an error only if that can be seen.
    async fn mounted<T: FromFile>(
        &mut self,
        cluster: &Cluster,
        deployment: &Deployed,
        path: Option<&Path>,
    ) -> Result<Option<T>, String> {
        let Some(path) = path else {
            return Ok(None);
        };
        let mut value = Ok(None);
        if let Some((name, file)) = deployment.config_map_at(path)
            && let Ok(map) = cluster
                .get::<Untyped>(ApiType::ConfigMap, &deployment.key.sibling(name))
                .await
        {
            let bytes = map
                .and_then(|map| map.file(file))
                .ok_or(format!("it has no {file}, or does not exist"));
            value = bytes
                .and_then(|bytes| T::from_bytes(&bytes))
                .map(Some)
                .map_err(|cause| {
                    format!(
                        "the {} in ConfigMap {name} cannot be read: {cause}",
                        T::NAME
                    )
                });
        }
        if !matches!(value, Ok(Some(_))) {
            self.unseen
                .push(format!("the {} of Deployment {}", T::NAME, deployment.key));
        }
        value
    }

    /// The classes that objects of this kind can have, each with its controller, unless RBAC hides them.
    pub(crate) async fn existing_classes(
        &self,
        kind: Kind,
        cluster: &Cluster,
    ) -> Result<Option<BTreeMap<String, String>>, Failure> {
        if kind == Kind::Ingress {
            let classes = self
                .classes
                .iter()
                .map(|it| (it.name.clone(), it.controller.clone()));
            return Ok(self.sees_classes.then(|| classes.collect()));
        }
        let mut classes = BTreeMap::new();
        let note = |class: Untyped| {
            let controller = class.spec["controllerName"].as_str().unwrap_or_default();
            classes.insert(class.metadata.name, controller.to_owned());
        };
        match cluster
            .list(ApiType::GatewayClass, "", ListParams::default(), note)
            .await
        {
            Ok(()) => Ok(Some(classes)),
            Err(error) => Ok(error.forbidden_or_fatal().map(|_| None)?),
        }
    }
}

fn disagreement(report: &Report, plan: Option<&Plan>) -> Option<String> {
    match plan {
        None => Some("it is outside --watch-namespaces or --label-selector".to_owned()),
        Some(plan) if !plan.class.is_ours => Some(format!("its class {}", plan.class)),
        Some(plan) if plan.scope == Scope::Nothing => Some("it has not opted in".to_owned()),
        Some(_) if report.health.verdict == Verdict::Degraded => None,
        Some(plan) => plan.problems.first().map(ToString::to_string),
    }
}
