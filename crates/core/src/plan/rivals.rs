//! Settles which of two objects gets a Secret name that both want, while no Secret exists to say so.

use std::borrow::Borrow;

use crate::{api::ObjectId, kinds::Object, naming};

/// Another object with a better claim to `secret`: one that points at it already, else an older one.
///
/// `wanting` gives the object with that id, if it exists and its plan wants the name.
pub fn holder_of<T: Borrow<Object>>(
    secret: &str,
    object: &Object,
    wanting: impl Fn(&ObjectId) -> Option<T>,
) -> Option<ObjectId> {
    let rank = |object: &Object| (!object.refers_to(secret), object.created, object.id.clone());
    let names = naming::possible_owners(secret).filter(|name| *name != object.id.key.name());
    let rivals = names.filter_map(|name| {
        wanting(&ObjectId {
            kind: object.id.kind,
            key: object.id.key.sibling(name),
        })
    });
    let best = rivals.map(|rival| rank(rival.borrow())).min()?;
    (best < rank(object)).then_some(best.2)
}
