//! A version that would break a handshake is held back, and an ordinary renewal never is.

use std::fs;

use testbed::{
    forge::{Cert, Draft},
    renewals::{self, Renewal, Verdict},
};

use crate::prelude::*;

const OTHER_HOST: &str = "api.example.com";

fn from_root(root: &Cert, leaf: Draft) -> Leaf {
    let ca = Draft::ca("issuing").issued_by(root);
    leaf.issued_by(&ca).with(&[&ca, root])
}

fn self_signed(hosts: &[&str]) -> Leaf {
    Draft::leaf(hosts).self_signed().with(&[])
}

/// Takes one renewal from its present version to its next, with OpenSSL as the client, which trusts the root alone.
fn renew(bed: &Bed, traefik: &Traefik, renewal: &Renewal) {
    let Renewal {
        name,
        present,
        next,
        root,
        verdict,
        cause,
        ..
    } = renewal;
    let (hosts, secret) = (
        Vec::from_iter(renewal.hosts.iter().map(String::as_str)),
        format!("keyvault-{name}"),
    );
    let client = traefik.openssl_client(root);
    let wait_to_serve = |version: &str| {
        wait_eq(
            || bed.annotation("Secret", &secret, "kvtls.dev/version"),
            version,
        );
        let leaf = leaf_in(&bed.get("Secret", &secret));
        wait_until(name, || {
            hosts
                .iter()
                .all(|host| client.handshake(host).is_ok_and(|served| served == leaf))
        });
    };
    let first = bed.azure.store(name, present);
    bed.create(&ingress(name, &hosts).managed(name));
    wait_to_serve(&first);

    let visitor = client.visit(&hosts);
    let second = bed.azure.store(name, next);
    bed.annotate(name, "kvtls.dev/refresh", "now");
    wait_eq(
        || bed.annotation("Ingress", name, "kvtls.dev/refreshed"),
        "now",
    );
    match verdict {
        Verdict::Publish => wait_to_serve(&second),
        Verdict::Hold => {
            let reason = if name.contains("dropped-host") {
                "HostNotCovered"
            } else {
                "CertificateInvalid"
            };
            let message = bed.wait_for_event(name, reason, cause);
            assert!(
                message.contains(&second) || message.starts_with("the value of"),
                "{message}"
            );
            wait_to_serve(&first);
        }
    }
    visitor.saw_no_failure();
    assert_eq!(bed.health(name), "Healthy", "{name}");
    // Traefik pools certificates by name, so the next renewal needs these hosts to itself.
    bed.delete("Ingress", name);
    wait_until("Traefik to let go", || client.handshake(hosts[0]).is_err());
}

fn each_gets_its_verdict(renewals: &[Renewal], has_bundle: bool) {
    let bed = bed();
    let bundle = bed.folder.join("bundle.pem");
    fs::write(
        &bundle,
        renewals
            .iter()
            .map(|renewal| renewal.root.as_str())
            .collect::<String>(),
    )
    .unwrap();
    let flags = if has_bundle {
        vec!["--ca-bundle", bundle.to_str().unwrap()]
    } else {
        vec![]
    };
    let (_operator, traefik) = (bed.operator(&flags), Traefik::for_ingresses(&bed));
    for renewal in renewals {
        renew(&bed, &traefik, renewal);
    }
}

#[test]
fn each_kind_of_renewal_gets_its_verdict_and_no_handshake_fails() {
    each_gets_its_verdict(&renewals::generated(), false);
}

#[test]
#[ignore = "needs outside data"]
fn outside_renewals_get_their_verdicts_and_no_handshake_fails() {
    let renewals = renewals::from_folder(&outside_data("renewals").unwrap());
    each_gets_its_verdict(&renewals, false);
    each_gets_its_verdict(&renewals, true);
}

#[test]
fn a_hold_outlasts_a_restart_and_then_the_secrets_deletion() {
    let bed = bed();
    let (operator, good) = serving(&bed, &[]);
    operator.stop();
    let bad = bed.azure.store("web", &self_signed(&[HOST]).pem());
    let operator = bed.operator(&[]);
    bed.wait_for_event(
        "web",
        "CertificateInvalid",
        &format!("version {bad} of \"shop/web\" is self-signed"),
    );
    assert_eq!(bed.annotation("Secret", SECRET, "kvtls.dev/held"), bad);
    assert!(bed.holds(SECRET, &good));
    wait_until("the rollout record", || {
        bed.get("ConfigMap", "kvtls-rollout")["data"].is_object()
    });
    operator.stop();
    let (writes, operator) = (bed.writes(), bed.operator(&[]));
    bed.azure.wait_for_reads("web", 2);
    operator.settle();
    assert_eq!(bed.writes(), writes);

    bed.delete("Secret", SECRET);
    bed.wait_for_secret(SECRET, &good);
    assert_eq!(bed.health("web"), "Healthy");
}

#[test]
fn a_secret_edited_by_hand_is_restored_whatever_its_root() {
    let bed = bed();
    let (operator, leaf) = serving(&bed, &[]);
    let theirs = tls_secret(
        SECRET,
        &from_root(&Draft::ca("their root").self_signed(), Draft::leaf(&[HOST])),
    );
    bed.patch("Secret", SECRET, &theirs);
    bed.wait_for_secret(SECRET, &leaf);
    operator.stop();

    bed.patch("Secret", SECRET, &theirs);
    let renewed = bed.azure.issue("web", &[HOST]);
    let _operator = bed.operator(&[]);
    bed.wait_for_secret(SECRET, &renewed);
}

#[test]
fn the_bundle_releases_a_new_root_completes_chains_and_survives_a_broken_edit() {
    let (bed, root) = (bed(), Draft::ca("new root").self_signed());
    let bundle = bed.folder.join("bundle.pem");
    let flags = ["--ca-bundle", bundle.to_str().unwrap()];
    run(&mut bed.command(&flags), "")
        .exits(2)
        .complains("cannot read --ca-bundle");
    fs::write(&bundle, "not PEM").unwrap();
    run(&mut bed.command(&flags), "")
        .exits(2)
        .complains("holds no certificate");

    fs::write(&bundle, pki::root_pem()).unwrap();
    let (operator, _) = serving(&bed, &flags);
    let ca = Draft::ca("issuing").issued_by(&root);
    let moved = Draft::leaf(&[HOST]).issued_by(&ca).with(&[&ca]);
    bed.azure.store("web", &moved.pem());
    bed.wait_for_event("web", "CertificateInvalid", "add its root to --ca-bundle");
    fs::write(&bundle, root.pem() + &ca.pem()).unwrap();
    bed.wait_for_secret(SECRET, &moved);

    fs::write(&bundle, &root.pem()[..100]).unwrap();
    operator.wait_for_log("the last good CA bundle stays");
    let alone = Draft::leaf(&[HOST]).issued_by(&ca);
    bed.azure.store("web", &alone.with(&[]).pem());
    let completed = tls_secret(SECRET, &alone.with(&[&ca]))["data"]["tls.crt"].take();
    wait_eq(
        || bed.get("Secret", SECRET)["data"]["tls.crt"].take(),
        completed.clone(),
    );

    fs::write(&bundle, root.pem()).unwrap();
    bed.wait_for_event("web", "CertificateInvalid", "leads to \"CN=issuing\"");
    assert_eq!(
        bed.get("Secret", SECRET)["data"]["tls.crt"],
        completed,
        "a smaller bundle takes no issuer away"
    );
}

#[test]
fn a_private_or_self_signed_certificate_is_healthy_and_rotates_with_no_setting() {
    let (bed, root) = (
        bed(),
        Draft::ca("private root").openssl("-sha1").self_signed(),
    );
    let _operator = bed.operator(&[]);
    let kinds: [(&str, &dyn Fn() -> Leaf); 3] = [
        ("private", &|| from_root(&root, Draft::leaf(&[HOST]))),
        ("self-signed", &|| self_signed(&[HOST])),
        ("alone", &|| Draft::leaf(&[HOST]).issued_by(&root).with(&[])),
    ];
    for (name, issue) in kinds {
        bed.azure.store(name, &issue().pem());
        bed.create(&ingress(name, &[HOST]).managed(name));
        wait_eq(|| bed.health(name), "Healthy");
        let renewed = issue();
        bed.azure.store(name, &renewed.pem());
        bed.wait_for_secret(&format!("keyvault-{name}"), &renewed);
        bed.wait_for_event(name, "CertificateRotated", "");
        let is_doubted = bed.reasons(name).contains(&"ChainIncomplete".to_owned());
        assert_eq!(
            (bed.health(name), is_doubted),
            (json!("Healthy"), name == "alone"),
            "{name}"
        );
    }
}

#[test]
fn a_public_chain_whose_root_we_lack_is_warned_about_and_rotates() {
    let (bed, root) = (bed(), Draft::ca("next year's root").self_signed());
    let public = || Draft::leaf(&[HOST]).public("http://ca.example/\u{1b}[2J");
    let _operator = bed.operator(&[]);
    bed.azure.store(
        "web",
        &public()
            .issued_by(&Draft::ca("issuing\n").issued_by(&root))
            .with(&[])
            .pem(),
    );
    bed.create(&web());
    bed.wait_for_event(
        "web",
        "CertificateInvalid",
        r#""CN=issuing\n" (which it says is at "http://ca.example/\u{1b}[2J")"#,
    );
    assert_eq!(bed.health("web"), "Degraded");

    for _ in 0..2 {
        let whole = from_root(&root, public());
        bed.azure.store("web", &whole.pem());
        bed.wait_for_secret(SECRET, &whole);
    }
    bed.wait_for_event(
        "web",
        "ChainIncomplete",
        "is publicly issued, yet leads to \"CN=next year's root\"",
    );
    assert_eq!(bed.health("web"), "Healthy");
}

#[test]
fn an_issuer_that_expires_first_sets_the_expiry() {
    let (bed, root) = (bed(), Draft::ca("root").self_signed());
    let ca = Draft::ca("issuing")
        .valid(-900 * DAY, 5 * DAY)
        .issued_by(&root);
    bed.azure.store(
        "web",
        &Draft::leaf(&[HOST]).issued_by(&ca).with(&[&ca]).pem(),
    );
    let operator = bed.operator(&[]);
    bed.create(&web());
    let message = bed.wait_for_event(
        "web",
        "CertificateExpiring",
        "has an issuer, \"CN=issuing\", that expires at",
    );
    assert!(
        message.contains(
            bed.annotation("Secret", SECRET, "kvtls.dev/expires")
                .as_str()
                .unwrap()
        )
    );
    let expiry = ca.draft.params.not_after.unix_timestamp() as f64;
    assert_eq!(
        (
            bed.health("web"),
            operator.metric("kvtls_certificate_expiration")
        ),
        (json!("Degraded"), Some(expiry))
    );
}

#[test]
fn a_held_version_is_published_in_the_last_hour() {
    with_enough_time("the version held before the last hour", |seconds| {
        let bed = bed();
        let _operator = bed.operator(&["--poll-interval=24h"]);
        let expiry = pki::seconds_since_start() + 3600 + seconds;
        bed.azure
            .store("web", &Leaf::valid(&[HOST], -DAY, expiry).pem());
        bed.create(&web());
        wait_until("the first version", || bed.exists("Secret", SECRET));
        let doubtful = self_signed(&[HOST]);
        bed.azure.store("web", &doubtful.pem());
        bed.annotate("web", "kvtls.dev/refresh", "now");
        bed.wait_for_secret(SECRET, &doubtful);
        bed.wait_for_event(
            "web",
            "CertificateInvalid",
            "was published, although it is self-signed",
        );
        bed.has_event("web", "CertificateInvalid", "keeps its valid certificate")
    });
}

#[test]
fn without_holding_a_regression_is_published_and_warned_about() {
    let bed = bed();
    let _running = serving(&bed, &["--hold-regressions=false"]);
    let for_clients = renewals::for_clients(Draft::leaf(&[HOST]))
        .self_signed()
        .with(&[]);
    bed.azure.store("web", &for_clients.pem());
    bed.wait_for_event(
        "web",
        "CertificateInvalid",
        "was published, although it has an extended key usage",
    );
    wait_eq(|| bed.health("web"), "Degraded");
    bed.azure
        .store("web", &Leaf::valid(&[HOST], -9 * DAY, -DAY).pem());
    bed.wait_for_event("web", "CertificateInvalid", "expired at");
    assert!(bed.holds(SECRET, &for_clients));
}

#[test]
fn a_borrowers_host_counts_for_as_long_as_it_borrows() {
    let (bed, third) = (bed(), "third.example.com");
    let afar = bed.neighbour();
    let wide = bed.azure.issue("web", &[HOST, OTHER_HOST, third]);
    let _operator = bed.operator(&[
        "--watch-namespaces",
        &format!("{},{}", bed.namespace, afar.namespace),
    ]);
    bed.create(
        &ingress("borrower", &[OTHER_HOST])
            .of_class("nginx")
            .with_tls(SECRET, &[]),
    );
    let reference = json!({"certificateRefs": [{"name": SECRET, "namespace": bed.namespace}]});
    afar.create(&gateway(
        "borrower",
        &[listener("https", third).with(&["tls"], reference)],
    ));
    bed.create(&web());
    bed.wait_for_secret(SECRET, &wide);

    let narrow = bed.azure.issue("web", &[HOST]);
    bed.wait_for_event(
        "web",
        "HostNotCovered",
        &format!("no longer covers {OTHER_HOST}, which \"Ingress"),
    );
    bed.delete("Ingress", "borrower");
    bed.wait_for_event(
        "web",
        "HostNotCovered",
        &format!("no longer covers {third}, which \"Gateway"),
    );
    assert!(bed.holds(SECRET, &wide));
    afar.delete("Gateway", "borrower");
    bed.wait_for_secret(SECRET, &narrow);
}

#[test]
fn a_safe_cutover_compares_with_the_secret_that_serves_now() {
    let (bed, theirs) = (bed(), Leaf::new(&[HOST]));
    let (traefik, _operator) = (Traefik::for_ingresses(&bed), bed.operator(&[]));
    bed.create(&tls_secret("theirs", &theirs));
    bed.create(&ingress("web", &[HOST]).with_tls("theirs", &[HOST]));
    traefik.wait_to_serve(HOST, &theirs);
    let visitor = traefik.visit(&[HOST]);

    bed.azure.store("web", &self_signed(&[HOST]).pem());
    bed.patch("Ingress", "web", &json!({}).managed("web"));
    bed.wait_for_event(
        "web",
        "CertificateInvalid",
        "Secret \"theirs\" goes on being served",
    );
    assert_eq!(
        (bed.tls_of("web"), bed.health("web")),
        (json!([tls("theirs", &[HOST])]), json!("Degraded"))
    );

    traefik.wait_to_serve(HOST, &bed.azure.issue("web", &[HOST]));
    visitor.saw_no_failure();
}

#[test]
fn a_secret_that_no_host_has_moved_to_protects_nothing() {
    let bed = bed();
    let _operator = bed.operator(&[]);
    bed.create(&tls_secret("theirs", &Leaf::new(&[HOST])));
    bed.azure.store(
        "web",
        &from_root(&Draft::ca("staging").self_signed(), Draft::leaf(&[HOST])).pem(),
    );
    bed.create(&web().with_tls("theirs", &[HOST]));
    bed.wait_for_event("web", "CertificateInvalid", "goes on being served");
    bed.wait_for_secret(SECRET, &bed.azure.issue("web", &[HOST]));
    wait_eq(|| bed.tls_of("web"), json!([tls(SECRET, &[HOST])]));
}
