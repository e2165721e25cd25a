//! A rollback, a pause or a hold holds for the certificate: docs/versions.md, "New Secrets".

use std::thread;

use testbed::forge::from_another_root;

use crate::prelude::*;

const WILDCARD: &[&str] = &["*.example.com"];
const RECORD: &str = "kvtls-rollout";
const PIN: &str = "kvtls.dev/pin";

/// Namespaces on one wildcard. The operator runs in the first. No other test has the certificate, so `-A` is safe.
struct Teams(Vec<Bed>);

impl Teams {
    fn new(count: usize) -> Self {
        let first = bed();
        let others: Vec<_> = (1..count).map(|_| first.neighbour()).collect();
        Self([first].into_iter().chain(others).collect())
    }

    fn home(&self) -> &Bed {
        &self.0[0]
    }

    fn certificate(&self) -> &str {
        &self.home().namespace
    }

    fn namespaces(&self) -> String {
        Vec::from_iter(self.0.iter().map(|team| team.namespace.as_str())).join(",")
    }

    fn operator(&self) -> Operator {
        self.home()
            .operator(&[&format!("--watch-namespaces={}", self.namespaces())])
    }

    fn traefik(&self) -> Traefik {
        Traefik::for_ingresses_in(self.home(), &self.namespaces())
    }

    fn host(&self, team: usize) -> String {
        format!("{}.example.com", self.0[team].namespace)
    }

    fn deploy(&self, team: usize) {
        self.0[team].create(&ingress("web", &[&self.host(team)]).managed(self.certificate()));
    }

    fn remove(&self, team: usize) {
        self.0[team].delete("Ingress", "web");
        wait_until("its Secret to go", || {
            !self.0[team].exists("Secret", SECRET)
        });
    }

    /// What the team's Secret was first made with, whatever it may have been given since.
    #[track_caller]
    fn starts_on(&self, team: usize, leaf: &Leaf) {
        let team = &self.0[team];
        wait_until("a Secret", || team.exists("Secret", SECRET));
        let history = team.annotation("Secret", SECRET, "kvtls.dev/history");
        let has_had_no_other = history.as_str().unwrap().matches("sha256").count() == 1;
        assert!(
            has_had_no_other && team.holds(SECRET, leaf),
            "{} started on another version: {history}",
            team.namespace
        );
    }

    /// Uploads a version, and waits until these teams have it.
    fn rotate(&self, teams: impl IntoIterator<Item = usize>) -> Leaf {
        let leaf = self.home().azure.issue(self.certificate(), WILDCARD);
        teams
            .into_iter()
            .for_each(|team| self.0[team].wait_for_secret(SECRET, &leaf));
        leaf
    }

    /// Uploads a version that no client trusts, and waits until the first team holds it back.
    fn upload_an_untrusted_one(&self) -> Leaf {
        let leaf = from_another_root(WILDCARD);
        let id = self.home().azure.store(self.certificate(), &leaf.pem());
        wait_eq(
            || self.home().annotation("Secret", SECRET, "kvtls.dev/held"),
            id,
        );
        leaf
    }

    fn for_all(&self, command: &str, flags: &[&str]) -> Run {
        let certificate = format!("shop/{}", self.certificate());
        let line = [
            command,
            "--certificate",
            &certificate,
            "-A",
            "--operator-namespace",
            &self.home().namespace,
        ];
        self.home().cli(&[&line, flags].concat())
    }

    /// The parts of the certificate's entry.
    fn entry(&self) -> Vec<String> {
        let record = self.home().get("ConfigMap", RECORD);
        let keys = record["data"]
            .as_object()
            .into_iter()
            .flat_map(|data| data.keys());
        keys.map(|key| key.rsplit('.').next().unwrap().to_owned())
            .collect()
    }

    /// Deletes these teams' Ingresses and Secrets while no operator runs, and brings the Ingresses back as they were.
    fn restore_without_secrets(
        &self,
        operator: Operator,
        teams: std::ops::Range<usize>,
    ) -> Operator {
        operator.stop();
        let backup: Vec<_> = teams
            .clone()
            .map(|team| self.0[team].get("Ingress", "web"))
            .collect();
        teams.clone().for_each(|team| self.remove(team));
        let operator = self.operator();
        teams
            .zip(backup)
            .for_each(|(team, ingress)| _ = self.0[team].create(&restored(ingress)));
        operator
    }
}

fn restored(mut object: Value) -> Value {
    for field in [
        "uid",
        "resourceVersion",
        "managedFields",
        "creationTimestamp",
    ] {
        object["metadata"].as_object_mut().unwrap().remove(field);
    }
    object
}

/// The first team has been given one version and then another, which passed every check.
fn after_a_bad_upload(count: usize) -> (Teams, Operator, Leaf) {
    let teams = Teams::new(count);
    let operator = teams.operator();
    let good = teams.rotate([]);
    teams.deploy(0);
    teams.starts_on(0, &good);
    teams.rotate([0]);
    (teams, operator, good)
}

/// The first team holds back the newest version.
fn during_a_hold(count: usize) -> (Teams, Operator, Leaf) {
    let teams = Teams::new(count);
    let operator = teams.operator();
    let good = teams.rotate([]);
    teams.deploy(0);
    teams.starts_on(0, &good);
    teams.upload_an_untrusted_one();
    (teams, operator, good)
}

#[test]
fn after_one_rollback_nothing_in_forty_namespaces_gets_the_bad_version() {
    let teams = Teams::new(42);
    let operator = teams.operator();
    let good = teams.rotate([]);
    (0..40).for_each(|team| teams.deploy(team));
    (0..40).for_each(|team| teams.starts_on(team, &good));
    teams.rotate(0..40);
    assert!(
        !teams.home().exists("ConfigMap", RECORD),
        "a quiet cluster has no record"
    );
    teams.for_all("rollback", &[]).ok();
    let traefik = teams.traefik();
    let all_are_served_the_good_one =
        |count| (0..count).for_each(|team| traefik.wait_to_serve(&teams.host(team), &good));

    teams.deploy(40);
    teams.starts_on(40, &good);
    teams.remove(1);
    teams.deploy(1);
    teams.starts_on(1, &good);
    all_are_served_the_good_one(41);

    operator.stop();
    let operator = teams.operator();
    teams.deploy(41);
    teams.starts_on(41, &good);
    let _operator = teams.restore_without_secrets(operator, 0..42);
    (0..42).for_each(|team| teams.starts_on(team, &good));
    all_are_served_the_good_one(42);
    assert_eq!(teams.entry(), ["pin"]);

    let mended = teams.rotate([]);
    teams.for_all("resume", &[]).ok();
    teams
        .0
        .iter()
        .for_each(|team| team.wait_for_secret(SECRET, &mended));
    wait_eq(|| teams.entry(), [""; 0]);
    assert!(
        teams
            .0
            .iter()
            .all(|team| !team.reasons("web").contains(&"PinForgotten".to_owned()))
    );
}

#[test]
fn a_held_version_stays_held_for_a_new_namespace_a_new_ingress_and_a_restore() {
    for is_paused in [false, true] {
        let (teams, operator, good) = during_a_hold(2);
        let traefik = teams.traefik();
        if is_paused {
            teams.for_all("pause", &[]).ok();
        }
        traefik.wait_to_serve(&teams.host(0), &good);
        teams.remove(0);
        // Otherwise the visitor could start on the old Secret, and then see it go.
        wait_until("Traefik to drop the host", || {
            traefik.handshake(&teams.host(0)).is_err()
        });
        teams.deploy(0);
        teams.starts_on(0, &good);
        traefik.wait_to_serve(&teams.host(0), &good);
        let visitor = traefik.visit(&[&teams.host(0)]);
        teams.deploy(1);
        teams.starts_on(1, &good);
        traefik.wait_to_serve(&teams.host(1), &good);
        visitor.saw_no_failure();

        wait_until("an entry", || !teams.entry().is_empty());
        let _operator = teams.restore_without_secrets(operator, 0..2);
        for team in 0..2 {
            teams.starts_on(team, &good);
            traefik.wait_to_serve(&teams.host(team), &good);
        }

        teams.for_all("resume", &[]).ok();
        teams.rotate(0..2);
        wait_eq(|| teams.entry(), [""; 0]);
    }
}

#[test]
fn a_pin_of_one_namespace_outlasts_its_ingress_and_goes_no_further() {
    let (teams, _operator, good) = after_a_bad_upload(2);
    let traefik = teams.traefik();
    teams
        .home()
        .cli(&["rollback", "ingress/web"])
        .complains("To pin them all, use --certificate with -A")
        .ok();
    teams.remove(0);
    teams.deploy(0);
    teams.starts_on(0, &good);
    traefik.wait_to_serve(&teams.host(0), &good);
    teams.deploy(1);
    wait_eq(|| teams.0[1].health("web"), "Healthy");
    assert!(!teams.0[1].holds(SECRET, &good));

    // A later command for the whole cluster voids it.
    teams.remove(0);
    teams.for_all("resume", &[]).ok();
    teams.deploy(0);
    wait_eq(|| teams.home().health("web"), "Healthy");
    assert!(!teams.home().holds(SECRET, &good));
}

#[test]
fn a_new_namespace_gets_the_version_before_one_that_is_disabled() {
    let (teams, operator, good) = after_a_bad_upload(2);
    teams.home().cli(&["rollback", "ingress/web"]).ok();
    teams.home().azure.disable_newest(teams.certificate());
    wait_eq(|| teams.entry(), ["last-good"]);
    operator.stop();
    let _operator = teams.operator();
    teams.deploy(1);
    teams.starts_on(1, &good);
}

#[test]
fn a_rollback_picks_one_version_and_misses_no_secret_that_is_made_meanwhile() {
    let (teams, _operator, _) = after_a_bad_upload(12);
    let second = teams.home().azure.versions(teams.certificate())[1].clone();
    teams.deploy(1);
    wait_eq(|| teams.0[1].health("web"), "Healthy");
    teams.0[1].cli(&["pause", "ingress/web"]).ok();
    teams.rotate([0]);
    teams.deploy(2);
    wait_eq(|| teams.0[2].health("web"), "Healthy");
    thread::scope(|scope| {
        scope.spawn(|| (3..12).for_each(|team| teams.deploy(team)));
        teams.for_all("rollback", &[]).ok();
    });
    for team in &teams.0 {
        wait_eq(
            || team.annotation("Secret", SECRET, "kvtls.dev/version"),
            second.as_str(),
        );
        assert_eq!(team.annotation("Secret", SECRET, PIN), second);
    }
}

#[test]
fn a_pin_says_who_set_it_and_why_and_whose_host_it_lacks() {
    let teams = Teams::new(3);
    let _operator = teams.operator();
    let narrow = teams
        .home()
        .azure
        .issue(teams.certificate(), &[&teams.host(0)]);
    teams.deploy(0);
    teams.starts_on(0, &narrow);
    let wide = teams.rotate([0]);
    teams.deploy(1);
    teams.starts_on(1, &wide);

    let reason = format!("old phones\x1b[2J {}", "x".repeat(500));
    let rollback = teams.for_all("rollback", &["--reason", &reason]);
    rollback
        .complains(&format!(
            "Ingress {}/web is left Degraded",
            teams.0[1].namespace
        ))
        .ok();
    teams.deploy(2);
    let note = r#""admin" ran kvtls rollback at"#;
    for team in &teams.0[1..] {
        let warning = team.wait_for_event("web", "HostNotCovered", note);
        assert!(
            warning.contains(r"old phones\u{1b}[2J") && !warning.contains(&"x".repeat(200)),
            "{warning}"
        );
        wait_eq(|| team.health("web"), "Degraded");
    }
    let home = teams.home();
    home.wait_for_event("web", "RotationPaused", "old phones");
    for line in [
        &["status"][..],
        &["explain", "ingress/web"],
        &["history", "ingress/web"],
        &["history", "-A"],
        &["certificates"],
    ] {
        let printed = home
            .cli(&[line, &["--operator-namespace", &home.namespace]].concat())
            .ok();
        assert!(
            printed.contains("old phones") && !printed.contains('\x1b'),
            "{line:?}: {printed}"
        );
    }

    teams
        .for_all("resume", &["--reason", "it was the phones"])
        .ok();
    home.wait_for_event("web", "RotationResumed", "it was the phones");
    let listed = home
        .cli(&[
            "history",
            "-A",
            "-o",
            "json",
            "--operator-namespace",
            &home.namespace,
        ])
        .ok();
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let ours = listed["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|change| change["certificate"] == format!("shop/{}", teams.certificate()));
    assert_eq!(
        Vec::from_iter(ours.map(|change| change["action"].as_str())),
        [Some("resume"), Some("rollback"), None, None]
    );
}

#[test]
fn an_inherited_pin_replaces_no_working_tls_unchecked() {
    let teams = Teams::new(2);
    let _operator = teams.operator();
    let untrusted = from_another_root(WILDCARD);
    let pinned = teams
        .home()
        .azure
        .store(teams.certificate(), &untrusted.pem());
    teams.deploy(0);
    teams.starts_on(0, &untrusted);
    teams.for_all("pause", &[]).ok();
    teams.rotate([]);

    let (team, theirs) = (&teams.0[1], Leaf::new(WILDCARD));
    team.create(&tls_secret(SECRET, &theirs).annotated("kvtls.dev/adopt", "true"));
    teams.deploy(1);
    team.wait_for_event("web", "CertificateInvalid", &pinned);
    assert!(team.holds(SECRET, &theirs));
    team.cli(&["approve", "ingress/web"]).ok();
    assert!(team.holds(SECRET, &untrusted) && team.annotation("Secret", SECRET, PIN) == pinned);
}

#[test]
fn a_secret_that_follows_a_pin_which_the_others_have_left_gets_a_warning() {
    let (teams, _operator, good) = after_a_bad_upload(2);
    teams.for_all("rollback", &[]).ok();
    // As the `resume -A` of release 0.2.0 does.
    teams
        .home()
        .patch("Secret", SECRET, &json!({}).annotated(PIN, Value::Null));
    wait_until("it to rotate", || !teams.home().holds(SECRET, &good));
    teams.deploy(1);
    teams.0[1].wait_for_event("web", "PinForgotten", "kvtls resume");

    // It can be ended even once nothing uses the certificate.
    (0..2).for_each(|team| teams.remove(team));
    assert!(
        teams
            .for_all("resume", &["--dry-run"])
            .stderr
            .contains("would say")
    );
    teams.for_all("resume", &[]).ok();
    assert!(!teams.entry().contains(&"pin".to_owned()));
}

#[test]
fn a_record_that_is_damaged_edited_or_deleted_takes_nothing_down() {
    let (teams, operator, good) = during_a_hold(4);
    let home = teams.home();
    wait_eq(|| teams.entry(), ["last-good"]);
    let key = |part| format!("shop.{}.{part}", teams.certificate());
    home.patch(
        "ConfigMap",
        RECORD,
        &json!({"data": {key("pin"): "{", key("last-good"): "[]"}}),
    );
    teams.deploy(1);
    teams.starts_on(1, &good);
    operator.wait_for_log("has a damaged entry");

    // The id of a version of another certificate.
    let foreign = home.azure.store("forbidden", &Leaf::new(WILDCARD).pem());
    let pin = json!({"action": "pause", "version": foreign, "at": "2030-01-01T00:00:00Z"});
    home.patch(
        "ConfigMap",
        RECORD,
        &json!({"data": {key("pin"): pin.to_string()}}),
    );
    teams.deploy(2);
    teams.starts_on(2, &good);
    assert!(home.azure.reads_of("forbidden").is_empty());

    home.delete("ConfigMap", RECORD);
    teams.deploy(3);
    teams.starts_on(3, &good);
    operator.wait_for_log("has been deleted");
    wait_eq(|| teams.entry(), ["last-good"]);
    assert!(teams.0.iter().all(|team| team.holds(SECRET, &good)));
}

#[test]
fn a_namespace_cannot_choose_anothers_version_by_editing_its_secrets() {
    let teams = Teams::new(2);
    let _operator = teams.operator();
    let old = from_another_root(WILDCARD);
    let id = teams.home().azure.store(teams.certificate(), &old.pem());
    teams.deploy(0);
    teams.starts_on(0, &old);
    let newest = from_another_root(WILDCARD);
    teams.home().azure.store(teams.certificate(), &newest.pem());
    wait_eq(|| teams.entry(), ["last-good"]);
    teams.for_all("approve", &[]).ok();
    wait_eq(|| teams.entry(), [""; 0]);

    teams
        .home()
        .cli(&["rollback", "ingress/web", "--to", &id])
        .ok();
    teams.home().cli(&["resume", "ingress/web"]).ok();
    assert!(teams.home().holds(SECRET, &old));
    teams.deploy(1);
    teams.starts_on(1, &newest);
}

#[test]
fn a_person_who_may_not_write_the_record_still_pins_every_secret_and_is_told() {
    let (teams, _operator, good) = after_a_bad_upload(1);
    let certificate = format!("shop/{}", teams.certificate());
    let rollback = teams.home().cli(&[
        "rollback",
        "--certificate",
        &certificate,
        "-A",
        "--operator-namespace=none-such",
    ]);
    rollback.complains("New Secrets will not follow").ok();
    assert!(teams.home().holds(SECRET, &good));
}

#[test]
fn an_adopted_secret_whose_ingress_is_away_during_a_rollback_follows_when_it_is_back() {
    let (teams, _operator, good) = after_a_bad_upload(2);
    let team = &teams.0[1];
    team.create(&tls_secret(SECRET, &Leaf::new(WILDCARD)).annotated("kvtls.dev/adopt", "true"));
    teams.deploy(1);
    wait_until("a version", || {
        team.annotation("Secret", SECRET, "kvtls.dev/version")
            .is_string()
    });
    team.delete("Ingress", "web");
    teams
        .for_all("rollback", &[])
        .complains("has no owner now")
        .ok();
    teams.deploy(1);
    team.wait_for_secret(SECRET, &good);
}
