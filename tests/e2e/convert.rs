//! `kvtls convert`, and the move from Ingresses to a Gateway.

use crate::prelude::*;

const FLAGS: [&str; 2] = [
    "--keyvault-dns-suffix=vault.test",
    "--service-account-identities",
];

fn listener_name(host: &str) -> String {
    host.replace("*", "wildcard").replace('.', "-")
}

/// What ingress2gateway makes of these Ingresses: a plain listener for each host, and one for HTTPS where `spec.tls` has it.
fn as_ingress2gateway(ingresses: &[Value]) -> Vec<Value> {
    let (mut listeners, mut routes) = (Vec::new(), Vec::new());
    for ingress in ingresses {
        for rule in ingress["spec"]["rules"].as_array().unwrap() {
            let host = rule["host"].as_str().unwrap();
            let name = listener_name(host);
            let plain = json!({"hostname": host, "name": format!("{name}-http"), "port": 80, "protocol": "HTTP"});
            if listeners.contains(&plain) {
                continue;
            }
            listeners.push(plain);
            if let Some(entries) = ingress["spec"]["tls"].as_array() {
                let references: Vec<_> = entries
                    .iter()
                    .map(
                        |entry| json!({"group": "", "kind": "Secret", "name": entry["secretName"]}),
                    )
                    .collect();
                listeners.push(
                    listener(&format!("{name}-https"), host)
                        .with(&["tls", "certificateRefs"], references),
                );
            }
            routes.push(route(&name, host, json!({"name": "edge"})));
        }
    }
    let edge = gateway("edge", &listeners)
        .annotated("gateway.networking.k8s.io/generator", "ingress2gateway-dev");
    [vec![edge.with(&["status"], json!({}))], routes].concat()
}

fn route(name: &str, host: &str, parent: Value) -> Value {
    let rules = json!([{"backendRefs": [{"name": "app", "port": 80}], "matches": [{"path": {"type": "PathPrefix", "value": "/"}}]}]);
    let spec = json!({"hostnames": [host], "parentRefs": [parent], "rules": rules});
    object("gateway.networking.k8s.io/v1", "HTTPRoute", name, spec)
        .with(&["status", "parents"], json!([]))
}

fn filter(command: &[&str], documents: &[Value]) -> Run {
    offline(
        &[command, &["-f", "-"], &FLAGS].concat(),
        json!(documents).to_string(),
    )
}

/// It also checks that the output passes `plan --strict`, and that a second run changes nothing.
#[track_caller]
fn converted(ingresses: &[Value], others: &[Value]) -> Vec<Value> {
    let output = parse(&filter(&["convert"], &[ingresses, others].concat()).ok());
    assert_eq!(
        filter(&["plan", "--strict", "-o", "diff"], &output)
            .exits(0)
            .stderr,
        ""
    );
    assert_eq!(
        filter(&["convert", "-o", "diff"], &[ingresses, &output].concat()).ok(),
        ""
    );
    output
}

#[test]
fn an_ingress_from_git_or_from_the_cluster_gives_the_same_listener() {
    let from_git = web().annotated(ACCOUNT, "reader");
    let tls = json!({
        "certificateRefs": [{"group": "", "kind": "Secret", "name": "kv-gw-cert-edge-shop-example-com-https"}],
        "options": {URI: uri("web"), ACCOUNT: "reader"},
    });
    for ingress in [[from_git.clone()], [from_git.with_tls(SECRET, &[HOST])]] {
        let mut expected = as_ingress2gateway(&ingress);
        expected.push(named("ConfigMap", "unrelated").with(&["data", "unknown"], "kept"));
        let output = converted(&ingress, &expected);
        let plain = expected[0]["spec"]["listeners"][0].take();
        expected[0]["spec"]["listeners"] = json!([
            plain,
            listener("shop-example-com-https", HOST).with(&["tls"], tls.clone())
        ]);
        assert_eq!(output, expected);
    }
}

#[test]
fn a_route_that_names_its_listener_gets_the_new_one_unless_it_redirects() {
    let redirect = json!([{"filters": [{"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 308}}]}]);
    let by_name = json!({"name": "edge", "sectionName": "shop-example-com-http"});
    let by_port = json!({"name": "edge", "port": 80});
    let output = converted(
        &[web()],
        &[
            as_ingress2gateway(&[web()]).remove(0),
            route("by-name", HOST, by_name.clone()),
            route("by-port", HOST, by_port.clone()),
            route("redirect", HOST, by_port.clone()).with(&["spec", "rules"], redirect),
            route("other-host", "other.example.com", by_port.clone()),
        ],
    );
    let parents: Vec<_> = output[1..]
        .iter()
        .map(|route| &route["spec"]["parentRefs"])
        .collect();
    let expected = json!([
        [by_name, {"name": "edge", "sectionName": "shop-example-com-https"}],
        [by_port, {"name": "edge", "port": 443}],
        [by_port],
        [by_port],
    ]);
    assert_eq!(json!(parents), expected);
}

#[test]
fn a_host_with_an_issuer_keeps_it() {
    let mixed = [ingress("web", &[HOST, "a.example.org", "b.example.org"])
        .managed("web")
        .annotated(OVERRIDES, "example.org=ClusterIssuer/le")];
    let output = converted(&mixed, &as_ingress2gateway(&mixed));
    assert_eq!(
        output[0]["metadata"]["annotations"][OVERRIDES],
        "a.example.org=ClusterIssuer/le\nb.example.org=ClusterIssuer/le"
    );
}

#[test]
fn what_cannot_be_moved_is_named_and_the_rest_is_printed() {
    let other = ingress("other", &["other.example.com"]).managed("other");
    let edge = |ingresses: &[Value]| as_ingress2gateway(ingresses).remove(0);
    let both = edge(&[web(), other.clone()]);
    let with_listener = |listener: Value| {
        let mut edge = both.clone();
        edge["spec"]["listeners"]
            .as_array_mut()
            .unwrap()
            .push(listener);
        edge
    };
    let hosts: Vec<_> = (0..61)
        .map(|number| format!("h{number}.example.com"))
        .collect();
    let unmanaged = ingress("many", &Vec::from_iter(hosts.iter().map(String::as_str)));
    for (documents, complaint) in [
        (
            vec![edge(std::slice::from_ref(&other))],
            "no Gateway in the input has a listener for it",
        ),
        (
            vec![both.clone(), ingress("twin", &[HOST]).managed("twin")],
            "Ingress default/web gives it another source",
        ),
        (
            vec![edge(&[web(), other.clone(), unmanaged])],
            "no more than 64 listeners",
        ),
        (
            vec![
                edge(std::slice::from_ref(&other)),
                edge(&[web()]).with(&["metadata", "namespace"], "infra"),
            ],
            "Gateway infra/edge is in another namespace",
        ),
        (
            vec![with_listener(listener("own", HOST).with(
                &["tls", "certificateRefs"],
                json!([{"name": "theirs"}]),
            ))],
            r#"a second source, "theirs""#,
        ),
        (
            vec![with_listener(vault_listener("own", HOST, "another"))],
            "would get another source or identity",
        ),
    ] {
        let run = filter(
            &["convert"],
            &[&[web(), other.clone()], &documents[..]].concat(),
        );
        let printed = run
            .exits(1)
            .complains(complaint)
            .complains(r#""shop.example.com" is not moved"#)
            .stdout;
        assert!(
            printed.contains("kv-gw-cert-edge-other-example-com-https"),
            "{complaint}"
        );
        assert!(!printed.contains(&uri("web")), "{complaint}");
    }
    filter(
        &["convert"],
        &[web(), both.with(&["spec", "gatewayClassName"], "nginx")],
    )
    .exits(1)
    .complains("correct its gatewayClassName");
}

#[test]
fn plan_remarks_on_a_listener_that_borrows_an_ingresss_secret() {
    let borrowing = as_ingress2gateway(&[web().with_tls(SECRET, &[HOST])]);
    let remark =
        r#"borrows Secret "keyvault-web", which stops rotating when its Ingress is deleted"#;
    filter(&["plan"], &borrowing).exits(0).complains(remark);
    filter(&["plan", "--strict"], &borrowing)
        .exits(1)
        .complains(remark);
}

#[test]
fn ten_ingresses_move_to_a_gateway_and_no_handshake_fails() {
    let bed = own_bed();
    bed.cluster.install_gateway_api();
    bed.cluster.start_garbage_collector();
    let (old, new) = (Traefik::for_ingresses(&bed), Traefik::for_gateways(&bed));
    let client_id = "cccccccc-0000-0000-0000-000000000000";
    bed.azure
        .federate(client_id, &bed.namespace, "reader", "shop/");
    bed.create(&named("ServiceAccount", "reader").annotated(CLIENT_ID, client_id));
    let _operator = bed.operator(&["--service-account-identities"]);
    let apps: Vec<_> = (0..7)
        .map(|number| format!("app{number}.example.com"))
        .collect();
    let mut ingresses: Vec<_> = apps
        .iter()
        .map(|host| ingress(&listener_name(host), &[host]).managed("wildcard"))
        .collect();
    ingresses.extend([
        ingress("tenants", &["*.tenants.example.net"]).managed("tenants"),
        ingress("mixed", &[HOST, "pay.example.org"])
            .managed("wildcard")
            .annotated(OVERRIDES, format!("example.org={}", uri("pay"))),
        ingress("own-identity", &["api.example.org"])
            .managed("pay")
            .annotated(ACCOUNT, "reader"),
    ]);
    let wildcard = bed.azure.issue("wildcard", &["*.example.com"]);
    let (tenants, pay) = (
        bed.azure.issue("tenants", &["*.tenants.example.net"]),
        bed.azure.issue("pay", &["*.example.org"]),
    );
    let mut served: Vec<_> = apps.iter().map(|host| (host.as_str(), &wildcard)).collect();
    served.extend([
        (HOST, &wildcard),
        ("a.tenants.example.net", &tenants),
        ("pay.example.org", &pay),
        ("api.example.org", &pay),
    ]);
    let hosts: Vec<_> = served.iter().map(|(host, _)| *host).collect();
    bed.kubectl(
        &["apply", "-f", "-"],
        &json!({"apiVersion": "v1", "kind": "List", "items": ingresses}).to_string(),
    )
    .ok();
    for (host, leaf) in &served {
        old.wait_to_serve(host, leaf);
    }
    let before_the_switch = old.visit(&hosts);

    // The steps of docs/gateways.md. Only the port is this Traefik's own, and it has none for plain HTTP.
    let live = parse(&bed.kubectl(&["get", "ingress", "-o", "yaml"], "").ok()).remove(0);
    let input = [
        vec![live.clone()],
        as_ingress2gateway(live["items"].as_array().unwrap()),
    ]
    .concat();
    let manifests = filter(&["convert", "-n", &bed.namespace], &input)
        .ok()
        .replace("port: 443", &format!("port: {}", new.port));
    bed.kubectl(&["apply", "-f", "-"], &manifests).ok();
    wait_until("the old hosts to verify at the new address", || {
        bed.cli(&["verify", "--address", &new.address()]).code == Some(0)
    });
    let after_the_switch = new.visit(&hosts);

    let rotated = bed.azure.issue("wildcard", &["*.example.com"]);
    bed.kubectl(&["apply", "-f", "-"], &manifests).ok();
    // The routes' defaults conflict when one kind of apply follows the other.
    bed.kubectl(
        &["apply", "--server-side", "--force-conflicts", "-f", "-"],
        &manifests,
    )
    .ok();
    for proxy in [&old, &new] {
        proxy.wait_to_serve(HOST, &rotated);
    }
    before_the_switch.saw_no_failure();
    bed.kubectl(&["delete", "ingress", "--all"], "").ok();
    wait_until("the Ingresses' Secrets to go", || {
        bed.names("Secret")
            .iter()
            .all(|name| name.starts_with("kv-gw-cert-"))
    });
    new.wait_to_serve(
        "pay.example.org",
        &bed.azure.issue("pay", &["*.example.org"]),
    );
    after_the_switch.saw_no_failure();
    assert_eq!(bed.annotation("Gateway", "edge", HEALTH), "Healthy");
    assert_eq!(
        bed.reasons("edge")
            .iter()
            .find(|reason| *reason != "CertificateRotated"),
        None
    );
}
