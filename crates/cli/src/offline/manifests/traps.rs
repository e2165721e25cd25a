//! Gateway manifests that work when they are applied, and fail later.

use kvtls_core::{
    api::Kind, kinds::Object, naming, plan::Plan, problem::MissingReference, text::quoted,
};

use super::World;

/// For each listener that serves the Secret of an Ingress.
pub(crate) fn borrowed_secrets(object: &Object, world: &World) -> Vec<String> {
    let listeners = object
        .places()
        .into_iter()
        .filter_map(|place| place.listener);
    let remarks = listeners.filter_map(|listener| {
        let secret = listener.secret(&object.id.key)?;
        (naming::is_of_an_ingress(secret.name()) && !world.is_named(&secret)).then(|| {
            format!(
                "listener {} borrows Secret {}, which stops rotating when its Ingress is deleted: kvtls convert gives it one of its own",
                quoted(&listener.name),
                quoted(secret.name())
            )
        })
    });
    remarks.collect()
}

pub(crate) fn unwritten_references(object: &Object, plan: &Plan) -> Option<String> {
    if !matches!(object.id.kind, Kind::Gateway | Kind::ListenerSet) {
        return None;
    }
    let wanted = plan.wanted_tls(object, &[], |slot, _| Some(&plan.slots[slot].secret));
    let missing = MissingReference::all_in(&wanted.erased_in(&object.tls())?);
    Some(format!(
        "each client-side apply of this manifest erases its references, and handshakes fail: {}",
        MissingReference::fix(&missing)
    ))
}
