//! The plan for an object when the operator's settings cannot be seen, but the operator has left its marks on it.

use kvtls_core::{
    annotations,
    health::Health,
    plan::{Plan, PlanInputs, Planner},
    resources::{ClassRef, Object},
    settings::Settings,
    source::{CertificateUri, Source},
};

/// `None` when there are no marks, or they are from before its class changed.
pub(super) fn plan(object: &Object, defaults: &Settings, inputs: &PlanInputs) -> Option<Plan> {
    let class = object.annotations.get(annotations::CLASS);
    let mut as_recorded = object.clone();
    match (&object.class, class) {
        (ClassRef::Classless, _) if Health::recorded(object).is_some() => {}
        (ClassRef::Named(name), Some(class)) if **name == *class => {}
        (ClassRef::Default | ClassRef::Parent(_), Some(class)) => {
            as_recorded.class = ClassRef::Named(class.into())
        }
        _ => return None,
    }
    let uri = first_uri(object)
        .and_then(|uri| CertificateUri::recorded(&uri.trim().to_ascii_lowercase()));
    let settings = defaults.admitting(class, uri.as_ref().map(CertificateUri::suffix));
    let mut plan = Planner::new(settings).ok()?.plan(&as_recorded, inputs);
    plan.class.because = "the operator has recorded so on the object";
    // Settings can change any issuer. Its Secret's name has a hash of it, so a guess that the spec serves is right.
    plan.slots
        .retain(|slot| matches!(slot.source, Source::Vault(_)) || object.refers_to(&slot.secret));
    Some(plan)
}

fn first_uri(object: &Object) -> Option<&str> {
    if let Some(custom) = object.custom() {
        let of_key_pair = custom.certificate().map(|spec| &spec.uri);
        return of_key_pair.or(custom.ca_uris().first()).map(String::as_str);
    }
    let listeners = object
        .places()
        .into_iter()
        .filter_map(|place| place.listener);
    let options = listeners.map(|listener| &listener.options);
    [&object.annotations]
        .into_iter()
        .chain(options)
        .find_map(|keys| keys.get(annotations::URI))
}
