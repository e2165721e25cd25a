//! `kvtls convert`, and the move from Ingresses to a Gateway.

use crate::prelude::*;

const FLAGS: [&str; 2] = [
    "--keyvault-dns-suffix=vault.test",
    "--service-account-identities",
];

fn listener_name(host: &str) -> String {
    host.replace("*", "wildcard").replace('.', "-")
}

/// What ingress2gateway makes of these Ingresses: a plain listener for each host. Where `spec.tls` has the host,
/// there is one for HTTPS too, and a route that redirects to it.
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
                let https =
                    json!({"name": "edge", "port": 443, "sectionName": format!("{name}-https")});
                routes.push(route(&name, host, https));
                routes.push(redirect(
                    &format!("{name}-http"),
                    host,
                    json!({"name": "edge", "port": 80}),
                ));
            } else {
                routes.push(route(&name, host, json!({"name": "edge"})));
            }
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

fn redirect(name: &str, host: &str, parent: Value) -> Value {
    let to_https = json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 308}});
    route(name, host, parent).with(&["spec", "rules"], json!([{"filters": [to_https]}]))
}

fn without_a_redirect(ingress: Value) -> Value {
    ingress.annotated("nginx.ingress.kubernetes.io/ssl-redirect", "false")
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
    let from_git = without_a_redirect(web().annotated(ACCOUNT, "reader"));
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
    let by_name = json!({"name": "edge", "sectionName": "shop-example-com-http"});
    let by_port = json!({"name": "edge", "port": 80});
    let output = converted(
        &[without_a_redirect(web())],
        &[
            as_ingress2gateway(&[web()]).remove(0),
            route("by-name", HOST, by_name.clone()),
            route("by-port", HOST, by_port.clone()),
            redirect("redirect", HOST, by_port.clone()),
            redirect("loop", HOST, json!({"name": "edge"})),
            route("other-host", "other.example.com", by_port.clone()),
        ],
    );
    let parents: Vec<_> = output[1..]
        .iter()
        .map(|route| &route["spec"]["parentRefs"])
        .collect();
    let expected = json!([
        [by_name, {"name": "edge", "sectionName": "shop-example-com-https"}],
        [
            {"name": "edge", "port": 80, "sectionName": "shop-example-com-http"},
            {"name": "edge", "port": 443, "sectionName": "shop-example-com-https"},
        ],
        [by_port],
        [by_name],
        [by_port],
    ]);
    assert_eq!(json!(parents), expected);
}

#[test]
fn a_host_with_an_issuer_keeps_it() {
    let mixed = [
        without_a_redirect(ingress("web", &[HOST, "a.example.org", "b.example.org"]))
            .managed("web")
            .annotated(OVERRIDES, "example.org=ClusterIssuer/le"),
    ];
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
fn what_would_be_lost_with_an_ingress_is_kept_or_named() {
    const DELAY: &str = "kvtls.dev/rotation-delay";
    let slow = [without_a_redirect(web().annotated(DELAY, "24h"))];
    let rest = as_ingress2gateway(&slow);
    assert_eq!(
        converted(&slow, &rest)[0]["metadata"]["annotations"][DELAY],
        "24h"
    );
    filter(
        &["convert"],
        &[slow[0].clone(), rest[0].clone().annotated(DELAY, "1h")],
    )
    .exits(1)
    .complains("its rotation delay is shorter");

    let reference = json!([{"name": SECRET, "namespace": "default"}]);
    let borrower = listener("far", "far.example.com").with(&["tls", "certificateRefs"], reference);
    let far = rest[0]
        .clone()
        .with(&["spec", "listeners"], json!([borrower]));
    let set = far
        .clone()
        .with(&["kind"], "ListenerSet")
        .with(&["spec", "parentRef"], json!({"name": "edge"}));
    let of_another_class = ingress("old", &["old.example.com"])
        .with_tls("old", &["old.example.com"])
        .with(&["spec", "ingressClassName"], "another");
    for (other, complaint) in [
        (
            far.with(&["metadata", "namespace"], "infra"),
            "stays on Secret default/keyvault-web",
        ),
        (set, "stays on Secret default/keyvault-web"),
        (of_another_class, "Ingress default/old: do not delete it"),
    ] {
        filter(&["convert"], &[&slow[..], &rest, &[other]].concat())
            .exits(1)
            .complains(complaint);
    }
}

#[test]
fn plan_remarks_on_a_list_of_an_unknown_kind() {
    let list = json!({"apiVersion": "v1", "kind": "LIST", "items": [web()]});
    filter(&["plan", "--strict"], &[list])
        .exits(1)
        .complains("check its apiVersion and kind");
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
    let http = free_port();
    let (old, new) = (
        Traefik::for_ingresses(&bed),
        Traefik::for_gateways_with_http(&bed, http),
    );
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

    // The steps of docs/gateways.md. The ports are this Traefik's own, and it drops a route that redirects with 308.
    let live = parse(&bed.kubectl(&["get", "ingress", "-o", "yaml"], "").ok()).remove(0);
    let input = [
        vec![live.clone()],
        as_ingress2gateway(live["items"].as_array().unwrap()),
    ]
    .concat();
    let manifests = filter(&["convert", "-n", &bed.namespace], &input)
        .ok()
        .replace("port: 443", &format!("port: {}", new.port))
        .replace("port: 80\n", &format!("port: {http}\n"))
        .replace("statusCode: 308", "statusCode: 301");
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
    let request = format!(
        "-s --noproxy * -w %{{http_code}},%{{redirect_url}} -H Host:{HOST} http://127.0.0.1:{http}/"
    );
    let answer = run(tool("curl").args(request.split(' ')), "").ok();
    assert!(answer.contains(&format!("301,https://{HOST}")), "{answer}");
    assert_eq!(bed.annotation("Gateway", "edge", HEALTH), "Healthy");
    assert_eq!(
        bed.reasons("edge")
            .iter()
            .find(|reason| *reason != "CertificateRotated"),
        None
    );
}

#[test]
fn a_redirect_is_kept_by_the_recipe_and_missed_without_it() {
    let from_git = [web()];
    filter(
        &["convert"],
        &[&from_git[..], &as_ingress2gateway(&from_git)].concat(),
    )
    .exits(1)
    .complains("port 80 would no longer redirect");
    let planned = parse(&filter(&["plan"], &from_git).ok());
    converted(&from_git, &as_ingress2gateway(&planned));
}

#[test]
fn a_class_that_takes_no_options_gets_annotations() {
    let ingresses = [
        web().with_tls(SECRET, &[HOST]),
        ingress("api", &["api.example.org"])
            .managed("api")
            .with_tls("keyvault-api", &["api.example.org"]),
    ];
    for class in ["nginx", "approuting-istio"] {
        let mut others = as_ingress2gateway(&ingresses);
        others[0]["spec"]["gatewayClassName"] = class.into();
        let flag = format!("--gateway-class={class}");
        let printed = filter(&["convert", &flag], &[&ingresses[..], &others].concat()).ok();
        assert!(
            !printed.contains("options")
                && printed.contains(&uri("web"))
                && printed.contains(&uri("api")),
            "{printed}"
        );
        filter(&["plan", "--strict", &flag], &parse(&printed)).ok();
    }
}

#[test]
#[ignore = "needs outside data"]
fn outside_inputs_are_mended_or_refused() {
    let folder = outside_data("convert").unwrap();
    for (file, code, words) in [
        ("host-in-no-rule", 1, "no longer redirect"),
        ("passthrough", 1, "conflict"),
        ("redirect-loop", 1, "no route serves it"),
        ("route-by-port", 1, "no longer redirect"),
        ("tls-is-a-list", 2, "is a list"),
        ("uri-only", 1, "stays on Secret \"keyvault-b\""),
    ] {
        let input = std::fs::read(folder.join(format!("{file}.yaml"))).unwrap();
        let ended = offline(&["convert", "-f", "-"], input)
            .exits(code)
            .complains(words);
        assert!(!ended.stdout.contains("name: site"), "{file}");
    }
}

fn generated(random: &mut fastrand::Rng) -> (Vec<Value>, Vec<Value>) {
    let hosts = random.choose_multiple([HOST, "api.example.com", "*.example.org"], 2);
    let ingress = |(at, host): (usize, &&str)| {
        without_a_redirect(ingress(&format!("web-{at}"), &[host]).managed("web"))
    };
    let ingresses = Vec::from_iter(hosts.iter().enumerate().map(ingress));
    let mut listeners = as_ingress2gateway(&ingresses)[0]["spec"]["listeners"]
        .as_array()
        .unwrap()
        .clone();
    for number in 0..random.usize(..3) {
        let host = random
            .choice([hosts[0], hosts[1], "*.example.com", "other.example.com"])
            .unwrap();
        let (name, secret) = (
            format!("extra-{number}"),
            random.choice(["keyvault-web-0", "theirs"]).unwrap(),
        );
        listeners.push(match random.u8(..3) {
            0 => listener(&name, host).with(&["protocol"], "TLS").with(&["tls"], json!({"mode": "Passthrough"})),
            1 => json!({"name": name, "hostname": host, "protocol": "HTTP", "port": random.choice([80, 443, 8080])}),
            _ => listener(&name, host).with(&["tls", "certificateRefs"], json!([{"name": secret}])),
        });
    }
    let mut others = vec![gateway("edge", &listeners)];
    for (number, host) in hosts.iter().chain(&hosts[..random.usize(..2)]).enumerate() {
        let parents = [
            json!({"name": "edge"}),
            json!({"name": "edge", "port": 80}),
            json!({"name": "edge", "sectionName": format!("{}-http", listener_name(host))}),
        ];
        let make = if random.u8(..5) == 0 { redirect } else { route };
        let mut route = make(
            &format!("route-{number}"),
            host,
            random.choice(&parents).unwrap().clone(),
        );
        if random.u8(..8) == 0 {
            route["spec"]["parentRefs"]
                .as_array_mut()
                .unwrap()
                .push(parents[1].clone());
        }
        others.push(route);
    }
    (ingresses, others)
}

/// The API server judges what is printed, and the rest is stated here apart from the product.
#[test]
fn whatever_exits_0_applies_and_serves_each_host_without_its_ingress() {
    let bed = bed();
    let mut successes = 0;
    for seed in 0..200 {
        let (ingresses, others) = generated(&mut fastrand::Rng::with_seed(seed));
        let ended = filter(&["convert"], &[&ingresses[..], &others].concat());
        if ended.code != Some(0) {
            ended.exits(1);
            continue;
        }
        successes += 1;
        let (output, about) = (
            parse(&ended.stdout),
            format!("seed {seed}: {}", ended.stdout),
        );
        for object in &output {
            let path = bed.path(object["kind"].as_str().unwrap()) + "?dryRun=All";
            bed.request("POST", &path, object).expect(&about);
        }
        assert!(!ended.stdout.contains("keyvault-web-"), "{about}");
        let listeners = output[0]["spec"]["listeners"].as_array().unwrap();
        for host in ingresses.iter().map(|it| &it["spec"]["rules"][0]["host"]) {
            let on_443 = || listeners.iter().filter(|it| it["port"] == 443);
            let [https] = Vec::from_iter(on_443().filter(|it| it["hostname"] == *host))[..] else {
                panic!("{about}");
            };
            assert!(
                https["tls"]["options"][URI] == uri("web")
                    && on_443().all(|it| it["protocol"] != "HTTP"),
                "{about}"
            );
            let picks = |to: &Value| {
                [("sectionName", "name"), ("port", "port")]
                    .iter()
                    .all(|(one, other)| to[one].is_null() || to[one] == https[other])
            };
            let specs = output[1..].iter().map(|route| &route["spec"]);
            let attached = specs.filter(|it| {
                it["hostnames"][0] == *host
                    && it["parentRefs"].as_array().unwrap().iter().any(picks)
            });
            let redirects =
                Vec::from_iter(attached.map(|it| it["rules"][0]["backendRefs"].is_null()));
            assert!(
                !redirects.is_empty() && !redirects.contains(&true),
                "{about}"
            );
        }
    }
    assert!((40..190).contains(&successes), "{successes}");
}
