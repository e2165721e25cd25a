//! The laws on versions in docs/checks.md, each as a person would meet it. The model test plays many more stories.

use std::{process::Stdio, thread};

use testbed::{
    forge::from_another_root,
    revocation::{Authority, ListServer, P256},
};

use crate::{prelude::*, teams::*};

/// Each team has had three versions.
fn on_the_third_version(count: usize) -> (Teams, Operator, [Leaf; 3]) {
    let teams = Teams::new(count + 1);
    let operator = teams.operator();
    let first = teams.rotate([]);
    (0..count).for_each(|team| teams.deploy(team));
    (0..count).for_each(|team| teams.starts_on(team, &first));
    let versions = [first, teams.rotate(0..count), teams.rotate(0..count)];
    (teams, operator, versions)
}

#[test]
fn a_rollback_run_three_times_at_once_and_again_after_a_kill_goes_one_step_back() {
    let (teams, operator, [first, second, _]) = on_the_third_version(4);
    let all_hold = |leaf| teams.0[..4].iter().all(|team| team.holds(SECRET, leaf));
    let traefik = teams.traefik();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| teams.for_all("rollback", &[]).ok());
        }
    });
    assert!(all_hold(&second));
    traefik.wait_to_serve(&teams.host(0), &second);

    // With no operator, it is still waiting when it is killed.
    operator.stop();
    let mut killed = teams
        .command("rollback")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("its request", || teams.entry("request").is_object());
    killed.kill().unwrap();
    killed.wait().unwrap();
    let _operator = teams.operator();
    teams
        .for_all("rollback", &[])
        .complains("in force already")
        .complains("--to")
        .ok();
    teams
        .home()
        .cli(&["rollback", "ingress/web"])
        .complains("in force already")
        .ok();
    assert!(all_hold(&second));

    let oldest = &teams.home().azure.versions(teams.certificate())[0];
    teams.for_all("rollback", &["--to", oldest]).ok();
    teams.for_all("rollback", &[]).ok();
    assert!(all_hold(&first), "it never goes forward");
}

#[test]
fn a_command_that_fails_changes_nothing() {
    let (teams, operator, [_, second, _]) = on_the_third_version(1);
    let (home, typo) = (teams.home(), "f".repeat(32));
    let state = || {
        operator.settle();
        let annotations = home.get("Secret", SECRET)["metadata"]["annotations"].take();
        (home.get("ConfigMap", RECORD)["data"].take(), annotations)
    };
    teams.for_all("rollback", &[]).ok();
    let before = state();
    teams
        .for_all("rollback", &["--to", &typo])
        .exits(1)
        .complains("SecretNotFound");
    home.cli(&["rollback", "ingress/web", "--to", &typo])
        .exits(1);
    let unrecorded = format!("--certificate=shop/{}", teams.certificate());
    home.cli(&[
        "resume",
        &unrecorded,
        "-A",
        "--operator-namespace=none-such",
    ])
    .exits(1)
    .complains("nothing has changed");
    assert_eq!(state(), before);

    teams.for_all("resume", &[]).ok();
    let expired = Leaf::valid(WILDCARD, -9 * DAY, -DAY);
    let id = home.azure.store(teams.certificate(), &expired.pem());
    wait_eq(|| home.annotation("Secret", SECRET, "kvtls.dev/held"), id);
    let before = state();
    teams
        .for_all("approve", &[])
        .exits(1)
        .complains("is valid only from");
    assert_eq!(state(), before);
    teams.deploy(1);
    teams.starts_on(1, &second);
}

#[test]
fn a_version_that_was_rolled_back_from_stays_out_until_someone_names_it() {
    let (teams, operator, [_, second, third]) = on_the_third_version(1);
    teams.for_all("rollback", &[]).ok();
    let printed = teams.for_all("resume", &[]).ok();
    assert!(printed.contains("undone by a rollback"), "{printed}");
    let _operator = teams.restore_without_secrets(operator, 0..1);
    teams.deploy(1);
    (0..2).for_each(|team| teams.starts_on(team, &second));

    teams.for_all("approve", &[]).ok();
    assert!(teams.0.iter().all(|team| team.holds(SECRET, &third)));
    teams.for_all("rollback", &[]).ok();
    teams.for_all("resume", &[]).ok();
    assert!(teams.0.iter().all(|team| team.holds(SECRET, &second)));
    teams.rotate(0..2);
}

#[test]
fn a_new_cluster_takes_the_third_from_last_of_sixty_versions_when_two_are_disabled() {
    let bed = bed();
    let leaves = Vec::from_iter((0..60).map(|_| Leaf::new(&[HOST])));
    let ids = Vec::from_iter(
        leaves
            .iter()
            .map(|leaf| bed.azure.store("web", &leaf.pem())),
    );
    ids[58..]
        .iter()
        .for_each(|id| bed.azure.set_enabled("web", id, false));
    bed.azure.issue("plain", &[HOST]);
    bed.create(&web());
    for name in ["one", "two"] {
        bed.create(&ingress(name, &[HOST]).managed("plain"));
    }
    let operator = bed.operator(&["--poll-interval=1h"]);
    bed.wait_for_secret(SECRET, &leaves[57]);
    wait_eq(|| bed.health("web"), "Healthy");
    operator.settle();
    assert_eq!(bed.azure.reads_of("plain").len(), 1);
    let pages = bed.azure.state().listings.clone();
    assert_eq!(
        Vec::from_iter(pages.iter().map(|page| &page.certificate)),
        ["shop/web"; 3]
    );
    bed.cli(&["rollback", "ingress/web", "--to", &ids[3]]).ok();
    assert!(bed.holds(SECRET, &leaves[3]));
}

#[test]
fn no_token_follows_a_link_to_another_host() {
    let bed = bed();
    let leaf = Leaf::new(&[HOST]).pem();
    (0..30).for_each(|_| _ = bed.azure.store("web", &leaf));
    bed.azure.disable_newest("web");
    bed.azure.state().next_link_host = Some("other.vault.test".to_owned());
    let _operator = bed.operator(&[]);
    bed.create(&web());
    wait_until("a second listing", || bed.azure.state().listings.len() > 1);
    assert!(
        !bed.azure
            .state()
            .hosts
            .iter()
            .any(|host| host.starts_with("other"))
    );
}

#[test]
fn no_namespace_decides_for_another() {
    let teams = Teams::new(2);
    let (home, operator) = (teams.home(), teams.operator());
    let [old, newest] = [(); 2].map(|()| from_another_root(WILDCARD));
    let ids = [&old, &newest].map(|leaf| home.azure.store(teams.certificate(), &leaf.pem()));
    teams.deploy(0);
    teams.starts_on(0, &newest);
    home.cli(&["rollback", "ingress/web", "--to", &ids[0]]).ok();
    home.cli(&["resume", "ingress/web"]).ok();
    assert!(home.holds(SECRET, &old));
    teams.wait_for_the_record_to_have(2);
    operator.stop();
    let _operator = teams.operator();
    teams.deploy(1);
    teams.starts_on(1, &newest);
}

#[test]
fn a_revocation_lets_in_no_other_root_and_outdates_an_approval() {
    let (bed, server) = (bed(), ListServer::start());
    let [production, staging] =
        ["production", "staging"].map(|name| Authority::root(name, P256, &server));
    let revoke = |issuer: &Authority, leaf: &Leaf| {
        issuer.revoke(leaf.der(), "keyCompromise");
        issuer.publish();
    };
    let flags = ["--crl-hosts=127.0.0.1", "--crl-interval=1s"];
    let (traefik, operator) = (Traefik::for_ingresses(&bed), bed.operator(&flags));
    let client = traefik.openssl_client(&pki::to_pem("CERTIFICATE", &production.chain[0]));
    let served = production.issue(&[HOST]);
    bed.azure.store("web", &served.pem());
    bed.create(&web());
    wait_eq(|| client.handshake(HOST), Ok(served.der().to_vec()));
    let visitor = client.visit(&[HOST]);
    revoke(&production, &served);
    bed.wait_for_event("web", "CertificateRevoked", "was revoked");

    let wrong = staging.issue(&[HOST]);
    let id = bed.azure.store("web", &wrong.pem());
    wait_eq(
        || bed.annotation("Secret", SECRET, "kvtls.dev/held"),
        id.as_str(),
    );
    bed.create(&ingress("late", &["late.example.com"]).managed("web"));
    bed.wait_for_secret("keyvault-late", &served);

    operator.stop();
    bed.patch(
        "Secret",
        SECRET,
        &json!({}).annotated("kvtls.dev/approve", id.as_str()),
    );
    revoke(&staging, &wrong);
    let operator = bed.operator(&flags);
    bed.wait_for_event("web", "CertificateRevoked", &id);
    operator.settle();
    assert!(bed.holds(SECRET, &served));
    visitor.saw_no_failure();
}

#[test]
fn a_version_that_is_disabled_goes_though_the_newest_is_rubbish() {
    let (teams, _operator, [_, second, _]) = on_the_third_version(1);
    let (azure, certificate) = (&teams.home().azure, teams.certificate());
    azure.store(certificate, "rubbish");
    azure.wait_for_reads(certificate, 2);
    azure.set_enabled(certificate, &azure.versions(certificate)[2], false);
    teams.home().wait_for_secret(SECRET, &second);
    teams.deploy(1);
    teams.starts_on(1, &second);
}

#[test]
fn a_rollback_needs_no_record_of_the_past_and_no_secret_can_stall_it() {
    let (teams, operator, [_, second, _]) = on_the_third_version(2);
    for team in &teams.0[..2] {
        team.cli(&["pause", "ingress/web"]).ok();
    }
    operator.stop();
    teams.home().delete("ConfigMap", RECORD);
    let history = teams.0[1].annotation("Secret", SECRET, "kvtls.dev/history");
    let ids = teams.home().azure.versions(teams.certificate());
    let shouted = history
        .as_str()
        .unwrap()
        .replace(&ids[1], &ids[1].to_uppercase());
    let far_ahead = json!({"action": "pause", "version": ids[2], "at": "2999-01-01T00:00:00Z"});
    let edit = json!({})
        .annotated("kvtls.dev/history", shouted)
        .annotated("kvtls.dev/last-command", far_ahead.to_string());
    teams.0[1].patch("Secret", SECRET, &edit);
    let _operator = teams.operator();
    teams.for_all("rollback", &[]).ok();
    assert!(teams.0[..2].iter().all(|team| team.holds(SECRET, &second)));
}
