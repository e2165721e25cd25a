//! `--all`: all of a cluster's TLS, with no operator.

use std::collections::BTreeMap;

use crate::prelude::*;

fn owned_by(kind: &str) -> Value {
    json!([{"apiVersion": "example.com/v1", "kind": kind, "name": "theirs", "uid": "1"}])
}

/// Each Secret has an Ingress, a Gateway and a ListenerSet. Returns the filler and the verdict of each.
fn mixed_sources(bed: &Bed) -> BTreeMap<&'static str, [&'static str; 2]> {
    let good = Leaf::new(&[HOST]);
    let secret = |leaf: &Leaf| tls_secret("", leaf);
    let other_key = secret(&Leaf::new(&[HOST]))["data"]["tls.key"].clone();
    let cases = [
        ("by-hand", secret(&good), "unknown", "ok"),
        (
            "expired",
            secret(&Leaf::valid(&[HOST], -90 * DAY, -DAY))
                .annotated("cert-manager.io/certificate-name", "x"),
            "cert-manager",
            "expired",
        ),
        (
            "expiring",
            secret(&Leaf::valid(&[HOST], -85 * DAY, 5 * DAY))
                .with(&["metadata", "ownerReferences"], owned_by("ExternalSecret")),
            "external-secrets",
            "expiring",
        ),
        (
            "other-host",
            secret(&Leaf::new(&["x.example.org"])).with(
                &["metadata", "ownerReferences"],
                owned_by("AzureKeyVaultSecret"),
            ),
            "akv2k8s",
            "broken",
        ),
        (
            "other-key",
            secret(&good)
                .with(&["data", "tls.key"], other_key)
                .labelled("secrets-store.csi.k8s.io/managed", "true"),
            "csi-driver",
            "broken",
        ),
        (
            "in-a-chart",
            secret(&good).annotated("meta.helm.sh/release-name", "app"),
            "helm",
            "ok",
        ),
        (
            "empty",
            secret(&good).with(&["data"], json!({"tls.crt": "", "tls.key": ""})),
            "unknown",
            "broken",
        ),
        (
            "opaque",
            secret(&good).with(&["type"], "Opaque"),
            "unknown",
            "broken",
        ),
        (
            "swapped",
            secret(&good).with(&["stringData", "tls.crt"], good.key_pem()),
            "unknown",
            "broken",
        ),
        ("absent", Value::Null, "missing", "missing"),
    ];
    let expected = cases.map(|(name, secret, filler, verdict)| {
        if !secret.is_null() {
            bed.create(&secret.with(&["metadata", "name"], name));
        }
        let listeners =
            [listener("https", HOST).with(&["tls", "certificateRefs"], json!([{"name": name}]))];
        bed.create(&ingress(name, &[HOST]).with_tls(name, &[HOST]));
        bed.create(&gateway(name, &listeners));
        bed.create(&listener_set(name, json!({"name": name}), &listeners));
        (name, [filler, verdict])
    });
    expected.into()
}

#[test]
fn one_command_shows_each_certificate_that_is_not_well_and_who_fills_it() {
    let bed = bed();
    let expected = mixed_sources(&bed);
    let rows = items(&bed, &["status", "--all"]);
    assert_eq!(rows.len(), 30);
    for row in &rows {
        assert_eq!(
            json!([row["filledBy"], row["verdict"]]),
            json!(expected[row["name"].as_str().unwrap()]),
            "{row}"
        );
        assert_eq!(row["problem"].is_null(), row["verdict"] == "ok");
    }
    let table = bed.cli(&["status", "--all"]).ok();
    assert!(
        table.lines().nth(1).unwrap().contains("expired") && !pki::has_key_material(&table),
        "{table}"
    );
    assert!(
        table.ends_with(&format!(
            "Next: kvtls explain ingress/expired -n {}\n",
            bed.namespace
        )),
        "{table}"
    );

    let chain = text_in(&bed.get("Secret", "by-hand"), "tls.crt");
    let sha1 = run(
        tool("openssl").args(["x509", "-noout", "-fingerprint", "-sha1"]),
        &chain,
    )
    .ok()
    .replace(':', "");
    let by_hand = rows.iter().find(|row| row["name"] == "by-hand").unwrap();
    assert_eq!(
        by_hand["thumbprint"],
        sha1.trim().split_once('=').unwrap().1
    );

    let soon = items(&bed, &["certificates", "--all", "--expiring", "30d"]);
    assert_eq!(
        Vec::from_iter(soon.iter().map(|row| &row["verdict"])),
        ["expired", "expiring"]
    );
    assert!(
        bed.cli(&["certificates", "--all", "-o", "wide"])
            .ok()
            .contains(&format!("Gateway {}/absent", bed.namespace))
    );
    for command in ["status", "certificates", "verify"] {
        bed.cli(&[command])
            .complains("30 objects with TLS are left out");
    }
    let explained = bed.cli(&["explain", "ingress/expiring"]).ok();
    assert!(
        explained.contains("filled by external-secrets: expiring") && explained.contains("adopt"),
        "{explained}"
    );

    let manifest = |name| bed.kubectl(&["get", "secret", name, "-o", "yaml"], "").ok();
    offline(&["check", "-f", "-", "--host", HOST], manifest("by-hand")).ok();
    offline(&["check", "-f", "-", "--host", HOST], chain).ok();
    for name in ["expired", "other-key"] {
        assert!(!pki::has_key_material(
            &offline(&["check", "-f", "-"], manifest(name))
                .exits(1)
                .stdout
        ));
    }
}

#[test]
fn a_hidden_secret_is_a_row_and_verify_takes_in_what_is_not_managed() {
    let bed = bed();
    let (traefik, leaf) = (Traefik::for_ingresses(&bed), Leaf::new(&[HOST]));
    bed.create(&tls_secret("theirs", &leaf));
    bed.create(&ingress("web", &[HOST]).with_tls("theirs", &[HOST]));
    traefik.wait_to_serve(HOST, &leaf);
    let row = items(&bed, &["verify", "--all", "--address", &traefik.address()]).remove(0);
    assert_eq!([&row["result"], &row["filledBy"]], ["served", "unknown"]);

    let viewer = bed.user_with("viewer", json!([{"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"], "verbs": ["get", "list"]}]));
    for command in ["status", "certificates"] {
        let table = run(bed.kvtls(&viewer).args([command, "--all"]), "").ok();
        assert!(table.contains("hidden from you by RBAC"), "{table}");
    }
    let verified = run(
        bed.kvtls(&viewer)
            .args(["verify", "--all", "--address", &traefik.address()]),
        "",
    )
    .ok();
    assert!(verified.contains("not compared"), "{verified}");
}

#[test]
fn an_adopted_secret_that_nothing_fills_is_listed_with_its_copy() {
    let bed = bed();
    let _operator = bed.operator(&[]);
    bed.azure.issue("web", &[HOST]);
    bed.create(&tls_secret("theirs", &Leaf::new(&[HOST])));
    bed.create(&ingress("web", &[HOST]).with_tls("theirs", &[HOST]));
    bed.cli(&["adopt", "ingress/web", "--uri", &uri("web")])
        .ok();
    let rows = items(&bed, &["certificates", "--all"]);
    assert_eq!(
        json!([
            rows[0]["certificate"],
            rows[0]["filledBy"],
            rows[1]["isCopy"]
        ]),
        json!(["shop/web", "kvtls", true])
    );
    bed.delete("Ingress", "web");
    let row = items(&bed, &["status", "--all"]).remove(0);
    assert_eq!(
        [&row["kind"], &row["filledBy"], &row["verdict"]],
        ["Secret", "unknown", "doubtful"]
    );
}
