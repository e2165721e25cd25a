//! The plan for an object that the operator has left its marks on, with settings that cannot be seen or are not the
//! Deployment's.

use kvtls_core::{
    annotations,
    kinds::{ClassRef, Object},
    plan::{Plan, PlanInputs, Planner},
    settings::Settings,
    source::{CertificateUri, Source},
    stored::Health,
};

/// `None` when there are no marks, or they are from before its class changed.
pub(crate) fn plan(object: &Object, defaults: &Settings, inputs: &PlanInputs) -> Option<Plan> {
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
    let uris = object.named_uris();
    let settings = defaults.admitting(class, uris.first().map(CertificateUri::suffix));
    let mut plan = Planner::new(settings).ok()?.plan(&as_recorded, inputs);
    plan.class.because = "the operator has recorded so on the object";
    // Settings can change any issuer. Its Secret's name has a hash of it, so a guess that the spec serves is right.
    plan.slots
        .retain(|slot| matches!(slot.source, Source::Vault(_)) || object.refers_to(&slot.secret));
    Some(plan)
}
