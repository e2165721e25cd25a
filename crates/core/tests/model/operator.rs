//! The operator's loop with no I/O: the real plan, decisions and rollouts, around a cluster of plain values.

use std::{collections::BTreeMap, sync::LazyLock};

use kvtls_core::{
    api::ApiType,
    decide::{
        self, Candidate, Now, ObjectState, Observed, ObservedSecret, ObservedSlot, OutgoingSecret,
        Owned, Prune, Reads, VaultSlot,
        requeue::Wake,
        write::{Applied, Output, Step, WriteOutcome},
    },
    key::Key,
    kinds::{Object, Secret},
    plan::{Plan, PlanInputs, Planner},
    rollout::Rollouts,
    settings::Settings,
};

use crate::{
    cluster::{Cluster, Stored},
    story::Name,
    vault::{self, Vault},
};

/// With no rotation delay, and with one.
static PLANNERS: LazyLock<[Planner; 2]> = LazyLock::new(|| {
    let class = format!("--gateway-class={}", testbed::manifests::GATEWAY_CLASS);
    [0, vault::DELAY.as_secs()].map(|delay| {
        let flags = [&class, &format!("--rotation-delay={delay}s")];
        Planner::new(Settings::from_flags(&flags).unwrap()).unwrap()
    })
});

/// All that a restart loses.
pub struct Operator {
    rollouts: Rollouts,
    memories: BTreeMap<Name, Memory>,
    /// The vault cache keeps it through an outage.
    last_read: Option<Candidate>,
    /// For a few seconds to pass, as before a Secret is deleted.
    pub is_waiting: bool,
    pub writes_to_fail: usize,
}

#[derive(Default)]
struct Memory {
    state: ObjectState,
    /// By Secret: what we last put in it, and the other versions that the rule reads.
    secrets: BTreeMap<String, (Option<Candidate>, Reads)>,
}

impl Operator {
    pub fn start(cluster: &mut Cluster, now: Now) -> Self {
        cluster.forget_deletions(now.wall);
        let mut rollouts = Rollouts::default();
        rollouts.note_read(Ok(cluster.record()));
        Self {
            rollouts,
            memories: BTreeMap::new(),
            last_read: None,
            is_waiting: false,
            writes_to_fail: 0,
        }
    }

    pub fn forget(&mut self, name: Name) {
        self.memories.remove(&name);
    }

    /// Reconciles the objects in turn, and keeps the record, until there is nothing left to do.
    pub fn settle(&mut self, cluster: &mut Cluster, vault: &Vault, now: Now) {
        self.is_waiting = false;
        for _ in 0..40 {
            self.rollouts.note_read(Ok(cluster.record()));
            let mut is_busy = false;
            for name in Vec::from_iter(cluster.objects.keys().copied()) {
                is_busy |= self.reconcile(name, cluster, vault, now);
            }
            match self.rollouts.update(|_| true) {
                Some(_) if self.fails() => {}
                Some(update) => {
                    cluster.patch_record(&update.patch);
                    self.rollouts.note_written(update, cluster.record());
                }
                None if is_busy => {}
                None => return,
            }
        }
        let secrets = cluster.secrets().iter();
        panic!(
            "it does not settle: {:?}",
            Vec::from_iter(secrets.map(|(key, it)| (key, &it.read.versions)))
        );
    }

    fn fails(&mut self) -> bool {
        let fails = self.writes_to_fail > 0;
        self.writes_to_fail -= usize::from(fails);
        fails
    }

    fn apply(&mut self, output: Output, owner: &Key, cluster: &mut Cluster, now: Now) -> Applied {
        let Step::Write(write) = &output.step else {
            return output.unsent();
        };
        let outcome = if self.fails() {
            WriteOutcome::Failed
        } else {
            cluster.patch_secret(&owner.sibling(&output.name), &write.body, now.wall);
            WriteOutcome::Written
        };
        Applied {
            output,
            outcome,
            certificate: None,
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
        let plan = PLANNERS[usize::from(vault.has_a_delay)].plan(&object, &inputs);
        let mut memory = self.memories.remove(&name).unwrap_or_default();
        let observed = self.observe(&object, &plan, &memory, cluster, vault, now);
        let outputs = decide::outputs(&object, &plan, &observed);
        let applied: Vec<_> = outputs
            .into_iter()
            .map(|output| self.apply(output, &object.id.key, cluster, now))
            .collect();
        let decision = decide::for_object(&object, &plan, &observed, &applied);

        let mut is_busy = applied
            .iter()
            .any(|applied| matches!(applied.output.step, Step::Write(_)));
        let is_soon = |wake: &Wake| matches!(wake, Wake::After(wait) | Wake::Resume(wait) if wait.as_secs() < 10);
        self.is_waiting |= decision.wakes.iter().any(is_soon);
        memory.state = decision.state;
        memory.secrets.retain(|secret, _| plan.wants(secret));
        for follow_up in decision.follow_ups {
            follow_up
                .news
                .into_iter()
                .for_each(|news| is_busy |= self.rollouts.note(news));
            let (copy, reads) = memory.secrets.entry(follow_up.secret).or_default();
            is_busy |= follow_up.reads != *reads;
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
        let settings = &PLANNERS[usize::from(vault.has_a_delay)].settings;
        let mut observed = Observed::new(settings, memory.state.clone(), now);
        let inspect = |name: &str| {
            let stored = cluster.secret(&object.id.key.sibling(name))?.clone();
            let info = Some(vault.info(vault::issued(&stored)));
            Some(ObservedSecret { stored, info })
        };
        let newest = vault.read(None);
        if !vault.is_down {
            self.last_read = newest.clone().ok();
        }
        let as_of_now = |version: Candidate| Candidate {
            info: vault.info(vault.versions[vault.position(&version.version.id).unwrap()].issued),
            ..version
        };
        for slot in &plan.slots {
            let (copy, reads) = memory
                .secrets
                .get(&slot.secret)
                .cloned()
                .unwrap_or_default();
            let mut found = VaultSlot {
                secret: inspect(&slot.secret),
                latest: self.last_read.clone().map(as_of_now),
                listing: reads.listing.then(|| vault.list().into()),
                problem: newest.clone().err(),
                answered_at: Some(vault.now),
                by_id: reads
                    .ids
                    .into_iter()
                    .map(|id| (id.clone(), vault.read(Some(&id))))
                    .collect(),
                copy: copy.map(as_of_now),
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
            let key = object.id.key.sibling(&slot.secret);
            let rollout = |certificate: &str| self.rollouts.get(certificate);
            let example = |certificate: &str| {
                let relatives = cluster.index.relatives(&key, object, certificate, now.wall);
                relatives.example(|key| cluster.is_in_use(key))
            };
            decide::secret::recall(
                key.name(),
                &uri,
                &mut found,
                &memory.state,
                rollout,
                example,
            );
            let versions = decide::secret::versions(&slot.secret, &found, &memory.state);
            decide::observed::revocation::mark(&mut found, &versions, false, now, |info| {
                vault.look_up(info)
            });
            observed.slots.push(ObservedSlot::Vault(found.into()));
        }
        for (name, places) in decide::spec::cutover::secrets_to_compare(object, plan, settings) {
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
