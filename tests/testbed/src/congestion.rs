//! An API server that has little room for the operator.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Bed, servers, wait_until};

const GROUP: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

/// Gives all the operators' requests about three seats and one queue of this length. Past that they get a 429.
pub fn narrow(bed: &Bed, queue_length: usize) {
    let queuing = json!({"queues": 1, "handSize": 1, "queueLengthLimit": queue_length});
    let limited = json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Queue", "queuing": queuing}});
    let everything = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let rule = json!({"subjects": [{"kind": "Group", "group": {"name": "operators"}}], "resourceRules": [everything]});
    for (plural, spec) in [
        (
            "prioritylevelconfigurations",
            json!({"type": "Limited", "limited": limited}),
        ),
        (
            "flowschemas",
            json!({"priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 500, "rules": [rule]}),
        ),
    ] {
        bed.request(
            "POST",
            &format!("{GROUP}/{plural}"),
            &json!({"metadata": {"name": "narrow"}, "spec": spec}),
        )
        .unwrap();
    }
    wait_until("the schema to be in force", || {
        let schema = bed
            .request("GET", &format!("{GROUP}/flowschemas/narrow"), &Value::Null)
            .unwrap();
        schema["status"]["conditions"][0]["status"] == "False"
    });
}

/// Each write of a Secret holds its seat for this long.
pub fn slow_secrets(bed: &Bed, delay: Duration) {
    let webhook = json!({
        "name": "slow.kvtls.test", "sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": "Ignore",
        "clientConfig": {"url": format!("https://{}", servers::slow(delay))},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE", "UPDATE"]}],
    });
    bed.create(&json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "slow"}, "webhooks": [webhook]}));
}
