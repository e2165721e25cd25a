//! Gateways and ListenerSets.

use crate::prelude::*;

fn secret_of(bed: &Bed, kind: &str, name: &str, listener: usize) -> Value {
    bed.get(kind, name)["spec"]["listeners"][listener]["tls"]["certificateRefs"][0]["name"].clone()
}

#[test]
fn traefik_serves_a_listeners_certificate_and_then_its_rotation() {
    let bed = bed();
    let (traefik, _operator) = (Traefik::for_gateways(&bed), bed.operator(&[]));
    let leaf = bed.azure.issue("web", &[HOST]);
    bed.create(&gateway(
        "edge",
        &[vault_listener("https", HOST, "web").with(&["port"], traefik.port)],
    ));
    traefik.wait_to_serve(HOST, &leaf);
    traefik.wait_to_serve(HOST, &bed.azure.issue("web", &[HOST]));
    assert_eq!(
        secret_of(&bed, "Gateway", "edge", 0),
        "kv-gw-cert-edge-https"
    );
    assert_eq!(bed.annotation("Gateway", "edge", HEALTH), "Healthy");
}

#[test]
fn only_the_references_of_managed_listeners_change() {
    let bed = bed();
    bed.azure.issue("web", &["*.example.com"]);
    let own = bed.azure.issue("own", &["*.example.com"]);
    let listeners = [
        json!({"name": "plain", "protocol": "HTTP", "port": 80}),
        json!({"name": "through", "protocol": "TLS", "port": 8443, "tls": {"mode": "Passthrough"}}),
        vault_listener("options", "a.example.com", "own")
            .with(&["tls", "options", "example.com/unknown"], "kept"),
        listener("bare", "b.example.com").with(&["allowedRoutes", "namespaces", "from"], "All"),
    ];
    let unknown = json!({"labels": {"example.com/unknown": "kept"}});
    let mut expected = bed.create(
        &gateway("edge", &listeners)
            .managed("web")
            .with(&["spec", "infrastructure"], unknown),
    )["spec"]
        .take();
    let foreign = bed.create(
        &gateway("foreign", &listeners)
            .managed("web")
            .with(&["spec", "gatewayClassName"], "other"),
    );

    // Someone else keeps moving the listeners about while the operator works.
    let _operator = bed.operator(&[]);
    for round in 0..12 {
        let port =
            json!({"op": "replace", "path": "/spec/listeners/0/port", "value": 8000 + round});
        let turn =
            json!([port, {"op": "move", "from": "/spec/listeners/0", "path": "/spec/listeners/3"}]);
        bed.patch("Gateway", "edge", &turn);
        expected["listeners"][round % 4]["port"] = json!(8000 + round);
    }
    let references = |name: &str| json!([{"group": "", "kind": "Secret", "name": format!("kv-gw-cert-edge-{name}")}]);
    expected["listeners"][2]["tls"]["certificateRefs"] = references("options");
    expected["listeners"][3]["tls"] =
        json!({"mode": "Terminate", "certificateRefs": references("bare")});
    wait_eq(|| bed.get("Gateway", "edge")["spec"].take(), expected);
    bed.wait_for_secret("kv-gw-cert-edge-options", &own);
    assert_eq!(bed.get("Gateway", "foreign"), foreign);
}

#[test]
fn a_gateway_shares_a_fetch_survives_a_restart_and_cleans_up() {
    let bed = bed();
    let flags = ["--poll-interval=24h"];
    let (operator, leaf) = serving(&bed, &flags);
    bed.create(
        &gateway(
            "edge",
            &[
                listener("one", HOST),
                listener("two", HOST).with(&["port"], 8443),
            ],
        )
        .managed("web"),
    );
    wait_eq(|| bed.annotation("Gateway", "edge", HEALTH), "Healthy");
    assert!(bed.holds("kv-gw-cert-edge-two", &leaf));
    assert_eq!(bed.azure.reads_of("web").len(), 1);

    operator.stop();
    let (writes, operator) = (bed.writes(), bed.operator(&flags));
    operator.settle();
    assert_eq!(bed.writes(), writes);
    assert_eq!(
        operator.metric(r#"kvtls_objects{kind="Gateway",health="Healthy"}"#),
        Some(1.0)
    );

    bed.patch(
        "Gateway",
        "edge",
        &json!([{"op": "remove", "path": "/spec/listeners/1"}]),
    );
    wait_eq(|| bed.names("Secret"), [SECRET, "kv-gw-cert-edge-one"]);
}

#[test]
fn a_bad_listener_is_named_and_the_others_go_on() {
    let bed = bed();
    let (_issuer, _operator) = (
        Issuer::start(&bed),
        bed.operator(&[
            "--use-ingress-tls=default_off",
            "--tls-certificate-issuer=le",
        ]),
    );
    let leaf = bed.azure.issue("web", &[HOST]);
    let listeners = [
        vault_listener("bad", "bad.example.com", "web")
            .with(&["tls", "options", URI], "https://example.com/web"),
        vault_listener("good", HOST, "web"),
        json!({"name": "nameless", "protocol": "HTTPS", "port": 443}),
        listener("issued", "issued.example.com"),
    ];
    bed.create(&gateway("edge", &listeners).annotated(CERT_MANAGER, "true"));
    bed.wait_for_event("edge", "InvalidInput", r#"listener "bad""#);
    bed.wait_for_event(
        "edge",
        "IssuerUnavailable",
        r#"listener "nameless": there is no host name"#,
    );
    bed.wait_for_secret("kv-gw-cert-edge-good", &leaf);
    let secrets = [0, 1, 2, 3].map(|listener| secret_of(&bed, "Gateway", "edge", listener));
    assert_eq!(
        json!(secrets),
        json!([
            null,
            "kv-gw-cert-edge-good",
            null,
            bed.names("Certificate")[0]
        ])
    );
}

#[test]
fn the_second_to_want_a_secret_name_is_never_pointed_at_it() {
    let bed = bed();
    let (first, second) = (
        bed.azure.issue("first", &[HOST]),
        bed.azure.issue("second", &[HOST]),
    );
    bed.azure.break_vault("shop", Fault::Status(503));
    let operator = bed.operator(&[]);
    bed.create(&gateway("a-b", &[vault_listener("c", HOST, "first")]));
    wait_eq(|| secret_of(&bed, "Gateway", "a-b", 0), "kv-gw-cert-a-b-c");
    operator.stop();

    // No Secret exists yet to say whose the name is.
    bed.create(&gateway("a", &[vault_listener("b-c", HOST, "second")]));
    let _operator = bed.operator(&[]);
    bed.wait_for_event("a", "SecretConflict", "Gateway/a-b");
    bed.azure.mend();
    bed.wait_for_secret("kv-gw-cert-a-b-c", &first);
    assert_eq!(secret_of(&bed, "Gateway", "a", 0), Value::Null);

    bed.delete("Gateway", "a-b");
    bed.wait_for_secret("kv-gw-cert-a-b-c", &second);
}

#[test]
fn a_listener_set_follows_its_parent_under_its_own_identity() {
    let infra = bed();
    let (team, client_id) = (infra.neighbour(), "cccccccc-0000-0000-0000-000000000000");
    let leaf = infra.azure.issue("web", &[HOST]);
    infra
        .azure
        .federate(client_id, &team.namespace, "reader", "shop/");
    let operator = infra.operator(&[
        "--require-service-account",
        &format!("--watch-namespaces={},{}", infra.namespace, team.namespace),
    ]);
    team.create(&named("ServiceAccount", "reader").annotated(CLIENT_ID, client_id));
    let own = vault_listener("https", HOST, "web").with(&["tls", "options", ACCOUNT], "reader");
    team.create(&listener_set(
        "blog",
        json!({"name": "edge", "namespace": infra.namespace}),
        &[own],
    ));
    operator.settle();
    assert_eq!(team.writes(), []);

    infra.create(
        &gateway(
            "edge",
            &[json!({"name": "plain", "protocol": "HTTP", "port": 80})],
        )
        .with(&["spec", "allowedListeners", "namespaces", "from"], "All"),
    );
    team.wait_for_secret("kv-ls-cert-blog-https", &leaf);
    wait_eq(
        || secret_of(&team, "ListenerSet", "blog", 0),
        "kv-ls-cert-blog-https",
    );
    assert!(
        team.cli(&["explain", "lset/blog"])
            .ok()
            .contains(r#""istio" is managed"#)
    );

    infra.patch(
        "Gateway",
        "edge",
        &json!({"spec": {"gatewayClassName": "other"}}),
    );
    wait_eq(
        || team.annotation("ListenerSet", "blog", HEALTH),
        Value::Null,
    );
}

#[test]
fn a_typo_in_one_listener_keeps_its_secret() {
    let bed = bed();
    let (leaf, _operator) = (
        bed.azure.issue("web", &["*.example.com"]),
        bed.operator(&[]),
    );
    let [good, typo, gone] = ["good", "typo", "gone"]
        .map(|name| vault_listener(name, &format!("{name}.example.com"), "web"));
    bed.create(&gateway("edge", &[good.clone(), typo.clone(), gone]));
    bed.wait_for_secret("kv-gw-cert-edge-gone", &leaf);
    bed.patch(
        "Gateway",
        "edge",
        &json!({"spec": {"listeners": [good, typo.with(&["tls", "options", URI], "oops")]}}),
    );
    wait_eq(
        || bed.names("Secret"),
        ["kv-gw-cert-edge-good", "kv-gw-cert-edge-typo"],
    );
}

/// It runs against the real CRD when that is at hand, and else against the stand-in, so the two cannot drift apart.
#[test]
fn the_crd_has_the_rules_that_our_patches_depend_on() {
    let bed = bed();
    let with_tls = |tls: Value| listener("https", HOST).with(&["tls"], tls);
    for refused in [
        vec![with_tls(json!({"mode": "Terminate"}))],
        vec![with_tls(json!({"certificateRefs": [{"kind": "Secret"}]}))],
        vec![with_tls(json!({"certificateRefs": [{"name": "a"}]})).with(&["protocol"], "HTTP")],
        vec![
            listener("https", HOST),
            listener("https", "other.example.com"),
        ],
    ] {
        assert_eq!(
            bed.try_create(&gateway("edge", &refused))
                .map_err(|refusal| refusal.code),
            Err(422),
            "{refused:?}"
        );
    }
    let stored = bed.create(&gateway(
        "edge",
        &[with_tls(
            json!({"certificateRefs": [{"name": "a"}], "misspelt": 1}),
        )],
    ));
    let defaulted = json!({"mode": "Terminate", "certificateRefs": [{"group": "", "kind": "Secret", "name": "a"}]});
    assert_eq!(stored["spec"]["listeners"][0]["tls"], defaulted);
}

#[test]
fn the_sample_serves_a_secret_from_another_namespace() {
    let bed = own_bed();
    bed.cluster.install_gateway_api();
    bed.cluster.install_custom_resources();
    bed.cluster.install_traefiks_resources();
    let team = bed.neighbour();
    let (traefik, leaf) = (
        Traefik::for_everything(&bed),
        bed.azure.issue("shop-vault/wildcard", &["*.example.com"]),
    );
    let _operator = bed.operator(&["--custom-resources"]);
    let sample = std::fs::read_to_string(project("config/samples/gateway-shared-secret.yaml"))
        .unwrap()
        .replace(
            "namespace: certificates",
            &format!("namespace: {}", bed.namespace),
        )
        .replace("namespace: shop", &format!("namespace: {}", team.namespace))
        .replace("vault.azure.net", "vault.test")
        .replace("approuting-istio", GATEWAY_CLASS)
        .replace("443", &traefik.port.to_string());
    let mut kubectl = bed.cluster.client("kubectl", "default");
    run(kubectl.args(["apply", "-f", "-"]), sample).ok();
    traefik.wait_to_serve(HOST, &leaf);
}
