//! Every kind of managed object, in one compact form.
//!
//! The rest of kvtls sees an object as a list of places that can each hold a certificate. `ingress`, `gateway`
//! and `custom` are the adapters that know where those places are in a spec.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kvtls_x509::{Host, Usage};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use super::{
    AllowedSets, Custom, Leftover, Listener, Mention, Patch, Refusal, Tls, gateway, ingress, marks,
    refusal,
};
use crate::{
    annotations::{self, Annotations},
    api::{Kind, Metadata, ObjectId, TlsWriter, Untyped},
    key::Key,
    naming,
    source::CertificateUri,
    stored::{Health, conditions::Condition, crd::Status},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Json")]
pub struct Object {
    pub id: ObjectId,
    pub uid: Arc<str>,
    pub resource_version: Box<str>,
    pub created: Option<Timestamp>,
    pub is_deleting: bool,
    pub finalizers: Box<[String]>,
    pub annotations: Annotations,
    pub class: ClassRef,
    pub tls_writer: TlsWriter,
    /// It is a Gateway whose annotations Istio copies to its pods, which restart when they change.
    pub restarts_on_edit: bool,
    /// It was like this when the operator started.
    pub is_from_the_start: bool,
    pub mentions: Box<[Mention]>,
    /// A patch can add a key only to a map that exists.
    pub(super) has_annotation_map: bool,
    /// For a Gateway that may have our marks in its status.
    pub(super) marks: Option<Box<marks::Stored>>,
    spec: Spec,
}

/// How an object says which controller it is for.
#[derive(Clone, Debug, PartialEq)]
pub enum ClassRef {
    Named(Box<str>),
    /// An Ingress with no class.
    Default,
    /// A ListenerSet has the class of its Gateway.
    Parent(Key),
    /// One of cert-manager's temporary Ingresses for an HTTP-01 challenge.
    AcmeSolver,
    /// Our own resources are for no proxy in particular.
    Classless,
}

#[derive(Clone, Debug)]
enum Spec {
    Ingress(ingress::Spec),
    Gateway(gateway::Spec),
    Custom(Box<Custom>),
}

/// Somewhere that a certificate can be served: a host of an Ingress, or a listener that terminates TLS.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub host: Option<&'a Host>,
    pub listener: Option<&'a Listener>,
}

impl<'a> Place<'a> {
    pub const HTTPS: u16 = 443;

    pub fn port(&self) -> u16 {
        self.listener.map_or(Self::HTTPS, |listener| listener.port)
    }

    /// With no host at all there is still one place.
    pub(super) fn for_hosts(hosts: &'a [Host]) -> Vec<Self> {
        let hosts = hosts
            .iter()
            .map(Some)
            .chain(hosts.is_empty().then_some(None));
        hosts
            .map(|host| Self {
                host,
                listener: None,
            })
            .collect()
    }
}

/// The spec is read once the kind is known, whichever comes first.
#[derive(Deserialize)]
struct Json {
    /// The items of a list of built-in objects do not say their kind. Those of a CRD always do.
    kind: Option<Kind>,
    metadata: Metadata,
    spec: Box<RawValue>,
    status: Option<Box<RawValue>>,
}

impl TryFrom<Json> for Object {
    type Error = serde_json::Error;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        let kind = json.kind.unwrap_or(Kind::Ingress);
        let object = Self::read(kind, &json.metadata, &*json.spec)?;
        Ok(match json.status {
            Some(status) => object.with_status(&*status),
            None => object,
        })
    }
}

impl Object {
    pub fn read<'de, D: Deserializer<'de>>(
        kind: Kind,
        metadata: &Metadata,
        spec: D,
    ) -> Result<Self, D::Error> {
        let key = metadata.key();
        let (class, spec, mentions) = match kind {
            Kind::Ingress => {
                let (class, spec) = ingress::read(metadata, spec)?;
                (
                    class,
                    Spec::Ingress(spec),
                    Mention::in_annotations(metadata),
                )
            }
            Kind::Gateway | Kind::ListenerSet => {
                let (class, spec, mentions) = gateway::read(metadata, spec)?;
                (class, Spec::Gateway(spec), mentions)
            }
            Kind::KeyVaultCertificate | Kind::KeyVaultCABundle => {
                let custom = Custom::read(kind, metadata, spec)?;
                (ClassRef::Classless, Spec::Custom(custom.into()), Vec::new())
            }
        };
        let passes_annotations_on = matches!(&spec, Spec::Gateway(spec) if kind == Kind::Gateway && !spec.has_infrastructure_annotations);
        // istiod marks each Gateway that it deploys, but kvtls may see a new one first.
        let is_istios = matches!(&class, ClassRef::Named(name) if name.contains("istio"))
            || metadata.annotation(annotations::ISTIO_VERSION).is_some();
        Ok(Self {
            restarts_on_edit: passes_annotations_on && is_istios,
            marks: None,
            is_from_the_start: false,
            id: ObjectId { kind, key },
            uid: metadata.uid.as_str().into(),
            resource_version: metadata.resource_version.as_str().into(),
            created: metadata.creation_timestamp,
            is_deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.as_slice().into(),
            annotations: metadata
                .annotations
                .as_ref()
                .map(Annotations::select)
                .unwrap_or_default(),
            class,
            tls_writer: metadata.tls_writer(),
            has_annotation_map: metadata.annotations.is_some(),
            mentions: mentions.into(),
            spec,
        })
    }

    /// A damaged status is as good as none. That of our own resources is then written afresh.
    pub fn with_status<'de>(mut self, status: impl Deserializer<'de>) -> Self {
        match &mut self.spec {
            Spec::Ingress(_) => {}
            Spec::Gateway(spec) => {
                let Ok(status) = refusal::Status::deserialize(status) else {
                    return self;
                };
                spec.refusals = status.refusals(self.id.kind, spec.generation);
                if self.restarts_on_edit || status.conditions.iter().any(Condition::is_ours) {
                    let marks = marks::Stored::new(&self.annotations, Some(&status.conditions));
                    self.annotations = marks.as_annotations();
                    self.marks = Some(marks.into());
                }
            }
            Spec::Custom(custom) => custom.status = Status::deserialize(status).unwrap_or_default(),
        }
        self
    }

    /// Whether this version of a Gateway or ListenerSet differs from `old` only in what we don't keep, such as its
    /// counts of routes.
    pub fn is_no_news_since(&self, old: &Self) -> bool {
        let (Spec::Gateway(spec), Spec::Gateway(old_spec)) = (&self.spec, &old.spec) else {
            return false;
        };
        spec == old_spec
            && self.uid == old.uid
            && self.class == old.class
            && self.is_deleting == old.is_deleting
            && self.finalizers == old.finalizers
            && self.annotations == old.annotations
            && self.restarts_on_edit == old.restarts_on_edit
            && self.marks.as_ref().map(|it| it.count()) == old.marks.as_ref().map(|it| it.count())
    }

    /// What its controller will not serve, and the generation that this is about.
    pub fn refusals(&self) -> (&[Refusal], Option<i64>) {
        match &self.spec {
            Spec::Gateway(spec) => (&spec.refusals, spec.generation),
            _ => (&[], None),
        }
    }

    /// That of each listener, of any protocol.
    pub fn host_names(&self) -> Vec<Option<&Host>> {
        match &self.spec {
            Spec::Gateway(spec) => spec.host_names(),
            _ => Vec::new(),
        }
    }

    pub fn allowed_sets(&self) -> AllowedSets {
        match &self.spec {
            Spec::Gateway(spec) => spec.allowed_sets,
            _ => AllowedSets::None,
        }
    }

    pub fn custom(&self) -> Option<&Custom> {
        match &self.spec {
            Spec::Custom(custom) => Some(custom),
            _ => None,
        }
    }

    pub fn usage(&self) -> Usage {
        let certificate = self.custom().and_then(Custom::certificate);
        certificate.map(|spec| spec.usage).unwrap_or_default()
    }

    /// The one that it reads the vault as, unless a listener names another.
    pub fn service_account(&self) -> Option<&str> {
        match self.custom() {
            Some(custom) => custom.service_account(),
            None => self.annotations.get(annotations::SERVICE_ACCOUNT),
        }
    }

    /// The Gateway that a ListenerSet names.
    pub fn parent(&self) -> Option<ObjectId> {
        let ClassRef::Parent(key) = &self.class else {
            return None;
        };
        Some(ObjectId {
            kind: Kind::Gateway,
            key: key.clone(),
        })
    }

    pub fn places(&self) -> Vec<Place<'_>> {
        match &self.spec {
            Spec::Ingress(spec) => spec.places(),
            Spec::Gateway(spec) => spec.places(),
            Spec::Custom(custom) => custom.places(),
        }
    }

    /// Only a Gateway or ListenerSet can have nowhere to serve a certificate.
    pub fn lacks_a_tls_listener(&self) -> bool {
        matches!(&self.spec, Spec::Gateway(spec) if spec.places().is_empty())
    }

    /// For each place, whether it has TLS from something that is no Secret of this namespace: a Secret elsewhere, or
    /// the proxy's default certificate.
    pub fn places_served_unseen(&self) -> Vec<bool> {
        let is_unseen = |place: &Place| {
            place
                .listener
                .is_some_and(|listener| listener.references.contains(&None))
        };
        match &self.spec {
            Spec::Ingress(spec) => spec.places_on_the_default(),
            _ => self.places().iter().map(is_unseen).collect(),
        }
    }

    pub fn host_count(&self) -> usize {
        match &self.spec {
            Spec::Ingress(spec) => spec.host_count(),
            _ => self.places().len(),
        }
    }

    /// The Secret of each TLS entry or certificate reference; `None` for one that names no Secret in this namespace.
    pub fn references(&self) -> Vec<Option<&str>> {
        match &self.spec {
            Spec::Ingress(spec) => spec.references(),
            Spec::Gateway(spec) => spec.references(),
            Spec::Custom(custom) => custom.references(),
        }
    }

    pub fn refers_to(&self, secret: &str) -> bool {
        self.references().contains(&Some(secret))
    }

    /// The hosts that the spec now serves from this Secret.
    pub fn hosts_served_from(&self, secret: &str) -> Vec<Host> {
        match &self.spec {
            Spec::Ingress(spec) => spec.hosts_served_from(secret),
            Spec::Gateway(spec) => spec.hosts_served_from(secret),
            Spec::Custom(custom) => custom.hosts_served_from(secret),
        }
    }

    /// For each Secret that `is_wanted`, the positions in [`Self::places`] that the spec now serves from it, in order.
    pub fn places_by_secret(&self, is_wanted: &dyn Fn(&str) -> bool) -> BTreeMap<&str, Vec<usize>> {
        match &self.spec {
            Spec::Ingress(spec) => spec.places_by_secret(is_wanted),
            Spec::Gateway(spec) => spec.places_by_secret(is_wanted),
            Spec::Custom(custom) => custom.places_by_secret(is_wanted),
        }
    }

    /// It goes through the whole spec, so it is not for a loop over Secrets.
    pub fn places_served_from(&self, secret: &str) -> Vec<usize> {
        self.places_by_secret(&|name| name == secret)
            .into_values()
            .next()
            .unwrap_or_default()
    }

    /// For each of [`Self::places`], the Secret that the spec serves it from, in any namespace.
    pub fn secret_of_each_place(&self) -> Vec<Option<Key>> {
        let key = &self.id.key;
        let of_listener = |place: &Place| place.listener?.secret(key);
        let mut secrets: Vec<_> = self.places().iter().map(of_listener).collect();
        for (secret, places) in self.places_by_secret(&|_| true) {
            for place in places {
                secrets[place].get_or_insert_with(|| key.sibling(secret));
            }
        }
        secrets
    }

    /// Each host that its spec gives a Secret, in any namespace.
    pub fn secrets_by_host(&self) -> Vec<(&Host, Key)> {
        let key = &self.id.key;
        match &self.spec {
            Spec::Ingress(spec) => {
                let pairs = spec.secrets_by_host().into_iter();
                pairs
                    .map(|(host, secret)| (host, key.sibling(secret)))
                    .collect()
            }
            Spec::Gateway(spec) => spec.secrets_by_host(key),
            Spec::Custom(_) => Vec::new(),
        }
    }

    /// The Secrets that it refers to, in any namespace, other than those that kvtls would make for it.
    pub fn borrowed_secrets(&self) -> Vec<Key> {
        let key = &self.id.key;
        let mut borrowed = match &self.spec {
            Spec::Ingress(spec) => {
                let names = spec.references().into_iter().flatten();
                names
                    .filter(|name| !naming::is_generated(key, None, name))
                    .map(|name| key.sibling(name))
                    .collect()
            }
            Spec::Gateway(spec) => spec.borrowed_secrets(key),
            Spec::Custom(_) => Vec::new(),
        };
        let mentioned = self.mentions.iter().filter(|mention| mention.is_secret);
        borrowed.extend(mentioned.map(|mention| mention.key.clone()));
        borrowed
    }

    /// The Secret of its `kvtls.dev/secret-name`, if it has opted in.
    pub fn named_secret(&self) -> Option<Key> {
        let name = self.annotations.get(annotations::SECRET_NAME)?;
        self.has_opted_in().then(|| self.id.key.sibling(name))
    }

    /// Every Secret that it serves a certificate from, in any namespace.
    pub fn tls_secrets(&self) -> BTreeSet<Key> {
        let key = &self.id.key;
        let local = self
            .references()
            .into_iter()
            .flatten()
            .map(|name| key.sibling(name));
        match &self.spec {
            Spec::Gateway(spec) => local.chain(spec.borrowed_secrets(key)).collect(),
            _ if self.id.kind == Kind::KeyVaultCABundle => BTreeSet::new(),
            _ => local.collect(),
        }
    }

    pub fn mentioned_config_maps(&self) -> Vec<Key> {
        let mentioned = self.mentions.iter().filter(|mention| !mention.is_secret);
        mentioned.map(|mention| mention.key.clone()).collect()
    }

    /// The hosts that would lose their certificate if it went from that Secret.
    pub fn hosts_borrowing(&self, secret: &Key) -> Vec<Host> {
        match &self.spec {
            Spec::Gateway(spec) if secret.namespace() != self.id.key.namespace() => {
                spec.hosts_served_from_afar(secret)
            }
            _ if secret.namespace() != self.id.key.namespace() => Vec::new(),
            _ => {
                let places = self.places();
                let routed = self
                    .places_served_from(secret.name())
                    .into_iter()
                    .filter_map(|index| places[index].host);
                let hosts: BTreeSet<_> = routed
                    .cloned()
                    .chain(self.hosts_served_from(secret.name()))
                    .collect();
                hosts.into_iter().collect()
            }
        }
    }

    /// Whether it asks for a managed certificate, whatever its class.
    pub fn has_opted_in(&self) -> bool {
        self.id.kind.is_custom()
            || [annotations::MANAGED, annotations::CERT_MANAGER]
                .iter()
                .any(|key| self.annotations.flag(key) == Ok(Some(true)))
            || self
                .places()
                .iter()
                .filter_map(|place| place.listener)
                .any(|listener| listener.options.get(annotations::URI).is_some())
    }

    /// The well-formed URIs that it names, of any cloud, whether or not an operator would use them.
    pub fn named_uris(&self) -> Vec<CertificateUri> {
        let mut texts = Vec::new();
        if let Some(custom) = self.custom() {
            texts.extend(custom.certificate().map(|spec| spec.uri.as_str()));
            texts.extend(custom.ca_uris().iter().map(String::as_str));
        } else {
            texts.extend(self.annotations.get(annotations::URI));
            let listeners = self.places().into_iter().filter_map(|place| place.listener);
            texts.extend(listeners.filter_map(|listener| listener.options.get(annotations::URI)));
            let overrides = self
                .annotations
                .get(annotations::HOST_OVERRIDES)
                .unwrap_or_default();
            texts.extend(
                overrides
                    .split([',', '\n'])
                    .filter_map(|pair| Some(pair.split_once('=')?.1)),
            );
        }
        let uri = |text: &str| CertificateUri::recorded(&text.trim().to_ascii_lowercase());
        texts.into_iter().filter_map(uri).collect()
    }

    /// Whether `kvtls.dev/refresh` has a value that has not been answered.
    pub fn awaits_refresh(&self) -> bool {
        let asked = self.annotations.raw(annotations::REFRESH);
        asked.is_some() && asked != self.annotations.raw(annotations::REFRESHED)
    }

    /// Whether the object or one of its listeners names this ServiceAccount.
    pub fn names_service_account(&self, name: &str) -> bool {
        let is_named =
            |annotations: &Annotations| annotations.get(annotations::SERVICE_ACCOUNT) == Some(name);
        self.service_account() == Some(name)
            || self
                .places()
                .iter()
                .filter_map(|place| place.listener)
                .any(|listener| is_named(&listener.options))
    }

    pub fn tls(&self) -> Tls {
        match &self.spec {
            Spec::Ingress(spec) => Tls::Entries(spec.tls()),
            Spec::Gateway(spec) => Tls::Listeners(spec.tls()),
            Spec::Custom(_) => Tls::Entries(Vec::new()),
        }
    }

    pub fn leftovers(&self) -> Vec<Leftover> {
        match &self.spec {
            Spec::Ingress(spec) => spec.leftovers(),
            Spec::Gateway(spec) => spec.leftovers(),
            Spec::Custom(_) => Vec::new(),
        }
    }

    /// The hosts that `spec.tls` has under the Secret of `kvtls.dev/secret-name`, and that no rule has.
    pub fn unrouted_hosts_in(&self, leftovers: &[Leftover]) -> Vec<Host> {
        let named = self.annotations.get(annotations::SECRET_NAME);
        let under_it = leftovers
            .iter()
            .filter(|leftover| Some(leftover.secret()) == named);
        under_it.filter_map(Leftover::host).cloned().collect()
    }

    /// Those of them that kvtls wrote, for a rule that has since gone.
    pub fn hosts_of_former_rules(&self) -> HashSet<Host> {
        if self.tls_writer != TlsWriter::Kvtls || self.named_secret().is_none() {
            return HashSet::new();
        }
        let kept: HashSet<_> = self.annotations.kept_hosts().collect();
        let unrouted = self.unrouted_hosts_in(&self.leftovers()).into_iter();
        unrouted
            .filter(|host| !kept.contains(host.as_str()))
            .collect()
    }

    /// Its TLS with each place pointed at its Secret. A place given `None` keeps what it has.
    pub fn pointed_at(&self, secrets: &[Option<&str>], kept: &[Leftover]) -> Tls {
        match &self.spec {
            Spec::Ingress(spec) => Tls::Entries(spec.pointed_at(secrets, kept)),
            Spec::Gateway(spec) => Tls::Listeners(spec.pointed_at(secrets, kept)),
            Spec::Custom(_) => self.tls(),
        }
    }

    /// The edit that gives it this TLS. There is none if it has the same already.
    pub fn set_tls(&self, wanted: &Tls) -> Patch {
        match (&self.spec, wanted) {
            (Spec::Ingress(spec), Tls::Entries(wanted)) => spec.set_tls(wanted),
            (Spec::Gateway(spec), Tls::Listeners(wanted)) => spec.set_tls(wanted),
            _ => Patch::default(),
        }
    }

    /// The same, where the order of the entries is a difference too.
    pub fn set_tls_in_order(&self, wanted: &Tls) -> Patch {
        match (&self.spec, wanted) {
            (Spec::Ingress(_), Tls::Entries(entries)) if *wanted != self.tls() => {
                ingress::set_entries(entries)
            }
            _ => self.set_tls(wanted),
        }
    }

    /// What `kvtls.dev/previous-tls` says, unless it is damaged.
    pub fn previous_tls(&self) -> Option<Tls> {
        self.annotations.previous_tls()
    }

    /// Whether kvtls gives this name to one of the object's Secrets, for any source.
    pub fn could_have_generated(&self, secret: &str) -> bool {
        let is_for = |place: &Place| {
            naming::is_generated(
                &self.id.key,
                place.listener.map(|listener| listener.name.as_str()),
                secret,
            )
        };
        match &self.spec {
            Spec::Ingress(_) => naming::is_generated(&self.id.key, None, secret),
            Spec::Gateway(_) => self.places().iter().any(is_for),
            Spec::Custom(_) => false,
        }
    }
}

/// The annotations and listener options that look like ours and are not. [`Object`] keeps no trace of them.
pub fn misspelt_keys<'a>(metadata: &'a Metadata, spec: &'a Value) -> Vec<&'a str> {
    let listeners = spec["listeners"].as_array().into_iter().flatten();
    let options = listeners
        .filter_map(|listener| listener["tls"]["options"].as_object())
        .flat_map(|options| options.keys());
    let keys = metadata
        .annotations
        .iter()
        .flat_map(|all| all.keys())
        .chain(options);
    keys.map(String::as_str)
        .filter(|key| annotations::is_misspelt(key))
        .collect()
}

#[cfg(test)]
impl Object {
    pub fn example(kind: Kind, annotations: &[(&str, &str)], spec: &Value) -> Self {
        let annotations: serde_json::Map<_, _> = annotations
            .iter()
            .map(|(key, value)| (key.to_string(), Value::from(*value)))
            .collect();
        let metadata = serde_json::json!({"name": "web", "namespace": "shop", "uid": "the-uid", "annotations": annotations});
        Self::read(kind, &Metadata::deserialize(metadata).unwrap(), spec).unwrap()
    }
}

impl Health {
    /// What the object's annotations say, or its status if that is about the present spec.
    pub fn recorded(object: &Object) -> Option<Self> {
        if let Some(custom) = object.custom() {
            if !custom.is_observed() {
                return None;
            }
            let ready = custom.status.conditions.first()?;
            return Some(Self::new(custom.status.health?, &ready.message));
        }
        object.annotations.health()
    }
}

impl Untyped {
    pub fn object(&self, kind: Kind) -> Result<Object, serde_json::Error> {
        Ok(Object::read(kind, &self.metadata, &self.spec)?.with_status(&self.status))
    }
}
