//! A Gateway's verdict takes in what its controller says.

use crate::prelude::*;

fn health(bed: &Bed, kind: &str, name: &str) -> Value {
    bed.annotation(kind, name, HEALTH)
}

#[test]
fn a_port_that_traefik_does_not_have_is_degraded_until_it_is_corrected() {
    let bed = bed();
    let (traefik, _operator) = (Traefik::for_gateways(&bed), bed.operator(&[]));
    let leaf = bed.azure.issue("web", &["*.example.com"]);
    let right = vault_listener("right", HOST, "web").with(&["port"], traefik.port);
    let wrong = vault_listener("wrong", "api.example.com", "web").with(&["port"], 9);
    bed.create(&gateway("normal", std::slice::from_ref(&right)));
    bed.create(&gateway("edge", &[right, wrong]));
    bed.wait_for_event(
        "edge",
        "ListenerNotAccepted",
        r#"listener "wrong": its controller does not serve it (Accepted=False, PortUnavailable"#,
    );
    assert_eq!(health(&bed, "Gateway", "edge"), "Degraded");
    assert!(
        bed.cli(&["explain", "gateway/edge"])
            .ok()
            .contains("PortUnavailable")
    );
    let verified = bed
        .cli(&["verify", "gateway/edge", "--address", &traefik.address()])
        .exits(1)
        .stdout;
    assert!(
        verified.contains("api.example.com")
            && verified.contains("skipped, since no address leads to its port, 9"),
        "{verified}"
    );

    bed.patch(
        "Gateway",
        "edge",
        &json!([{"op": "replace", "path": "/spec/listeners/1/port", "value": traefik.port}]),
    );
    wait_eq(|| health(&bed, "Gateway", "edge"), "Healthy");
    traefik.wait_to_serve("api.example.com", &leaf);
    bed.cli(&["verify", "gateway/edge", "--address", &traefik.address()])
        .ok();
    assert_eq!(bed.reasons("normal"), ["TlsUpdated"]);
}

#[test]
fn a_listener_set_that_its_parent_leaves_out_is_degraded_until_it_is_allowed() {
    let bed = bed();
    let (_leaf, _operator) = (bed.azure.issue("web", &[HOST]), bed.operator(&[]));
    // No controller is running, so the Gateway's own status stays Pending.
    bed.create(&gateway("edge", &[vault_listener("https", HOST, "web")]));
    bed.create(&listener_set(
        "blog",
        json!({"name": "edge"}),
        &[vault_listener("https", HOST, "web").with(&["port"], 8443)],
    ));
    bed.wait_for_event("blog", "ListenerNotAccepted", "leave this ListenerSet out");
    assert_eq!(health(&bed, "ListenerSet", "blog"), "Degraded");

    bed.patch(
        "Gateway",
        "edge",
        &json!({}).with(&["spec", "allowedListeners", "namespaces", "from"], "Same"),
    );
    wait_eq(|| health(&bed, "ListenerSet", "blog"), "Healthy");
    assert_eq!(bed.reasons("edge"), ["TlsUpdated"]);
}

#[test]
fn a_count_of_routes_costs_no_reconcile() {
    let bed = bed();
    let (_leaf, operator) = (
        bed.azure.issue("web", &[HOST]),
        bed.operator(&["--poll-interval=24h"]),
    );
    bed.create(&gateway("edge", &[vault_listener("https", HOST, "web")]));
    wait_eq(|| health(&bed, "Gateway", "edge"), "Healthy");
    operator.settle();
    let reconciles = || operator.metric("kvtls_reconcile_duration_seconds_count");
    let before = reconciles();
    for routes in 0..20 {
        let status = json!({"status": {"listeners": [{"name": "https", "attachedRoutes": routes, "supportedKinds": [], "conditions": []}]}});
        bed.kubectl(
            &[
                "patch",
                "gateway/edge",
                "--subresource=status",
                "--type=merge",
                "-p",
                &status.to_string(),
            ],
            "",
        )
        .ok();
    }
    operator.settle();
    assert_eq!(reconciles(), before);
}

#[test]
fn an_apply_that_erases_references_is_told_the_lines_to_add() {
    let bed = bed();
    let (_leaf, _operator) = (bed.azure.issue("web", &[HOST]), bed.operator(&[]));
    let manifest = gateway("edge", &[vault_listener("https", HOST, "web")]).to_string();
    let line = r#"add `certificateRefs: [{name: kv-gw-cert-edge-https}]` to the tls block of listener "https""#;
    bed.kubectl(&["apply", "-f", "-"], &manifest).ok();
    wait_eq(|| health(&bed, "Gateway", "edge"), "Healthy");
    bed.kubectl(&["apply", "-f", "-"], &manifest).ok();
    bed.wait_for_event("edge", "TlsContested", line);
    offline(
        &[
            "plan",
            "--strict",
            "-f",
            "-",
            "--keyvault-dns-suffix=vault.test",
        ],
        manifest,
    )
    .exits(0)
    .complains(line);
}

#[test]
fn the_sample_can_be_applied_again_and_again() {
    let bed = bed();
    let (traefik, _operator) = (Traefik::for_gateways(&bed), bed.operator(&[]));
    let hosts = [("web", HOST), ("api", "api.example.com")];
    let leaves = hosts.map(|(name, host)| {
        (
            host,
            bed.azure.issue(&format!("shop-vault/{name}"), &[host]),
        )
    });
    let sample = std::fs::read_to_string(project("config/samples/gateway.yaml"))
        .unwrap()
        .replace("vault.azure.net", "vault.test")
        .replace("approuting-istio", GATEWAY_CLASS)
        .replace("443", &traefik.port.to_string());
    bed.kubectl(&["apply", "-f", "-"], &sample).ok();
    for (host, leaf) in &leaves {
        traefik.wait_to_serve(host, leaf);
    }
    let visitor = traefik.visit(&hosts.map(|(_, host)| host));
    for _ in 0..10 {
        bed.kubectl(&["apply", "-f", "-"], &sample).ok();
    }
    visitor.saw_no_failure();
    assert_eq!(bed.reasons("edge"), [""; 0]);
}

#[test]
fn a_listener_that_is_not_accepted_for_want_of_its_secret_is_no_refusal() {
    let bed = bed();
    let _operator = bed.operator(&[]);
    let references = json!([{"name": "kv-gw-cert-edge-https"}]);
    let edge = bed.create(&gateway(
        "edge",
        &[vault_listener("https", HOST, "web").with(&["tls", "certificateRefs"], references)],
    ));
    bed.wait_for_event("edge", "CertificateUnavailable", "404");
    // As NGINX Gateway Fabric says it.
    let condition = json!({
        "type": "Accepted", "status": "False", "reason": "InvalidCertificateRef", "message": "no such Secret",
        "observedGeneration": bed.get("Gateway", "edge")["metadata"]["generation"], "lastTransitionTime": edge["metadata"]["creationTimestamp"],
    });
    let listener = json!({"name": "https", "attachedRoutes": 0, "supportedKinds": [], "conditions": [condition]});
    bed.patch(
        "Gateway",
        "edge/status",
        &json!({"status": {"listeners": [listener]}}),
    );
    holds_for(12, "no refusal", || {
        !bed.has_event("edge", "ListenerNotAccepted", "")
    });
}
