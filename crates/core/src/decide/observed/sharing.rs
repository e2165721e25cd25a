//! Several objects that name one Secret in `kvtls.dev/secret-name`.
//!
//! One of them, the holder, is in the Secret's `kvtls.dev/owner` and makes every write to its contents. Those that agree
//! with it follow: they decide as it does, so that they can report the same, and write nothing but owner
//! references. When the holder leaves, or asks for a source that the others do not, one of them takes over.

use std::{sync::Arc, time::Duration};

use super::{VaultSlot, claim};
use crate::{
    api::ObjectId,
    kinds::{Object, Secret},
    plan::{Plan, Slot},
    problem::Problem,
    source::Source,
    stored::{Health, Verdict},
};

/// What one object asks of the Secret.
#[derive(Clone, Debug)]
pub struct Claim {
    pub by: ObjectId,
    pub uid: Arc<str>,
    source: Source,
    service_account: Option<String>,
    delay: Duration,
    /// Not a Secret that kvtls has named, nor that of one of our own resources, which may have more in it.
    is_open_to_others: bool,
    is_healthy: bool,
}

/// What the other objects ask of a Secret.
#[derive(Default)]
pub struct Sharing {
    pub holder: Holder,
    /// They are gathered only if [`needs_all_claims`].
    pub others: Vec<Claim>,
}

/// The other object that the Secret names as its owner.
#[derive(Default)]
pub enum Holder {
    /// There is none, or what it wants cannot be told, as when it is another installation's.
    #[default]
    Unknown,
    Wants(Claim),
    /// It is gone, has opted out, or names another Secret.
    HasLeft,
}

#[derive(Debug, PartialEq)]
pub(in crate::decide) enum Role {
    /// Sharing has no say, so it goes by whose the Secret is.
    Alone,
    Follows,
    TakesOver,
    Blocked(Problem),
}

impl Claim {
    pub fn of(object: &Object, plan: &Plan, secret: &str) -> Option<Self> {
        let slot = plan.slots.iter().find(|slot| slot.secret == secret)?;
        (!object.is_deleting).then(|| Self::in_slot(object, slot))
    }

    pub fn in_slot(object: &Object, slot: &Slot) -> Self {
        Self {
            by: object.id.clone(),
            uid: object.uid.clone(),
            source: slot.source.clone(),
            service_account: slot.service_account.clone(),
            delay: slot.delay,
            is_open_to_others: slot.is_named && !object.id.kind.is_custom(),
            is_healthy: Health::recorded(object)
                .is_some_and(|health| health.verdict == Verdict::Healthy),
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.is_open_to_others
            && other.is_open_to_others
            && self.source == other.source
            && self.service_account == other.service_account
    }

    /// Whether it asks for what the Secret was filled from. An adopted one that never has been suits everyone.
    fn asks_for_no_change_to(&self, stored: &Secret) -> bool {
        matches!(&self.source, Source::Vault(uri) if stored.versions.source_other_than(uri).is_none())
    }
}

impl Holder {
    /// A Secret has one version, so its holder's delay counts for all who share it.
    pub(in crate::decide) fn delay(&self) -> Option<Duration> {
        match self {
            Self::Wants(claim) => Some(claim.delay),
            Self::Unknown | Self::HasLeft => None,
        }
    }

    pub fn of(holder: &Object, plan: &Plan, secret: &str) -> Self {
        match Claim::of(holder, plan, secret) {
            Some(claim) => Self::Wants(claim),
            None if plan.class.is_ours || !holder.has_opted_in() => Self::HasLeft,
            None => Self::Unknown,
        }
    }
}

/// A thousand objects may share a Secret, so each looks at all the others only when it would change the source,
/// or has yet to be one of its owners.
pub fn needs_all_claims(object: &Object, slot: &Slot, stored: Option<&Secret>) -> bool {
    let own = Claim::in_slot(object, slot);
    match stored {
        Some(stored) => {
            own.is_open_to_others
                && (!own.asks_for_no_change_to(stored) || stored.ownership.awaits_a_link_to(object))
        }
        None => own.is_open_to_others && !own.is_healthy && Health::recorded(object).is_some(),
    }
}

pub(in crate::decide) fn role(object: &Object, slot: &Slot, found: &VaultSlot) -> Role {
    if !slot.is_named || object.id.kind.is_custom() {
        return Role::Alone;
    }
    let own = Claim::in_slot(object, slot);
    let blocked_by = |other: &Claim| {
        Role::Blocked(Problem::SharedDifferently {
            secret: slot.secret.clone(),
            other: other.by.as_owner(),
        })
    };
    let mut others = found.sharing.others.iter();
    let Some(stored) = found.stored() else {
        // Its deletion is no chance for the one that differs.
        let served = others.find(|other| other.is_healthy && !other.agrees_with(&own));
        return served.map_or(Role::Alone, blocked_by);
    };
    let is_a_change = !own.asks_for_no_change_to(stored);
    if is_a_change && let Some(content) = others.find(|other| other.asks_for_no_change_to(stored)) {
        return blocked_by(content);
    }
    let has_followed = stored.ownership.is_linked_to(object)
        || stored.ownership.borrowed_in.is_some() && object.refers_to(&slot.secret)
        || stored.ownership.is_adopted && claim::is_noted_as_adopted(object, &slot.secret);
    // An adopted Secret outlives its object, which may come back under another name. Its source needs no new consent.
    let carries_on =
        stored.ownership.is_adopted && stored.versions.source.is_some() && !is_a_change;
    match &found.sharing.holder {
        Holder::Wants(holder) if holder.agrees_with(&own) => Role::Follows,
        Holder::Wants(holder)
            if has_followed && !is_a_change && !holder.asks_for_no_change_to(stored) =>
        {
            Role::TakesOver
        }
        Holder::Wants(holder) if holder.is_open_to_others => blocked_by(holder),
        Holder::HasLeft if has_followed || carries_on => Role::TakesOver,
        _ => Role::Alone,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        api::Kind, decide::observed::ObservedSecret, key::Key, kinds::UnopenedSecret,
        plan::MessageScope, source::CertificateUri,
    };

    fn uri(name: &str) -> String {
        format!("https://shop.vault.test/certificates/{name}")
    }

    fn slot(certificate: &str, service_account: Option<&str>) -> Slot {
        Slot {
            delay: Duration::ZERO,
            secret: "tls".to_owned(),
            is_named: true,
            source: Source::Vault(CertificateUri::recorded(&uri(certificate)).unwrap()),
            service_account: service_account.map(str::to_owned),
            hosts: Vec::new(),
            lingering: Vec::new(),
            places: Vec::new(),
            scope_of_messages: MessageScope::Object,
        }
    }

    /// Filled from `old`.
    fn secret(owner_uid: &str) -> Option<ObservedSecret> {
        let metadata = json!({"annotations": {"kvtls.dev/source": uri("old")}, "ownerReferences": [{"uid": owner_uid}]});
        let unopened: UnopenedSecret =
            serde_json::from_value(json!({"metadata": metadata})).unwrap();
        Some(ObservedSecret {
            stored: Arc::new(unopened.open()),
            info: None,
        })
    }

    #[test]
    fn who_writes_a_secret_that_several_name() {
        let object = Object::example(Kind::Ingress, &[], &json!({}));
        let other = |certificate, account| Claim {
            by: ObjectId {
                kind: Kind::Ingress,
                key: Key::new("shop", "other"),
            },
            is_healthy: true,
            ..Claim::in_slot(&object, &slot(certificate, account))
        };
        let wants = |certificate, account| Holder::Wants(other(certificate, account));
        let blocked = || {
            Role::Blocked(Problem::SharedDifferently {
                secret: "tls".to_owned(),
                other: "Ingress/other".to_owned(),
            })
        };
        let (linked, unlinked) = (|| secret("the-uid"), || secret("another"));
        let cases = [
            (
                "all agree",
                "old",
                unlinked(),
                wants("old", None),
                None,
                Role::Follows,
            ),
            (
                "another identity",
                "old",
                linked(),
                wants("old", Some("reader")),
                None,
                blocked(),
            ),
            (
                "it alone changes",
                "new",
                linked(),
                wants("old", None),
                Some("old"),
                blocked(),
            ),
            (
                "as the holder too",
                "new",
                linked(),
                Holder::Unknown,
                Some("old"),
                blocked(),
            ),
            (
                "the holder alone changes",
                "old",
                linked(),
                wants("new", None),
                None,
                Role::TakesOver,
            ),
            (
                "a third has yet to",
                "new",
                linked(),
                wants("new", None),
                Some("old"),
                blocked(),
            ),
            (
                "all have changed",
                "new",
                linked(),
                wants("new", None),
                Some("new"),
                Role::Follows,
            ),
            (
                "the holder has left",
                "old",
                linked(),
                Holder::HasLeft,
                None,
                Role::TakesOver,
            ),
            (
                "and this never followed",
                "old",
                unlinked(),
                Holder::HasLeft,
                None,
                Role::Alone,
            ),
            (
                "deleted during a dispute",
                "new",
                None,
                Holder::Unknown,
                Some("old"),
                blocked(),
            ),
            (
                "deleted",
                "old",
                None,
                Holder::Unknown,
                Some("old"),
                Role::Alone,
            ),
        ];
        for (name, own, secret, holder, third, expected) in cases {
            let others = Vec::from_iter(third.map(|certificate| other(certificate, None)));
            let found = VaultSlot {
                secret,
                sharing: Sharing { holder, others },
                ..VaultSlot::default()
            };
            assert_eq!(role(&object, &slot(own, None), &found), expected, "{name}");
        }
    }
}
