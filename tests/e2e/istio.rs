//! Istio copies a Gateway's annotations to its pods, so kvtls keeps its marks in the status of such a Gateway.

use crate::prelude::*;

const OURS: &str = "kv-gw-cert-edge-https";

fn edge() -> Value {
    let theirs =
        listener("https", HOST).with(&["tls", "certificateRefs"], json!([{"name": "theirs"}]));
    gateway("edge", &[theirs])
        .managed("web")
        .with(&["spec", "infrastructure"], Value::Null)
}

fn conditions(bed: &Bed) -> Vec<String> {
    let gateway = bed.get("Gateway", "edge");
    let all = gateway["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let ours = all.filter_map(|it| {
        Some((
            it["type"].as_str()?.strip_prefix("kvtls.dev/")?,
            it["reason"].as_str()?,
        ))
    });
    ours.map(|(kind, reason)| format!("{kind}: {reason}"))
        .collect()
}

fn reference(bed: &Bed) -> Value {
    bed.get("Gateway", "edge")["spec"]["listeners"][0]["tls"]["certificateRefs"][0]["name"].take()
}

#[test]
fn nothing_from_the_opt_in_to_the_way_back_changes_an_annotation() {
    let bed = bed();
    let operator = bed.operator(&["--finalizer"]);
    bed.azure.issue("web", &[HOST]);
    bed.create(&tls_secret("theirs", &Leaf::new(&[HOST])));
    bed.create(&edge());
    let is_untouched = || {
        assert_eq!(
            bed.get("Gateway", "edge")["metadata"]["annotations"],
            edge()["metadata"]["annotations"]
        )
    };
    let status = |field: &str| items(&bed, &["status"])[0][field].clone();

    let wait = ["wait", "gateway/edge", "--for=condition=kvtls.dev/Healthy"];
    bed.kubectl(&wait, "").ok();
    assert_eq!(reference(&bed), OURS);
    assert_eq!(
        [status("health"), status("rotation")],
        ["Healthy", "current"]
    );
    is_untouched();

    let self_signed = forge::Draft::leaf(&[HOST]).self_signed().with(&[]);
    bed.azure.store("web", &self_signed.pem());
    wait_eq(|| status("rotation"), "held");
    let renewed = bed.azure.issue("web", &[HOST]);
    // Both read the same version of it, so one meets a conflict and has to ask again.
    bed.cli(&["refresh", "gateway/edge", "gateway/edge"]).ok();
    assert!(bed.holds(OURS, &renewed));
    bed.delete("Secret", OURS);
    bed.wait_for_secret(OURS, &renewed);
    wait_eq(|| status("health"), "Healthy");
    is_untouched();

    operator.settle();
    operator.stop();
    let writes = || {
        bed.writes()
            .iter()
            .filter(|it| it.resource.starts_with("gateways"))
            .count()
    };
    let before = writes();
    let operator = bed.operator(&["--finalizer"]);
    operator.settle();
    assert_eq!(writes(), before, "after a restart");

    operator.stop();
    bed.cli(&["release", "--restore"]).ok();
    assert_eq!(reference(&bed), "theirs");
    assert_eq!(conditions(&bed), [""; 0]);
    assert_eq!(
        bed.get("Gateway", "edge")["metadata"]["finalizers"]
            .as_array()
            .map_or(0, Vec::len),
        0
    );
    is_untouched();
}

#[test]
fn one_that_an_earlier_release_annotated_finds_its_way_back() {
    let bed = bed();
    bed.azure.issue("web", &[HOST]);
    bed.create(&tls_secret("theirs", &Leaf::new(&[HOST])));
    bed.create(&edge().with(&["spec", "infrastructure", "annotations"], json!({})));
    let operator = bed.operator(&[]);
    wait_eq(|| bed.annotation("Gateway", "edge", HEALTH), "Healthy");
    bed.patch(
        "Gateway",
        "edge",
        &json!({"spec": {"infrastructure": null}}),
    );
    wait_eq(|| conditions(&bed).len(), 2);
    operator.stop();

    bed.cli(&["release", "--restore"]).ok();
    assert_eq!(
        (reference(&bed), conditions(&bed)),
        (json!("theirs"), vec![])
    );
    let annotations = &bed.get("Gateway", "edge")["metadata"]["annotations"];
    assert_eq!(annotations, &edge()["metadata"]["annotations"]);
}

#[test]
fn one_that_left_the_selector_while_no_replica_ran_loses_its_verdict() {
    let bed = bed();
    let flags = ["--label-selector=!hidden"];
    let operator = bed.operator(&flags);
    bed.azure.issue("web", &[HOST]);
    bed.create(&edge());
    wait_eq(
        || conditions(&bed),
        ["Healthy: Healthy", "Record: Recorded"],
    );
    operator.stop();
    bed.kubectl(&["label", "gateway/edge", "hidden=true"], "")
        .ok();
    let _operator = bed.operator(&flags);
    // What is left is the way back.
    wait_eq(|| conditions(&bed), ["Record: Recorded"]);
}
