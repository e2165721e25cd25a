//! KeyVaultCertificate and KeyVaultCABundle.

use std::fs;

use testbed::forge::Draft;

use crate::{chart, prelude::*};

const CERTIFICATE: &str = "KeyVaultCertificate";
const BUNDLE: &str = "KeyVaultCABundle";

/// The certificate `web` and the bundle `roots`, both Ready.
fn both(bed: &Bed, flags: &[&str]) -> (Operator, Leaf) {
    let leaf = bed.azure.issue("web", &[HOST]);
    bed.azure.store("roots", &pki::root_pem());
    let operator = bed.operator(&[&["--custom-resources", "--leader-elect"], flags].concat());
    bed.create(&vault_certificate("web", "web").with(&["spec", "hosts"], json!([HOST])));
    bed.create(&ca_bundle("roots", &["roots"]));
    wait_eq(
        || [bed.ready(CERTIFICATE, "web"), bed.ready(BUNDLE, "roots")],
        ["True"; 2],
    );
    (operator, leaf)
}

fn ca_crt(bed: &Bed, name: &str) -> String {
    text_in(&bed.get("ConfigMap", name), "ca.crt")
}

#[test]
fn the_crds_in_the_chart_and_under_config_are_those_of_the_code() {
    let printed = offline(&["crds"], "").ok();
    for path in ["config/crds.yaml", "charts/kvtls/files/crds.yaml"] {
        let stored = fs::read_to_string(project(path)).unwrap();
        assert!(
            stored.ends_with(&printed),
            "{path} is out of date: run `make generate`"
        );
    }
}

#[test]
fn the_schema_refuses_what_it_can_and_a_new_resource_is_not_ready() {
    let bed = bed();
    let certificate =
        |field: &str, value: Value| vault_certificate("web", "web").with(&["spec", field], value);
    for (bad, cause) in [
        (certificate("uri", json!("shop/web")), "spec.uri"),
        (certificate("uri", Value::Null), "spec.uri"),
        (certificate("secretName", json!("Web")), "spec.secretName"),
        (certificate("usage", json!("Both")), "spec.usage"),
        (certificate("hosts", json!(["a.*.test"])), "spec.hosts[0]"),
        (
            certificate("caUris", json!(["http://a/secrets/b"])),
            "spec.caUris[0]",
        ),
        (
            certificate("secretTemplate", json!({"labels": {"a": "b c"}})),
            "labels.a",
        ),
        (
            certificate(
                "secretTemplate",
                json!({"annotations": {"kvtls.dev/pin": "a"}}),
            ),
            "take them out",
        ),
        (ca_bundle("roots", &[]), "spec.uris"),
        (
            ca_bundle("roots", &["a"]).with(&["spec", "target", "kind"], "Pod"),
            "spec.target.kind",
        ),
    ] {
        let message = bed.try_create(&bad).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
    let created = bed.create(&vault_certificate("web", "web"));
    assert_eq!(created["status"], json!({"observedGeneration": -1}));
    assert!(
        bed.kubectl(&["explain", "kvcert.spec.caUris"], "")
            .ok()
            .contains("ca.crt")
    );
}

#[test]
fn each_costs_two_writes_and_none_after_a_restart_or_in_an_outage() {
    let bed = bed();
    let (operator, leaf) = both(&bed, &[]);
    assert!(bed.holds("web", &leaf));
    assert_eq!(ca_crt(&bed, "roots"), pki::root_pem());
    let status = bed.get(CERTIFICATE, "web")["status"].take();
    assert_eq!(status["version"], bed.azure.versions("web")[0]);
    assert_eq!(
        status["expires"],
        bed.annotation("Secret", "web", "kvtls.dev/expires")
    );
    let table = bed.kubectl(&["get", "kvcert,kvca"], "").ok();
    assert!(
        table.contains(&format!("{}   True    20", uri("web"))),
        "{table}"
    );
    operator.stop();
    let writes = bed.writes();
    assert_eq!(
        writes
            .iter()
            .filter(|write| !write.resource.ends_with("/status"))
            .count(),
        2
    );

    let operator = bed.operator(&["--custom-resources"]);
    bed.azure.wait_for_reads("roots", 2);
    bed.azure.break_vault("shop", Fault::Status(503));
    bed.wait_for_event("roots", "CertificateUnavailable", "503");
    bed.wait_for_event("web", "CertificateUnavailable", "503");
    operator.settle();
    assert_eq!(bed.writes(), writes);

    bed.delete("ConfigMap", "roots");
    bed.delete("Secret", "web");
    wait_eq(|| ca_crt(&bed, "roots"), pki::root_pem());
    bed.wait_for_secret("web", &leaf);
    bed.delete(BUNDLE, "roots");
    bed.delete(CERTIFICATE, "web");
    wait_until("both to go", || {
        !bed.exists("ConfigMap", "roots") && !bed.exists("Secret", "web")
    });
}

#[test]
fn a_template_is_followed_and_a_mistake_in_it_stops_no_rotation() {
    let bed = bed();
    let _running = both(&bed, &[]);
    let set = |template: Value| {
        bed.patch(
            CERTIFICATE,
            "web",
            &json!({"spec": {"secretTemplate": template}}),
        )
    };
    let labels = || bed.get("Secret", "web")["metadata"]["labels"].take();
    bed.patch("Secret", "web", &json!({}).labelled("theirs", "1"));
    set(json!({"labels": {"a": "1", "b": "2"}, "annotations": {"c": "3"}}));
    wait_eq(|| bed.annotation("Secret", "web", "c"), "3");
    set(json!({"labels": {"a": null}, "annotations": null}));
    let expected = json!({"app.kubernetes.io/managed-by": "kvtls", "b": "2", "theirs": "1"});
    wait_eq(labels, expected.clone());
    assert_eq!(bed.annotation("Secret", "web", "c"), Value::Null);

    set(json!({"labels": {"no good": "1"}}));
    bed.wait_for_event("web", "InvalidInput", "no good");
    bed.wait_for_secret("web", &bed.azure.issue("web", &[HOST]));
    assert_eq!(labels(), expected);
}

#[test]
fn what_is_not_ours_or_no_certificate_is_never_written_or_echoed() {
    let bed = bed();
    let (operator, _) = both(&bed, &[]);
    let theirs = bed.create(&named("ConfigMap", "theirs").with(&["data", "ca.crt"], "mine"));
    let secret = bed.create(&tls_secret("taken", &Leaf::new(&[HOST])));
    bed.azure.store("password", "hunter2-hunter2");
    bed.create(&ca_bundle("theirs", &["roots"]));
    bed.create(&vault_certificate("taken", "web"));
    bed.create(&ca_bundle("rival", &["roots"]).with(
        &["spec", "target"],
        json!({"kind": "Secret", "name": "web"}),
    ));
    bed.create(&ca_bundle("password", &["password"]));
    bed.wait_for_event("theirs", "SecretConflict", "someone else");
    bed.wait_for_event("taken", "SecretConflict", "kvtls.dev/adopt");
    bed.wait_for_event("rival", "SecretConflict", "KeyVaultCertificate/web");
    let message = bed.wait_for_event("password", "CertificateInvalid", "is not a certificate");
    assert_eq!(bed.get("ConfigMap", "theirs"), theirs);
    assert_eq!(bed.get("Secret", "taken"), secret);
    assert!(!bed.exists("ConfigMap", "password"));
    let said = [
        message,
        bed.get(BUNDLE, "password").to_string(),
        operator.log(),
    ];
    assert!(!said.concat().contains("hunter2"));

    let many = |_| Draft::ca("one of many").self_signed().pem();
    bed.azure
        .store("roots", &(0..257).map(many).collect::<String>());
    bed.wait_for_event("roots", "CertificateInvalid", "more than 256");
    assert_eq!(ca_crt(&bed, "roots"), pki::root_pem());

    bed.patch(
        "Secret",
        "taken",
        &json!({}).annotated("kvtls.dev/adopt", "true"),
    );
    wait_eq(|| bed.ready(CERTIFICATE, "taken"), "True");
}

#[test]
fn the_commands_take_them() {
    let bed = own_bed();
    let values = chart::basics().with(&["accessPolicy", "allowAll"], true);
    bed.cluster.install_custom_resources();
    chart::install(
        &bed,
        &values.with(
            &["customResources"],
            json!({"enabled": true, "installCrds": false}),
        ),
    )
    .ok();
    let (_operator, first) = both(&bed, &[]);
    let status = bed.cli(&["status"]).ok();
    for name in ["keyvaultcertificate/web", "keyvaultcabundle/roots"] {
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        assert!(
            line.contains("Healthy") && line.contains("current"),
            "{line}"
        );
    }
    for (target, shown) in [("kvcert/web", "by spec.uri"), ("kvca/roots", "CAs: 1,")] {
        let explained = bed.cli(&["explain", target]).ok();
        assert!(
            explained.contains(shown) && explained.contains("all is well"),
            "{explained}"
        );
        bed.cli(&["refresh", "--strict", target]).ok();
        let manifest = bed.kubectl(&["get", target, "-o", "yaml"], "").ok();
        assert!(
            offline(&["health", "-f", "-"], manifest)
                .ok()
                .starts_with("Healthy")
        );
    }
    bed.wait_for_secret("web", &bed.azure.issue("web", &[HOST]));
    bed.cli(&["rollback", "kvcert/web"]).ok();
    assert!(bed.holds("web", &first));
    assert!(bed.cli(&["certificates"]).ok().contains("shop/web"));
    bed.cli(&["history", "kvca/roots"])
        .exits(2)
        .complains("no history");
}

#[test]
fn plan_checks_them_offline() {
    let plan = |flags: &[&str], objects: Value| {
        let arguments = [
            "plan",
            "-f",
            "-",
            "--strict",
            "--keyvault-dns-suffix=vault.test",
        ];
        offline(&[&arguments, flags].concat(), objects.to_string())
    };
    let on = ["--custom-resources"];
    let web = || vault_certificate("web", "web");
    plan(&on, json!([web(), ca_bundle("roots", &["roots"])])).ok();
    plan(&[], web())
        .exits(1)
        .complains("--custom-resources is off");
    plan(&on, web().with(&["spec", "secretname"], "a"))
        .exits(1)
        .complains("spec.secretname");
    plan(&on, web().with(&["spec", "caUris"], json!(["a"])))
        .exits(1)
        .complains("spec.caUris[0]");
    plan(&on, web().with(&["spec"], json!({})))
        .exits(2)
        .complains("uri");
    let twin = vault_certificate("twin", "web").with(&["spec", "secretName"], "web");
    plan(&on, json!([web(), twin]))
        .exits(1)
        .complains("SecretConflict");
    plan(&[on[0], "--secret-sync=false"], web()).exits(2);
}

#[test]
fn the_chart_adds_nothing_until_asked_and_an_uninstall_leaves_everything() {
    let home = own_bed();
    let values = chart::basics()
        .with(&["accessPolicy", "allowAll"], true)
        .with(&["finalizer"], true);
    chart::install(&home, &values).ok();
    assert_eq!(home.names("CustomResourceDefinition"), [""; 0]);
    let rules = home.get("ClusterRole", "kvtls").to_string();
    assert!(
        !rules.contains("configmaps") && !rules.contains("kvtls.dev"),
        "{rules}"
    );

    chart::install(&home, &values.with(&["customResources", "enabled"], true)).ok();
    let leaf = home.azure.issue("web", &[HOST]);
    let operator = Operator::start(&mut home.as_pod(&home.get("Deployment", "kvtls")));
    for object in [
        vault_certificate("web", "web"),
        ca_bundle("roots", &["web"]),
    ] {
        wait_until("the CRD to be served", || home.try_create(&object).is_ok());
    }
    let finalizers = || {
        [(CERTIFICATE, "web"), (BUNDLE, "roots")]
            .map(|(kind, name)| home.get(kind, name)["metadata"]["finalizers"].is_array())
    };
    wait_eq(
        || [home.ready(CERTIFICATE, "web"), home.ready(BUNDLE, "roots")],
        ["True"; 2],
    );
    wait_eq(finalizers, [true; 2]);
    operator.stop();

    chart::uninstall(&home);
    assert_eq!(home.names("CustomResourceDefinition").len(), 2);
    assert_eq!(
        home.get(BUNDLE, "roots")["status"],
        json!({"observedGeneration": -1})
    );
    assert!(home.exists(CERTIFICATE, "web") && home.holds("web", &leaf));
    assert!(ca_crt(&home, "roots").contains(&pki::root_pem()));
    assert_eq!(finalizers(), [false; 2]);
}

#[test]
fn a_new_secret_name_keeps_a_rollback() {
    let bed = bed();
    let (_operator, first) = both(&bed, &[]);
    bed.wait_for_secret("web", &bed.azure.issue("web", &[HOST]));
    bed.cli(&["rollback", "kvcert/web"]).ok();
    bed.patch(
        CERTIFICATE,
        "web",
        &json!({"spec": {"secretName": "moved"}}),
    );
    wait_until("the new one", || bed.exists("Secret", "moved"));
    assert!(bed.holds("moved", &first));
}

#[test]
fn a_config_map_outlives_its_bundle_for_a_gateway_in_another_namespace() {
    let bed = bed();
    let other = bed.neighbour();
    let _running = both(
        &bed,
        &[&format!(
            "--watch-namespaces={},{}",
            bed.namespace, other.namespace
        )],
    );
    let reference =
        json!({"group": "", "kind": "ConfigMap", "name": "roots", "namespace": bed.namespace});
    let frontend = json!({"default": {"validation": {"caCertificateRefs": [reference]}}});
    other.create(
        &gateway("edge", &[listener("https", HOST)]).with(&["spec", "tls", "frontend"], frontend),
    );
    wait_until("it to be lent", || {
        bed.annotation("ConfigMap", "roots", "kvtls.dev/borrowed-in")
            .is_string()
    });
    bed.delete(BUNDLE, "roots");
    holds_for(3, "it stays", || bed.exists("ConfigMap", "roots"));
    other.delete("Gateway", "edge");
    wait_until("it to go", || !bed.exists("ConfigMap", "roots"));
}
