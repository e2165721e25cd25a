//! What kvtls publishes, real servers load and real clients accept. `make interop` tries thousands more.

use testbed::{
    forge::Draft,
    interop::{self, der},
    pki::to_pem,
};

use crate::prelude::*;

#[test]
fn nginx_traefik_openssl_and_go_agree_with_check() {
    let drafts: Vec<_> = (0..120).map(interop::Draft::seeded).collect();
    let outcome = interop::compare(KVTLS.as_ref(), &drafts);
    assert_eq!(outcome.disagreements, [""; 0]);
    assert!(outcome.accepted_by_all > 20 && outcome.refused_by_some > 20);
}

#[test]
fn a_renewal_that_loses_a_trusted_root_is_published_and_the_root_is_named() {
    let bed = bed();
    let [old, new] = ["old", "new"].map(|name| Draft::ca(name).self_signed());
    let bundle = bed.folder.join("roots.der");
    std::fs::write(&bundle, [old.der.clone(), new.der.clone()].concat()).unwrap();
    let bundle = format!("--ca-bundle={}", bundle.display());
    let present = Draft::leaf(&[HOST])
        .issued_by(&new)
        .with(&[&new.draft.clone().issued_by(&old)]);
    let next = Draft::leaf(&[HOST]).issued_by(&new).with(&[]);
    let lost = r#"no longer leads to "CN=old""#;

    let against = bed.folder.join("present.pem");
    std::fs::write(&against, present.pem()).unwrap();
    let checked = offline(
        &[
            "check",
            "-f",
            "-",
            &bundle,
            "--against",
            against.to_str().unwrap(),
        ],
        next.pem(),
    )
    .exits(1);
    assert!(
        checked.stdout.contains(lost) && checked.stdout.contains("It would be published"),
        "{}",
        checked.stdout
    );

    bed.azure.store("web", &present.pem());
    let _operator = bed.operator(&[&bundle]);
    bed.create(&web());
    bed.wait_for_secret(SECRET, &present);
    bed.azure.store("web", &next.pem());
    bed.wait_for_event("web", "CertificateRotated", lost);
}

#[test]
fn a_distrusted_root_is_left_out_of_both_kinds_of_bundle_with_a_warning() {
    let bed = bed();
    let [kept, distrusted] = ["kept", "distrusted"].map(|name| Draft::ca(name).self_signed());
    let rejection = der::sequence(&[&der::tagged(0, der::oid("1.3.6.1.5.5.7.3.1"))]);
    let file = kept.pem() + &to_pem("TRUSTED CERTIFICATE", &[distrusted.der, rejection].concat());
    let bundle = bed.folder.join("bundle.pem");
    std::fs::write(&bundle, &file).unwrap();
    bed.azure.store("roots", &file);
    let operator = bed.operator(&[
        "--custom-resources",
        "--ca-bundle",
        bundle.to_str().unwrap(),
    ]);
    bed.create(&ca_bundle("roots", &["roots"]));
    let warning = r#""CN=distrusted" is marked as not trusted for TLS"#;
    bed.wait_for_event("roots", "CertificateInvalid", warning);
    assert_eq!(bed.get("ConfigMap", "roots")["data"]["ca.crt"], kept.pem());
    operator.wait_for_log(&format!("in --ca-bundle, {warning}"));
}

#[test]
fn a_resource_holds_back_a_version_without_its_address() {
    let bed = bed();
    let hosts = [HOST, "192.0.2.7", "2001:db8::7"];
    let present = bed.azure.issue("web", &hosts);
    let _operator = bed.operator(&["--custom-resources"]);
    bed.create(&vault_certificate("web", "web").with(&["spec", "hosts"], json!(hosts)));
    wait_eq(|| bed.ready("KeyVaultCertificate", "web"), "True");
    bed.azure.issue("web", &hosts[..2]);
    bed.wait_for_event("web", "HostNotCovered", "no longer covers 2001:db8::7");
    assert!(bed.holds("web", &present));
}

#[test]
fn a_served_certificate_with_a_defect_that_is_new_to_us_is_reported_and_stays() {
    let bed = bed();
    let odd = interop::Draft::new(HOST, 3)
        .twisted(interop::twists::Twist::named("printable-underscore"), 1)
        .sign();
    bed.azure.store("web", &odd.pem());
    let operator = bed.operator(&[]);
    bed.create(&web());
    bed.wait_for_event("web", "CertificateInvalid", "Traefik, cannot read it");
    operator.stop();
    let (writes, operator) = (bed.writes(), bed.operator(&[]));
    operator.settle();
    assert_eq!(
        (bed.writes(), bed.health("web")),
        (writes, json!("Degraded"))
    );
    assert_eq!(leaf_in(&bed.get("Secret", SECRET)), odd.uploaded[0]);
}
