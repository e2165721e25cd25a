//! The operator's loop with no I/O: the real plan, decisions and rollouts, around a cluster of plain values.

use std::{collections::BTreeMap, sync::LazyLock};

use kvtls_core::{
    decide::{
        self, Candidate, Now, ObjectState, Observed, ObservedSecret, ObservedSlot, OutgoingSecret,
        Owned, Prune, ServedVersion, VaultSlot,
        requeue::Wake,
        write::{Applied, Output, Step, WriteOutcome},
    },
    key::Key,
    plan::{Plan, PlanInputs, Planner},
    resources::{ApiType, Object, Secret},
    rollout::{Rollouts, Served},
    settings::Settings,
};

use crate::{
    cluster::{Cluster, Stored},
    story::Name,
    vault::{self, Vault},
};

static PLANNER: LazyLock<Planner> = LazyLock::new(|| {
    let class = format!("--gateway-class={}", testbed::manifests::GATEWAY_CLASS);
    Planner::new(Settings::from_flags(&[&class]).unwrap()).unwrap()
});

/// All that a restart loses.
pub struct Operator {
    rollouts: Rollouts,
    memories: BTreeMap<Name, Memory>,
    /// The vault cache keeps it through an outage.
    last_read: Option<Candidate>,
    read_before: Option<Candidate>,
    /// For a few seconds to pass, as before a Secret is deleted.
    pub is_waiting: bool,
}

#[derive(Default)]
struct Memory {
    state: ObjectState,
    /// By Secret: what we last put in it, and the other versions that its rules read.
    secrets: BTreeMap<String, (Option<Candidate>, Vec<String>)>,
}

impl Operator {
    pub fn start(cluster: &mut Cluster, now: Now) -> Self {
        cluster.forget_deletions(now.wall);
        let mut rollouts = Rollouts::default();
        rollouts.note_read(Some(cluster.record()));
        Self {
            rollouts,
            memories: BTreeMap::new(),
            last_read: None,
            read_before: None,
            is_waiting: false,
        }
    }

    pub fn forget(&mut self, name: Name) {
        self.memories.remove(&name);
    }

    /// Reconciles each object until it has nothing left to do, and then updates the record.
    pub fn settle(&mut self, cluster: &mut Cluster, vault: &Vault, now: Now) {
        self.is_waiting = false;
        self.rollouts.note_read(Some(cluster.record()));
        for name in Vec::from_iter(cluster.objects.keys().copied()) {
            let is_settled = (0..12).any(|_| !self.reconcile(name, cluster, vault, now));
            assert!(is_settled, "{name:?} does not settle");
        }
        if let Some(patch) = self.rollouts.review(cluster, now.wall) {
            cluster.patch_record(&patch);
            self.rollouts.note_written(cluster.record());
            assert_eq!(
                self.rollouts.review(cluster, now.wall),
                None,
                "the record does not settle"
            );
        }
    }

    /// Returns whether it wrote, or asked the vault for something new.
    fn reconcile(&mut self, name: Name, cluster: &mut Cluster, vault: &Vault, now: Now) -> bool {
        let object = cluster.objects[&name].read.clone();
        let inputs = PlanInputs {
            ingress_classes: &[],
            parent: None,
            policy: None,
            has_cert_manager: false,
        };
        let plan = PLANNER.plan(&object, &inputs);
        let mut memory = self.memories.remove(&name).unwrap_or_default();
        let observed = self.observe(&object, &plan, &memory, cluster, vault, now);
        let outputs = decide::outputs(&object, &plan, &observed);
        let applied: Vec<_> = outputs
            .into_iter()
            .map(|output| apply(output, &object.id.key, cluster, now))
            .collect();
        let decision = decide::object(&object, &plan, &observed, &applied);

        let mut is_busy = applied
            .iter()
            .any(|applied| applied.outcome == WriteOutcome::Written);
        let is_soon = |wake: &Wake| matches!(wake, Wake::After(wait) | Wake::Resume(wait) if wait.as_secs() < 10);
        self.is_waiting |= decision.wakes.iter().any(is_soon);
        memory.state = decision.state;
        memory.secrets.retain(|secret, _| plan.wants(secret));
        for follow_up in decision.follow_ups {
            if let Some(sighting) = &follow_up.sighting {
                self.rollouts.note(sighting, cluster, now.wall);
            }
            let (copy, reads) = memory.secrets.entry(follow_up.secret).or_default();
            is_busy |= follow_up.reads.iter().any(|id| !reads.contains(id));
            *copy = follow_up.copy.or(copy.take());
            *reads = follow_up.reads;
        }
        if let Prune::Unused(unused) = decision.prune {
            unused.iter().for_each(|owned| {
                cluster.delete_secret(&object.id.key.sibling(&owned.name), now.wall)
            });
        }
        if let Some(patch) = decision.patch {
            let mut json = cluster.objects.remove(&name).unwrap().json;
            patch.edit.apply_to(&mut json).unwrap();
            cluster.put_object(name, json);
            memory.state = patch.state;
            is_busy = true;
        }
        self.memories.insert(name, memory);
        is_busy
    }

    fn observe(
        &mut self,
        object: &Object,
        plan: &Plan,
        memory: &Memory,
        cluster: &Cluster,
        vault: &Vault,
        now: Now,
    ) -> Observed<'static> {
        let settings = &PLANNER.settings;
        let mut observed = Observed::new(settings, memory.state.clone(), now);
        let inspect = |name: &str| {
            let stored = cluster.secret(&object.id.key.sibling(name))?.clone();
            let info = Some(vault::issued(&stored).info());
            Some(ObservedSecret { stored, info })
        };
        let newest = vault.read(None);
        if !vault.is_down {
            let old = std::mem::replace(&mut self.last_read, newest.clone().ok());
            if let Some((old, new)) = old.zip(self.last_read.as_ref())
                && old.version.id != new.version.id
            {
                self.read_before = Some(old);
            }
        }
        for slot in &plan.slots {
            let (copy, reads) = memory
                .secrets
                .get(&slot.secret)
                .cloned()
                .unwrap_or_default();
            let mut found = VaultSlot {
                secret: inspect(&slot.secret),
                latest: self.last_read.clone(),
                previous: self.read_before.clone(),
                problem: newest.clone().err(),
                by_id: reads
                    .into_iter()
                    .map(|id| (id.clone(), vault.read(Some(&id))))
                    .collect(),
                copy,
                ..VaultSlot::default()
            };
            let uri = vault::uri();
            let is_its_predecessor = |(key, secret): &(&Key, &Stored<Secret>)| {
                secret.read.ownership.owner.as_ref() == Some(&object.id)
                    && decide::secret::is_a_predecessor(
                        object,
                        plan,
                        &uri,
                        key.name(),
                        &secret.read,
                    )
            };
            let predecessor = cluster
                .secrets()
                .iter()
                .find(is_its_predecessor)
                .filter(|_| found.secret.is_none());
            found.predecessor = predecessor
                .and_then(|(key, _)| Some((key.name().to_owned(), inspect(key.name())?)));
            if decide::secret::may_start_afresh(object, &slot.secret, &uri, &found, settings)
                && let Some(sighting) = found.sighting(object.id.key.sibling(&slot.secret), &uri)
            {
                found.precedents = self.rollouts.precedents(&sighting, cluster, now.wall);
                if found.precedents.needs_other_secrets {
                    let checked = |served: Served| {
                        ServedVersion::of(&served, vault::issued(&served.secret).info())
                    };
                    found.served = Served::beside(&sighting.secret, &sighting.certificate, cluster)
                        .into_iter()
                        .map(checked)
                        .collect();
                }
            }
            let versions = decide::secret::versions(&slot.secret, &found, &memory.state);
            decide::revocation::mark(&mut found, &versions, false, now, |info| {
                vault.look_up(info)
            });
            observed.slots.push(ObservedSlot::Vault(found.into()));
        }
        for (name, places) in decide::cutover::secrets_to_compare(object, plan, settings) {
            let info = inspect(name).and_then(|secret| secret.info);
            observed
                .serving_now
                .extend(info.map(|info| (name.to_owned(), OutgoingSecret { info, places })));
        }
        for (key, secret) in cluster.secrets() {
            if secret.read.ownership.owner.as_ref() == Some(&object.id) {
                observed.owned.push(Owned {
                    api_type: ApiType::Secret,
                    name: key.name().to_owned(),
                    ownership: secret.read.ownership.clone(),

                    borrowers: Vec::new(),
                    is_shared: false,
                });
            }
        }
        observed
    }
}

fn apply(output: Output, owner: &Key, cluster: &mut Cluster, now: Now) -> Applied {
    let Step::Write(write) = &output.step else {
        return output.unsent();
    };
    cluster.patch_secret(&owner.sibling(&output.name), &write.body, now.wall);
    Applied {
        output,
        outcome: WriteOutcome::Written,
        certificate: None,
    }
}
