//! What clients really get, as `kvtls verify` and `--probe` see it.

use testbed::forge::Draft;

use crate::{chart, prelude::*};

const NOT_SERVED: &str = "CertificateNotServed";

/// With a Deployment for the commands to take the settings from.
fn installed() -> Bed {
    let bed = own_bed();
    chart::install(
        &bed,
        &chart::basics().with(&["accessPolicy", "allowAll"], true),
    )
    .ok();
    bed
}

fn probing(bed: &Bed, addresses: &[String]) -> (Operator, Leaf) {
    let probes: Vec<_> = addresses
        .iter()
        .map(|address| format!("{CLASS}={address}"))
        .collect();
    serving(bed, &["--poll-interval=3s", "--probe", &probes.join(",")])
}

fn probed(operator: &Operator, result: &str) -> f64 {
    operator
        .metric(&format!("kvtls_probed_hosts{{result=\"{result}\"}}"))
        .unwrap()
}

fn verify(bed: &Bed, object: &str, addresses: &[String]) -> Vec<Value> {
    let mut arguments = vec!["verify", object, "-o", "json"];
    arguments.extend(addresses.iter().flat_map(|address| ["--address", address]));
    let run = bed.cli(&arguments);
    let rows: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
    let rows = rows["items"].as_array().unwrap().clone();
    let is_well = rows.iter().all(|row| row["problems"] == json!([]));
    run.exits(i32::from(!is_well));
    rows
}

fn field(rows: &[Value], name: &str) -> Vec<Value> {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn another_objects_certificate_and_the_default_are_named_until_they_end() {
    let bed = installed();
    let traefik = Traefik::for_ingresses(&bed);
    let at = [traefik.address()];
    let (operator, _) = probing(&bed, &at);
    // Traefik prefers an exact name to a wildcard, whoever's it is.
    let wildcard = bed.azure.issue("web", &["*.example.com"]);
    traefik.wait_to_serve(HOST, &wildcard);
    let theirs = Leaf::new(&[HOST]);
    bed.create(&tls_secret("theirs", &theirs));
    bed.create(&ingress("rival", &[HOST]).with_tls("theirs", &[HOST]));
    traefik.wait_to_serve(HOST, &theirs);
    let rival = format!("the certificate of Ingress {}/rival", bed.namespace);
    let said = bed.cli(&["verify", "--address", &at[0]]).exits(1).stdout;
    assert!(said.contains(&rival), "{said}");
    bed.wait_for_event("web", NOT_SERVED, &rival);
    assert_eq!(bed.health("web"), "Healthy");
    bed.delete("Ingress", "rival");
    wait_eq(|| probed(&operator, "served"), 1.0);
    assert_eq!(
        field(&verify(&bed, "ingress/web", &at), "result"),
        ["served"]
    );

    // The proxy stops taking the class for its own.
    bed.delete("IngressClass", CLASS);
    bed.wait_for_event(
        "web",
        NOT_SERVED,
        "its default certificate, \"CN=TRAEFIK DEFAULT CERT\"",
    );
    assert_eq!(
        field(&verify(&bed, "ingress/web", &at), "whose"),
        ["default"]
    );
    bed.create(&ingress_class(CLASS, "traefik.io/ingress-controller"));
    wait_eq(|| probed(&operator, "served"), 1.0);
    let warnings = || {
        bed.reasons("web")
            .iter()
            .filter(|reason| *reason == NOT_SERVED)
            .count()
    };
    let before = warnings();
    bed.delete("IngressClass", CLASS);
    wait_eq(warnings, before + 1);
}

#[test]
fn one_stale_replica_of_two_is_named() {
    let bed = installed();
    let link = Link::to(bed.cluster.port);
    let (fresh, stale) = (Traefik::for_ingresses(&bed), Traefik::behind(&link, &bed));
    let at = [fresh.address(), stale.address()];
    let (operator, first) = probing(&bed, &at);
    stale.wait_to_serve(HOST, &first);
    link.set_up(false);
    fresh.wait_to_serve(HOST, &bed.azure.issue("web", &[HOST]));
    let earlier = format!(
        "{} serves the earlier version {}",
        at[1],
        bed.azure.versions("web")[0]
    );
    bed.wait_for_event("web", NOT_SERVED, &earlier);
    assert_eq!(
        field(&verify(&bed, "ingress/web", &at), "whose"),
        [Value::Null, json!("earlierVersion")]
    );
    let _restarted = stale.restart(&bed);
    wait_eq(|| probed(&operator, "served"), 1.0);
}

#[test]
fn a_rotation_a_path_split_and_a_restart_cause_no_warning() {
    let bed = bed();
    let traefik = Traefik::for_ingresses(&bed);
    let (operator, _) = probing(&bed, &[traefik.address()]);
    bed.create(&ingress("split", &[HOST]).managed("web"));
    wait_eq(|| probed(&operator, "served"), 2.0);
    let renewed = bed.azure.issue("web", &[HOST]);
    traefik.wait_to_serve(HOST, &renewed);
    let traefik = traefik.restart(&bed);
    traefik.wait_to_serve(HOST, &renewed);
    bed.azure.wait_for_reads("web", 3);
    wait_eq(|| probed(&operator, "served"), 2.0);
    for name in ["web", "split"] {
        assert_eq!(bed.reasons(name), ["TlsUpdated", "CertificateRotated"]);
    }
}

#[test]
fn a_bad_address_gives_a_clear_result_and_delays_no_other() {
    let bed = installed();
    let silent = servers::silent();
    let hostile = Draft::leaf(&[HOST])
        .named("\u{1b}[2J\u{202e}")
        .self_signed()
        .with(&[]);
    let hostile = servers::tls(&hostile, false);
    let (operator, leaf) = probing(&bed, &[silent.clone(), hostile.clone()]);
    let huge = Leaf::of(vec![leaf.der().to_vec(); 400], leaf.key.clone());
    let keyless = Leaf::of(leaf.chain.clone(), Leaf::new(&[HOST]).key);
    let bad = [
        (
            format!("127.0.0.1:{}", free_port()),
            "refuses the connection",
        ),
        (silent, "did not answer within 5s"),
        (servers::plain_http(), "does not speak TLS"),
        (servers::tls(&huge, false), "over 64 KiB"),
        (servers::tls(&keyless, false), "another certificate's key"),
        (servers::tls(&keyless, true), "another certificate's key"),
    ];
    let rows = verify(
        &bed,
        "ingress/web",
        &bad.clone().map(|(address, _)| address),
    );
    assert_eq!(field(&rows, "result"), ["unreachable"; 6]);
    for (row, (_, cause)) in rows.iter().zip(bad) {
        assert!(
            row["problems"][0].as_str().unwrap().contains(cause),
            "{row}"
        );
    }
    let printed = bed.cli(&["verify", "--address", &hostile]).exits(1).stdout;
    let sent = bed.wait_for_event("web", NOT_SERVED, "[2J");
    assert!(!(printed + &sent + &operator.log()).contains(['\u{1b}', '\u{202e}']));

    for probe in [
        "traefik",
        "traefik=proxy",
        "a/b/c=proxy:443",
        "=proxy:443",
        "a=https://proxy",
    ] {
        offline(&["run", "--probe", probe], "")
            .exits(2)
            .complains("CLASS=HOST:PORT");
    }
}

#[test]
fn verify_takes_a_gateways_own_address_and_ports_a_wildcard_and_mutual_tls() {
    let bed = installed();
    bed.cluster.install_gateway_api();
    let leaf = bed.azure.issue("web", &["*.example.com"]);
    let alone = Leaf::of(leaf.chain[..1].to_vec(), leaf.key.clone());
    let at = [servers::tls(&leaf, true), servers::tls(&alone, false)];
    let on = |name, host, address: &str| {
        let port: u16 = address.rsplit(':').next().unwrap().parse().unwrap();
        vault_listener(name, host, "web").with(&["port"], port)
    };
    bed.create(&gateway(
        "edge",
        &[on("any", "*.example.com", &at[0]), on("shop", HOST, &at[1])],
    ));
    let operator = bed.operator(&["--probe", &format!("{}/edge={}", bed.namespace, at[0])]);
    wait_eq(|| bed.annotation("Gateway", "edge", HEALTH), "Healthy");
    assert_eq!(
        field(&verify(&bed, "gateway/edge", &[]), "result"),
        ["unknown"]
    );

    let status = json!({"status": {"addresses": [{"type": "IPAddress", "value": "127.0.0.1"}]}});
    bed.patch("Gateway", "edge/status", &status);
    let rows = verify(&bed, "gateway/edge", &[]);
    assert_eq!(field(&rows, "host"), ["kvtls-probe.example.com", HOST]);
    assert_eq!(field(&rows, "address"), at);
    assert_eq!(field(&rows, "result"), ["served"; 2]);
    assert_eq!(rows[0]["problems"], json!([]));
    assert!(
        rows[1]["problems"]
            .to_string()
            .contains("comes without its issuer"),
        "{rows:?}"
    );
    wait_eq(|| probed(&operator, "served"), 1.0);
}
