//! Renewals arrive, and good is never replaced by bad.

use std::time::Duration;

use crate::prelude::*;

#[test]
fn no_handshake_fails_across_rotation_outage_bad_uploads_and_restart() {
    let bed = bed();
    let (traefik, (operator, first)) = (Traefik::for_ingresses(&bed), serving(&bed, &[]));
    traefik.wait_to_serve(HOST, &first);
    let (visitor, untouched) = (traefik.visit(&[HOST]), bed.get("Ingress", "web"));
    let edits = bed.watch("Ingress");

    let second = bed.azure.issue("web", &[HOST]);
    traefik.wait_to_serve(HOST, &second);
    bed.wait_for_event("web", "CertificateRotated", SECRET);

    bed.azure.break_vault("shop", Fault::Status(503));
    bed.wait_for_event("web", "CertificateUnavailable", "503");
    assert_eq!(
        bed.get("Ingress", "web"),
        untouched,
        "an outage causes no write"
    );
    bed.azure.mend();
    for (bad, reason, cause) in [
        (
            Leaf::valid(&[HOST], -9 * DAY, -DAY),
            "CertificateInvalid",
            "expired at",
        ),
        (
            Leaf::valid(&[HOST], DAY, 9 * DAY),
            "CertificateInvalid",
            "is not valid before",
        ),
        (
            Leaf::new(&["elsewhere.example.com"]),
            "HostNotCovered",
            "covers none of the hosts",
        ),
    ] {
        bed.azure.store("web", &bad.pfx());
        bed.wait_for_event("web", reason, cause);
    }
    operator.stop();
    let _operator = bed.operator(&[]);
    bed.azure.wait_for_reads("web", 2);
    assert!(bed.holds(SECRET, &second));

    traefik.wait_to_serve(HOST, &bed.azure.issue("web", &[HOST]));
    visitor.saw_no_failure();
    bed.annotate("web", "the-end", "");
    for edit in edits.take_while(|edit| edit["metadata"]["annotations"]["the-end"].is_null()) {
        assert_eq!(edit["metadata"]["annotations"][HEALTH], "Healthy");
        assert_eq!(edit["spec"], untouched["spec"]);
    }
}

#[test]
fn many_ingresses_share_one_read_and_an_unchanged_certificate_costs_no_write() {
    let bed = bed();
    bed.azure.issue("web", &[HOST]);
    (0..200).for_each(|number| {
        drop(bed.create(&ingress(&format!("web-{number}"), &[HOST]).managed("web")))
    });
    let (began, operator) = (std::time::Instant::now(), bed.operator(&[]));
    wait_eq(
        || operator.metric(r#"kvtls_objects{kind="Ingress",health="Healthy"}"#),
        Some(200.0),
    );
    operator.settle();
    let writes = bed.writes();
    bed.azure.wait_for_reads("web", 3);
    assert_eq!(bed.writes(), writes);
    assert!(
        bed.azure.reads_of("web").len() as u64 <= began.elapsed().as_secs() + 1,
        "at most one read for each interval"
    );

    let renewed = bed.azure.issue("web", &[HOST]);
    wait_until("all to rotate", || {
        bed.list("Secret")
            .iter()
            .all(|secret| leaf_in(secret) == renewed.der())
    });
}

#[test]
fn a_pinned_version_stays_and_an_unused_certificate_is_dropped() {
    let bed = bed();
    let (_operator, _) = serving(&bed, &[]);
    let pinned = Leaf::new(&[HOST]);
    let version = bed.azure.store("pinned", &pinned.pem());
    bed.azure.issue("pinned", &[HOST]);
    bed.create(
        &ingress("pinned", &[HOST])
            .annotated(MANAGED, "true")
            .annotated(URI, format!("{}/{version}", uri("pinned"))),
    );
    bed.azure.wait_for_reads("pinned", 3);
    assert!(bed.holds("keyvault-pinned", &pinned));
    assert_eq!(
        bed.annotation("Secret", "keyvault-pinned", "kvtls.dev/version"),
        version
    );

    bed.delete("Ingress", "pinned");
    bed.azure.wait_for_reads("web", 2);
    let reads = bed.azure.reads_of("pinned").len();
    bed.azure.wait_for_reads("web", 2);
    assert_eq!(bed.azure.reads_of("pinned").len(), reads);
}

#[test]
fn a_refresh_is_echoed_only_with_its_result() {
    let bed = bed();
    let _running = serving(&bed, &["--poll-interval=24h"]);
    bed.azure.state().latency = Duration::from_millis(300);
    for value in ["one", "two"] {
        let renewed = bed.azure.issue("web", &[HOST]);
        bed.annotate("web", "kvtls.dev/refresh", value);
        wait_eq(
            || bed.annotation("Ingress", "web", "kvtls.dev/refreshed"),
            value,
        );
        assert!(bed.holds(SECRET, &renewed));
    }
    assert_eq!(bed.azure.reads_of("web").len(), 3);
}

#[test]
fn with_nothing_valid_in_place_a_flawed_certificate_is_published_and_warned_about() {
    let bed = bed();
    let _operator = bed.operator(&[]);
    for (name, leaf, reason, verdict) in [
        (
            "expired",
            Leaf::valid(&[HOST], -9 * DAY, -DAY),
            "CertificateInvalid",
            "Degraded",
        ),
        (
            "elsewhere",
            Leaf::new(&["elsewhere.example.com"]),
            "HostNotCovered",
            "Degraded",
        ),
        (
            "ten-days",
            Leaf::valid(&[HOST], -80 * DAY, 10 * DAY),
            "CertificateExpiring",
            "Healthy",
        ),
        (
            "five-days",
            Leaf::valid(&[HOST], -85 * DAY, 5 * DAY),
            "CertificateExpiring",
            "Degraded",
        ),
    ] {
        bed.azure.store(name, &leaf.pem());
        bed.create(&ingress(name, &[HOST]).managed(name));
        bed.wait_for_event(name, reason, "");
        assert!(bed.holds(&format!("keyvault-{name}"), &leaf));
        assert_eq!(bed.health(name), verdict);
    }
}

#[test]
fn time_alone_changes_the_verdict() {
    with_enough_time("the object Healthy and then expiring", |life| {
        let bed = bed();
        let _operator = bed.operator(&["--poll-interval=24h"]);
        let valid_from = pki::seconds_since_start() + 3;
        let leaf = Leaf::valid(&[HOST], valid_from, valid_from + life);
        bed.azure.store("web", &leaf.pem());
        bed.create(&web());
        let mut was_healthy = false;
        wait_until("the certificate to expire", || {
            was_healthy |= bed.health("web") == "Healthy";
            pki::seconds_since_start() > valid_from + life
        });
        bed.wait_for_event("web", "CertificateInvalid", "expired at");
        assert_eq!(
            (bed.health("web"), bed.azure.reads_of("web").len()),
            (json!("Degraded"), 1)
        );
        was_healthy && bed.has_event("web", "CertificateExpiring", "expires at")
    });
}

#[test]
fn a_secret_keeps_covering_a_host_that_has_yet_to_leave_it() {
    let (bed, other) = (bed(), "other.example.com");
    let (both, narrow) = (
        bed.azure.issue("web", &[HOST, other]),
        bed.azure.issue("narrow", &[HOST]),
    );
    let _operator = bed.operator(&[]);
    bed.create(&ingress("web", &[HOST, other]).managed("web"));
    wait_eq(|| bed.health("web"), "Healthy");
    bed.patch(
        "Ingress",
        "web",
        &json!({})
            .managed("narrow")
            .annotated(OVERRIDES, format!("{other}={}", uri("later"))),
    );
    bed.wait_for_event("web", "HostNotCovered", "has yet to move");
    assert!(bed.holds(SECRET, &both));
    bed.azure.issue("later", &[other]);
    bed.wait_for_secret(SECRET, &narrow);
}

#[test]
fn a_source_past_the_limit_does_not_stop_the_others_from_rotating() {
    let (bed, leaf) = (bed(), Leaf::new(&["*.example.com"]).pem());
    let with_sources = |count: usize| {
        let hosts: Vec<_> = (0..count)
            .map(|number| format!("h{number}.example.com"))
            .collect();
        let pair = |(number, host)| format!("{host}={}\n", uri(&format!("own-{number}")));
        let overrides: String = hosts.iter().enumerate().map(pair).collect();
        ingress("web", &hosts.iter().map(String::as_str).collect::<Vec<_>>())
            .managed("web")
            .annotated(OVERRIDES, overrides)
    };
    for number in 0..101 {
        bed.azure.store(&format!("own-{number}"), &leaf);
    }
    let _operator = bed.operator(&["--poll-interval=3s"]);
    bed.create(&with_sources(100));
    wait_eq(|| bed.health("web"), "Healthy");
    bed.patch("Ingress", "web", &with_sources(101));
    bed.wait_for_event("web", "InvalidInput", "more than 100");

    let last = bed.tls_of("web")[99]["secretName"].take();
    bed.wait_for_secret(
        last.as_str().unwrap(),
        &bed.azure.issue("own-99", &["*.example.com"]),
    );
    assert_eq!(bed.names("Secret").len(), 100);
}
