//! Nothing says that all is well when it is not, or when kvtls has not looked.

use crate::prelude::*;

fn row(bed: &Bed, name: &str) -> Value {
    let rows = items(bed, &["status", &format!("ingress/{name}")]);
    rows[0].clone()
}

/// An Ingress on a Secret of its own name, which someone has filled by hand.
fn by_hand(bed: &Bed, name: &str, host: &str, leaf: &Leaf) {
    bed.create(&tls_secret(name, leaf));
    bed.create(&ingress(name, &[host]).with_tls(name, &[host]));
}

#[test]
fn a_long_outage_is_stale_after_one_write_and_stays_so_across_a_restart() {
    let bed = bed();
    let (operator, _) = serving(&bed, &[]);
    let writes = bed.writes().len();
    bed.azure.break_vault("shop", Fault::Status(503));
    bed.azure.wait_for_reads("web", 5);
    assert_eq!(row(&bed, "web")["rotation"], "current");
    bed.azure.wait_for_reads("web", 15);
    wait_eq(|| row(&bed, "web")["rotation"].clone(), "stale");
    assert_eq!(bed.health("web"), "Healthy");

    operator.stop();
    bed.azure.break_vault("shop", Fault::Status(500));
    let operator = bed.operator(&[]);
    bed.azure.wait_for_reads("web", 3);
    operator.settle();
    assert_eq!(bed.writes().len(), writes + 1);
    bed.azure.mend();
    wait_eq(|| row(&bed, "web")["rotation"].clone(), "current");
}

#[test]
fn a_writer_that_keeps_putting_an_old_certificate_back_is_named() {
    let bed = bed();
    let ((_operator, old), traefik) = (serving(&bed, &[]), Traefik::for_ingresses(&bed));
    let new = bed.azure.issue("web", &[HOST]);
    traefik.wait_to_serve(HOST, &new);
    let path = format!("{}/{SECRET}?fieldManager=nightly-sync", bed.path("Secret"));
    let put_back = || {
        bed.request("PATCH", &path, &tls_secret(SECRET, &old))
            .unwrap();
    };
    // Each is undone at once, so no single look at the Secret would show it.
    for _ in 0..3 {
        put_back();
        bed.wait_for_secret(SECRET, &new);
    }
    bed.wait_for_event("web", "SecretConflict", "\"nightly-sync\" keeps putting");
    wait_eq(|| row(&bed, "web")["rotation"].clone(), "stale");
    assert!(bed.cli(&["status"]).ok().contains("nightly-sync"));
    assert_eq!(bed.health("web"), "Healthy");
}

#[test]
fn an_adopted_secret_goes_on_rotating_under_an_object_with_a_new_name() {
    let bed = bed();
    let (operator, traefik) = (bed.operator(&[]), Traefik::for_ingresses(&bed));
    bed.azure.issue("web", &[HOST]);
    bed.azure.issue("other", &[HOST]);
    by_hand(&bed, "old", HOST, &Leaf::new(&[HOST]));
    bed.cli(&["adopt", "ingress/old", "--uri", &uri("web")])
        .ok();
    bed.delete("Ingress", "old");
    operator.settle();
    let renamed = ingress("new", &[HOST]).annotated("kvtls.dev/secret-name", "old");
    bed.create(&renamed.managed("other"));
    bed.wait_for_event("new", "SecretConflict", "is held by");
    bed.annotate("new", URI, uri("web"));
    wait_eq(|| bed.health("new"), "Healthy");
    traefik.wait_to_serve(HOST, &bed.azure.issue("web", &[HOST]));
}
