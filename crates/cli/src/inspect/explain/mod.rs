//! `kvtls explain`: gathers what can be seen, and then says what it means.

mod custom;
mod json;
mod next_step;
mod report;
mod sharing;
mod unmanaged;

use std::{collections::BTreeMap, process::ExitCode, sync::Arc, time::Instant};

use clap::Args;
use k8s_openapi::{api::core::v1::Event, jiff::Timestamp};
use kube::api::ListParams;
use kvtls_core::{
    annotations,
    api::{ApiType, Guarded, Kind},
    decide::{
        self, IssuerSlot, Now, ObjectState, Observed, ObservedSecret, ObservedSlot,
        RivalCertificates, VaultSlot, write::Output,
    },
    key::Key,
    kinds::{BundleTarget, CertManagerCertificate, Object, Secret, UnopenedSecret},
    plan::{Plan, Proxy, Scope},
    problem::Problem,
    source::Source,
    status::{Report, Serving},
    stored::{Health, Versions},
};
use kvtls_io::cluster::FORBIDDEN;
use kvtls_x509::{CertInfo, Host};
use serde::de::DeserializeOwned;

use super::survey::{
    Survey,
    shadows::{self, Shadow},
};
use crate::{
    Connection, Exit, Failure,
    installation::installed::{Instance, Planned},
    inventory::{Hosts, Inventory, Reach, View},
    output::{self, TextFormat},
    target,
};

/// Show each step of the decision for one object, and what to do next
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kvtls explain ingress/web -n shop\n  kvtls explain gateway/edge"
)]
pub(crate) struct Explain {
    /// An object, such as ingress/web
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required = true)]
    object: Vec<String>,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextFormat,
}

struct Findings<'a> {
    object: &'a Object,
    misspelt: &'a [String],
    instance: &'a Instance,
    /// `None` when the operator does not watch the object.
    plan: Option<Plan>,
    /// The plan rests on settings or IngressClasses that could not be seen.
    is_guess: bool,
    /// What the Deployment's settings say of the object, where the operator has recorded otherwise.
    disagreement: Option<String>,
    /// One for each slot.
    secrets: Vec<SecretFinding>,
    /// What it serves, if it is not managed.
    foreign: Survey,
    /// The classes that exist, if its own does not.
    other_classes: Vec<String>,
    /// With other objects, over its hosts, if that can be told.
    conflicts: Option<Vec<Problem>>,
    shadows: Vec<Shadow>,
    /// Why no operator is at work.
    absence: Option<String>,
    /// What holds its `ca.crt`, if it asks for one and that can be seen.
    bundle_target: Option<Option<BundleTarget>>,
    recorded: Option<&'a Report>,
    /// Newest first.
    events: Vec<PastEvent>,
    unseen: Vec<String>,
    now: Timestamp,
}

#[derive(Default)]
struct SecretFinding {
    is_seen: bool,
    exists: bool,
    versions: Arc<Versions>,
    info: Option<Arc<CertInfo>>,
    issuance: Option<Health>,
    problems: Vec<Problem>,
}

impl SecretFinding {
    /// What rules Healthy out. It continues "Secret X …".
    fn fault(&self, hosts: &[Host]) -> Option<&'static str> {
        match &self.info {
            _ if !self.is_seen => None,
            _ if !self.exists => Some("does not exist"),
            None => Some("holds no usable certificate and key"),
            // cert-manager's verdict is its own.
            Some(_) if self.issuance.is_some() => None,
            Some(info) => (!info.defects.is_empty() || !info.uncovered(hosts).is_empty())
                .then_some("fails the checks"),
        }
    }
}

/// One of our Events.
struct PastEvent {
    is_warning: bool,
    reason: String,
    note: String,
    at: Timestamp,
}

/// Reads from the cluster, and notes each part that RBAC hides.
struct Reader<'a> {
    view: &'a View,
    unseen: Vec<String>,
}

impl Explain {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let named = target::parse(&self.object)?;
        let view = View::open(connection).await?;
        let cluster = &view.cluster;
        let mut listed = target::fetch(cluster, &view.id(&named)).await?;
        let object = &*listed.object.clone();
        let installed = view.installed().await?;
        let now = Timestamp::now();
        let mut reader = Reader {
            view: &view,
            unseen: installed.unseen.clone(),
        };
        if Report::is_unreadable_on(object) {
            reader.unseen.push(format!(
                "{}: it cannot be read, and a running operator writes it again",
                annotations::STATUS
            ));
        }

        let parent = reader.parent(object).await?;
        let has_cert_manager = cluster.serves(ApiType::Certificate).await;
        let planned = installed.plan(&listed, parent.as_deref(), has_cert_manager);
        let Planned { instance, plan, .. } = planned;
        let mut secrets = Vec::new();
        let (mut conflicts, mut shadows) = (None, Vec::new());
        if let Some(plan) = &plan {
            secrets = reader.secrets(object, plan, instance, now).await?;
            let inventory = reader.neighbours(object, plan).await?;
            shadows = shadows::find(&inventory, |id| *id == object.id, None, &view).await?;
            // With assumed settings the others' plans may be wrong.
            conflicts = (!instance.is_assumed).then(|| {
                Hosts::of(&inventory, installed, has_cert_manager).conflicts(object, plan)
            });
            for (slot, found) in plan.slots.iter().zip(&secrets) {
                if let Some(fault) = found
                    .fault(&slot.hosts)
                    .filter(|_| object.refers_to(&slot.secret))
                {
                    listed.overrule(&slot.secret, fault);
                }
            }
        }
        let presence = view.presence().await?;
        reader.unseen.extend(presence.unseen());
        let is_unmanaged = listed.report().is_none()
            && plan
                .as_ref()
                .is_none_or(|plan| plan.scope == Scope::Nothing);
        let foreign = Survey::of_objects(is_unmanaged.then_some(object).into_iter(), &view).await?;
        let mut other_classes = Vec::new();
        if let Some(class) = plan.as_ref().and_then(|plan| plan.class.name.as_ref()) {
            let existing = installed.existing_classes(object.id.kind, cluster).await?;
            other_classes = existing
                .filter(|existing| !existing.contains_key(class))
                .map(|existing| existing.into_keys().collect())
                .unwrap_or_default();
        }
        let findings = Findings {
            foreign,
            other_classes,
            object,
            misspelt: &listed.misspelt,
            instance,
            plan,
            is_guess: planned.is_guess,
            disagreement: planned.disagreement,
            secrets,
            conflicts,
            shadows,
            absence: presence.absence(),
            bundle_target: reader.bundle_target(object).await?,
            recorded: listed.report().map(Arc::as_ref),
            events: reader.events(object).await?,
            unseen: reader.unseen,
            now,
        };
        output::print(&match self.output {
            TextFormat::Text => findings.report(),
            TextFormat::Json => output::json(&findings.json()) + "\n",
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Reader<'_> {
    /// `None` when it may not be seen.
    async fn get<T: DeserializeOwned>(
        &mut self,
        api_type: ApiType,
        key: &Key,
    ) -> Result<Option<Option<T>>, Failure> {
        match self.view.cluster.get(api_type, key).await {
            Ok(found) => Ok(Some(found)),
            Err(error) => {
                self.unseen.push(format!(
                    "{} {}: {}",
                    api_type.kind(),
                    key.name(),
                    error.forbidden_or_fatal()?
                ));
                Ok(None)
            }
        }
    }

    async fn secret(&mut self, key: &Key) -> Result<Option<Option<Arc<Secret>>>, Failure> {
        let seen = self.get::<UnopenedSecret>(ApiType::Secret, key).await?;
        Ok(seen.map(|found| found.map(|secret| secret.open().into())))
    }

    async fn parent(&mut self, object: &Object) -> Result<Option<Arc<Object>>, Failure> {
        let Some(parent) = object.parent() else {
            return Ok(None);
        };
        let seen = self
            .get::<Guarded<Object>>(ApiType::Managed(Kind::Gateway), &parent.key)
            .await?;
        Ok(seen.flatten().and_then(|parent| parent.value))
    }

    /// The objects that could have a say in what its hosts are served.
    async fn neighbours(&mut self, object: &Object, plan: &Plan) -> Result<Inventory, Failure> {
        if plan.slots.is_empty() || Proxy::of(object, plan).is_none() {
            return Ok(Inventory::default());
        }
        let inventory = self.view.inventory(Reach::AsWideAsAllowed).await?;
        if inventory
            .gaps
            .hides_other_namespaces(ApiType::Managed(Kind::Ingress))
        {
            self.unseen.push(format!(
                "objects in other namespaces with the same hosts: {FORBIDDEN}"
            ));
        }
        Ok(inventory)
    }

    /// Observes what can be seen without the vault, and has it judged by the operator's own decisions.
    async fn secrets(
        &mut self,
        object: &Object,
        plan: &Plan,
        instance: &Instance,
        now: Timestamp,
    ) -> Result<Vec<SecretFinding>, Failure> {
        let clock = Now {
            wall: now,
            monotonic: Instant::now(),
        };
        let mut observed = Observed::new(&instance.planner.settings, ObjectState::default(), clock);
        observed.rival_certificates = self.rival_certificates(object).await?;
        let mut findings = Vec::new();
        for slot in &plan.slots {
            let key = object.id.key.sibling(&slot.secret);
            let seen = self.secret(&key).await?;
            let stored = seen.clone().flatten();
            let info = stored
                .as_ref()
                .and_then(|it| it.check(object.usage(), &instance.trust, now));
            findings.push(SecretFinding {
                is_seen: seen.is_some(),
                exists: stored.is_some(),
                versions: stored
                    .as_ref()
                    .map(|stored| stored.versions.clone())
                    .unwrap_or_default(),
                info: info.clone(),
                ..SecretFinding::default()
            });
            observed.slots.push(match slot.source {
                Source::Vault(_) => {
                    let sharing = sharing::of(object, slot, stored.as_deref(), self.view).await?;
                    let secret = stored.map(|stored| ObservedSecret { stored, info });
                    let slot = VaultSlot {
                        secret,
                        sharing,
                        ..VaultSlot::default()
                    };
                    ObservedSlot::Vault(slot.into())
                }
                Source::Issuer(_) => {
                    let certificate = self.get(ApiType::Certificate, &key).await?.flatten();
                    ObservedSlot::Issuer(IssuerSlot {
                        certificate,
                        secret: stored,
                        info,
                    })
                }
            });
        }
        let unsent: Vec<_> = decide::outputs(object, plan, &observed)
            .into_iter()
            .map(Output::unsent)
            .collect();
        for (finding, status) in findings
            .iter_mut()
            .zip(decide::statuses(object, plan, &observed, &unsent))
        {
            if let Serving::Issued { health, .. } = status.serving {
                finding.issuance = Some(health);
            }
            finding.problems = status.problems;
        }
        Ok(findings)
    }

    async fn rival_certificates(&self, object: &Object) -> Result<RivalCertificates, Failure> {
        let mut rivals = BTreeMap::new();
        let note = |stored: Guarded<CertManagerCertificate>| {
            let theirs = stored
                .value
                .as_ref()
                .filter(|certificate| certificate.ownership.owner.as_ref() != Some(&object.id));
            rivals.extend(theirs.map(|theirs| {
                (
                    theirs.secret_name().to_owned(),
                    stored.key().name().to_owned(),
                )
            }));
        };
        let namespace = object.id.key.namespace();
        if self.view.cluster.serves(ApiType::Certificate).await
            && let Err(error) = self
                .view
                .cluster
                .list(ApiType::Certificate, namespace, ListParams::default(), note)
                .await
        {
            error.forbidden_or_fatal()?;
            return Ok(RivalCertificates::Hidden);
        }
        Ok(RivalCertificates::Listed(rivals))
    }

    async fn events(&mut self, object: &Object) -> Result<Vec<PastEvent>, Failure> {
        let ours = ListParams::default().fields(&format!(
            "involvedObject.uid={},reportingComponent=kvtls",
            object.uid
        ));
        let mut events = Vec::new();
        let note = |event: Event| {
            let is_warning = event.type_.as_deref() == Some("Warning");
            let at = event.event_time.map(|time| time.0);
            let reason = event.reason.unwrap_or_default();
            let note = event.message.unwrap_or_default();
            events.extend(at.map(|at| PastEvent {
                is_warning,
                reason,
                note,
                at,
            }));
        };
        if let Err(error) = self
            .view
            .cluster
            .list(ApiType::CoreEvent, object.id.key.namespace(), ours, note)
            .await
        {
            self.unseen
                .push(format!("Events: {}", error.forbidden_or_fatal()?));
        }
        events.sort_by_key(|event| std::cmp::Reverse(event.at));
        Ok(events)
    }
}
