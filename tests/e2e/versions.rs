//! History, pins, approvals and disabled versions: docs/incidents.md, as a person would follow it.

use std::time::Duration;

use testbed::forge::Draft;

use crate::prelude::*;

const PIN: &str = "kvtls.dev/pin";
const WILDCARD: &[&str] = &["*.example.com"];

fn kvtls(bed: &Bed, line: &str) -> Run {
    let home = ["--operator-namespace", &bed.namespace];
    bed.cli(&Vec::from_iter(line.split(' ').chain(home)))
}

fn items(bed: &Bed, line: &str) -> Vec<Value> {
    let printed: Value =
        serde_json::from_str(&kvtls(bed, &format!("{line} -o json")).ok()).unwrap();
    printed["items"].as_array().unwrap().clone()
}

fn secrets_in(operator: &Operator, state: &str) -> Option<f64> {
    operator.metric(&format!(r#"kvtls_secrets{{state="{state}"}}"#))
}

fn rotate(bed: &Bed) -> Leaf {
    let leaf = bed.azure.issue("web", &[HOST]);
    bed.wait_for_secret(SECRET, &leaf);
    leaf
}

#[test]
fn one_rollback_brings_forty_namespaces_back_and_outlasts_all_that_follows() {
    let bed = own_bed();
    let teams = Vec::from_iter((0..39).map(|_| bed.neighbour()));
    let teams = Vec::from_iter(teams.iter().chain([&bed]));
    let manifest =
        |team: &Bed| ingress("web", &[&format!("{}.example.com", team.namespace)]).managed("web");
    let all_hold = |leaf: &Leaf| {
        teams
            .iter()
            .for_each(|team| team.wait_for_secret(SECRET, leaf))
    };
    let refresh = || kvtls(&bed, "refresh ingress/web").ok();
    let flags = ["--watch-namespaces=", "--poll-interval=1h"];
    let good = bed.azure.issue("web", WILDCARD);
    let operator = bed.operator(&flags);
    for team in &teams {
        team.create(&manifest(team));
    }
    all_hold(&good);
    let traefik = Traefik::for_ingresses(&bed);
    let host = format!("{}.example.com", bed.namespace);
    traefik.wait_to_serve(&host, &good);
    let visitor = traefik.visit(&[&host]);
    operator.settle();

    let before = bed.cluster.writes("").len();
    let wrong = bed.azure.issue("web", WILDCARD);
    refresh();
    all_hold(&wrong);
    operator.settle();
    let writes = bed.cluster.writes("").split_off(before);
    let count = |resource: &str| {
        writes
            .iter()
            .filter(|write| write.resource == resource)
            .count()
    };
    assert_eq!(
        (count("secrets"), count("ingresses")),
        (40, 1),
        "one each, and the answer to the refresh"
    );

    let reads = bed.azure.reads_of("web").len();
    kvtls(&bed, "rollback --certificate shop/web -A --dry-run").ok();
    assert!(
        teams
            .iter()
            .all(|team| team.annotation("Secret", SECRET, PIN).is_null())
    );
    let printed = kvtls(&bed, "rollback --certificate shop/web -A").ok();
    assert_eq!(printed.matches("is pinned to version").count(), 40);
    assert!(teams.iter().all(|team| team.holds(SECRET, &good)));
    traefik.wait_to_serve(&host, &good);
    operator.settle();
    assert_eq!(bed.azure.reads_of("web").len(), reads + 1);
    wait_eq(|| secrets_in(&operator, "pinned"), Some(40.0));

    operator.stop();
    let operator = bed.operator(&flags);
    let mended = bed.azure.issue("web", WILDCARD);
    refresh();
    teams[0].delete("Secret", SECRET);
    for team in &teams {
        team.kubectl(
            &["apply", "--server-side", "-f", "-"],
            &manifest(team).to_string(),
        )
        .ok();
    }
    operator.settle();
    assert!(teams.iter().all(|team| team.holds(SECRET, &good)));
    let listed = items(&bed, "certs -A");
    assert_eq!(
        (listed.len(), &listed[0]["secrets"]),
        (1, &json!({"pinned": 40}))
    );

    kvtls(&bed, "resume --certificate shop/web").ok();
    assert!(
        bed.holds(SECRET, &mended) && teams[0].holds(SECRET, &good),
        "a canary"
    );
    kvtls(&bed, "resume --certificate shop/web -A").ok();
    assert!(teams.iter().all(|team| team.holds(SECRET, &mended)));
    kvtls(&bed, "rollback --certificate shop/web -A").ok();
    assert!(
        teams.iter().all(|team| team.holds(SECRET, &good)),
        "never back to the wrong one"
    );
    visitor.saw_no_failure();
}

#[test]
fn a_resume_straight_after_the_fix_is_uploaded_does_not_pass_through_the_bad_version() {
    let bed = own_bed();
    let good = bed.azure.issue("web", &[HOST]);
    let _operator = bed.operator(&["--poll-interval=1h"]);
    bed.create(&ingress("web", &[HOST]).managed("web"));
    bed.wait_for_secret(SECRET, &good);
    let wrong = bed.azure.issue("web", &[HOST]);
    kvtls(&bed, "refresh ingress/web").ok();
    assert!(bed.holds(SECRET, &wrong));
    kvtls(&bed, "rollback ingress/web").ok();

    let mended = bed.azure.issue("web", &[HOST]);
    let mut changes = bed.watch("Secret");
    let printed = kvtls(&bed, "resume ingress/web").ok();
    assert!(
        printed.contains(&bed.azure.versions("web")[2][..8]),
        "{printed}"
    );
    let next = changes.find(|secret| manifests::leaf_in(secret) != good.der());
    assert_eq!(manifests::leaf_in(&next.unwrap()), mended.der());
}

#[test]
fn rights_in_one_namespace_are_enough_there_and_no_use_elsewhere() {
    let bed = bed();
    let other = bed.neighbour();
    let (_operator, first) = serving(
        &bed,
        &[&format!(
            "--watch-namespaces={},{}",
            bed.namespace, other.namespace
        )],
    );
    other.create(&web());
    bed.create(&ingress("second", &[HOST]).managed("web"));
    other.wait_for_secret(SECRET, &first);
    bed.wait_for_secret("keyvault-second", &first);
    let second = rotate(&bed);
    other.wait_for_secret(SECRET, &second);
    bed.wait_for_secret("keyvault-second", &second);
    let token = bed.user_with("developer", json!([
        {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [SECRET], "verbs": ["patch"]},
    ]));
    let developer = |line: &str| run(bed.kvtls(&token).args(line.split(' ')), "");
    wait_eq(|| developer("certificates").code, Some(0));

    for command in ["history", "pause", "resume", "rollback"] {
        developer(&format!("{command} ingress/web")).ok();
        let elsewhere = developer(&format!(
            "{command} --certificate shop/web -n {}",
            other.namespace
        ));
        assert!(
            elsewhere.code == Some(1) && elsewhere.stderr.contains("forbidden"),
            "{}",
            elsewhere.stderr
        );
    }
    assert!(bed.holds(SECRET, &first) && other.holds(SECRET, &second));

    developer("pause --certificate shop/web")
        .exits(1)
        .complains("keyvault-second could not be patched")
        .complains("nothing has changed");
    assert!(bed.annotation("Secret", "keyvault-second", PIN).is_null());
    developer("resume ingress/web").ok();
    let alone = Draft::leaf(&[HOST]).self_signed().with(&[]);
    let id = bed.azure.store("web", &alone.pem());
    wait_eq(|| bed.annotation("Secret", SECRET, "kvtls.dev/held"), id);
    developer("approve ingress/web").ok();
    assert!(bed.holds(SECRET, &alone) && other.holds(SECRET, &second));
}

#[test]
fn a_held_renewal_shows_everywhere_until_it_is_approved() {
    let bed = bed();
    let (operator, _) = serving(&bed, &[]);
    assert_eq!(kvtls(&bed, "approve ingress/web").code, Some(1));
    let root = Draft::ca("next").self_signed();
    let next = Draft::leaf(&[HOST]).issued_by(&root).with(&[&root]);
    let id = bed.azure.store("web", &next.pem());
    wait_eq(|| secrets_in(&operator, "held"), Some(1.0));

    assert_eq!(items(&bed, "status")[0]["rotation"], "held");
    let newest = &items(&bed, "history ingress/web")[0];
    assert_eq!(
        (&newest["version"], &newest["held"]),
        (&json!(id), &json!(1))
    );
    assert!(
        kvtls(&bed, "refresh ingress/web")
            .ok()
            .contains("has stopped")
    );
    assert_eq!(kvtls(&bed, "refresh ingress/web --strict").code, Some(1));

    kvtls(&bed, "approve ingress/web").ok();
    assert!(bed.holds(SECRET, &next));
    kvtls(&bed, "refresh ingress/web --strict").ok();
    assert!(kvtls(&bed, "certificates").ok().contains("next"));
    assert_eq!(items(&bed, "certificates --expiring 1d").len(), 0);
}

#[test]
fn disabling_a_version_rolls_it_back_and_a_new_secret_starts_from_what_is_served() {
    let bed = bed();
    let (_operator, first) = serving(&bed, &[]);
    let second = rotate(&bed);
    let ids = bed.azure.versions("web");
    bed.azure.set_enabled("web", &ids[1], false);
    bed.wait_for_secret(SECRET, &first);
    bed.wait_for_event(
        "web",
        "CertificateRotated",
        &format!("in place of version {}, which is disabled", ids[1]),
    );
    bed.wait_for_event("web", "CertificateUnavailable", "SecretDisabled");

    bed.create(&ingress("late", &[HOST]).managed("web"));
    bed.wait_for_secret("keyvault-late", &first);
    bed.azure.set_enabled("web", &ids[1], true);
    bed.wait_for_secret(SECRET, &second);
    bed.wait_for_secret("keyvault-late", &second);
}

#[test]
fn a_bad_pin_gives_a_warning_and_no_other_key() {
    let bed = bed();
    let (_operator, _) = serving(&bed, &[]);
    let expired = bed
        .azure
        .store("web", &Leaf::valid(&[HOST], -9 * DAY, -DAY).pem());
    let present = rotate(&bed);
    let disabled = bed.azure.versions("web").remove(0);
    bed.azure.set_enabled("web", &disabled, false);
    let anothers = bed.azure.store("other", &Leaf::new(&[HOST]).pem());

    for (version, cause) in [
        (&expired, "is valid only from"),
        (&disabled, "SecretDisabled"),
        (&anothers, "SecretNotFound"),
    ] {
        let result = kvtls(&bed, &format!("rollback ingress/web --to {version}"));
        assert!(
            result.code == Some(1) && result.stderr.contains(cause),
            "{}",
            result.stderr
        );
    }
    assert_eq!(
        kvtls(&bed, "rollback ingress/web --to latest").code,
        Some(2)
    );
    bed.patch(
        "Secret",
        SECRET,
        &json!({})
            .annotated(PIN, format!("../other/{anothers}"))
            .annotated("kvtls.dev/history", "{"),
    );
    bed.wait_for_event("web", "InvalidInput", "32 letters and digits");
    assert!(bed.holds(SECRET, &present) && bed.azure.reads_of("other").is_empty());

    kvtls(&bed, "resume ingress/web").ok();
    rotate(&bed);
    kvtls(&bed, "rollback ingress/web").ok();
    assert!(bed.holds(SECRET, &present), "the history is written afresh");
}

#[test]
fn a_typo_is_degraded_and_a_withdrawn_role_is_stale() {
    let bed = bed();
    let (operator, leaf) = serving(&bed, &[]);
    bed.annotate("web", URI, uri("wbe"));
    wait_eq(|| bed.health("web"), "Degraded");
    assert!(bed.holds(SECRET, &leaf));
    bed.annotate("web", URI, uri("web"));
    wait_eq(|| bed.health("web"), "Healthy");
    wait_eq(|| secrets_in(&operator, "current"), Some(1.0));

    let last_read = || {
        operator.metric(
            r#"kvtls_certificate_last_read_timestamp_seconds{vault="shop",certificate="web"}"#,
        )
    };
    bed.azure
        .break_vault("shop", Fault::Forbidden("ForbiddenByRbac"));
    wait_eq(|| secrets_in(&operator, "stale"), Some(1.0));
    let row = || ["health", "rotation"].map(|field| items(&bed, "status")[0][field].clone());
    wait_eq(row, ["Healthy", "stale"]);
    assert!(kvtls(&bed, "status").ok().contains("ForbiddenByRbac"));
    let stopped_at = last_read();
    bed.azure.wait_for_reads("web", 2);
    assert!(stopped_at > Some(0.0) && last_read() == stopped_at);

    bed.azure.mend();
    let id = bed.azure.versions("web").remove(0);
    bed.annotate("web", URI, format!("{}/{id}", uri("web")));
    wait_eq(|| items(&bed, "status")[0]["rotation"].clone(), "pinned");
}

#[test]
fn with_no_operator_a_command_fails_and_leaves_nothing_behind() {
    let bed = own_bed();
    let (operator, _) = serving(&bed, &[]);
    operator.stop();
    let result = kvtls(&bed, "pause ingress/web --timeout 1s");
    assert!(
        result.code == Some(1) && result.stderr.contains("has not followed"),
        "{}",
        result.stderr
    );
    assert!(bed.annotation("Secret", SECRET, PIN).is_null());
    kvtls(&bed, "pause --certificate shop/web -A --timeout 1s")
        .exits(1)
        .complains("no operator has taken it up");
    assert!(
        !bed.get("ConfigMap", "kvtls-rollout")
            .to_string()
            .contains("pause")
    );
}

#[test]
fn a_rollback_reaches_every_secret_though_the_api_server_turns_requests_away() {
    let bed = own_bed();
    let secrets: Vec<_> = (0..16)
        .map(|number| {
            let name = format!("web-{number}");
            bed.create(&ingress(&name, &[&format!("{name}.example.com")]).managed("web"));
            format!("keyvault-{name}")
        })
        .collect();
    let _operator = bed.operator(&[]);
    let [good, _bad] = [(); 2].map(|()| {
        let leaf = bed.azure.issue("web", WILDCARD);
        secrets
            .iter()
            .for_each(|secret| bed.wait_for_secret(secret, &leaf));
        leaf
    });
    congestion::narrow(&bed, 2);
    congestion::slow_secrets(&bed, Duration::from_millis(500));

    // The admin is exempt from priority and fairness.
    let rollback = ["rollback", "--certificate", "shop/web"];
    run(bed.kvtls("kvtls-b").args(rollback), "").ok();
    assert!(secrets.iter().all(|secret| bed.holds(secret, &good)));
    assert!(
        bed.writes()
            .iter()
            .any(|write| write.user == "kvtls-b" && write.code == 429)
    );
}
