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
