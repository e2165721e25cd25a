//! The Secret of a Key Vault slot: what to write to it.

pub mod cleanup;
pub mod lending;
pub(super) mod secret_events;
pub(super) mod secret_status;

use std::{sync::Arc, time::Duration};

use kvtls_x509::{
    CertInfo,
    hold::{Holding, Hosts},
};

use super::{
    bundle,
    memory::ObjectState,
    observed::{
        Candidate, Observed, VaultSlot,
        claim::{conflict, is_adopted, is_claimed},
        sharing::{self, Role},
    },
    requeue::Now,
    spec::cutover,
    version::{Chosen, RuleInputs, Vault},
    write::{Method, Output, Step, Write},
};
use crate::{
    api::ApiType,
    fingerprint::fingerprint,
    kinds::{Custom, Extras, Object, Secret, WantedBundle, secret},
    plan::{Plan, Scope, Slot},
    problem::Problem,
    settings::Settings,
    source::{CertificateUri, Source},
    stored::{Command, Rollout, Versions},
};

const ABSENCE_HOLDS: Duration = Duration::from_mins(1);

/// Whether to ask the API server for a Secret that the watch, which has only our own, does not have.
///
/// The usual case is spared the request: a new object with a certificate in hand, whose attempt to create the Secret
/// would say the same.
pub fn needs_lookup(
    object: &Object,
    slot: &Slot,
    found: &VaultSlot,
    state: &ObjectState,
    now: Now,
) -> bool {
    let is_obstructed = state.secret(&slot.secret).trouble.is_some();
    let is_new = found.latest.is_some() && !is_obstructed && !object.refers_to(&slot.secret);
    let is_waiting = found.is_unanswered() && state.awaits_the_vault(now);
    // With nothing to put in it, the answer would only say whether someone else has taken the name.
    let absent_at = state.secret(&slot.secret).absent_at;
    let is_known = absent_at.is_some_and(|at| now.monotonic - at < ABSENCE_HOLDS)
        && found.latest.is_none()
        && found.copy.is_none()
        && found.by_id.is_empty();
    slot.is_named || !is_new && !is_waiting && !is_known
}

/// Whether our copy is worth keeping although the plan has no slot for the Secret: after a mistake, such as a typo in
/// the URI, and while its hosts wait to move. A listener that has opted out is on its own.
pub fn is_still_served(object: &Object, plan: &Plan, name: &str) -> bool {
    if plan.scope == Scope::Nothing || !object.refers_to(name) {
        return false;
    }
    if plan.is_frozen || plan.spared.iter().any(|spared| spared == name) {
        return true;
    }
    let served = object.places_served_from(name);
    plan.slots.iter().any(|slot| slot.has_a_place_in(&served))
}

/// Whether one of the object's Secrets was filled from this URI and has lost its slot, as when a listener is renamed.
pub fn is_a_predecessor(
    object: &Object,
    plan: &Plan,
    uri: &CertificateUri,
    name: &str,
    stored: &Secret,
) -> bool {
    // An adopted one is never deleted, so it may have been left long ago.
    let is_in_use = !stored.ownership.is_adopted || object.refers_to(name);
    !plan.wants(name)
        && is_in_use
        && stored.chain.is_some()
        && stored.versions.present_of(uri).is_some()
}

/// Adds the rollout record, and for a new Secret the annotations of the one that it takes after.
pub fn recall(
    name: &str,
    uri: &CertificateUri,
    found: &mut VaultSlot,
    state: &ObjectState,
    rollouts: impl FnOnce(&str) -> Result<Arc<Rollout>, String>,
    example: impl FnOnce(&str) -> Option<Arc<Versions>>,
) {
    if uri.version().is_some() {
        return;
    }
    let certificate = uri.short();
    match rollouts(&certificate) {
        Ok(rollout) => found.rollout = rollout,
        Err(cause) => found.record_problem = Some(Problem::record_unreadable(&cause)),
    }
    if versions(name, found, state).present_of(uri).is_none() {
        let predecessor = found.predecessor.as_ref();
        let predecessor = predecessor.map(|(_, secret)| secret.stored.versions.clone());
        found.example = predecessor.or_else(|| example(&certificate));
    }
}

/// Whether it has a pin, and no later command of the cluster's ends that.
pub fn is_pinned(name: &str, found: &VaultSlot, state: &ObjectState, now: Now) -> bool {
    let versions = versions(name, found, state);
    let ends_it =
        |command: &Arc<Command>| !command.pins() && !versions.has_heard_of(command, now.wall);
    versions.pin.is_some() && !found.rollout.command.as_ref().is_some_and(ends_it)
}

pub(super) fn output(
    object: &Object,
    slot: &Slot,
    found: &VaultSlot,
    observed: &Observed,
) -> Output {
    let name = slot.secret.as_str();
    let role = sharing::role(object, slot, found);
    let obstacle = match &role {
        Role::Alone => conflict(object, name, found, observed.settings),
        Role::Blocked(problem) => Some(problem.clone()),
        Role::Follows | Role::TakesOver => None,
    };
    if let Some(problem) = obstacle {
        return Output::new(name, Step::Blocked(problem));
    }
    let (Source::Vault(uri), true) = (&slot.source, observed.settings.secret_sync) else {
        return Output::new(name, Step::Keep);
    };
    let versions = versions(name, found, &observed.state);
    let is_a_step_back = |info: &CertInfo, versions: &Versions| {
        !versions.holds_its_approval()
            && !cutover::steps_back(object, slot, info, observed).is_empty()
    };
    // Do not compare with a version that a cut-over has kept hosts from moving to. A better one need only cover the
    // hosts that had no TLS, and so moved at once.
    let is_held_back = |in_place: &Arc<CertInfo>| is_a_step_back(in_place, &versions);
    let is_better = |newest: &Candidate| !is_a_step_back(&newest.info, &Versions::default());
    let is_unproven = found.borrowers.is_empty()
        && found.in_place().is_some_and(is_held_back)
        && found.latest.as_ref().is_some_and(is_better);
    let served = is_unproven.then(|| object.hosts_served_from(name));
    let hosts = Hosts {
        wanted: &slot.hosts,
        lingering: served.as_ref().unwrap_or(&slot.lingering),
        borrowers: &found.borrowers,
    };
    let mut inputs = inputs(object, name, uri, hosts, &versions, found, observed);
    inputs.delay = found.sharing.holder.delay().unwrap_or(slot.delay);
    if is_unproven {
        inputs.holding = Holding::BasicsOnly;
    }
    if inputs.awaits_cutover {
        inputs.outgoing = cutover::displaced(slot, observed);
    }
    let mut chosen = inputs.choose();
    // A version that the hosts may not move to is held too, and `kvtls approve` has to find it.
    let next = chosen.version.as_ref().map(|next| &next.info);
    let next = next.or(found.in_place());
    if next.is_some_and(|next| is_a_step_back(next, &chosen.versions)) {
        let versions = Arc::make_mut(&mut chosen.versions);
        versions.held = versions.present.clone();
    }
    let step = match found.stored() {
        Some(stored) if role == Role::Follows => match &chosen.version {
            Some(version) if !version.is_in(stored) => Step::LeaveToTheHolder,
            _ => Step::Keep,
        },
        _ => return fill(object, name, chosen, found, observed),
    };
    Output::holding(name, step, chosen)
}

/// Each object that shares a Secret is one of its owners, so that it goes with the last. Whichever comes first
/// links them all, since a write for each would conflict with those of the others.
pub(super) fn link(object: &Object, slot: &Slot, found: &VaultSlot) -> Option<Output> {
    if sharing::role(object, slot, found) != Role::Follows {
        return None;
    }
    let (own, stored) = (sharing::Claim::in_slot(object, slot), found.stored()?);
    let follows = |other: &&sharing::Claim| {
        other.agrees_with(&own) && stored.ownership.owner.as_ref() != Some(&other.by)
    };
    let others = Vec::from_iter(found.sharing.others.iter().filter(follows));
    Output::linking(object, &others, &slot.secret, stored)
}

/// Puts our copy back into a Secret that has no slot, if that has been deleted or damaged.
pub(super) fn restore(
    object: &Object,
    name: &str,
    found: &VaultSlot,
    observed: &Observed,
) -> Option<Output> {
    if conflict(object, name, found, observed.settings).is_some() {
        return Some(Output::new(name, Step::Keep));
    }
    let hosts = Hosts {
        wanted: &object.hosts_served_from(name),
        ..Hosts::default()
    };
    let uri = &found.copy.as_ref()?.uri;
    let versions = versions(name, found, &observed.state);
    let chosen = inputs(object, name, uri, hosts, &versions, found, observed).choose();
    Some(fill(object, name, chosen, found, observed))
}

/// What the Secret's annotations say. Our memory stands in for a Secret that has gone, or was rewritten without them.
pub fn versions(name: &str, found: &VaultSlot, state: &ObjectState) -> Arc<Versions> {
    let stored = found.stored().map(|stored| stored.versions.clone());
    let has_a_source = |versions: &Arc<Versions>| versions.source.is_some();
    let filled = stored.clone().filter(has_a_source);
    let known = filled.or_else(|| state.secret(name).versions.filter(has_a_source));
    known.or(stored).unwrap_or_default()
}

fn inputs<'a>(
    object: &Object,
    name: &'a str,
    uri: &'a CertificateUri,
    hosts: Hosts<'a>,
    versions: &'a Versions,
    found: &'a VaultSlot,
    observed: &Observed,
) -> RuleInputs<'a> {
    let awaits_cutover = awaits_cutover(object, name, found, observed.settings);
    RuleInputs {
        secret: name,
        uri,
        found,
        vault: Vault::new(found, observed.now.wall),
        versions,
        hosts,
        // Were a Secret with no clients defended, a wrong first upload would keep out the right one.
        holding: if awaits_cutover {
            Holding::BasicsOnly
        } else if uri.version().is_some() {
            // A version in the URI is the lasting form of a rollback.
            observed.settings.holding().max(Holding::OnTheWayBack)
        } else {
            observed.settings.holding()
        },
        usual_holding: observed.settings.holding(),
        delay: Duration::ZERO,
        awaits_cutover,
        outgoing: None,
        now: observed.now.wall,
    }
}

/// Its hosts have TLS from another Secret, and keep that until this one is ready.
pub fn awaits_cutover(object: &Object, name: &str, found: &VaultSlot, settings: &Settings) -> bool {
    settings.safe_cutover
        && !object.references().is_empty()
        && !object.refers_to(name)
        && found.borrowers.is_empty()
}

fn fill(
    object: &Object,
    name: &str,
    chosen: Chosen,
    found: &VaultSlot,
    observed: &Observed,
) -> Output {
    let extras = extras(object, observed);
    let Some(method) = method(object, found.stored(), &chosen, &extras) else {
        return Output::holding(name, Step::Keep, chosen);
    };
    let version = chosen.version.as_ref();
    let merged_into = found.stored().filter(|_| method == Method::Merge);
    let contents = version.map(|Candidate { version, info, .. }| (&**version, &**info));
    let mut body = secret::body(object, name, merged_into, &chosen.versions, contents);
    let stored_extras = found.stored().and_then(|stored| stored.extras.as_deref());
    extras.add_to(&mut body, merged_into.and(stored_extras));
    if merged_into.is_none() {
        extras.carry_over(&mut body, stored_extras);
    }
    if is_adopted(object, name, found, observed) {
        secret::mark_adopted(&mut body, object, merged_into);
    }
    let write = Write {
        api_type: ApiType::Secret,
        method,
        body,
        only_if_owner_exists: match found.stored() {
            Some(stored) => !is_claimed(object, stored),
            None => found.copy.is_some(),
        },
        attempt: fingerprint(&(
            version.map(Candidate::digest),
            &chosen.versions.held,
            chosen.versions.told_at(),
            extras.fingerprint(),
        )),
    };
    let step = Step::unless_backing_off(write, name, found.in_place().is_none(), observed);
    Output {
        _expected: contents.and_then(|(version, info)| secret::expect(version, info)),
        ..Output::holding(name, step, chosen)
    }
}

fn extras<'a>(object: &'a Object, observed: &Observed) -> Extras<'a> {
    let Some(spec) = object.custom().and_then(Custom::certificate) else {
        return Extras::default();
    };
    Extras {
        bundle: match bundle::wanted(object, observed) {
            _ if spec.ca_uris.is_empty() => WantedBundle::NoneOfOurs,
            Some(bundle) => WantedBundle::This(bundle),
            None => WantedBundle::AsItIs,
        },
        template: Some(&spec.secret_template).filter(|template| template.mistake().is_none()),
    }
}

/// `None` when nothing differs. With no version, the contents stay and only the metadata is put right.
fn method(
    owner: &Object,
    stored: Option<&Secret>,
    chosen: &Chosen,
    extras: &Extras,
) -> Option<Method> {
    let Some(stored) = stored else {
        return chosen.version.as_ref().map(|_| Method::Create);
    };
    let changes_the_bundle = extras.changes_the_bundle(stored.extras.as_deref());
    if let Some(version) = &chosen.version {
        let is_in_place = version.is_in(stored) && !changes_the_bundle;
        let must_be_replaced = !stored.is_tls || stored.is_immutable && !is_in_place;
        if must_be_replaced && !stored.ownership.is_adopted {
            return Some(Method::Replace {
                revision: stored.ownership.revision,
            });
        }
        if !is_in_place || stored.expires != Some(version.info.expiry()) {
            return Some(Method::Merge);
        }
    }
    let differs = !is_claimed(owner, stored)
        || stored.versions != chosen.versions
        || changes_the_bundle
        || extras.changes_the_template(stored.extras.as_deref());
    differs.then_some(Method::Merge)
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use std::time::Duration;

    use serde_json::{Value, json};
    use testbed::{
        manifests::{Edit, URI},
        pki::{DAY, Leaf},
    };

    use crate::{decide::scene::*, stored::Verdict};

    #[test]
    fn only_a_new_version_is_a_rotation() {
        let first = good();
        type Change = fn(Scene) -> Scene;
        let changes: [(Change, &str, &str); 5] = [
            (
                |scene| scene.vault(&good()),
                "merge keyvault-web",
                "CertificateRotated",
            ),
            (
                |scene| scene.patch_secret(&json!({"data": {"tls.key": "anVuaw=="}})),
                "merge keyvault-web",
                "",
            ),
            (
                |scene| scene.patch_secret(&json!({}).annotated("kvtls.dev/expires", Value::Null)),
                "merge keyvault-web",
                "",
            ),
            (
                |scene| {
                    scene
                        .patch_secret(&json!({"metadata": {"ownerReferences": null}}))
                        .vault_down()
                },
                "merge keyvault-web",
                "",
            ),
            (
                |scene| scene.patch_secret(&json!({}).annotated("note", "theirs")),
                "",
                "",
            ),
        ];
        for (row, (change, writes, events)) in changes.into_iter().enumerate() {
            let result = change(Scene::serving(&first)).reconcile();
            assert_eq!(
                (&*result.writes(), &*result.normal_events()),
                (writes, events),
                "row {row}"
            );
        }
    }

    #[test]
    fn the_same_certificate_in_other_bytes_is_no_rotation() {
        let leaf = good();
        for (rewritten_with, events) in [(&leaf, ""), (&good(), "CertificateRotated")] {
            let key = BASE64_STANDARD.encode(rewritten_with.key_pem().replace('\n', "\r\n"));
            let chain = BASE64_STANDARD.encode(rewritten_with.chain_pem());
            let rewrite = json!({"data": {"tls.crt": chain, "tls.key": key}})
                .annotated("kvtls.dev/version", Value::Null);
            let result = Scene::serving(&leaf).patch_secret(&rewrite).reconcile();
            assert_eq!(
                (&*result.writes(), &*result.normal_events()),
                ("merge keyvault-web", events)
            );
        }
    }

    #[test]
    fn a_secret_deleted_after_a_typo_is_restored() {
        for typo in [
            "nonsense",
            "",
            "https://shop.vault.azure.net/certificates/wbe",
        ] {
            let leaf = good();
            let mut scene = Scene::serving(&leaf).vault_down();
            scene.object = scene.object.annotated(URI, typo);
            scene.secrets.clear();
            scene.reconcile();
            assert!(scene.holds(&leaf), "{typo}");
            assert_eq!(
                scene.secrets[SECRET]["metadata"]["annotations"]["kvtls.dev/source"],
                WEB
            );
        }
    }

    #[test]
    fn a_copy_is_kept_for_a_listeners_mistake_and_not_for_its_opt_out() {
        use testbed::manifests::{gateway, listener};
        for (options, is_kept) in [(json!({URI: "nonsense"}), true), (json!({}), false)] {
            let tls =
                json!({"options": options, "certificateRefs": [{"name": "kv-gw-cert-web-b"}]});
            let listeners = [
                listener("a", HOST).with(&["tls", "options", URI], WEB),
                listener("b", HOST).with(&["tls"], tls),
            ];
            let (object, plan) =
                Scene::new(gateway("web", &listeners).with(&["metadata", "namespace"], "shop"))
                    .planned();
            assert_eq!(
                super::is_still_served(&object, &plan, "kv-gw-cert-web-b"),
                is_kept
            );
        }
    }

    #[test]
    fn a_writer_that_keeps_spoiling_the_secret_slows_us_and_degrades_it() {
        let mut scene = Scene::serving(&good());
        let spoilt = Leaf::new(&["elsewhere.example.com"]);
        let mut round = || {
            scene.put_in_secret(&spoilt);
            let result = scene.reconcile();
            scene.pass(Duration::from_millis(600));
            (result.writes().contains("merge"), scene.verdict())
        };
        let healthy = Some(Verdict::Healthy);
        let degraded = Some(Verdict::Degraded);
        assert_eq!(
            [(); 5].map(|()| round()),
            [
                (true, healthy),
                (true, healthy),
                (true, degraded),
                (false, degraded),
                (true, degraded)
            ]
        );
    }

    #[test]
    fn a_held_version_is_published_in_the_last_hour_with_a_warning() {
        let next = self_signed();
        let mut scene = Scene::serving(&Leaf::valid(&[HOST], -DAY, 2 * 3600)).vault(&next);
        scene.reconcile();
        assert!(!scene.holds(&next));
        scene.pass(Duration::from_mins(61));
        assert_eq!(scene.reconcile().warnings(), "CertificateInvalid");
        assert!(scene.holds(&next));
        assert_eq!(scene.reconcile().warnings(), "");
    }
}
