//! `check --certificate`: what the operator would make of a file, for each Secret that holds the certificate now.
//!
//! The file is put to the operator's own decisions as the vault's newest version. The writes that they ask for are dropped.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use kvtls_core::{
    decide::{
        self, Candidate, Now, ObjectState, Observed, ObservedSecret, ObservedSlot, OutgoingSecret,
        VaultSlot, spec::cutover, write::Output,
    },
    kinds::Object,
    plan::Plan,
    problem::Problem,
    source::Source,
    status::Rotation,
    text::listed,
};
use kvtls_x509::{Certificate, Chain, Host, Loss, Trust, Version, crl::Revocation, hold::Borrower};
use serde::Serialize;

use crate::{
    Failure,
    inspect::survey::Survey,
    installation::installed::Planned,
    inventory::{Reach, VaultSecret, View},
    output, target,
};

/// It stands in messages for the id that the vault has yet to give.
const NEW: &str = "<new>";

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outlook {
    pub secret: String,
    /// Each that uses it, with those of its hosts that only the present certificate covers.
    pub objects: BTreeMap<String, Vec<Host>>,
    pub outcome: Outcome,
    pub message: Option<String>,
    #[serde(skip)]
    pub losses: Vec<Loss>,
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Hold,
    /// It would be published, with a Warning.
    Warn,
    Unknown,
    /// It would pass, once the pin has ended.
    Pinned,
    Wait,
    Publish,
}

pub(super) struct Upload<'a> {
    pub certificate: &'a str,
    pub chain: &'a Arc<Chain>,
    pub revocation: Option<&'a Revocation>,
    /// In place of the operator's.
    pub trust: Option<&'a Trust>,
}

impl Upload<'_> {
    pub(super) async fn outlooks(
        &self,
        is_for_all: bool,
        view: &View,
    ) -> Result<Vec<Outlook>, Failure> {
        let namespace = view.namespace(is_for_all);
        // A Gateway in another namespace may borrow one of them.
        let reach = if is_for_all {
            Reach::Namespace("")
        } else {
            Reach::AsWideAsAllowed
        };
        let inventory = view.inventory(reach).await?;
        inventory.gaps.require_every_host()?;
        let installed = view.installed().await?;
        let plan_for = |secret: &VaultSecret| {
            let owner = inventory.objects.get(&secret.owner)?;
            let planned = installed.plan(owner, inventory.parent_of(&owner.object), true);
            Some((&*owner.object, planned))
        };
        // What it is to be filled from counts, which may not be what it holds.
        let is_wanted = |it: &&VaultSecret| {
            let source = plan_for(it).and_then(|(_, planned)| {
                let mut slots = planned.plan?.slots.into_iter();
                Some(slots.find(|slot| slot.secret == it.key.name())?.source)
            });
            match source {
                Some(Source::Vault(uri)) => uri.short() == self.certificate,
                _ => inventory.is_filled_from(&it.key, self.certificate),
            }
        };
        let secrets = inventory.secrets.values();
        let secrets = secrets.filter(|it| is_for_all || it.key.namespace() == namespace);
        let secrets = Vec::from_iter(secrets.filter(is_wanted));
        if secrets.is_empty() {
            return Err(target::unused(self.certificate, namespace));
        }
        if installed.instances[0].is_assumed {
            output::remark("Not seen: the operator's settings, so this goes by the defaults.");
        }
        let mut users = HashMap::<_, Vec<&Object>>::new();
        for listed in inventory.objects.values() {
            let used = listed
                .object
                .tls_secrets()
                .into_iter()
                .chain(listed.object.borrowed_secrets());
            for key in BTreeSet::from_iter(used) {
                users.entry(key).or_default().push(&listed.object);
            }
        }
        // An owner's other Secrets are those that a cut-over compares with.
        let owners = secrets
            .iter()
            .filter_map(|it| inventory.objects.get(&it.owner));
        let keys = Vec::from_iter(owners.flat_map(|it| it.object.tls_secrets()));
        let survey =
            Survey::of_keys(keys.iter().chain(secrets.iter().map(|it| &it.key)), view).await?;
        let outlook = |secret: &VaultSecret| {
            let users = users.get(&secret.key).map_or(&[][..], Vec::as_slice);
            self.outlook(secret, plan_for(secret), users, &survey)
        };
        let mut outlooks = Vec::from_iter(secrets.into_iter().map(outlook));
        outlooks.sort_by_key(|it| it.outcome);
        Ok(outlooks)
    }

    fn outlook(
        &self,
        secret: &VaultSecret,
        owner: Option<(&Object, Planned)>,
        users: &[&Object],
        survey: &Survey,
    ) -> Outlook {
        let mut outlook = Outlook {
            secret: secret.key.to_string(),
            objects: BTreeMap::from([(secret.owner.to_string(), Vec::new())]),
            outcome: Outcome::Unknown,
            message: Some(
                "it is hidden from you by RBAC, or its object has a mistake: run kvtls explain"
                    .to_owned(),
            ),
            losses: Vec::new(),
        };
        let Some((
            object,
            Planned {
                instance,
                plan: Some(mut plan),
                ..
            },
        )) = owner
        else {
            return outlook;
        };
        let (name, now) = (secret.key.name(), survey.now);
        plan.slots.retain(|slot| slot.secret == name);
        let (Some(Source::Vault(uri)), Some(stored)) = (
            plan.slots.first().map(|it| &it.source),
            &survey.secrets[&secret.key].stored,
        ) else {
            return outlook;
        };
        let trust = self.trust.unwrap_or(&instance.trust);
        let next = self.chain.check_for(object.usage(), trust, now);
        let next = self
            .revocation
            .map_or(next.clone(), |it| next.revoked(it.clone()));
        let present = stored.check(object.usage(), trust, now);
        for user in users {
            let mut lost = next.uncovered(&user.hosts_borrowing(&secret.key));
            lost.retain(|host| present.as_ref().is_some_and(|it| it.covers(host)));
            outlook.objects.insert(user.id.to_string(), lost);
        }
        outlook.losses = present
            .iter()
            .flat_map(|it| Loss::between(it, &next))
            .collect();

        // A pinned Secret meets the version when it is resumed.
        let mut stored = Arc::unwrap_or_clone(stored.clone());
        let is_pinned =
            Arc::make_mut(&mut stored.versions).pin.take().is_some() || uri.version().is_some();
        let borrowers = users.iter().filter(|user| user.id != object.id);
        let found = VaultSlot {
            secret: Some(ObservedSecret {
                stored: stored.into(),
                info: present,
            }),
            latest: Some(Candidate {
                uri: uri.clone(),
                version: Arc::new(Version {
                    id: NEW.to_owned(),
                    created: now,
                    certificate: Certificate::without_a_key(self.chain.clone()),
                }),
                info: next,
            }),
            answered_at: Some(now),
            borrowers: borrowers
                .map(|user| Borrower {
                    name: user.id.to_string(),
                    hosts: user.hosts_borrowing(&secret.key),
                })
                .collect(),
            ..VaultSlot::default()
        };
        let settings = &instance.planner.settings;
        let clock = Now {
            wall: now,
            monotonic: Instant::now(),
        };
        let mut observed = Observed::new(settings, ObjectState::default(), clock);
        observed.slots.push(ObservedSlot::Vault(found.into()));
        for (name, places) in cutover::secrets_to_compare(object, &plan, settings) {
            let outgoing = survey.secrets.get(&object.id.key.sibling(name));
            let info =
                outgoing.and_then(|it| it.stored.as_ref()?.check(object.usage(), trust, now));
            observed
                .serving_now
                .extend(info.map(|info| (name.to_owned(), OutgoingSecret { info, places })));
        }
        let judge = |plan: &Plan| {
            let outputs = decide::outputs(object, plan, &observed);
            let despite = outputs.iter().find_map(Output::overridden_objection);
            let applied = Vec::from_iter(outputs.into_iter().map(Output::unsent));
            let mut status = decide::statuses(object, plan, &observed, &applied).remove(0);
            status.problems.extend(despite);
            status
        };
        // What is wrong with it shows only once it is due.
        let rotation = judge(&plan).rotation;
        plan.slots[0].delay = Duration::ZERO;
        let status = judge(&plan);
        let is_a_hold = |it: &&Problem| {
            matches!(
                it.bare(),
                Problem::Held { .. } | Problem::CutoverHeld { .. }
            )
        };
        (outlook.outcome, outlook.message) =
            match (status.problems.iter().find(is_a_hold), &rotation) {
                (Some(hold), _) => (Outcome::Hold, Some(hold.with_fix())),
                _ if let Some(problem) = status.problems.first() => {
                    (Outcome::Warn, Some(problem.with_fix()))
                }
                _ if is_pinned => (
                    Outcome::Pinned,
                    Some("it stays on its version until its pin ends".to_owned()),
                ),
                (_, Some(Rotation::Waiting(wait))) => (Outcome::Wait, Some(wait.to_string())),
                _ => (Outcome::Publish, None),
            };
        outlook
    }
}

/// A line for each Secret that has something to say, and a count of the rest.
pub(super) fn lines(outlooks: &[Outlook]) -> Vec<String> {
    let mut lines = Vec::new();
    for Outlook {
        secret,
        objects,
        outcome,
        message,
        ..
    } in outlooks.iter().filter(|it| it.outcome <= Outcome::Pinned)
    {
        let verb = match outcome {
            Outcome::Hold => "would hold it",
            Outcome::Warn => "would get it with a Warning",
            Outcome::Pinned => "is pinned",
            _ => "cannot be judged",
        };
        lines.push(format!(
            "Secret {secret} {verb}: {}",
            message.as_deref().unwrap_or_default()
        ));
        lines.extend(objects.iter().map(|(object, lost)| match &lost[..] {
            [] => format!("  used by {object}"),
            lost => format!("  used by {object}, which would lose {}", listed(lost, 10)),
        }));
    }
    for (outcome, when) in [
        (Outcome::Wait, "after the rotation delay"),
        (Outcome::Publish, "at once"),
    ] {
        let count = outlooks.iter().filter(|it| it.outcome == outcome).count();
        lines.extend(
            (count > 0).then(|| format!("{count} of {} would get it {when}.", outlooks.len())),
        );
    }
    lines
}
