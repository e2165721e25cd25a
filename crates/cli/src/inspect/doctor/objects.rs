//! Whether each object that has opted in is managed, and let through by the access policy.

use kvtls_core::{
    api::{ApiType, Kind},
    kinds::ClassRef,
    stored::Reason,
};

use super::{Failure, Finding, Installed, View};
use crate::inventory::Reach;

pub(super) async fn check(view: &View, installed: &Installed) -> Result<Finding, Failure> {
    let ingresses = ApiType::Managed(Kind::Ingress);
    let mut inventories = vec![view.inventory(Reach::Namespace("")).await?];
    // The operator's own rights may reach no further than the namespaces that it watches.
    if inventories[0].gaps.hides(ingresses) {
        inventories.clear();
        for namespace in installed
            .instances
            .iter()
            .flat_map(|instance| &instance.planner.settings.watch_namespaces)
        {
            inventories.push(view.inventory(Reach::Namespace(namespace)).await?);
        }
    }
    if inventories
        .iter()
        .all(|inventory| inventory.gaps.hides(ingresses))
    {
        return Ok(Finding::hidden("Ingresses"));
    }
    let (mut count, mut faults) = (0, Vec::new());
    for inventory in &inventories {
        for listed in inventory.objects.values() {
            let object = &listed.object;
            if !object.has_opted_in() || object.class == ClassRef::AcmeSolver {
                continue;
            }
            count += 1;
            let parent = object.parent().and_then(|id| inventory.object(&id));
            let fault = match installed.plan(listed, parent.as_deref(), true).plan {
                None => Some((
                    "it is not watched".to_owned(),
                    "widen the chart's watchNamespaces or labelSelector".into(),
                )),
                Some(plan) if !plan.class.is_ours => Some((
                    format!("its class {}", plan.class),
                    "correct its class, or add that to the chart's values".into(),
                )),
                Some(plan) => plan
                    .problems
                    .iter()
                    .find(|problem| problem.reason() == Reason::AccessDenied)
                    .map(|problem| (problem.to_string(), problem.fix())),
            };
            faults.extend(fault.map(|fault| (&object.id, fault)));
        }
    }
    Ok(match faults.first() {
        None => Finding::ok(format!("{count} opted in, and none is left out")),
        Some((id, (cause, fix))) => Finding::failed(
            format!(
                "{} of {count} that opted in are left out, such as {id}, since {cause}",
                faults.len()
            ),
            fix.as_ref(),
        ),
    })
}
