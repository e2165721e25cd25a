//! For the tables of tests: one object, its Secrets and a vault, all as plain values, and a clock that is moved by hand.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kvtls_x509::{CaVersion, Certificate, Trust, Usage, Version};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use testbed::{
    forge::Draft,
    manifests::{self, Edit},
    pki::Leaf,
};

use super::{write::*, *};
use crate::{
    api::ObjectId,
    kinds::{BundleTarget, CertManagerCertificate, Secret, UnopenedSecret},
    plan::{PlanInputs, Planner},
    problem::{VaultFailure, VaultProblem},
    rollout::Rollouts,
    settings::Settings,
    source::{CertificateUri, Source},
    stored::{RolloutRecord, Verdict},
};

pub(super) const HOST: &str = "shop.example.com";
pub(super) const SECRET: &str = "keyvault-web";
pub(super) const WEB: &str = "https://shop.vault.azure.net/certificates/web";

pub(super) fn unmanaged() -> Value {
    manifests::ingress("web", &[HOST])
        .with(&["metadata", "namespace"], "shop")
        .with(&["metadata", "uid"], "the-uid")
}

pub(super) fn web() -> Value {
    unmanaged()
        .annotated(manifests::MANAGED, "true")
        .annotated(manifests::URI, WEB)
}

pub(super) fn good() -> Leaf {
    Leaf::new(&[HOST])
}

pub(super) fn self_signed() -> Leaf {
    Draft::leaf(&[HOST]).self_signed().with(&[])
}

pub(super) fn from_another_root() -> Leaf {
    testbed::forge::from_another_root(&[HOST])
}

pub(super) struct Scene {
    pub object: Value,
    pub secrets: BTreeMap<String, Value>,
    pub certificates: BTreeMap<String, Value>,
    pub problem: Option<Problem>,
    /// By name, the answer for each source of CAs.
    cas: BTreeMap<String, Result<Arc<CaVersion>, Problem>>,
    pub is_refreshing: bool,
    pub is_from_the_start: bool,
    pub vault_backlog: Duration,
    pub probe: ProbeResult,
    pub is_orphaned: bool,
    pub borrowers: Vec<ObjectId>,
    pub now: Now,
    pub may_list: bool,
    rollouts: Rollouts,
    latest: Option<Arc<Version>>,
    /// Oldest first, each with whether it is enabled.
    versions: Vec<(Arc<Version>, bool)>,
    /// What the last reconcile asked for.
    reads: Reads,
    copy: Option<Candidate>,
    erased: Option<ErasedTls>,
    planner: Planner,
    state: ObjectState,
}

pub(super) struct Reconciled {
    pub applied: Vec<Applied>,
    pub decision: Decision,
}

#[derive(Default)]
pub(super) struct Settled {
    /// Those of each reconcile that made any.
    pub writes: Vec<String>,
    pub events: Vec<String>,
}

fn unavailable(failure: VaultFailure) -> Problem {
    Problem::Unavailable(VaultProblem::early(
        &CertificateUri::parse(WEB, "vault.azure.net").unwrap(),
        failure,
    ))
}

fn read<T: DeserializeOwned>(value: &Value) -> Arc<T> {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn read_secret(value: &Value) -> Arc<Secret> {
    read::<UnopenedSecret>(value).open().into()
}

fn planner(flags: &str) -> Planner {
    Planner::new(Settings::from_flags(&flags.split_whitespace().collect::<Vec<_>>()).unwrap())
        .unwrap()
}

impl Scene {
    /// The vault has yet to answer.
    pub(super) fn new(object: Value) -> Self {
        let mut rollouts = Rollouts::default();
        rollouts.note_read(Ok(RolloutRecord::default()));
        Self {
            object,
            secrets: BTreeMap::new(),
            certificates: BTreeMap::new(),
            problem: None,
            cas: BTreeMap::new(),
            is_refreshing: false,
            is_from_the_start: false,
            vault_backlog: Duration::ZERO,
            probe: ProbeResult::Quiet,
            is_orphaned: false,
            borrowers: Vec::new(),
            now: Now {
                wall: Timestamp::try_from(testbed::pki::start()).unwrap(),
                monotonic: testbed::some_instant(),
            },
            may_list: true,
            rollouts,
            latest: None,
            versions: Vec::new(),
            reads: Reads::default(),
            copy: None,
            erased: None,
            planner: planner(""),
            state: ObjectState::default(),
        }
    }

    /// [`web`], once it has been given this certificate.
    pub(super) fn serving(leaf: &Leaf) -> Self {
        let mut scene = Self::new(web()).vault(leaf);
        scene.reconcile();
        scene
    }

    pub(super) fn flags(self, flags: &str) -> Self {
        Self {
            planner: planner(flags),
            ..self
        }
    }

    pub(super) fn vault(mut self, leaf: &Leaf) -> Self {
        let version = Arc::new(Version {
            id: format!("{:032x}", fastrand::u128(..)),
            created: Timestamp::from_second(self.versions.len() as i64).unwrap(),
            certificate: Certificate::read(&leaf.pem()).unwrap(),
        });
        self.versions.push((version.clone(), true));
        Self {
            latest: Some(version),
            problem: None,
            ..self
        }
    }

    pub(super) fn set_cas(&mut self, name: &str, answer: Result<&str, VaultFailure>) {
        let version =
            |value| CaVersion::read(format!("{:032x}", fastrand::u128(..)), value).unwrap();
        self.cas.insert(
            name.to_owned(),
            answer.map(version).map(Arc::new).map_err(unavailable),
        );
    }

    /// A merge patch to the spec of one of our own resources.
    pub(super) fn edit(&mut self, spec: &Value) {
        json_patch::merge(&mut self.object["spec"], spec);
        let generation = &mut self.object["metadata"]["generation"];
        *generation = json!(generation.as_i64().unwrap() + 1);
    }

    /// Versions are counted from 0, in the order of their upload.
    pub(super) fn id(&self, version: usize) -> String {
        self.versions[version].0.id.clone()
    }

    pub(super) fn disable(mut self, version: usize) -> Self {
        self.versions[version].1 = false;
        if version + 1 == self.versions.len() {
            self.failing(VaultFailure::Disabled)
        } else {
            self
        }
    }

    /// Its Secret goes, and the object starts again as if it were another.
    pub(super) fn start_again(&mut self) {
        self.secrets.clear();
        self.object = web();
        self.restart();
    }

    /// Sets `kvtls.dev/<key>` on the Secret.
    pub(super) fn ask(&mut self, key: &str, value: &str) {
        self.secrets.get_mut(SECRET).unwrap()["metadata"]["annotations"]
            [format!("kvtls.dev/{key}")] = json!(value);
    }

    pub(super) fn on_secret(&self, key: &str) -> &str {
        self.secrets[SECRET]["metadata"]["annotations"][format!("kvtls.dev/{key}")]
            .as_str()
            .unwrap_or_default()
    }

    pub(super) fn message(&self) -> &str {
        self.object["metadata"]["annotations"]["kvtls.dev/health-message"]
            .as_str()
            .unwrap()
    }

    /// Reconciles until there is nothing left to write or to read.
    pub(super) fn settle(&mut self) -> Settled {
        let mut settled = Settled::default();
        for _ in 0..20 {
            let reads = self.reads.clone();
            let result = self.reconcile();
            settled.events.extend(
                result
                    .decision
                    .events
                    .iter()
                    .map(|event| event.reason.to_string()),
            );
            match result.writes() {
                writes if !writes.is_empty() => settled.writes.push(writes),
                _ if reads == self.reads => return settled,
                _ => {}
            }
        }
        panic!("it does not settle: {:?}", settled.writes)
    }

    pub(super) fn vault_down(self) -> Self {
        self.failing(VaultFailure::Timeout)
    }

    pub(super) fn failing(self, failure: VaultFailure) -> Self {
        Self {
            latest: None,
            problem: Some(unavailable(failure)),
            ..self
        }
    }

    /// An outage that began after the newest version was read, so the cache still has that.
    pub(super) fn vault_down_since_the_last_read(self) -> Self {
        Self {
            latest: self.latest.clone(),
            ..self.vault_down()
        }
    }

    fn read_by_id(&self, id: &str) -> Result<&Arc<Version>, Problem> {
        match (
            self.versions.iter().find(|(version, _)| version.id == id),
            &self.problem,
        ) {
            (_, Some(problem)) if problem.is_an_outage() => Err(problem.clone()),
            (Some((version, true)), _) => Ok(version),
            (Some(_), _) => Err(unavailable(VaultFailure::Disabled)),
            (None, _) => Err(unavailable(VaultFailure::NotFound)),
        }
    }

    fn listing(&self) -> Vec<ListedVersion> {
        let versions = self.versions.iter().rev();
        let enabled = versions.filter(|(_, is_enabled)| *is_enabled && self.may_list);
        let listed = enabled.map(|(version, _)| ListedVersion {
            id: version.id.clone(),
            created: version.created,
        });
        listed.collect()
    }

    pub(super) fn with_secret(mut self, secret: Value) -> Self {
        let name = secret["metadata"]["name"].as_str().unwrap().to_owned();
        self.secrets
            .insert(name, secret.with(&["metadata", "namespace"], "shop"));
        self
    }

    pub(super) fn patch_secret(mut self, patch: &Value) -> Self {
        json_patch::merge(self.secrets.get_mut(SECRET).unwrap(), patch);
        self
    }

    pub(super) fn put_in_secret(&mut self, leaf: &Leaf) {
        json_patch::merge(
            self.secrets.get_mut(SECRET).unwrap(),
            &manifests::tls_secret(SECRET, leaf),
        );
    }

    /// As the watch would see it.
    pub(super) fn update(&mut self, object: Value) {
        let old: Arc<Object> = read(&std::mem::replace(&mut self.object, object));
        if cutover::tracks_erasures(old.id.kind, &self.planner.settings) {
            self.erased = cutover::erased(&old, &read(&self.object), self.erased.take());
        }
    }

    pub(super) fn restart(&mut self) {
        self.state = ObjectState::default();
        self.copy = None;
        self.reads = Reads::default();
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.now = Now {
            wall: self.now.wall + time,
            monotonic: self.now.monotonic + time,
        };
    }

    pub(super) fn holds(&self, leaf: &Leaf) -> bool {
        self.secrets
            .get(SECRET)
            .is_some_and(|secret| manifests::leaf_in(secret) == leaf.der())
    }

    pub(super) fn tls_secrets(&self) -> Vec<&str> {
        self.object["spec"]["tls"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|entry| entry["secretName"].as_str())
            .collect()
    }

    pub(super) fn verdict(&self) -> Option<Verdict> {
        Verdict::named(self.object["metadata"]["annotations"][manifests::HEALTH].as_str()?)
    }

    pub(super) fn planned(&self) -> (Arc<Object>, Plan) {
        let mut object = read::<Object>(&self.object);
        Arc::make_mut(&mut object).is_from_the_start = self.is_from_the_start;
        let inputs = PlanInputs {
            ingress_classes: &[],
            parent: None,
            policy: None,
            has_cert_manager: true,
        };
        let plan = self.planner.plan(&object, &inputs);
        (object, plan)
    }

    pub(super) fn owned(&self) -> Vec<Owned> {
        let owned = |(name, secret): (&String, _)| Owned {
            api_type: ApiType::Secret,
            name: name.clone(),
            borrowers: self.borrowers.clone(),
            is_shared: false,
            ownership: read_secret(secret).ownership.clone(),
        };
        self.secrets
            .iter()
            .map(owned)
            .filter(|owned| owned.ownership.owner.is_some())
            .collect()
    }

    pub(super) fn reconcile(&mut self) -> Reconciled {
        self.reconcile_with(&WriteOutcome::Written)
    }

    /// Each write to a Secret or Certificate has this outcome, and the object's patch succeeds.
    pub(super) fn reconcile_with(&mut self, outcome: &WriteOutcome) -> Reconciled {
        let ((object, plan), settings) = (self.planned(), self.planner.settings.clone());
        let observed = self.observe(&object, &plan, &settings);
        let applied: Vec<_> = outputs(&object, &plan, &observed)
            .into_iter()
            .map(|output| self.apply(output, outcome))
            .collect();
        let decision = super::for_object(&object, &plan, &observed, &applied);
        self.state = decision
            .patch
            .as_ref()
            .map_or(&decision.state, |patch| &patch.state)
            .clone();
        if let Some(patch) = &decision.patch {
            let mut patched = self.object.clone();
            patch.edit.apply_to(&mut patched).unwrap();
            self.update(patched);
        }
        self.copy = decision
            .follow_ups
            .iter()
            .find_map(|follow_up| follow_up.copy.clone())
            .or(self.copy.take());
        self.reads = Reads::default();
        for follow_up in decision.follow_ups.clone() {
            self.reads.ids.extend(follow_up.reads.ids);
            self.reads.listing |= follow_up.reads.listing;
            self.rollouts.note(follow_up.news.unwrap_or_default());
        }
        Reconciled { applied, decision }
    }

    fn observe<'a>(&self, object: &Object, plan: &Plan, settings: &'a Settings) -> Observed<'a> {
        let mut observed = Observed {
            owned: self.owned(),
            erased: self.erased.clone(),
            is_refreshing: self.is_refreshing,
            vault_backlog: self.vault_backlog,
            probe: self.probe.clone(),
            ..Observed::new(settings, self.state.clone(), self.now)
        };
        let candidate = |uri: &CertificateUri, version: &Arc<Version>| {
            let info = version.certificate.chain.check_for(
                Usage::Server,
                &Trust::default(),
                self.now.wall,
            );
            Candidate {
                uri: uri.clone(),
                version: version.clone(),
                info,
            }
        };
        let in_cluster = |name: &str| {
            let copy = self
                .copy
                .as_ref()
                .map(|copy| candidate(&copy.uri, &copy.version));
            VaultSlot {
                secret: self.secret(name),
                copy,
                ..VaultSlot::default()
            }
        };
        for slot in &plan.slots {
            observed.slots.push(match &slot.source {
                Source::Vault(uri) => {
                    let read = |id: &String| {
                        let version = self.read_by_id(id);
                        (id.clone(), version.map(|version| candidate(uri, version)))
                    };
                    let mut found = VaultSlot {
                        latest: self.latest.as_ref().map(|latest| candidate(uri, latest)),
                        problem: self.problem.clone(),
                        by_id: self.reads.ids.iter().map(read).collect(),
                        listing: Some(self.listing().into()),
                        is_orphaned: self.is_orphaned,
                        ..in_cluster(&slot.secret)
                    };
                    let rollout = |certificate: &str| self.rollouts.get(certificate);
                    secret::recall(&slot.secret, uri, &mut found, &self.state, rollout, |_| {
                        None
                    });
                    ObservedSlot::Vault(found.into())
                }
                Source::Issuer(_) => ObservedSlot::Issuer(IssuerSlot {
                    certificate: self.certificates.get(&slot.secret).map(read),
                    secret: self.secrets.get(&slot.secret).map(read_secret),
                    info: self.secret(&slot.secret).and_then(|secret| secret.info),
                }),
            });
        }
        if self.copy.is_some()
            && !plan.wants(SECRET)
            && secret::is_still_served(object, plan, SECRET)
        {
            observed
                .unplanned
                .push((SECRET.to_owned(), in_cluster(SECRET)));
        }
        if let Some(custom) = object
            .custom()
            .filter(|custom| !custom.ca_uris().is_empty())
        {
            let source = |uri: &CertificateUri| CaSource {
                uri: uri.clone(),
                answer: self.cas.get(uri.name()).cloned(),
            };
            let target = self.secrets.get(&custom.target).map(read_secret);
            observed.bundle = Some(ObservedBundle {
                sources: plan.ca_sources.iter().map(source).collect(),
                target: target.as_deref().map(BundleTarget::from),
            });
        }
        for (name, places) in cutover::secrets_to_compare(object, plan, settings) {
            observed.serving_now.extend(
                self.secret(name)
                    .and_then(|secret| secret.info)
                    .map(|info| (name.to_owned(), OutgoingSecret { info, places })),
            );
        }
        observed
    }

    fn secret(&self, name: &str) -> Option<ObservedSecret> {
        let stored = read_secret(self.secrets.get(name)?);
        let info = stored
            .chain
            .as_ref()
            .map(|chain| chain.check_for(Usage::Server, &Trust::default(), self.now.wall));
        Some(ObservedSecret { stored, info })
    }

    fn apply(&mut self, output: Output, outcome: &WriteOutcome) -> Applied {
        let Step::Write(Write {
            api_type,
            method,
            body,
            ..
        }) = &output.step
        else {
            return output.unsent();
        };
        let mut certificate: Option<Arc<CertManagerCertificate>> = None;
        if *outcome == WriteOutcome::Written {
            let store = if *api_type == ApiType::Secret {
                &mut self.secrets
            } else {
                &mut self.certificates
            };
            if matches!(method, Method::Create | Method::Replace { .. }) {
                store.insert(
                    output.name.clone(),
                    json!({"metadata": {"namespace": "shop", "creationTimestamp": self.now.wall}}),
                );
            }
            json_patch::merge(store.get_mut(&output.name).unwrap(), body);
            certificate = self.certificates.get(&output.name).map(read);
        }
        Applied {
            output,
            outcome: outcome.clone(),
            certificate,
        }
    }
}

impl Reconciled {
    /// As in `create keyvault-web; update the TLS`.
    pub(super) fn writes(&self) -> String {
        let describe = |applied: &Applied| {
            let Step::Write(write) = &applied.output.step else {
                return None;
            };
            let method = match write.method {
                Method::Create => "create",
                Method::Merge => "merge",
                Method::Replace { .. } => "replace",
                Method::AddOwner => "link",
            };
            Some(format!("{method} {}", applied.output.name))
        };
        let patch = self
            .decision
            .patch
            .as_ref()
            .map(|patch| patch.action.to_owned());
        self.applied
            .iter()
            .filter_map(describe)
            .chain(patch)
            .collect::<Vec<_>>()
            .join("; ")
    }

    pub(super) fn warnings(&self) -> String {
        self.reasons(true)
    }

    pub(super) fn normal_events(&self) -> String {
        self.reasons(false)
    }

    fn reasons(&self, of_warnings: bool) -> String {
        let events = self
            .decision
            .events
            .iter()
            .chain(self.decision.patch.iter().flat_map(|patch| &patch.events));
        let reasons = events
            .map(|event| event.reason)
            .filter(|reason| reason.is_warning() == of_warnings);
        reasons
            .map(|reason| reason.to_string())
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub(super) fn pruned(&self) -> String {
        let (Prune::Unused(owned) | Prune::All(owned)) = &self.decision.prune else {
            return String::new();
        };
        owned
            .iter()
            .map(|owned| owned.name.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// A KeyVaultCertificate or KeyVaultCABundle that has the name [`SECRET`].
pub(super) fn custom(kind: &str, spec: Value) -> Scene {
    let metadata = json!({"name": SECRET, "namespace": "shop", "uid": "the-uid", "generation": 1});
    Scene::new(json!({"kind": kind, "metadata": metadata, "spec": spec}))
        .flags("--custom-resources")
}

pub(super) fn ca_uris(names: &[&str]) -> Value {
    names.iter().map(|name| WEB.replace("web", name)).collect()
}
