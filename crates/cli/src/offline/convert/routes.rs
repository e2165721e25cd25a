//! Attaches a route that names a plain listener to the HTTPS listener that was added beside it.

use kvtls_core::{api::Kind, key::Key, kinds::Place};
use serde_json::Value;

use crate::offline::input;

pub(super) struct AddedListener {
    gateway: Key,
    plain: Value,
    name: Value,
}

impl AddedListener {
    pub(super) fn new(gateway: &Key, plain: &Value, https: &Value) -> Self {
        Self {
            gateway: gateway.clone(),
            plain: plain.clone(),
            name: https["name"].clone(),
        }
    }

    /// The reference to this listener that goes with `parent`, if that picks out the plain one. A reference with neither
    /// a name nor a port takes in both already.
    fn twin_of(&self, parent: &Value, route: &Value, namespace: &str) -> Option<Value> {
        let gateway = Key::new(
            parent["namespace"].as_str().unwrap_or(namespace),
            parent["name"].as_str()?,
        );
        if gateway != self.gateway
            || parent["kind"]
                .as_str()
                .is_some_and(|kind| kind != Kind::Gateway.name())
        {
            return None;
        }
        let hosts = &route["spec"]["hostnames"];
        let has_the_host = items(hosts).next().is_none()
            || items(hosts).any(|host| *host == self.plain["hostname"]);
        let is_picked = match (&parent["sectionName"], &parent["port"]) {
            (Value::Null, port) => *port == self.plain["port"] && has_the_host,
            (section, _) => *section == self.plain["name"],
        };
        let mut twin = parent.clone();
        for (field, value) in [
            ("sectionName", self.name.clone()),
            ("port", Place::HTTPS.into()),
        ] {
            if !twin[field].is_null() {
                twin[field] = value;
            }
        }
        is_picked.then_some(twin)
    }
}

/// Anything but a route is left alone. `namespace` is for one that names none.
pub(super) fn attach(
    route: &mut Value,
    added: &[AddedListener],
    namespace: &str,
) -> Result<(), String> {
    let (group, kind) = input::type_of(route);
    if group != Kind::Gateway.group() || !["HTTPRoute", "GRPCRoute"].contains(&kind) {
        return Ok(());
    }
    let namespace = route["metadata"]["namespace"].as_str().unwrap_or(namespace);
    let mut parents: Vec<_> = items(&route["spec"]["parentRefs"]).cloned().collect();
    let known = parents.len();
    for (position, listener) in
        (0..known).flat_map(|position| added.iter().map(move |listener| (position, listener)))
    {
        let twin = listener.twin_of(&parents[position], route, namespace);
        parents.extend(twin.filter(|twin| !parents.contains(twin)));
    }
    // On an HTTPS listener such a rule would send clients round in a circle.
    let redirects = |rule: &Value| {
        items(&rule["filters"]).any(|filter| filter["requestRedirect"]["scheme"] == "https")
    };
    let rules: Vec<bool> = items(&route["spec"]["rules"]).map(redirects).collect();
    match (parents.len() > known, rules.contains(&true)) {
        (true, false) => route["spec"]["parentRefs"] = parents.into(),
        (true, true) if rules.contains(&false) => {
            return Err("this route is not attached to its new HTTPS listener, since some of its rules redirect to HTTPS: put those in a route of their own".to_owned());
        }
        _ => {}
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
