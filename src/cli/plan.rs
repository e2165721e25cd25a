//! `kvtls plan`

use std::{collections::HashMap, path::PathBuf, process::ExitCode, sync::Arc};

use clap::{Args, ValueEnum};
use kvtls_core::{
    annotations, decide,
    key::Key,
    plan::{self, AccessPolicy, HostIndex, Plan, PlanInputs, Planner, Slot},
    problem::{Problem, Reason},
    resources::{self, ClassRef, IngressClass, Kind, Object, ObjectId, Patch, Versions, crd},
    settings::Settings,
    source::Source,
    text,
};
use serde_json::Value;
use similar::TextDiff;

use super::{
    Connection, Exit, Failure,
    input::{self, Document},
    output, strict,
};
use crate::operator::SettingsFile;

/// Print manifests as the operator would leave their spec, offline
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls plan -f ingress.yaml -o diff
  kustomize build . | kvtls plan -f - --ingress-class nginx > rendered.yaml

Takes the settings of `run`. Warnings go to stderr, and make the exit code 1. HostConflict does so only with --strict.")]
pub(super) struct PlanCommand {
    #[command(flatten)]
    settings: Settings,

    /// A file, a folder, or - for standard input; may be repeated
    #[arg(short, long, value_name = "PATH", required = true)]
    filename: Vec<PathBuf>,

    /// Also exit 1 on remarks, and on what is valid but probably a mistake
    #[arg(long)]
    strict: bool,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Yaml,
    Json,
    Diff,
}

/// What the input says of the cluster.
struct World {
    planner: Planner,
    policy: Option<Arc<AccessPolicy>>,
    classes: Vec<Arc<IngressClass>>,
    objects: HashMap<ObjectId, Arc<Object>>,
    /// The first object to name each Secret outright.
    named: HashMap<Key, ObjectId>,
    hosts: HostIndex,
    /// The vault Secrets that would be made.
    versions: HashMap<Key, Arc<Versions>>,
    has_remarked: bool,
}

impl PlanCommand {
    pub(super) fn execute(self, connection: &Connection) -> Exit {
        let planner = Planner::new(self.settings).map_err(Failure::input)?;
        let policy = SettingsFile::open(planner.settings.access_policy.as_deref())
            .map_err(Failure::input)?
            .current();
        let mut world = World {
            planner,
            policy,
            classes: Vec::new(),
            objects: HashMap::new(),
            named: HashMap::new(),
            hosts: HostIndex::default(),
            versions: HashMap::new(),
            has_remarked: false,
        };
        let documents = input::read(&self.filename)?;
        let namespace = connection.namespace.as_deref().unwrap_or("default");
        // All of it is read before any is printed: a class may come last, and so may a mistake.
        let objects: Vec<_> = documents
            .iter()
            .map(|document| world.learn(document, namespace))
            .collect::<Result<_, _>>()?;

        world.index_hosts();

        let mut exit = ExitCode::SUCCESS;
        if self.strict && objects.iter().all(Option::is_none) {
            world.remark(
                "the input holds no Ingress, Gateway or ListenerSet that kvtls would watch, nor a resource of its own",
            );
        }
        output::print(if self.output == Format::Json {
            "{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": ["
        } else {
            ""
        })?;
        for (index, (document, object)) in documents.iter().zip(objects).enumerate() {
            let mut value = document.value();
            if let Some(object) = object {
                let (patch, problems) = world.decide(document, &object);
                let objections = self
                    .strict
                    .then(|| strict::objections(&object, &world.plan(&object)));
                for objection in objections.unwrap_or_default() {
                    world.remark(&format!(
                        "{}: {}: {objection}",
                        document.location(),
                        object.id
                    ));
                }
                for problem in problems {
                    output::remark(&format!(
                        "{}: {}: Warning {}: {}",
                        document.location(),
                        object.id,
                        problem.reason(),
                        problem.with_fix()
                    ));
                    // Each of the two objects is right by itself, and a folder may hold those of several clusters.
                    if self.strict || problem.reason() != Reason::HostConflict {
                        exit = ExitCode::FAILURE;
                    }
                }
                patch
                    .apply_to(&mut value)
                    .map_err(|error| document.error(error))?;
            }
            output::print(&self.output.render(document, &value, index == 0)?)?;
        }
        output::print(if self.output == Format::Json {
            "\n  ]\n}\n"
        } else {
            ""
        })?;
        Ok(if self.strict && world.has_remarked {
            ExitCode::FAILURE
        } else {
            exit
        })
    }
}

impl World {
    fn remark(&mut self, line: &str) {
        self.has_remarked = true;
        output::remark(line);
    }

    /// Returns the object, if the document is one that the operator would watch.
    fn learn(
        &mut self,
        document: &Document,
        namespace: &str,
    ) -> Result<Option<Arc<Object>>, Failure> {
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
            if !value["metadata"]["annotations"][annotations::MANAGED].is_null() {
                let advice = "only an Ingress, Gateway or ListenerSet is managed, so check its apiVersion and kind";
                self.remark(&format!("{}: left as it is: {advice}", document.location()));
            }
            return Ok(None);
        };
        let mut metadata = document.metadata(&value)?;
        if metadata.namespace.is_empty() {
            namespace.clone_into(&mut metadata.namespace);
        }
        if metadata.name.is_empty() {
            return Err(document.error(format!("this {} has no metadata.name", kind.name())));
        }
        let object = Object::read(kind, &metadata, &value["spec"])
            .map_err(|error| document.error(format!("in spec, {error}")))?;
        let mut unknown = Vec::from_iter(
            resources::misspelt_keys(&metadata, &value["spec"])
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

    fn plan(&self, object: &Object) -> Plan {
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

    fn decide(&mut self, document: &Document, object: &Object) -> (Patch, Vec<Problem>) {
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
            let first = self.named.get(&object.id.key.sibling(&slot.secret));
            plan::holder_of(&slot.secret, object, wanting)
                .or(first.filter(|first| **first != object.id).cloned())
        };
        let rivals: Vec<_> = plan.slots.iter().map(rival_for).collect();
        for slot in plan.slots.iter().filter(|slot| slot.is_named) {
            let secret = object.id.key.sibling(&slot.secret);
            self.named
                .entry(secret)
                .or_insert_with(|| object.id.clone());
        }
        let (patch, conflicts) =
            decide::cutover::in_the_end(object, &plan, &rivals, &self.planner.settings);
        let over_hosts = self
            .hosts
            .conflicts(object, &plan, &|key| self.versions.get(key).cloned());
        (patch, [plan.problems, conflicts, over_hosts].concat())
    }
}

impl Format {
    fn render(self, document: &Document, after: &Value, is_first: bool) -> Result<String, Failure> {
        let yaml =
            |value: &Value| output::yaml(value).map_err(|failure| document.error(failure.message));
        Ok(match self {
            Self::Yaml => format!("{}{}", if is_first { "" } else { "---\n" }, yaml(after)?),
            Self::Json => {
                format!(
                    "{}\n    {}",
                    if is_first { "" } else { "," },
                    output::json(after).replace('\n', "\n    ")
                )
            }
            Self::Diff => match (document.value(), text::printable(&document.location())) {
                (before, _) if before == *after => String::new(),
                (before, location) => {
                    let before = yaml(&before)?;
                    let after = yaml(after)?;
                    TextDiff::from_lines(&before, &after)
                        .unified_diff()
                        .header(&location, &format!("{location} (planned)"))
                        .to_string()
                }
            },
        })
    }
}
