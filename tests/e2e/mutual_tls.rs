//! Traefik with no annotation: a default certificate, and clients that are checked against a bundle.

use testbed::{
    forge::{Cert, Draft},
    renewals::for_clients,
};

use crate::prelude::*;

fn client_of(ca: &Cert) -> Leaf {
    for_clients(Draft::leaf(&[])).issued_by(ca).with(&[ca])
}

#[test]
fn a_default_certificate_rotates_and_a_ca_rolls_over_with_no_failed_handshake() {
    let bed = own_bed();
    bed.cluster.install_custom_resources();
    bed.cluster.install_traefiks_resources();
    let [old, new, strange] = ["old", "new", "strange"].map(|name| Draft::ca(name).self_signed());
    let wildcard = bed.azure.issue("wildcard", &["*.example.com"]);
    bed.azure.store("old-ca", &old.with(&[]).pem());
    bed.azure.store("new-ca", &new.pem());
    bed.azure.store("client", &client_of(&old).pem());
    let _operator = bed.operator(&["--custom-resources"]);
    bed.create(
        &vault_certificate("wildcard", "wildcard").with(&["spec", "secretName"], "default-tls"),
    );
    bed.create(&vault_certificate("client", "client").with(&["spec", "usage"], "Client"));
    bed.create(&ca_bundle("partners", &["old-ca"]).with(&["spec", "target", "kind"], "Secret"));
    bed.kubectl(
        &[
            "wait",
            "kvtls",
            "--all",
            "--for=condition=Ready",
            "--timeout=60s",
        ],
        "",
    )
    .ok();

    let client_auth =
        json!({"secretNames": ["partners"], "clientAuthType": "RequireAndVerifyClientCert"});
    let route = json!({"match": format!("Host(`{HOST}`)"), "kind": "Rule", "services": [{"kind": "TraefikService", "name": "noop@internal"}]});
    for (kind, name, spec) in [
        (
            "TLSStore",
            "default",
            json!({"defaultCertificate": {"secretName": "default-tls"}}),
        ),
        ("TLSOption", "partners", json!({"clientAuth": client_auth})),
        (
            "IngressRoute",
            "shop",
            json!({"routes": [route], "tls": {"options": {"name": "partners"}}}),
        ),
    ] {
        bed.create(&object("traefik.io/v1alpha1", kind, name, spec));
    }
    let traefik = Traefik::for_its_own_resources(&bed);
    traefik.wait_to_serve("www.example.com", &wildcard);
    let is_accepted = |ca| {
        traefik
            .request_as(&tls_secret("any", &client_of(ca)), HOST)
            .is_ok()
    };
    wait_eq(
        || [&old, &new, &strange].map(is_accepted),
        [true, false, false],
    );
    // The last step of docs/resources.md, "Mutual TLS".
    let resolve = format!("{HOST}:443:{}", traefik.address());
    let without_a_certificate = run(
        tool("curl").args([
            "--insecure",
            "--silent",
            "--show-error",
            "--noproxy",
            "*",
            "--connect-to",
            &resolve,
            &format!("https://{HOST}"),
        ]),
        "",
    );
    // The alert may reach curl in the handshake, as it sends, or as it reads.
    assert!(
        matches!(without_a_certificate.code, Some(35 | 55 | 56)),
        "{without_a_certificate:?}"
    );
    let api = Api::clone(&bed);
    let client = traefik.visit_as(move || api.get("Secret", "client"), HOST);

    traefik.wait_to_serve(
        "www.example.com",
        &bed.azure.issue("wildcard", &["*.example.com"]),
    );

    let trust = |sources: &[&str]| {
        bed.patch(
            "KeyVaultCABundle",
            "partners",
            &ca_bundle("partners", sources),
        )
    };
    trust(&["old-ca", "new-ca"]);
    wait_eq(
        || [&old, &new, &strange].map(is_accepted),
        [true, true, false],
    );
    // A client's move to another root is held, like a server's, until a person says that the other side is ready.
    let moved = client_of(&new);
    bed.azure.store("client", &moved.pem());
    bed.wait_for_event("client", "CertificateInvalid", "kvtls approve");
    bed.cli(&["approve", "kvcert/client"]).ok();
    assert!(bed.holds("client", &moved));
    trust(&["new-ca"]);
    wait_eq(
        || [&old, &new, &strange].map(is_accepted),
        [false, true, false],
    );
    client.saw_no_failure();
    assert!(!pki::has_key_material(&text_in(
        &bed.get("Secret", "partners"),
        "ca.crt"
    )));
}
