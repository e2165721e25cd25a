//! With no setting, kvtls breaks no handshake that works and deletes no Secret that is in use. Each test has the chart's
//! own arguments and rights, a garbage collector and Traefik.

use crate::{chart, prelude::*};

const EXTRA: &str = "extra.example.com";
const SECRET_NAME: &str = "kvtls.dev/secret-name";

fn installed(values: Value) -> (Bed, Operator) {
    let bed = own_bed();
    bed.cluster.install_gateway_api();
    bed.cluster.install_custom_resources();
    bed.cluster.start_garbage_collector();
    let mut all = chart::basics().with(&["accessPolicy", "allowAll"], true);
    json_patch::merge(&mut all, &values);
    chart::install(&bed, &all).ok();
    let operator = start(&bed);
    (bed, operator)
}

fn start(bed: &Bed) -> Operator {
    Operator::start(&mut bed.as_pod(&bed.get("Deployment", "kvtls")))
}

fn apply(bed: &Bed, object: &Value) {
    bed.kubectl(&["apply", "-f", "-"], &object.to_string()).ok();
}

#[test]
fn a_typo_an_outage_a_new_secret_name_and_an_opt_out_fail_no_handshake() {
    let (bed, operator) = installed(json!({}));
    let (traefik, theirs) = (Traefik::for_ingresses(&bed), Leaf::new(&[HOST]));
    let plain = ingress("web", &[HOST]).with_tls("theirs", &[HOST]);
    bed.create(&tls_secret("theirs", &theirs));
    apply(&bed, &plain);
    traefik.wait_to_serve(HOST, &theirs);
    let visitor = traefik.visit(&[HOST]);

    apply(&bed, &plain.clone().managed("wbe"));
    bed.wait_for_event("web", "CertificateUnavailable", "wbe");
    apply(&bed, &plain);
    wait_eq(|| bed.health("web"), Value::Null);

    let ours = bed.azure.issue("web", &[HOST]);
    bed.azure.break_vault("shop", Fault::Status(503));
    apply(&bed, &plain.clone().managed("web"));
    bed.wait_for_event("web", "CertificateUnavailable", "503");
    assert_eq!(bed.tls_of("web"), plain["spec"]["tls"]);
    bed.azure.mend();
    traefik.wait_to_serve(HOST, &ours);

    bed.annotate("web", SECRET_NAME, "chosen");
    wait_until("the old Secret to go", || !bed.exists("Secret", SECRET));
    // After a restart in an outage, there is nothing to fill a new Secret with.
    bed.azure.break_vault("shop", Fault::Status(503));
    operator.stop();
    let operator = start(&bed);
    for name in ["theirs", "another"] {
        bed.annotate("web", SECRET_NAME, name);
        operator.settle();
        assert_eq!(bed.tls_of("web"), json!([tls("chosen", &[HOST])]));
    }
    bed.azure.mend();
    wait_until("the old Secret to go", || !bed.exists("Secret", "chosen"));

    let taken_off = json!({MANAGED: null, URI: null, SECRET_NAME: null});
    bed.patch(
        "Ingress",
        "web",
        &json!({"metadata": {"annotations": taken_off}}),
    );
    operator.settle();
    assert_eq!(bed.tls_of("web"), json!([tls("another", &[HOST])]));
    apply(&bed, &plain);
    traefik.wait_to_serve(HOST, &theirs);
    visitor.saw_no_failure();
}

#[test]
fn with_the_vault_down_only_a_host_that_works_waits() {
    for is_safe in [true, false] {
        let (bed, _operator) = installed(if is_safe {
            json!({})
        } else {
            json!({"safeCutover": false})
        });
        bed.azure.break_vault("shop", Fault::Status(503));
        bed.create(&tls_secret(
            "expired",
            &Leaf::valid(&[HOST], -9 * DAY, -DAY),
        ));
        bed.create(&tls_secret("working", &Leaf::new(&[HOST])));
        bed.create(&ingress("none", &[HOST]).managed("web"));
        for name in ["missing", "expired", "working"] {
            bed.create(
                &ingress(name, &[HOST])
                    .managed("web")
                    .with_tls(name, &[HOST]),
            );
        }
        for name in ["none", "missing", "expired", "working"] {
            wait_eq(|| bed.health(name), "Degraded");
            let secret = match name {
                "working" if is_safe => name.to_owned(),
                _ => format!("keyvault-{name}"),
            };
            assert_eq!(bed.tls_of(name), json!([tls(&secret, &[HOST])]));
        }
        bed.delete("Secret", "working");
        wait_eq(
            || bed.tls_of("working"),
            json!([tls("keyvault-working", &[HOST])]),
        );
    }
}

/// Traefik stops reading an Ingress's `spec.tls` at the first Secret that is missing.
#[test]
fn a_new_host_whose_secret_is_missing_takes_no_other_down() {
    let (bed, operator) = installed(json!({}));
    let (traefik, theirs) = (Traefik::for_ingresses(&bed), Leaf::new(&[HOST]));
    bed.create(&tls_secret("theirs", &theirs));
    bed.create(&ingress("web", &[EXTRA, HOST]).with_tls("theirs", &[HOST]));
    traefik.wait_to_serve(HOST, &theirs);
    let visitor = traefik.visit(&[HOST]);

    let extra = json!({}).annotated(OVERRIDES, format!("{EXTRA}={}", uri("extra")));
    bed.patch("Ingress", "web", &extra.managed("web"));
    wait_eq(|| bed.health("web"), "Degraded");
    operator.settle();
    traefik.wait_to_serve(HOST, &bed.azure.issue("web", &[HOST]));
    traefik.wait_to_serve(EXTRA, &bed.azure.issue("extra", &[EXTRA]));
    visitor.saw_no_failure();
}

#[test]
fn under_a_chosen_name_the_hosts_that_kvtls_added_follow_the_rules() {
    let (bed, operator) = installed(json!({}));
    let (added, theirs) = ("added.example.com", "theirs.example.com");
    bed.azure.issue("web", &["*.example.com"]);
    let named = ingress("web", &[HOST, EXTRA])
        .managed("web")
        .annotated(SECRET_NAME, "chosen");
    bed.create(&named);
    wait_eq(|| bed.tls_of("web"), json!([tls("chosen", &[HOST, EXTRA])]));
    bed.set_hosts("web", &[HOST]);
    wait_eq(|| bed.tls_of("web"), json!([tls("chosen", &[HOST])]));
    bed.wait_for_secret("chosen", &bed.azure.issue("web", &[HOST, added, theirs]));

    bed.patch(
        "Ingress",
        "web",
        &json!({}).with_tls("chosen", &[HOST, theirs]),
    );
    bed.set_hosts("web", &[HOST, added]);
    wait_eq(
        || bed.tls_of("web"),
        json!([tls("chosen", &[HOST, added, theirs])]),
    );
    operator.stop();
    bed.set_hosts("web", &[HOST]);
    let _operator = start(&bed);
    wait_eq(
        || bed.tls_of("web"),
        json!([tls("chosen", &[HOST, theirs])]),
    );
    bed.azure.issue("web", &[HOST]);
    bed.wait_for_event("web", "HostNotCovered", theirs);
}

#[test]
fn a_secret_goes_with_its_last_user() {
    for finalizer in [false, true] {
        let (bed, operator) = installed(json!({"finalizer": finalizer}));
        let (afar, traefik) = (bed.neighbour(), Traefik::for_ingresses(&bed));
        let leaf = bed.azure.issue("web", &[HOST, EXTRA]);
        bed.create(&ingress("borrower", &[EXTRA]).with_tls(SECRET, &[EXTRA]));
        bed.create(&web());
        bed.create(&ingress("witness", &[HOST]).managed("web"));
        let reference = json!({"certificateRefs": [{"name": SECRET, "namespace": bed.namespace}]});
        afar.create(&gateway(
            "edge",
            &[listener("https", HOST).with(&["tls"], reference)],
        ));
        traefik.wait_to_serve(EXTRA, &leaf);
        operator.settle();
        assert_eq!(
            [bed.reasons("borrower"), afar.reasons("edge")],
            [[""; 0]; 2]
        );
        let visitor = traefik.visit(&[EXTRA]);

        bed.delete("Ingress", "web");
        bed.delete("Ingress", "witness");
        wait_until("the garbage collector", || {
            !bed.exists("Secret", "keyvault-witness")
        });
        bed.wait_for_event("borrower", "SecretBorrowed", "no longer fills");
        afar.wait_for_event("edge", "SecretBorrowed", "no longer fills");

        // An owner that comes back fills it again, and it still outlives that one.
        bed.create(&web());
        traefik.wait_to_serve(EXTRA, &bed.azure.issue("web", &[HOST, EXTRA]));
        bed.delete("Ingress", "web");
        wait_until("the Ingress to go", || !bed.exists("Ingress", "web"));
        operator.stop();
        let operator = start(&bed);
        operator.settle();
        visitor.saw_no_failure();

        bed.patch(
            "Ingress",
            "borrower",
            &json!({}).with_tls("other", &[EXTRA]),
        );
        holds_for(4, "it stays for the Gateway", || {
            bed.exists("Secret", SECRET)
        });
        afar.delete("Gateway", "edge");
        wait_until("the Secret to go", || !bed.exists("Secret", SECRET));
    }
}

#[test]
fn a_shared_secret_outlives_its_sharers_for_a_borrower_and_goes_with_them_otherwise() {
    let (bed, operator) = installed(json!({}));
    bed.azure.issue("web", &[HOST]);
    let create_sharers = || {
        for name in ["a", "b"] {
            bed.create(
                &ingress(name, &[HOST])
                    .managed("web")
                    .annotated(SECRET_NAME, "shared"),
            );
            wait_eq(|| bed.health(name), "Healthy");
        }
    };
    let owners = || {
        bed.get("Secret", "shared")["metadata"]["ownerReferences"]
            .as_array()
            .map_or(0, Vec::len)
    };
    create_sharers();
    wait_eq(owners, 2);
    bed.create(&ingress("borrower", &[HOST]).with_tls("shared", &[HOST]));
    wait_eq(owners, 0);
    bed.delete("Ingress", "a");
    bed.wait_for_secret("shared", &bed.azure.issue("web", &[HOST]));
    operator.settle();
    assert_eq!(bed.reasons("borrower"), [""; 0]);
    bed.delete("Ingress", "b");
    bed.wait_for_event("borrower", "SecretBorrowed", "no longer fills");

    bed.delete("Ingress", "borrower");
    wait_until("the Secret to go", || !bed.exists("Secret", "shared"));
    create_sharers();
    bed.create(&ingress("borrower", &[HOST]).with_tls("shared", &[HOST]));
    wait_eq(owners, 0);
    bed.delete("Ingress", "borrower");
    wait_eq(owners, 2);
}

#[test]
fn a_resources_former_target_stays_and_is_listed_as_no_longer_filled() {
    let (bed, operator) =
        installed(json!({"customResources": {"enabled": true, "installCrds": false}}));
    let first = bed.azure.issue("web", &[HOST]);
    bed.create(&vault_certificate("web", "web"));
    bed.create(&ca_bundle("roots", &["web"]));
    wait_eq(
        || {
            [
                bed.ready("KeyVaultCertificate", "web"),
                bed.ready("KeyVaultCABundle", "roots"),
            ]
        },
        ["True"; 2],
    );
    bed.patch(
        "KeyVaultCertificate",
        "web",
        &json!({"spec": {"secretName": "moved"}}),
    );
    bed.patch(
        "KeyVaultCABundle",
        "roots",
        &json!({"spec": {"target": {"kind": "Secret"}}}),
    );
    bed.wait_for_event(
        "web",
        "SecretBorrowed",
        r#"Secret "web" is no longer filled"#,
    );
    bed.wait_for_event(
        "roots",
        "SecretBorrowed",
        r#"ConfigMap "roots" is no longer filled"#,
    );
    bed.wait_for_secret("moved", &bed.azure.issue("web", &[HOST]));
    operator.settle();
    assert!(bed.holds("web", &first) && bed.exists("ConfigMap", "roots"));
    assert_eq!(bed.ready("KeyVaultCertificate", "web"), "True");
    for (command, text) in [
        (&["status"][..], "is no longer filled"),
        (&["explain", "kvcert/web"], "is no longer filled"),
        (
            &["certificates", "--all", "-o", "json"],
            "nothing does any more",
        ),
    ] {
        let printed = bed.cli(command).ok();
        assert!(printed.contains(text), "{command:?}: {printed}");
    }
    assert_eq!(bed.cli(&["certificates"]).ok().lines().count(), 2);

    bed.delete("Secret", "web");
    wait_eq(
        || bed.get("KeyVaultCertificate", "web")["status"]["problems"].take(),
        Value::Null,
    );
}
