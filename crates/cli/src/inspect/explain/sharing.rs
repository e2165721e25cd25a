//! What the other objects of the namespace ask of a Secret that this one names.

use kvtls_core::{
    decide::observed::sharing::{self, Claim, Holder, Sharing},
    kinds::{Object, Secret},
    plan::Slot,
};

use crate::{
    Failure,
    inventory::{Listed, Reach, View},
};

pub(super) async fn of(
    object: &Object,
    slot: &Slot,
    stored: Option<&Secret>,
    view: &View,
) -> Result<Sharing, Failure> {
    let mut found = Sharing::default();
    if !slot.is_named {
        return Ok(found);
    }
    let inventory = view
        .inventory(Reach::Namespace(object.id.key.namespace()))
        .await?;
    let installed = view.installed().await?;
    let plan = |other: &Listed| {
        installed
            .plan(other, inventory.parent_of(&other.object), true)
            .plan
    };
    let holder = stored.and_then(|stored| stored.ownership.owner.as_ref());
    if let Some(id) = holder.filter(|id| **id != object.id) {
        found.holder = match inventory.objects.get(id) {
            Some(holder) => plan(holder).map_or(Holder::Unknown, |plan| {
                Holder::of(&holder.object, &plan, &slot.secret)
            }),
            None => Holder::HasLeft,
        };
    }
    if sharing::needs_all_claims(object, slot, stored) {
        let others = inventory
            .objects
            .values()
            .filter(|other| other.object.id != object.id);
        found.others = others
            .filter_map(|other| Claim::of(&other.object, &plan(other)?, &slot.secret))
            .collect();
    }
    Ok(found)
}
