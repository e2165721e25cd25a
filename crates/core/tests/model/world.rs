//! Takes the steps of a story, as the people in it would.

use std::time::Duration;

use kvtls_core::{
    annotations,
    decide::Now,
    key::Key,
    resources::Secret,
    rollout::{
        Action, Command, ManagedSecrets,
        steps::{self, Order, Subject},
    },
};
use serde_json::{Value, json};
use testbed::manifests::{self, Edit};

use crate::{
    cluster::Cluster,
    operator::Operator,
    story::{Backup, Name, Step, Verb},
    vault::{self, Issued, Vault},
};

pub const CERTIFICATE: &str = "shop/web";
/// Long enough for any fight over a write to count as over.
const BETWEEN_STEPS: Duration = Duration::from_mins(6);

pub struct World {
    pub cluster: Cluster,
    pub vault: Vault,
    /// One with `-A` is not, if the Secrets point to no one version.
    pub was_last_command_recorded: bool,
    operator: Operator,
    now: Now,
    uids: usize,
}

impl Name {
    pub fn host(self) -> &'static str {
        if self.is_gateway {
            vault::GATEWAY_HOST
        } else {
            vault::INGRESS_HOST
        }
    }
}

impl World {
    pub fn new() -> Self {
        let now = Now {
            wall: vault::start(),
            monotonic: testbed::some_instant(),
        };
        let mut cluster = Cluster::default();
        Self {
            operator: Operator::start(&mut cluster, now),
            cluster,
            vault: Vault::default(),
            now,
            uids: 0,
            was_last_command_recorded: false,
        }
    }

    /// The Secret that a proxy would serve the object's host from, and what is in it.
    pub fn served(&self, name: Name) -> Option<(&Secret, &'static Issued)> {
        let object = &self.cluster.objects.get(&name)?.read;
        let secret = self
            .cluster
            .secret(&object.id.key.sibling((*object.references().first()?)?))?;
        Some((secret, vault::issued(secret)))
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Upload(kind) => self.vault.upload(kind),
            Step::DisableNewest => self.vault.disable_newest(),
            Step::RevokeNewest => self.vault.revoke_newest(),
            Step::UploadRevoked => {
                self.vault.upload(vault::Upload::Good);
                self.vault.revoke_newest();
            }
            Step::Outage => self.vault.is_down = !self.vault.is_down,
            Step::Create(name) => self.create(name),
            Step::Adopt(namespace) => self.adopt(namespace),
            Step::Delete(name) => self.delete(name),
            Step::Replace(name) => {
                self.delete(name);
                self.create(name);
            }
            Step::RenameListener(namespace) => self.rename_listener(namespace),
            Step::Run(verb, namespace) => self.run(verb, namespace),
            Step::Plant(namespace) => self.plant(namespace),
            Step::Restart => self.operator = Operator::start(&mut self.cluster, self.now),
            Step::Restore(backup) => self.restore(backup),
        }
        self.settle();
        self.now = Now {
            wall: self.now.wall + BETWEEN_STEPS,
            monotonic: self.now.monotonic + BETWEEN_STEPS,
        };
        if self.operator.is_waiting {
            self.settle();
        }
    }

    fn settle(&mut self) {
        self.operator
            .settle(&mut self.cluster, &self.vault, self.now);
    }

    fn put(&mut self, name: Name, manifest: Value) {
        self.uids += 1;
        let manifest = manifest
            .with(&["metadata", "namespace"], name.namespace)
            .with(&["metadata", "uid"], self.uids.to_string());
        self.cluster.put_object(name, manifest);
    }

    fn create(&mut self, name: Name) {
        if !self.cluster.objects.contains_key(&name) {
            self.put(name, manifest(name));
        }
    }

    fn adopt(&mut self, namespace: &'static str) {
        let name = Name {
            namespace,
            is_gateway: false,
        };
        let key = Key::new(namespace, "keyvault-web");
        if !self.cluster.objects.contains_key(&name) && self.cluster.secret(&key).is_none() {
            let theirs = manifests::tls_secret(key.name(), &vault::someone_elses().leaf)
                .annotated(annotations::ADOPT, "true");
            self.cluster.patch_secret(&key, &theirs, self.now.wall);
            self.put(name, manifest(name).with_tls(key.name(), &[name.host()]));
        }
    }

    /// The garbage collector is quick here.
    fn delete(&mut self, name: Name) {
        let Some(object) = self.cluster.objects.remove(&name) else {
            return;
        };
        self.operator.forget(name);
        for key in self.keys(|secret| secret.ownership.is_linked_to(&object.read)) {
            self.cluster.delete_secret(&key, self.now.wall);
        }
    }

    /// As an apply does, which leaves the new listener with no reference.
    fn rename_listener(&mut self, namespace: &'static str) {
        let name = Name {
            namespace,
            is_gateway: true,
        };
        if let Some(gateway) = self.cluster.objects.remove(&name) {
            self.uids += 1;
            let listener = manifests::listener(&format!("https-{}", self.uids), name.host());
            self.cluster.put_object(
                name,
                gateway.json.with(&["spec", "listeners"], json!([listener])),
            );
        }
    }

    fn run(&mut self, verb: Verb, namespace: Option<&str>) {
        let (action, order) = match verb {
            Verb::Pause => (Action::Pause, Order::Pause),
            Verb::Rollback => (Action::Rollback, Order::Rollback),
            Verb::Approve => (Action::Approve, Order::Approve),
            Verb::Resume => (Action::Resume, Order::Resume),
        };
        let command = Command::new(action, None, self.now.wall, None);
        let keys = self
            .keys(|_| true)
            .into_iter()
            .filter(|key| namespace.is_none_or(|namespace| key.namespace() == namespace));
        let secrets = keys.map(|key| (self.cluster.secret(&key).unwrap().clone(), key));
        let (mut secrets, ownerless): (Vec<_>, Vec<_>) =
            secrets.partition(|(_, key)| self.cluster.get(key, CERTIFICATE).is_some());
        let voters = secrets.len();
        if namespace.is_none() {
            secrets.extend(ownerless);
        }
        let uri = vault::uri();
        let subjects: Vec<_> = secrets
            .iter()
            .map(|(secret, key)| Subject {
                namespace: key.namespace(),
                uri: &uri,
                versions: &secret.versions,
            })
            .collect();
        let for_all = order
            .version_for_all(&subjects[..voters], command.at)
            .filter(|_| namespace.is_none());
        self.was_last_command_recorded =
            namespace.is_none() && (for_all.is_some() || verb == Verb::Resume);
        if self.was_last_command_recorded {
            self.cluster.patch_record(
                &self
                    .cluster
                    .record()
                    .patch_for(CERTIFICATE, &command.about(for_all.as_deref())),
            );
        }
        for ((_, key), step) in
            secrets
                .iter()
                .zip(order.steps(&subjects, for_all.as_deref(), command.at))
        {
            if let steps::Step::Ask(request) = step {
                self.annotate(key, &request.annotations(&command));
            }
        }
    }

    fn plant(&mut self, namespace: &str) {
        for pin in [self.vault.first().map(Issued::id), None] {
            for key in self
                .keys(|_| true)
                .iter()
                .filter(|key| key.namespace() == namespace)
            {
                self.annotate(key, &json!({annotations::PIN: pin}));
            }
            self.settle();
        }
    }

    /// Into an empty cluster. The record is back before the operator is, and the objects come one at a time.
    fn restore(&mut self, backup: Backup) {
        let objects = std::mem::take(&mut self.cluster.objects);
        let secrets = self.cluster.secrets().clone();
        secrets
            .keys()
            .for_each(|key| self.cluster.delete_secret(key, self.now.wall));
        self.operator = Operator::start(&mut self.cluster, self.now);
        let restore_secrets = |world: &mut Self| {
            for (key, secret) in &secrets {
                if world.cluster.secret(key).is_none() {
                    world.cluster.patch_secret(
                        key,
                        &secret
                            .json
                            .clone()
                            .with(&["metadata", "ownerReferences"], Value::Null),
                        world.now.wall,
                    );
                }
            }
        };
        if backup == Backup::SecretsFirst {
            restore_secrets(self);
        }
        for (name, object) in objects {
            self.put(name, object.json);
            self.settle();
        }
        if backup == Backup::ObjectsFirst {
            restore_secrets(self);
        }
    }

    fn keys(&self, is_wanted: impl Fn(&Secret) -> bool) -> Vec<Key> {
        let secrets = self
            .cluster
            .secrets()
            .iter()
            .filter(|(_, secret)| is_wanted(&secret.read));
        secrets.map(|(key, _)| key.clone()).collect()
    }

    fn annotate(&mut self, key: &Key, annotations: &Value) {
        self.cluster.patch_secret(
            key,
            &json!({"metadata": {"annotations": annotations}}),
            self.now.wall,
        );
    }
}

fn manifest(name: Name) -> Value {
    let object = if name.is_gateway {
        manifests::gateway("edge", &[manifests::listener("https", name.host())])
    } else {
        manifests::ingress("web", &[name.host()])
    };
    object
        .annotated(annotations::MANAGED, "true")
        .annotated(annotations::URI, vault::URI)
}
