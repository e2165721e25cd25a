//! What is ours is repaired and cleaned up. What is not is never touched.

use crate::prelude::*;

#[test]
fn a_deleted_or_edited_secret_is_restored_without_the_vault() {
    // Each by itself, since three in a row are a fight.
    for edit in [
        None,
        Some(json!({"data": {"tls.crt": "anVuaw=="}})),
        Some(tls_secret(SECRET, &Leaf::new(&[HOST])).with(&["immutable"], true)),
    ] {
        let bed = bed();
        let (_operator, leaf) = serving(&bed, &[]);
        bed.azure.break_vault("shop", Fault::Status(503));
        let untouched = bed.get("Ingress", "web");
        match edit {
            Some(edit) => _ = bed.patch("Secret", SECRET, &edit),
            None => bed.delete("Secret", SECRET),
        }
        wait_until("the Secret to be as it was", || {
            bed.holds(SECRET, &leaf) && bed.get("Secret", SECRET)["immutable"].is_null()
        });
        assert_eq!(bed.get("Ingress", "web"), untouched);
        assert!(
            !bed.reasons("web")
                .contains(&"CertificateRotated".to_owned())
        );
    }
}

#[test]
fn a_secret_that_is_not_ours_is_never_changed() {
    let bed = bed();
    let (leaf, _operator) = (
        bed.azure.issue("web", &[HOST]),
        bed.operator(&["--finalizer"]),
    );
    let theirs = bed.create(
        &tls_secret(SECRET, &Leaf::new(&[HOST])).labelled("app.kubernetes.io/managed-by", "kvtls"),
    );
    let plain = bed.create(&tls_secret("keyvault-plain", &Leaf::new(&[HOST])));
    bed.create(&web());
    bed.create(&ingress("plain", &[HOST]).managed("web"));
    for name in ["web", "plain"] {
        bed.wait_for_event(name, "SecretConflict", "is not managed by kvtls");
    }
    assert_eq!(
        (bed.tls_of("web"), bed.health("web")),
        (json!([tls(SECRET, &[HOST])]), json!("Degraded"))
    );
    bed.delete("Ingress", "plain");
    wait_until("the Ingress to go", || !bed.exists("Ingress", "plain"));
    assert_eq!(
        (
            bed.get("Secret", SECRET),
            bed.get("Secret", "keyvault-plain")
        ),
        (theirs, plain)
    );

    bed.delete("Secret", SECRET);
    bed.wait_for_secret(SECRET, &leaf);
}

#[test]
fn the_garbage_collector_takes_the_secret_with_its_ingress() {
    let bed = bed();
    let _running = serving(&bed, &[]);
    bed.delete("Ingress", "web");
    wait_until("the Secret to go", || !bed.exists("Secret", SECRET));
    assert_eq!(
        bed.writes()
            .iter()
            .filter(|write| write.verb == "create")
            .count(),
        1
    );
}

#[test]
fn a_namespace_goes_with_the_finalizer_on_and_the_vault_down() {
    let bed = bed();
    let _running = serving(&bed, &["--finalizer"]);
    assert_eq!(
        bed.get("Ingress", "web")["metadata"]["finalizers"],
        json!(["kvtls.dev/cleanup"])
    );
    bed.azure.break_vault("shop", Fault::Hang);
    bed.delete("Namespace", &bed.namespace);
    wait_until("the namespace to go", || {
        !bed.exists("Namespace", &bed.namespace)
    });
}

#[test]
fn the_finalizer_is_honoured_with_the_flag_off_and_keeps_others() {
    let bed = bed();
    serving(&bed, &["--finalizer"]).0.stop();
    bed.patch(
        "Ingress",
        "web",
        &json!({"metadata": {"finalizers": ["example.com/hold", "kvtls.dev/cleanup"]}}),
    );
    bed.delete("Ingress", "web");
    let operator = bed.operator(&[]);
    wait_eq(
        || bed.get("Ingress", "web")["metadata"]["finalizers"].clone(),
        json!(["example.com/hold"]),
    );
    operator.settle();
    assert!(!bed.exists("Secret", SECRET));
}

#[test]
fn opting_out_leaves_tls_serving_until_nothing_refers_to_the_secret() {
    let bed = bed();
    let (_operator, leaf) = serving(&bed, &["--finalizer", "--label-selector=!hidden"]);
    bed.create(
        &ingress("borrower", &[HOST])
            .of_class("nginx")
            .labelled("hidden", "yes")
            .with_tls(SECRET, &[HOST]),
    );
    let lender =
        listener("https", HOST).with(&["tls"], json!({"certificateRefs": [{"name": SECRET}]}));
    bed.create(&gateway("borrower", &[lender]).labelled("hidden", "yes"));

    bed.annotate("web", MANAGED, "false");
    wait_eq(
        || bed.get("Ingress", "web")["metadata"]["annotations"].clone(),
        json!({MANAGED: "false", URI: uri("web")}),
    );
    assert!(bed.get("Ingress", "web")["metadata"]["finalizers"].is_null());
    assert_eq!(bed.tls_of("web"), json!([tls(SECRET, &[HOST])]));

    bed.patch("Ingress", "web", &json!({}).with_tls("their-own", &[HOST]));
    for kind in ["Ingress", "Gateway"] {
        holds_for(4, "a borrowed Secret stays", || bed.holds(SECRET, &leaf));
        bed.delete(kind, "borrower");
    }
    wait_until("the Secret to go", || !bed.exists("Secret", SECRET));
}

#[test]
fn a_restored_backup_is_linked_again_and_goes_on_rotating() {
    let (before, after) = (bed(), bed());
    let (_, leaf) = serving(&before, &[]);
    for (kind, name) in [("Secret", SECRET), ("Ingress", "web")] {
        let mut saved = before.get(kind, name);
        saved["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| ["name", "labels", "annotations"].contains(&&**field));
        after.create(&saved);
    }
    after.azure.break_vault("shop", Fault::Status(503));
    let _operator = after.operator(&[]);
    let uid = after.get("Ingress", "web")["metadata"]["uid"].clone();
    wait_eq(
        || after.get("Secret", SECRET)["metadata"]["ownerReferences"][0]["uid"].clone(),
        uid,
    );
    assert!(after.holds(SECRET, &leaf));

    after.azure.mend();
    after.wait_for_secret(SECRET, &after.azure.issue("web", &[HOST]));
}

#[test]
fn a_refused_write_is_explained_and_retried() {
    let bed = bed();
    allow_no_more_secrets(&bed);
    let (leaf, _operator) = (bed.azure.issue("web", &[HOST]), bed.operator(&[]));
    bed.create(&web());
    bed.wait_for_event("web", "CertificateUnavailable", "exceeded quota");
    bed.delete("ResourceQuota", "none");
    bed.wait_for_secret(SECRET, &leaf);
}

#[test]
fn a_webhook_that_is_down_holds_up_neither_the_spec_nor_the_warning() {
    let bed = bed();
    let hook = json!({
        "name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": bed.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
    });
    let configuration = json!({"metadata": {"name": bed.namespace}, "webhooks": [hook]});
    bed.request(
        "POST",
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        &configuration,
    )
    .unwrap();
    wait_until("the webhook to bite", || refuses_secrets(&bed));
    let _running = (bed.azure.issue("web", &[HOST]), bed.operator(&[]));
    bed.create(&web());
    bed.wait_for_event("web", "CertificateUnavailable", "down.example.com");
    assert_eq!(
        (bed.tls_of("web"), bed.health("web")),
        (json!([tls(SECRET, &[HOST])]), json!("Degraded"))
    );
}

fn allow_no_more_secrets(bed: &Bed) {
    bed.create(&named("ResourceQuota", "none").with(&["spec", "hard", "secrets"], "0"));
    bed.patch(
        "ResourceQuota",
        "none/status",
        &json!({"status": {"hard": {"secrets": "0"}, "used": {"secrets": "0"}}}),
    );
    wait_until("the quota to bite", || refuses_secrets(bed));
}

fn refuses_secrets(bed: &Bed) -> bool {
    bed.request(
        "POST",
        &(bed.path("Secret") + "?dryRun=All"),
        &named("Secret", "probe"),
    )
    .is_err()
}

#[test]
fn a_writer_that_keeps_spoiling_the_secret_is_a_conflict() {
    for spoiled in [
        tls_secret(SECRET, &Leaf::new(&["elsewhere.example.com"])),
        json!({"data": {"tls.crt": ""}}),
    ] {
        let bed = bed();
        let _running = serving(&bed, &[]);
        wait_until("the verdict to change", || {
            bed.patch("Secret", SECRET, &spoiled);
            bed.health("web") == "Degraded"
        });
        bed.wait_for_event("web", "SecretConflict", "keeps putting another certificate");
    }
}

#[test]
fn an_orphaning_deletion_leaves_the_secret() {
    let bed = bed();
    serving(&bed, &["--finalizer"]).0.stop();
    bed.kubectl(
        &[
            "delete",
            "ingress",
            "web",
            "--cascade=orphan",
            "--wait=false",
        ],
        "",
    )
    .ok();
    wait_eq(
        || bed.get("Ingress", "web")["metadata"]["finalizers"].take(),
        json!(["kvtls.dev/cleanup"]),
    );
    let _operator = bed.operator(&["--finalizer"]);
    wait_until("the Ingress to go", || !bed.exists("Ingress", "web"));
    assert!(bed.exists("Secret", SECRET));
}

#[test]
fn an_immutable_secret_is_not_deleted_while_it_could_not_be_made_again() {
    let bed = bed();
    let (_operator, leaf) = serving(&bed, &[]);
    let immutable = bed.patch("Secret", SECRET, &json!({"immutable": true}));
    allow_no_more_secrets(&bed);
    let renewed = bed.azure.issue("web", &[HOST]);
    bed.wait_for_event("web", "CertificateUnavailable", "exceeded quota");
    assert_eq!(
        (bed.get("Secret", SECRET), bed.health("web")),
        (immutable, json!("Healthy"))
    );
    assert!(bed.holds(SECRET, &leaf));

    bed.delete("ResourceQuota", "none");
    bed.wait_for_secret(SECRET, &renewed);
}

#[test]
fn a_stop_waits_until_an_immutable_secret_has_been_made_again() {
    let bed = own_bed();
    let (operator, _) = serving(&bed, &[]);
    bed.patch("Secret", SECRET, &json!({"immutable": true}));
    let slow = json!({
        "name": "slow.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://{}", servers::silent())}, "timeoutSeconds": 4, "failurePolicy": "Ignore",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}],
    });
    bed.create(&json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "slow"}, "webhooks": [slow]}));
    wait_until("the webhook to be called", || {
        let trial = bed.path("Secret") + "?dryRun=All&timeout=1s";
        bed.request("POST", &trial, &named("Secret", "trial"))
            .is_err()
    });
    let renewed = bed.azure.issue("web", &[HOST]);
    wait_until("the old Secret to go", || !bed.exists("Secret", SECRET));
    operator.stop();
    assert!(bed.holds(SECRET, &renewed));
}

#[test]
fn a_secret_deleted_after_a_typo_is_restored_while_the_policy_allows_its_certificate() {
    let bed = bed();
    let policy = bed.folder.join("policy.yaml");
    let allow = |glob: &str| {
        std::fs::write(
            &policy,
            format!("rules: [{{namespaces: ['*'], certificates: ['{glob}']}}]"),
        )
        .unwrap()
    };
    allow("shop/w*");
    let (operator, leaf) = serving(&bed, &["--access-policy", policy.to_str().unwrap()]);
    for (typo, reason) in [
        (uri("wbe"), "CertificateUnavailable"),
        ("nonsense".to_owned(), "InvalidInput"),
        (uri("ewb"), "AccessDenied"),
    ] {
        bed.annotate("web", URI, typo);
        bed.wait_for_event("web", reason, "");
        bed.delete("Secret", SECRET);
        bed.wait_for_secret(SECRET, &leaf);
        assert_eq!(
            bed.annotation("Secret", SECRET, "kvtls.dev/source"),
            uri("web")
        );
    }

    allow("blog/*");
    operator.wait_for_log("read the changed");
    operator.settle();
    bed.delete("Secret", SECRET);
    operator.settle();
    assert!(!bed.exists("Secret", SECRET));
}

#[test]
fn each_unwanted_secret_gets_its_own_grace() {
    let (bed, hosts) = (bed(), [HOST, "a.example.com", "b.example.com"]);
    let _operator = bed.operator(&[]);
    for certificate in ["web", "a", "b"] {
        bed.azure.issue(certificate, &hosts);
    }
    let overrides = |names: &[&str]| {
        names
            .iter()
            .map(|name| format!("{name}.example.com={},", uri(name)))
            .collect::<String>()
    };
    bed.create(
        &ingress("web", &hosts)
            .managed("web")
            .annotated(OVERRIDES, overrides(&["a", "b"])),
    );
    wait_eq(|| bed.health("web"), "Healthy");
    let [first, second] = [1, 2].map(|entry| {
        bed.tls_of("web")[entry]["secretName"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    // The first stays unwanted for as long as it is borrowed, which outlasts its grace.
    bed.create(
        &ingress("borrower", &[HOST])
            .of_class("nginx")
            .with_tls(&first, &[HOST]),
    );
    bed.annotate("web", OVERRIDES, overrides(&["b"]));
    holds_for(3, "a borrowed Secret stays", || {
        bed.exists("Secret", &first)
    });

    let let_go = std::time::Instant::now();
    bed.annotate("web", OVERRIDES, Value::Null);
    wait_until("the second Secret to go", || !bed.exists("Secret", &second));
    assert!(let_go.elapsed().as_secs() >= 2);
}
