//! Two objects that want one host, and a copy of a certificate that is out of date.

use crate::{chart, prelude::*};

fn conflicts(bed: &Bed, name: &str) -> usize {
    bed.reasons(name)
        .iter()
        .filter(|reason| *reason == "HostConflict")
        .count()
}

#[test]
fn a_conflict_is_named_on_both_sides_by_the_operator_explain_and_plan() {
    let bed = own_bed();
    chart::install(
        &bed,
        &chart::basics().with(&["accessPolicy", "allowAll"], true),
    )
    .ok();
    let other = bed.neighbour();
    let namespaces = format!("--watch-namespaces={},{}", bed.namespace, other.namespace);
    let (_operator, _) = serving(&bed, &[&namespaces, "--leader-elect"]);
    bed.azure.issue("rival", &[HOST]);
    other.create(&ingress("split", &[HOST]).managed("web"));
    bed.create(&ingress("borrower", &[HOST]).with_tls(SECRET, &[HOST]));
    wait_eq(|| other.health("split"), "Healthy");
    holds_for(4, "one source is no conflict", || {
        conflicts(&bed, "web") == 0
    });
    bed.delete("Ingress", "borrower");

    other.annotate("split", URI, uri("rival"));
    let said = bed.wait_for_event(
        "web",
        "HostConflict",
        &format!(
            "Ingress {}/split gives {HOST} another source",
            other.namespace
        ),
    );
    other.wait_for_event(
        "split",
        "HostConflict",
        &format!("Ingress {}/web", bed.namespace),
    );
    assert_eq!(bed.health("web"), "Healthy");
    let explained = bed.cli(&["explain", "ingress/web"]).ok();
    assert!(
        Vec::from_iter(explained.split_whitespace())
            .join(" ")
            .contains(&said),
        "{explained}"
    );
    let manifests = json!([bed.get("Ingress", "web"), other.get("Ingress", "split")]).to_string();
    offline(
        &[
            "plan",
            "-f",
            "-",
            "--strict",
            "--keyvault-dns-suffix=vault.test",
        ],
        manifests,
    )
    .exits(1)
    .complains(&said);

    // A Warning that has ended is sent afresh when its cause comes back.
    other.delete("Ingress", "split");
    assert!(
        bed.cli(&["explain", "ingress/web"])
            .ok()
            .contains("all is well")
    );
    other.create(&ingress("split", &[HOST]).managed("rival"));
    wait_eq(|| conflicts(&bed, "web"), 2);

    other.annotate("split", URI, uri("web"));
    bed.cli(&["pause", "ingress/web"]).ok();
    other.wait_for_event("split", "HostConflict", "because of a pin");
    other.replace(&ingress("split", &[HOST]).with_tls("theirs", &[HOST]));
    bed.wait_for_event("web", "HostConflict", "a Secret that kvtls does not fill");
}

#[test]
fn an_expired_copy_of_a_wildcard_is_not_published_beside_a_valid_one() {
    let bed = bed();
    let valid = Leaf::new(&["*.example.com"]);
    let expired = Leaf::valid(&["*.example.com"], -9 * DAY, -DAY);
    bed.azure.store("copy", &expired.pem());
    bed.create(&tls_secret("by-hand", &valid));
    bed.create(&ingress("web", &[HOST]).with_tls("by-hand", &[HOST]));
    bed.create(&ingress("blog", &["blog.example.com"]).managed("copy"));
    let traefik = Traefik::for_ingresses(&bed);
    traefik.wait_to_serve(HOST, &valid);
    let visitor = traefik.visit(&[HOST]);
    let _operator = bed.operator(&[]);
    bed.wait_for_event(
        "blog",
        "CertificateInvalid",
        &format!("Ingress {}/web has for {HOST}", bed.namespace),
    );
    assert_eq!(bed.health("blog"), "Degraded");
    holds_for(2, "it is not published", || {
        !bed.exists("Secret", "keyvault-blog")
    });
    visitor.saw_no_failure();

    bed.delete("Ingress", "web");
    bed.wait_for_secret("keyvault-blog", &expired);
}
