//! What must be so after every step. It goes by what is served and by the story, not by the operator's own reasons.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kvtls_core::{
    health::{Health, Verdict},
    key::Key,
    resources::{Secret, Versions},
};

use crate::{
    story::{Backup, NAMESPACES, Name, Step, Verb},
    vault::Issued,
    world::{CERTIFICATE, World},
};

#[derive(Default)]
pub struct Promises {
    /// As they were after the step before.
    served: BTreeMap<Name, &'static Issued>,
    secrets: BTreeMap<Key, Arc<Secret>>,
    /// By id, the versions that some object holds back, or did when it was deleted. Each comes with what that one served.
    held: BTreeMap<String, BTreeMap<Name, &'static Issued>>,
    /// The last id that was the newest while no object stayed behind.
    accepted: Option<String>,
    /// Where a person has had a say since the last command with `-A`.
    on_their_own: BTreeSet<&'static str>,
    /// The versions that such a command left each namespace's Secrets on.
    paused_on: BTreeSet<(&'static str, &'static str)>,
    /// The ids that a person has pinned or approved.
    forced: BTreeSet<Box<str>>,
    approved: BTreeSet<Box<str>>,
    /// The namespaces that have served a revoked version, which is defended only as in its last hour.
    undefended: BTreeSet<&'static str>,
}

impl Promises {
    pub fn check(&mut self, step: Step, world: &World) -> Result<(), String> {
        self.note(step, world);
        for name in world.cluster.objects.keys().copied() {
            let served = world.served(name).map(|(_, issued)| issued);
            let before = self.served.get(&name).copied();
            if let Some(gained) =
                served.filter(|served| before.is_none_or(|before| before.id() != served.id()))
            {
                self.gains_nothing_rolled_back_from(name, gained, world)?;
                self.gains_nothing_held(name, gained, world)?;
                self.gains_nothing_revoked(name, before, gained, step, world)?;
            }
            self.still_verifies(name, before, served, step, world)?;
            is_healthy_only_with_a_secret(name, served, world)?;
        }
        self.leaves_other_namespaces_alone(step, world)?;
        self.remember(world);
        Ok(())
    }

    fn gains_nothing_rolled_back_from(
        &self,
        name: Name,
        gained: &Issued,
        world: &World,
    ) -> Result<(), String> {
        let record = world.cluster.record();
        let pin = record
            .pins
            .get(CERTIFICATE)
            .and_then(|pin| pin.version.as_deref());
        let Some(pin) = pin.filter(|pin| {
            world.vault.is_available(pin) && !self.on_their_own.contains(name.namespace)
        }) else {
            return Ok(());
        };
        let is_later = world.vault.position(gained.id()) > world.vault.position(pin);
        // A pause leaves each Secret where it is, and a namespace's new Secrets follow those.
        let is_paused_there = self.paused_on.contains(&(name.namespace, gained.id()));
        require(!is_later || is_paused_there, || {
            format!("{name:?} gained a later version than the cluster's pin")
        })
    }

    fn gains_nothing_held(&self, name: Name, gained: &Issued, world: &World) -> Result<(), String> {
        let mut holders = self
            .held
            .get(gained.id())
            .into_iter()
            .flat_map(BTreeMap::values);
        let had_a_choice = holders
            .any(|kept| kept.verifies_for(name.host()) && world.vault.is_available(kept.id()));
        let is_sound = gained.verifies_for(name.host())
            || self.is_forced(name, world)
            || self.is_past_holding(name, world);
        require(is_sound || !had_a_choice, || {
            format!("{name:?} gained a version that is held for its host")
        })
    }

    /// A Secret that is new, and has nothing else to start from, is better off with it than with nothing.
    fn gains_nothing_revoked(
        &self,
        name: Name,
        before: Option<&Issued>,
        gained: &Issued,
        step: Step,
        world: &World,
    ) -> Result<(), String> {
        let is_new = before.is_none() || matches!(step, Step::Restore(_) | Step::Replace(_));
        let is_asked_for = matches!(step, Step::Plant(_)) || self.approved.contains(gained.id());
        require(
            is_new || is_asked_for || !world.vault.is_revoked(gained.id()),
            || format!("{name:?} gained a revoked version"),
        )
    }

    fn still_verifies(
        &self,
        name: Name,
        before: Option<&Issued>,
        served: Option<&Issued>,
        step: Step,
        world: &World,
    ) -> Result<(), String> {
        let Some(before) = before.filter(|before| before.verifies_for(name.host())) else {
            return Ok(());
        };
        let lost_its_secret = matches!(
            step,
            Step::Restore(Backup::WithoutSecrets | Backup::ObjectsFirst)
        ) || step == Step::Replace(name);
        let cannot_be_read = world.vault.is_down || !world.vault.is_available(before.id());
        let is_sound = served
            .is_some_and(|served| served.verifies_for(name.host()) || self.is_forced(name, world));
        require(
            is_sound || lost_its_secret && (cannot_be_read || self.is_past_holding(name, world)),
            || {
                format!(
                    "{name:?} no longer verifies: {}",
                    world.cluster.objects[&name].json["metadata"]["annotations"]["kvtls.dev/health-message"]
                )
            },
        )
    }

    fn leaves_other_namespaces_alone(&self, step: Step, world: &World) -> Result<(), String> {
        let Some(namespace) = step.namespace() else {
            return Ok(());
        };
        let contents = |secret: &Arc<Secret>| (secret.digest, secret.versions.clone());
        // One that was adopted, and has yet to be filled, is still a new Secret.
        let mut others = self.secrets.iter().filter(|(key, secret)| {
            key.namespace() != namespace && secret.versions.source.is_some()
        });
        // After a rename, the old Secret goes when its new one is first filled.
        let has_a_successor = |key: &Key| {
            let mut keys = world.cluster.secrets().keys();
            keys.any(|new| new.namespace() == key.namespace() && !self.secrets.contains_key(new))
        };
        let changed = others.find(|(key, before)| match world.cluster.secret(key) {
            Some(after) => contents(after) != contents(before),
            None => !has_a_successor(key),
        });
        changed.map_or(Ok(()), |(key, _)| Err(format!("it changed Secret {key}")))
    }

    /// Once a person has given a host up, its Secret has no clients to protect.
    fn is_forced(&self, name: Name, world: &World) -> bool {
        self.undefended.contains(name.namespace)
            || self
                .forced
                .iter()
                .filter_map(|id| world.vault.find(id))
                .any(|forced| !forced.verifies_for(name.host()))
    }

    /// The last version that every object had, or the cluster's pin, is no good for this host, or is disabled. A tenant who goes back further
    /// cannot hold anything for others.
    fn is_past_holding(&self, name: Name, world: &World) -> bool {
        let pin = world
            .cluster
            .record()
            .pins
            .remove(CERTIFICATE)
            .and_then(|pin| pin.version);
        let mut accepted = self
            .accepted
            .iter()
            .chain(&pin)
            .filter_map(|id| world.vault.find(id));
        accepted.any(|accepted| {
            !accepted.verifies_for(name.host()) || !world.vault.is_available(accepted.id())
        })
    }

    fn note(&mut self, step: Step, world: &World) {
        let is_revoked = |issued: &Issued| world.vault.is_revoked(issued.id());
        let exposed = self.served.iter().filter(|(_, served)| is_revoked(served));
        self.undefended
            .extend(exposed.map(|(name, _)| name.namespace));
        // An approval that waited for the end of an outage is followed and overtaken within one step.
        for name in world.cluster.objects.keys() {
            let history = world
                .served(*name)
                .map(|(secret, _)| secret.versions.history.entries());
            let mut ids = history
                .into_iter()
                .flatten()
                .map(|entry| entry.of.version.as_str());
            if ids.any(|id| self.approved.contains(id) && world.vault.is_revoked(id)) {
                self.undefended.insert(name.namespace);
            }
        }
        if let (Step::Plant(namespace), true) = (step, world.vault.first().is_some_and(is_revoked))
        {
            self.undefended.insert(namespace);
        }
        match step {
            Step::Run(Verb::Pause | Verb::Rollback | Verb::Resume, None)
                if world.was_last_command_recorded =>
            {
                self.on_their_own.clear();
                self.paused_on.clear();
            }
            Step::Run(Verb::Pause | Verb::Rollback, None) => self.on_their_own.extend(NAMESPACES),
            Step::Run(_, Some(namespace)) | Step::Plant(namespace) => {
                _ = self.on_their_own.insert(namespace)
            }
            _ => {}
        }
        if step == Step::Run(Verb::Pause, None) {
            self.paused_on.extend(
                self.served
                    .iter()
                    .map(|(name, served)| (name.namespace, served.id())),
            );
        }
        if matches!(step, Step::Run(..)) {
            let secrets = world.cluster.secrets().values();
            self.approved
                .extend(secrets.filter_map(|secret| secret.read.versions.approval.clone()));
            let asked = |versions: &Versions| [versions.pin.clone(), versions.approval.clone()];
            self.forced.extend(
                world
                    .cluster
                    .secrets()
                    .values()
                    .flat_map(|secret| asked(&secret.read.versions))
                    .flatten(),
            );
        }
    }

    fn remember(&mut self, world: &World) {
        self.secrets = world
            .cluster
            .secrets()
            .iter()
            .map(|(key, secret)| (key.clone(), secret.read.clone()))
            .collect();
        self.served.clear();
        for name in world.cluster.objects.keys().copied() {
            let Some((secret, issued)) = world.served(name) else {
                continue;
            };
            self.served.insert(name, issued);
            for (held, holders) in &mut self.held {
                if world.vault.position(issued.id()) >= world.vault.position(held) {
                    holders.remove(&name);
                }
            }
            if let Some(held) = &secret.versions.held {
                self.held
                    .entry(held.to_string())
                    .or_default()
                    .insert(name, issued);
            }
        }
        if let Ok(newest) = world.vault.read(None) {
            let id = &newest.version.id;
            if self.served.values().all(|served| served.id() == id)
                && self.held.values().all(BTreeMap::is_empty)
            {
                self.accepted = Some(id.clone());
            }
        }
    }
}

fn is_healthy_only_with_a_secret(
    name: Name,
    served: Option<&Issued>,
    world: &World,
) -> Result<(), String> {
    let is_healthy = Health::recorded(&world.cluster.objects[&name].read)
        .is_some_and(|health| health.verdict == Verdict::Healthy);
    let is_covered = served.is_some_and(|served| {
        served.info().covers(&name.host().into()) && !world.vault.is_revoked(served.id())
    });
    require(is_covered || !is_healthy, || {
        format!("{name:?} is Healthy with no valid Secret")
    })
}

fn require(is_kept: bool, breach: impl FnOnce() -> String) -> Result<(), String> {
    if is_kept { Ok(()) } else { Err(breach()) }
}
