//! What `kvtls plan --strict` objects to: manifests that are valid, and probably not what their author meant.

use kvtls_core::{
    annotations as key,
    kinds::Object,
    plan::{Plan, Scope},
    source::Source,
    text::listed,
};

pub(crate) fn objections(object: &Object, plan: &Plan) -> Vec<String> {
    let mut objections = Vec::from_iter(overwritten(object, plan));
    let has = |annotation| object.annotations.get(annotation).is_some();
    if has(key::URI) && !has(key::MANAGED) && plan.class.is_ours && plan.scope != Scope::SecretOnly
    {
        objections.push(format!(
            "its URI is not used: add {}: \"true\"",
            key::MANAGED
        ));
    }
    for slot in &plan.slots {
        if matches!(&slot.source, Source::Vault(uri) if uri.version().is_some()) {
            objections.push(format!(
                "{} is pinned to a version, and never rotates: drop the version",
                slot.source
            ));
        }
    }
    objections
}

/// TLS that the manifest writes and kvtls would change, so that the two would conflict.
fn overwritten(object: &Object, plan: &Plan) -> Option<String> {
    let wanted = plan.wanted_tls(object, &[], |slot, _| Some(&plan.slots[slot].secret));
    if object.set_tls(&wanted).is_empty() {
        return None;
    }
    let secrets = Vec::from_iter(object.tls().displaced_by(&wanted, &|_| false)?.secrets());
    let field = object.id.kind.tls_field();
    Some(format!(
        "kvtls would overwrite {field} (Secret {}): remove it, or name that Secret in {}",
        listed(&secrets, 3),
        key::SECRET_NAME
    ))
}
