//! The cluster that a set of manifests describes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kvtls_core::{
    annotations,
    api::{Kind, ObjectId},
    decide::{self, observed::sharing::Claim},
    key::Key,
    kinds::{self, ClassRef, IngressClass, Object, Patch},
    plan::{self, AccessPolicy, HostIndex, Plan, PlanInputs, Planner, Slot},
    problem::Problem,
    settings::Settings,
    source::Source,
    stored::{Versions, crd},
};
use kvtls_io::settings_file::SettingsFile;

use crate::{
    Connection, Failure,
    offline::input::{self, Document},
    output,
};

/// For each document, its object if the operator would watch that.
type Watched = Vec<Option<Arc<Object>>>;

pub(crate) struct World {
    /// For objects that name none.
    pub namespace: String,
    planner: Planner,
    policy: Option<Arc<AccessPolicy>>,
    classes: Vec<Arc<IngressClass>>,
    objects: HashMap<ObjectId, Arc<Object>>,
    /// The first object to name each Secret outright.
    named: HashMap<Key, ObjectId>,
    /// Those too that a resource is for, or that an object names in vain.
    targets: HashSet<Key>,
    hosts: HostIndex,
    /// The vault Secrets that would be made.
    versions: HashMap<Key, Arc<Versions>>,
    pub has_remarked: bool,
}

impl World {
    /// All are read before any is printed, since a class may come last, and so may a mistake.
    pub(crate) fn read(
        settings: Settings,
        documents: &[Document],
        connection: &Connection,
    ) -> Result<(Self, Watched), Failure> {
        let planner = Planner::new(settings).map_err(Failure::input)?;
        let policy = SettingsFile::open(planner.settings.access_policy.as_deref())
            .map_err(Failure::input)?;
        let mut world = Self {
            planner,
            policy: policy.current(),
            namespace: connection.namespace.clone().unwrap_or("default".to_owned()),
            classes: Vec::new(),
            objects: HashMap::new(),
            named: HashMap::new(),
            targets: HashSet::new(),
            hosts: HostIndex::default(),
            versions: HashMap::new(),
            has_remarked: false,
        };
        let objects = documents
            .iter()
            .map(|document| world.learn(document))
            .collect::<Result<_, _>>()?;
        world.index_hosts();
        Ok((world, objects))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.planner.settings
    }

    /// Whether some object names this Secret outright, so that it is no Ingress's by its name alone.
    pub(crate) fn is_named(&self, secret: &Key) -> bool {
        self.targets.contains(secret)
    }

    pub(crate) fn remark(&mut self, line: &str) {
        self.has_remarked = true;
        output::remark(line);
    }

    /// Returns the object, if the document is one that the operator would watch.
    fn learn(&mut self, document: &Document) -> Result<Option<Arc<Object>>, Failure> {
        let value = document.value();
        let r#type = input::type_of(&value);
        if r#type == ("networking.k8s.io", "IngressClass") {
            self.classes.push(Arc::new(IngressClass::new(
                &document.metadata(&value)?,
                value["spec"]["controller"].as_str().unwrap_or_default(),
            )));
        }
        let Some(kind) = Kind::ALL
            .into_iter()
            .find(|kind| (kind.group(), kind.name()) == r#type)
        else {
            let has_opted_in = |it: &serde_json::Value| {
                !it["metadata"]["annotations"][annotations::MANAGED].is_null()
            };
            let mut items = value["items"].as_array().into_iter().flatten();
            if has_opted_in(&value) || items.any(has_opted_in) {
                let advice = "only an Ingress, Gateway or ListenerSet is managed, so check its apiVersion and kind";
                self.remark(&format!("{}: left as it is: {advice}", document.location()));
            }
            return Ok(None);
        };
        let mut metadata = document.metadata(&value)?;
        if metadata.namespace.is_empty() {
            self.namespace.clone_into(&mut metadata.namespace);
        }
        if metadata.name.is_empty() {
            return Err(document.error(format!("this {} has no metadata.name", kind.name())));
        }
        let object = Object::read(kind, &metadata, &value["spec"])
            .map_err(|error| document.error(format!("in spec, {error}")))?;
        let mut unknown = Vec::from_iter(
            kinds::misspelt_keys(&metadata, &value["spec"])
                .into_iter()
                .map(str::to_owned),
        );
        if kind.is_custom() {
            unknown.extend(crd::unknown_fields(kind.name(), &value["spec"]));
        }
        for key in unknown {
            self.remark(&format!(
                "{}: {}: kvtls does not know {key}, so check its spelling",
                document.location(),
                object.id
            ));
        }
        if !self
            .planner
            .settings
            .watches(&metadata.namespace, &metadata.labels)
        {
            return Ok(None);
        }
        let target = match object.custom() {
            Some(custom) => Some(custom.target.as_str()),
            None => object.annotations.get(annotations::SECRET_NAME),
        };
        self.targets
            .extend(target.map(|name| object.id.key.sibling(name)));
        let object = Arc::new(object);
        self.objects.insert(object.id.clone(), object.clone());
        Ok(Some(object))
    }

    fn index_hosts(&mut self) {
        let planned: Vec<_> = self
            .objects
            .values()
            .map(|object| (object, self.plan(object)))
            .collect();
        for (object, plan) in &planned {
            for slot in &plan.slots {
                if let Source::Vault(uri) = &slot.source {
                    let mut versions = Versions::default();
                    versions.set_source(uri);
                    self.versions
                        .insert(object.id.key.sibling(&slot.secret), versions.into());
                }
            }
        }
        for (object, plan) in &planned {
            self.hosts
                .update(object, plan, &|key| self.versions.get(key).cloned());
        }
    }

    pub(crate) fn plan(&self, object: &Object) -> Plan {
        let parent = object
            .parent()
            .and_then(|parent| self.objects.get(&parent))
            .map(Arc::as_ref);
        let inputs = PlanInputs {
            ingress_classes: &self.classes,
            parent,
            policy: self.policy.as_deref(),
            has_cert_manager: true,
        };
        self.planner.plan(object, &inputs)
    }

    /// The patch that the operator would make, and its Warnings.
    pub(crate) fn decide(&mut self, document: &Document, object: &Object) -> (Patch, Vec<Problem>) {
        let plan = self.plan(object);
        if !plan.class.is_ours && object.id.kind.is_custom() {
            self.remark(&format!(
                "{}: {}: not checked, since --custom-resources is off",
                document.location(),
                object.id
            ));
        } else if !plan.class.is_ours
            && object.has_opted_in()
            && object.class != ClassRef::AcmeSolver
        {
            self.remark(&format!(
                "{}: {}: left as it is, since its class {}",
                document.location(),
                object.id,
                plan.class
            ));
        }
        let rival_for = |slot: &Slot| {
            let wanting = |id: &ObjectId| {
                self.objects
                    .get(id)
                    .filter(|rival| self.plan(rival).wants(&slot.secret))
                    .cloned()
            };
            let shares_with = |id: &ObjectId| {
                let claim = self
                    .objects
                    .get(id)
                    .and_then(|first| Claim::of(first, &self.plan(first), &slot.secret));
                claim.is_some_and(|claim| claim.agrees_with(&Claim::in_slot(object, slot)))
            };
            let first = self.named.get(&object.id.key.sibling(&slot.secret));
            plan::holder_of(&slot.secret, object, wanting).or(first
                .filter(|first| **first != object.id && !shares_with(first))
                .cloned())
        };
        let rivals: Vec<_> = plan.slots.iter().map(rival_for).collect();
        for slot in plan.slots.iter().filter(|slot| slot.is_named) {
            let secret = object.id.key.sibling(&slot.secret);
            self.named
                .entry(secret)
                .or_insert_with(|| object.id.clone());
        }
        let (patch, conflicts) =
            decide::spec::cutover::in_the_end(object, &plan, &rivals, &self.planner.settings);
        let over_hosts = self
            .hosts
            .conflicts(object, &plan, &|key| self.versions.get(key).cloned());
        (patch, [plan.problems, conflicts, over_hosts].concat())
    }
}
