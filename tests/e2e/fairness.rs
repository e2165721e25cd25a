//! What one namespace cannot do to another, and what the operator survives. The benchmark has the times.

use crate::prelude::*;

/// Each hog has far more work than the operator could do in the time that a test waits.
#[test]
fn a_namespace_that_is_stuck_keeps_no_other_waiting() {
    let bed = own_bed();
    let hog = bed.neighbour();
    let (operator, _) = serving(&bed, &["--watch-namespaces="]);
    for (shape, size) in [(&hogs::ALL[0], 400), (&hogs::ALL[3], 400)] {
        for ingress in (shape.prepare)(&hog, size) {
            hog.create(&ingress);
        }
    }
    // It gets there first, and the certificate is still read in good time.
    let leaf = bed.azure.issue("blog/new", &["new.example.com"]);
    hog.create(&ingress("squatter", &["hog.test"]).managed("blog/new"));
    bed.create(&ingress("new", &["new.example.com"]).managed("blog/new"));
    bed.wait_for_secret("keyvault-new", &leaf);
    bed.delete("Secret", "keyvault-new");
    bed.wait_for_secret("keyvault-new", &leaf);
    bed.wait_for_secret(SECRET, &bed.azure.issue("web", &[HOST]));
    bed.wait_for_event("web", "CertificateRotated", "");
    assert!(operator.open_files() < 300, "{}", operator.open_files());
}

#[test]
fn past_ten_thousand_hosts_what_is_served_goes_on_rotating() {
    let bed = bed();
    let _running = serving(&bed, &[]);
    let hosts = (0..10_000)
        .map(|number| format!("h{number}.example.com"))
        .chain([HOST.to_owned()]);
    let rules: Vec<_> = hosts.map(|host| json!({"host": host})).collect();
    bed.patch("Ingress", "web", &json!({"spec": {"rules": rules}}));
    bed.wait_for_event("web", "InvalidInput", "more than 10000 hosts");
    bed.wait_for_secret(SECRET, &bed.azure.issue("web", &[HOST]));
    assert_eq!(bed.tls_of("web"), json!([tls(SECRET, &[HOST])]));
}

#[test]
fn a_restore_of_etcd_that_the_operator_slept_through_is_noticed() {
    let bed = own_bed();
    let (operator, _) = serving(&bed, &[]);
    bed.cluster.back_up_etcd();
    bed.annotate("web", "kvtls.dev/refresh", "now");
    wait_eq(
        || bed.annotation("Ingress", "web", "kvtls.dev/refreshed"),
        "now",
    );
    let renewed = bed.azure.issue("web", &[HOST]);
    bed.wait_for_secret(SECRET, &renewed);
    operator.signal("STOP");
    bed.cluster.restore_etcd();
    assert!(!bed.holds(SECRET, &renewed));
    operator.signal("CONT");
    bed.create(&ingress("new", &[HOST]).managed("web"));
    bed.wait_for_secret(SECRET, &renewed);
    bed.wait_for_secret("keyvault-new", &renewed);
}

#[test]
fn many_namespaces_keep_no_connection_for_a_crd_until_it_comes() {
    let bed = own_bed();
    let namespaces = (0..200)
        .map(|number| format!("absent-{number}"))
        .chain([bed.namespace.clone()]);
    let namespaces = Vec::from_iter(namespaces).join(",");
    let (operator, _) = serving(&bed, &["--watch-namespaces", &namespaces]);
    assert!(operator.open_files() < 600, "{}", operator.open_files());
    bed.cluster.install_gateway_api();
    bed.create(&gateway("edge", &[vault_listener("https", HOST, "web")]));
    wait_eq(|| bed.annotation("Gateway", "edge", HEALTH), "Healthy");
}
