//! Whatever the vault does, the Secret stays, the Warning names the cause, and other objects go on.

use std::time::Duration;

use crate::prelude::*;

#[test]
fn each_failure_has_its_own_advice() {
    let bed = bed();
    let (_operator, leaf) = serving(&bed, &[]);
    for (fault, advice) in [
        (
            Fault::Forbidden("ForbiddenByRbac"),
            "give identity 22222222-2222-2222-2222-222222222222 the role Key Vault Secrets User",
        ),
        (
            Fault::Forbidden("AccessDenied"),
            "the Get permission on secrets",
        ),
        (
            Fault::Forbidden("ForbiddenByFirewall"),
            "the vault's firewall",
        ),
        (
            Fault::Forbidden("ForbiddenByConnection"),
            "private endpoint",
        ),
        (
            Fault::Forbidden("ForbiddenByNsp"),
            "network security perimeter",
        ),
        (Fault::SubscriptionDisabled, "enable the subscription"),
        (
            Fault::Forbidden("SomethingNew"),
            r#"(403 Forbidden, "SomethingNew"): look that request up"#,
        ),
        (Fault::Claims, "Conditional Access"),
        (Fault::Status(401), "the vault's own tenant"),
        (Fault::Status(503), "ServiceUnavailable"),
        (Fault::Body(leaf.pem()), "not one that Key Vault gives"),
        (Fault::Body("x".repeat(2 << 20)), "over the limit of 1 MiB"),
        (
            Fault::Redirect("https://elsewhere.vault.test/secrets/web".to_owned()),
            "answered 307",
        ),
        (Fault::Reset, "connection"),
    ] {
        bed.azure.break_vault("shop", fault);
        bed.wait_for_event("web", "CertificateUnavailable", advice);
    }
    bed.azure.mend();
    bed.azure.disable_newest("web");
    bed.wait_for_event("web", "CertificateUnavailable", "upload a new version");
    assert_eq!(
        (bed.holds(SECRET, &leaf), bed.health("web")),
        (true, json!("Healthy"))
    );
    assert!(
        !bed.azure
            .state()
            .hosts
            .contains(&"elsewhere.vault.test".to_owned())
    );

    bed.azure.wait_for_reads("web", 3);
    let events = bed.events("web");
    assert_eq!(
        events
            .iter()
            .filter(|(_, message)| message.contains("SecretDisabled"))
            .count(),
        1,
        "a standing Warning is sent once"
    );
}

#[test]
fn a_claims_challenge_gets_one_new_token() {
    let bed = bed();
    let _running = serving(&bed, &[]);
    bed.azure.issue("other", &[HOST]);
    bed.create(&ingress("other", &["other.example.com"]).managed("other"));
    bed.azure.wait_for_reads("other", 1);
    bed.azure.state().revoke_tokens();
    for (certificate, secret) in [("web", SECRET), ("other", "keyvault-other")] {
        bed.wait_for_secret(
            secret,
            &bed.azure.issue(certificate, &[HOST, "other.example.com"]),
        );
    }
    assert_eq!(bed.azure.state().sign_ins.len(), 2);
    assert!(!bed.has_event("web", "CertificateUnavailable", ""));
}

#[test]
fn entra_failing_to_reach_the_issuer_is_an_outage_and_writes_nothing() {
    let bed = bed();
    let (operator, _) = serving(&bed, &[]);
    operator.settle();
    operator.stop();
    let writes = bed.writes();
    bed.azure.state().sign_in_error = Some(50166);
    let operator = bed.operator(&[]);
    for code in [50166, 501661, 90061] {
        bed.azure.state().sign_in_error = Some(code);
        let warning =
            bed.wait_for_event("web", "CertificateUnavailable", &format!("AADSTS{code}:"));
        assert!(
            warning.contains("could not reach this cluster's issuer"),
            "{warning}"
        );
    }
    operator.settle();
    assert_eq!(bed.writes(), writes);
}

#[test]
fn a_certificate_whose_first_issuance_is_pending_is_waited_for() {
    let bed = bed();
    let leaf = bed.azure.issue("web", &[HOST]);
    bed.azure.disable_newest("web");
    let _operator = bed.operator(&[]);
    bed.create(&web());
    bed.wait_for_event(
        "web",
        "CertificateUnavailable",
        "until its first issuance is complete",
    );
    bed.azure
        .set_enabled("web", &bed.azure.versions("web")[0], true);
    bed.wait_for_secret(SECRET, &leaf);
}

#[test]
fn an_unusable_value_is_never_echoed() {
    let bed = bed();
    let (operator, leaf) = serving(&bed, &[]);
    for (value, cause) in [
        (
            "Server=db;Password=hunter2".to_owned(),
            "is not a certificate",
        ),
        (leaf.chain_pem(), "holds no private key"),
        (
            Leaf::new(&[HOST]).key_pem() + &leaf.chain_pem(),
            "matches none of its certificates",
        ),
        (leaf.pfx()[..900].to_owned(), "cut off or damaged"),
    ] {
        bed.azure.store("web", &value);
        bed.wait_for_event("web", "CertificateInvalid", cause);
    }
    assert!(bed.holds(SECRET, &leaf));
    assert!(
        !format!(
            "{:?}{}{}",
            bed.events("web"),
            operator.log(),
            bed.get("Ingress", "web")
        )
        .contains("hunter2")
    );
}

#[test]
fn a_vault_that_hangs_holds_up_neither_the_spec_nor_other_objects() {
    // Each is more than can be reconciled at once. A slow machine gets through fewer before the read times out.
    assert!(
        [120, 60, 30]
            .into_iter()
            .any(is_served_while_the_vault_hangs)
    );
}

fn is_served_while_the_vault_hangs(count: usize) -> bool {
    let bed = bed();
    bed.azure.break_vault("slow", Fault::Hang);
    (0..count).for_each(|number| {
        drop(bed.create(&ingress(&format!("slow-{number}"), &[HOST]).managed("slow/web")))
    });
    let (operator, _) = serving(&bed, &[]);
    wait_eq(
        || bed.tls_of("slow-0"),
        json!([tls("keyvault-slow-0", &[HOST])]),
    );
    let health = bed.health("slow-0");
    if operator
        .metric(r#"kvtls_vault_requests_total{vault="slow""#)
        .is_some()
    {
        return false;
    }
    assert_eq!(health, "Progressing");

    bed.wait_for_event("slow-0", "CertificateUnavailable", "did not answer in time");
    assert_eq!(bed.health("slow-0"), "Degraded");
    true
}

#[test]
fn a_fixed_role_is_noticed() {
    let bed = bed();
    let (leaf, _operator) = (
        bed.azure.issue("web", &[HOST]),
        bed.operator(&["--poll-interval=24h"]),
    );
    bed.azure
        .break_vault("shop", Fault::Forbidden("ForbiddenByRbac"));
    bed.create(&web());
    wait_eq(
        || (bed.health("web"), bed.tls_of("web")),
        (json!("Degraded"), json!([tls(SECRET, &[HOST])])),
    );
    bed.azure.mend();
    bed.wait_for_secret(SECRET, &leaf);
    wait_eq(|| bed.health("web"), "Healthy");
}

#[test]
fn a_429_pauses_that_whole_vault_and_no_other() {
    let bed = bed();
    let _running = serving(&bed, &[]);
    let late = bed.azure.issue("busy/late", &[HOST]);
    bed.azure.break_vault("busy", Fault::Throttle(Some(5)));
    bed.create(&ingress("first", &[HOST]).managed("busy/first"));
    bed.wait_for_event("first", "CertificateUnavailable", "429");
    bed.azure.mend();
    bed.create(&ingress("late", &[HOST]).managed("busy/late"));
    bed.wait_for_secret("keyvault-late", &late);

    let (paused, resumed) = (
        bed.azure.reads_of("busy/first")[0].at,
        bed.azure.reads_of("busy/late")[0].at,
    );
    assert!(resumed - paused >= Duration::from_secs(5));
    assert!(
        bed.azure
            .reads_of("web")
            .iter()
            .any(|read| (paused..resumed).contains(&read.at))
    );
}

#[test]
fn a_refresh_is_answered_during_a_throttles_pause() {
    let bed = bed();
    let (operator, _) = serving(&bed, &[]);
    bed.azure.break_vault("shop", Fault::Throttle(Some(300)));
    let throttled = r#"kvtls_vault_requests_total{vault="shop",code="429"}"#;
    wait_eq(|| operator.metric(throttled), Some(1.0));
    holds_for(3, "the vault is left alone", || {
        operator.metric(throttled) == Some(1.0)
    });
    let answer = bed
        .cli(&["refresh", "ingress/web", "--timeout=30s"])
        .exits(0);
    assert!((answer.stdout + &answer.stderr).contains("429"));
}

#[test]
fn a_cloud_that_lacks_the_newest_api_version_is_read() {
    let bed = bed();
    bed.azure.state().is_lagging = true;
    let leaf = bed.azure.issue("web", &[HOST]);
    let _operator = bed.operator(&[]);
    bed.create(&web());
    bed.wait_for_secret(SECRET, &leaf);
}

#[test]
fn a_secret_that_is_past_its_exp_is_judged_by_its_certificate() {
    let bed = bed();
    bed.azure.state().exp = Some(1_000_000_000);
    let (_operator, leaf) = serving(&bed, &[]);
    bed.azure
        .store("web", &Leaf::valid(&[HOST], -9 * DAY, -DAY).pem());
    bed.wait_for_event("web", "CertificateInvalid", "expired");
    assert!(bed.holds(SECRET, &leaf));
}
