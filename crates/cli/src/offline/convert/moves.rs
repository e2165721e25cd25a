//! Which host of which Ingress goes to which Gateway, and with which source.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use kvtls_core::{
    api::ObjectId,
    kinds::{ClassRef, Object},
    plan::{Plan, Scope, Slot},
    source::Source,
    text::quoted,
};
use kvtls_x509::Host;

use super::{Complaints, Ingress};
use crate::output;

pub(super) struct Move<'a> {
    /// `None` for an Ingress with no host at all.
    pub host: Option<Host>,
    pub source: Source,
    pub service_account: Option<String>,
    pub delay: Duration,
    /// Of those that have the host, the first with the longest delay.
    pub ingress: &'a Object,
    /// The Secrets of all the Ingresses that have it. A reference to one of these may be replaced.
    pub old_secrets: BTreeSet<String>,
}

/// By Gateway and host. A host with two sources has `None`.
#[derive(Default)]
pub(super) struct Moves<'a>(BTreeMap<ObjectId, BTreeMap<Option<Host>, Option<Move<'a>>>>);

impl<'a> Moves<'a> {
    pub(super) fn find(
        ingresses: &[Ingress<'a>],
        gateways: &[&Object],
        complaints: &mut Complaints,
    ) -> Self {
        let mut by_host = ByHost::new();
        for gateway in gateways {
            for host in BTreeSet::from_iter(gateway.host_names()) {
                let by_namespace = by_host.entry(host).or_default();
                by_namespace
                    .entry(gateway.id.key.namespace())
                    .or_default()
                    .push(gateway);
            }
        }
        let mut moves = Self::default();
        for Ingress {
            document,
            object: ingress,
            plan,
            ..
        } in ingresses
        {
            let mut complain = |what: String| complaints.about(document, &ingress.id, [what]);
            if !plan.class.is_ours
                && ingress.has_opted_in()
                && ingress.class != ClassRef::AcmeSolver
            {
                complain(format!("not moved, since its class {}", plan.class));
            }
            for problem in &plan.problems {
                complain(problem.with_fix());
            }
            let places = ingress.places();
            for slot in managed_slots(plan) {
                for host in slot.places.iter().map(|(index, _)| places[*index].host) {
                    let added = destinations(ingress, plan, host, &by_host).and_then(|gateways| {
                        gateways.iter().try_for_each(|gateway| {
                            moves.add(gateway, Move::of(ingress, plan, slot, host))
                        })
                    });
                    if let Err(cause) = added {
                        complain(format!("{} is not moved, since {cause}", name_of(host)));
                    }
                }
            }
        }
        moves.add_borrowers(ingresses, gateways);
        if ingresses.iter().all(|it| it.plan.scope != Scope::Managed) {
            output::remark("The input holds no managed Ingress, so there is nothing to move.");
        }
        moves
    }

    pub(super) fn to(&self, gateway: &ObjectId) -> Vec<&Move<'a>> {
        self.0
            .get(gateway)
            .into_iter()
            .flat_map(BTreeMap::values)
            .flatten()
            .collect()
    }

    fn add(&mut self, gateway: &Object, new: Move<'a>) -> Result<(), String> {
        let hosts = self.0.entry(gateway.id.clone()).or_default();
        let Some(entry) = hosts.get_mut(&new.host) else {
            hosts.insert(new.host.clone(), Some(new));
            return Ok(());
        };
        let other = match entry {
            Some(known)
                if known.source == new.source && known.service_account == new.service_account =>
            {
                known.old_secrets.extend(new.old_secrets);
                if new.delay > known.delay {
                    (known.delay, known.ingress) = (new.delay, new.ingress);
                }
                return Ok(());
            }
            Some(known) => known.ingress.id.to_string(),
            None => "another Ingress".to_owned(),
        };
        *entry = None;
        Err(format!(
            "{other} gives it another source or identity: give both the same"
        ))
    }

    /// A listener for some other host that serves an Ingress's Secret would lose its renewals with the Ingress.
    fn add_borrowers(&mut self, ingresses: &[Ingress<'a>], gateways: &[&Object]) {
        let mut by_secret = HashMap::new();
        for ingress in ingresses {
            for slot in managed_slots(&ingress.plan) {
                by_secret
                    .entry(ingress.object.id.key.sibling(&slot.secret))
                    .or_insert((ingress, slot));
            }
        }
        for gateway in gateways {
            for (place, secret) in gateway
                .places()
                .into_iter()
                .zip(gateway.secret_of_each_place())
            {
                let secret = secret.filter(|it| it.namespace() == gateway.id.key.namespace());
                if let Some((ingress, slot)) = secret.and_then(|it| by_secret.get(&it)) {
                    let hosts = self.0.entry(gateway.id.clone()).or_default();
                    let to = || Some(Move::of(ingress.object, &ingress.plan, slot, place.host));
                    hosts.entry(place.host.cloned()).or_insert_with(to);
                }
            }
        }
    }
}

impl<'a> Move<'a> {
    fn of(ingress: &'a Object, plan: &Plan, slot: &Slot, host: Option<&Host>) -> Self {
        let planned = plan.slots.iter().map(|slot| slot.secret.as_str());
        let named = ingress.references().into_iter().flatten();
        Self {
            host: host.cloned(),
            source: slot.source.clone(),
            service_account: slot.service_account.clone(),
            delay: slot.delay,
            ingress,
            old_secrets: planned.chain(named).map(str::to_owned).collect(),
        }
    }
}

pub(super) fn name_of(host: Option<&Host>) -> String {
    host.map_or("the rule with no host".to_owned(), |host| {
        quoted(host.as_str())
    })
}

fn managed_slots(plan: &Plan) -> &[Slot] {
    if plan.scope == Scope::Managed {
        &plan.slots
    } else {
        &[]
    }
}

/// By a listener's host name, and then by namespace.
type ByHost<'g> = HashMap<Option<&'g Host>, BTreeMap<&'g str, Vec<&'g Object>>>;

/// The Gateways with a listener for the host. ingress2gateway names each after the class of its Ingresses.
fn destinations<'g>(
    ingress: &Object,
    plan: &Plan,
    host: Option<&'g Host>,
    gateways: &ByHost<'g>,
) -> Result<Vec<&'g Object>, String> {
    let listening = gateways.get(&host);
    let beside = listening
        .and_then(|it| it.get(ingress.id.key.namespace()))
        .cloned()
        .unwrap_or_default();
    let elsewhere = listening.and_then(|it| it.values().flatten().next());
    let is_of_its_class =
        |gateway: &&&Object| Some(gateway.id.key.name()) == plan.class.name.as_deref();
    match (beside.iter().find(is_of_its_class), elsewhere) {
        (Some(gateway), _) => Ok(vec![gateway]),
        _ if !beside.is_empty() => Ok(beside),
        (None, Some(gateway)) => Err(format!(
            "{} is in another namespace, where identity and policy may differ: give its listener a source by hand, or use a ListenerSet",
            gateway.id
        )),
        (None, None) => Err("no Gateway in the input has a listener for it: add one".to_owned()),
    }
}
