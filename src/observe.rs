//! Gathers all that a reconcile's decisions depend on: from the caches, from the vault's answers, and from memory.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use kvtls_core::{
    api::ApiType,
    decide::{
        self, Candidate, IssuerSlot, Now, Observed, ObservedBundle, ObservedSecret, ObservedSlot,
        OutgoingSecret, Owned, RivalCertificates, VaultSlot,
    },
    key::Key,
    kinds::{BundleTarget, Object, Secret},
    naming,
    plan::{Neighbour, Plan, Proxy, Slot},
    source::{CertificateUri, Source},
    stored::{Ownership, Versions},
};
use kvtls_io::cluster::ApiError;
use kvtls_keyvault::KeptVersion;
use kvtls_x509::{CertInfo, Chain};

use crate::{
    Context,
    cached::{self, Cached},
    hosts, lending,
    memory::ObjectMemory,
    sharers,
    store::Store,
    watch::Availability,
};

pub(crate) fn now() -> Now {
    Now {
        wall: Timestamp::now(),
        monotonic: Instant::now(),
    }
}

pub(crate) async fn observe<'a>(
    object: &Object,
    plan: &Plan,
    memory: &mut ObjectMemory,
    ctx: &'a Context,
) -> Result<Observed<'a>, ApiError> {
    let observer = Observer {
        object,
        proxy: Proxy::of(object, plan),
        ctx,
        now: now(),
    };
    let mut observed = Observed::new(ctx.settings(), memory.state.clone(), observer.now);
    // Old subscriptions stay until the slots have subscribed, so a renamed slot keeps its cached version in an outage.
    let _ending = memory
        .subscriptions
        .follow_plan(&ctx.subscriber(object), plan);
    for (name, places) in decide::spec::cutover::secrets_to_compare(object, plan, ctx.settings()) {
        let stored = observer.cached_or_live(&ctx.caches.secrets, name).await?;
        let info = observer.info_of(stored).await;
        observed
            .serving_now
            .extend(info.map(|info| (name.to_owned(), OutgoingSecret { info, places })));
    }
    for slot in &plan.slots {
        observed.slots.push(match &slot.source {
            Source::Vault(uri) => {
                let mut found = observer.vault_slot(plan, slot, uri, memory).await?;
                observed.vault_backlog = observed.vault_backlog.max(ctx.vaults.backlog(uri));
                observer.mark_the_revoked(&slot.secret, &mut found, memory);
                ObservedSlot::Vault(found.into())
            }
            Source::Issuer(_) => {
                let is_compared = !observed.serving_now.is_empty();
                ObservedSlot::Issuer(observer.issuer_slot(slot, is_compared).await?)
            }
        });
    }
    for (name, copy) in memory.subscriptions.copies_without_a_slot(plan) {
        let mut found = VaultSlot {
            copy: Some(observer.candidate(copy).await),
            ..VaultSlot::default()
        };
        let stored = observer.cached_or_live(&ctx.caches.secrets, &name).await?;
        found.secret = observer.inspect(stored, &found).await;
        found.neighbour_at_risk = observer.neighbour_at_risk(&found).await?;
        observed.unplanned.push((name, found));
    }
    memory.list_subscriptions.sweep();
    observed.rival_certificates = observer.rival_certificates(plan);
    observed.conflicts = hosts::conflicts(object, plan, ctx);
    observed.probe = ctx.probes.result(&object.id);
    observed.bundle = observer.bundle(plan, memory).await?;
    observed.is_refreshing = memory.subscriptions.is_refreshing()
        || memory
            .ca_subscriptions
            .as_ref()
            .is_some_and(|cas| cas.is_refreshing());
    observed.erased = ctx.caches.relations.lock().erased.get(&object.id).cloned();
    observed.owned = owned(object, ctx);
    observed.has_borrowers = lending::has_borrowers(object, plan, ctx);
    observed.unfilled = lending::unfilled(object, plan, ctx).await?;
    Ok(observed)
}

pub(crate) fn owned(object: &Object, ctx: &Context) -> Vec<Owned> {
    let owned = |api_type, key: Key, ownership: &Ownership| Owned {
        api_type,
        name: key.name().to_owned(),
        ownership: ownership.clone(),
        is_shared: api_type == ApiType::Secret && sharers::is_shared(object, &key, ctx),
        borrowers: lending::borrowers(object, api_type, &key, ctx),
    };
    let certificates = ctx.caches.certificates.owned_by(&object.id).into_iter();
    let secrets = ctx.caches.secrets.owned_by(&object.id).into_iter();
    let config_maps = ctx.caches.config_maps.owned_by(&object.id).into_iter();
    certificates
        .map(|(key, certificate)| owned(ApiType::Certificate, key, &certificate.ownership))
        .chain(secrets.map(|(key, secret)| owned(ApiType::Secret, key, &secret.ownership)))
        .chain(config_maps.map(|(key, map)| owned(ApiType::ConfigMap, key, &map.ownership)))
        .collect()
}

struct Observer<'a> {
    object: &'a Object,
    proxy: Option<Proxy>,
    ctx: &'a Context,
    now: Now,
}

impl Observer<'_> {
    async fn vault_slot(
        &self,
        plan: &Plan,
        slot: &Slot,
        uri: &CertificateUri,
        memory: &mut ObjectMemory,
    ) -> Result<VaultSlot, ApiError> {
        let object = self.object;
        let ctx = self.ctx;
        let name = slot.secret.as_str();
        let mut found = VaultSlot::default();
        let needs_lookup = if ctx.settings().secret_sync {
            let answer = memory.subscriptions.ask(&ctx.subscriber(object), slot, uri);
            found.problem = answer.problem;
            found.listing = answer.listing;
            found.answered_at = answer.answered_at;
            if let Some(latest) = answer.latest {
                found.latest = Some(self.candidate(latest).await);
            }
            if let Some(copy) = answer.copy {
                found.copy = Some(self.candidate(copy).await);
            }
            for (id, read) in answer.by_id {
                let read = match read {
                    Ok(version) => Ok(self.candidate(version).await),
                    Err(problem) => Err(problem),
                };
                found.by_id.insert(id, read);
            }
            decide::secret::needs_lookup(object, slot, &found, &memory.state, self.now)
                || !ctx.caches.secrets.is_in_step(object.id.key.namespace())
        } else {
            // Someone else fills the Secret, and only a safe cut-over needs to know when.
            ctx.settings().safe_cutover
        };
        let stored = match needs_lookup {
            true => self.cached_or_live(&ctx.caches.secrets, name).await?,
            false => ctx.caches.secrets.get(&self.key(name)),
        };
        found.is_absent = needs_lookup && stored.is_none();
        if stored.is_none() || !ctx.settings().secret_sync {
            found.rival = ctx.holder_of(name, object);
        }
        // Asked of the API server, since the owner may be another instance's.
        if let Some(owner) = stored
            .as_ref()
            .and_then(|stored| decide::observed::claim::former_owner(object, stored))
        {
            found.is_orphaned = !ctx
                .cluster
                .exists(ApiType::Managed(owner.kind), &owner.key)
                .await?;
        }
        found.sharing = sharers::observe(object, slot, stored.as_deref(), ctx).await?;
        found.secret = self.inspect(stored, &found).await;
        if found.secret.is_none() {
            found.predecessor = self.predecessor(plan, uri).await;
        }
        if ctx.settings().secret_sync {
            let rollout = |certificate: &str| ctx.rollout.get(certificate);
            let example = |certificate: &str| self.versions_of_a_peer(name, certificate);
            decide::secret::recall(name, uri, &mut found, &memory.state, rollout, example);
        }
        let is_pinned = decide::secret::is_pinned(name, &found, &memory.state, self.now);
        if memory.subscriptions.predates_a_resume(name, is_pinned) {
            (found.latest, found.problem) = (None, None);
        }
        found.borrowers = ctx.borrowers_of(&self.key(name), &object.id, &found);
        found.neighbour_at_risk = self.neighbour_at_risk(&found).await?;
        Ok(found)
    }

    fn mark_the_revoked(&self, name: &str, found: &mut VaultSlot, memory: &mut ObjectMemory) {
        let Some(lists) = &self.ctx.lists else { return };
        let versions = decide::secret::versions(name, found, &memory.state);
        let is_replacing =
            decide::secret::awaits_cutover(self.object, name, found, self.ctx.settings());
        let ask =
            |info: &CertInfo| lists.ask(info, &self.object.id, &mut memory.list_subscriptions);
        decide::observed::revocation::mark(found, &versions, is_replacing, self.now, ask);
    }

    async fn predecessor(
        &self,
        plan: &Plan,
        uri: &CertificateUri,
    ) -> Option<(String, ObservedSecret)> {
        let owned = self.ctx.caches.secrets.owned_by(&self.object.id);
        let (key, stored) = owned.into_iter().find(|(key, stored)| {
            decide::secret::is_a_predecessor(self.object, plan, uri, key.name(), stored)
        })?;
        Some((
            key.name().to_owned(),
            self.inspect(Some(stored), &VaultSlot::default()).await?,
        ))
    }

    async fn neighbour_at_risk(&self, found: &VaultSlot) -> Result<Option<Neighbour>, ApiError> {
        let now = self.now.wall;
        let Some((candidate, proxy)) = found.out_of_date_candidate(now).zip(self.proxy) else {
            return Ok(None);
        };
        let works = |neighbour: &Neighbour, info: &CertInfo| {
            info.is_valid_at(now) && neighbour.hosts.iter().any(|host| info.covers(host))
        };
        let names = &candidate.info.names;
        Box::pin(hosts::find_neighbour(
            &self.object.id,
            proxy,
            names,
            works,
            self.ctx,
        ))
        .await
    }

    fn versions_of_a_peer(&self, name: &str, certificate: &str) -> Option<Arc<Versions>> {
        let (ctx, key) = (self.ctx, self.key(name));
        let secrets = &ctx.caches.secrets;
        let relatives =
            secrets.search(|index| index.relatives(&key, self.object, certificate, self.now.wall));
        relatives.example(|secret| {
            let owner = secrets
                .owner_of(secret)
                .and_then(|id| ctx.caches.objects.get(&id));
            owner.is_some_and(|owner| ctx.plan(&owner).follows(certificate))
        })
    }

    async fn issuer_slot(&self, slot: &Slot, is_compared: bool) -> Result<IssuerSlot, ApiError> {
        let caches = &self.ctx.caches;
        let key = self.key(&slot.secret);
        let certificate = self
            .cached_or_live(&caches.certificates, &slot.secret)
            .await?;
        let secret = match certificate {
            // The watch of Secrets may be behind the one that said that the Certificate is Ready.
            _ if is_compared => cached::live(&self.ctx.cluster, &key).await?,
            Some(_) => caches.secrets.get(&key),
            None => self.cached_or_live(&caches.secrets, &slot.secret).await?,
        };
        let info = self.info_of(secret.clone().filter(|_| is_compared)).await;
        Ok(IssuerSlot {
            certificate,
            secret,
            info,
        })
    }

    fn rival_certificates(&self, plan: &Plan) -> RivalCertificates {
        let certificates = &self.ctx.caches.certificates;
        if certificates.availability(self.object.id.key.namespace()) == Availability::Forbidden {
            return RivalCertificates::Hidden;
        }
        let rival = |slot: &Slot| {
            let naming =
                certificates.search(|index| index.get(&self.key(&slot.secret)).cloned())?;
            let is_a_rival =
                |key: &&Key| certificates.owner_of(key).as_ref() != Some(&self.object.id);
            Some((
                slot.secret.clone(),
                naming.iter().find(is_a_rival)?.name().to_owned(),
            ))
        };
        RivalCertificates::Listed(plan.slots.iter().filter_map(rival).collect())
    }

    async fn info_of(&self, stored: Option<Arc<Secret>>) -> Option<Arc<CertInfo>> {
        Some(self.check(stored?.chain.as_ref()?).await)
    }

    async fn bundle(
        &self,
        plan: &Plan,
        memory: &mut ObjectMemory,
    ) -> Result<Option<ObservedBundle>, ApiError> {
        let custom = self.object.custom();
        let Some(custom) = custom
            .filter(|custom| !custom.ca_uris().is_empty() && naming::is_valid(&custom.target))
        else {
            memory.ca_subscriptions = None;
            return Ok(None);
        };
        let subscriptions = memory.ca_subscriptions.get_or_insert_default();
        let mut found = subscriptions.ask(&self.ctx.subscriber(self.object), plan);
        let caches = &self.ctx.caches;
        found.target = if custom.target_type() == ApiType::ConfigMap {
            let map = self
                .cached_or_live(&caches.config_maps, &custom.target)
                .await?;
            map.map(Arc::unwrap_or_clone)
        } else {
            let secret = self.cached_or_live(&caches.secrets, &custom.target).await?;
            secret.as_deref().map(BundleTarget::from)
        };
        Ok(Some(found))
    }

    async fn check(&self, chain: &Arc<Chain>) -> Arc<CertInfo> {
        self.ctx
            .chain_checker
            .check(&self.object.id, chain, self.object.usage(), self.now.wall)
            .await
    }

    async fn candidate(&self, KeptVersion { uri, version }: KeptVersion) -> Candidate {
        let info = self.check(&version.certificate.chain).await;
        Candidate { uri, version, info }
    }

    /// A Secret nearly always holds a version that has been checked already.
    async fn inspect(
        &self,
        stored: Option<Arc<Secret>>,
        found: &VaultSlot,
    ) -> Option<ObservedSecret> {
        let stored = stored?;
        let same = found
            .latest
            .iter()
            .chain(&found.copy)
            .find(|candidate| candidate.is_in(&stored));
        let info = match (same, &stored.chain) {
            (Some(candidate), _) => Some(candidate.info.clone()),
            (None, Some(chain)) => Some(self.check(chain).await),
            (None, None) => None,
        };
        Some(ObservedSecret { stored, info })
    }

    /// The API server also has what our watches filter out, and what they have missed.
    async fn cached_or_live<T: Cached>(
        &self,
        store: &Store<T>,
        name: &str,
    ) -> Result<Option<Arc<T>>, ApiError> {
        let key = self.key(name);
        match store.get(&key) {
            Some(cached) if store.is_in_step(key.namespace()) => Ok(Some(cached)),
            _ => cached::live(&self.ctx.cluster, &key).await,
        }
    }

    fn key(&self, name: &str) -> Key {
        self.object.id.key.sibling(name)
    }
}
