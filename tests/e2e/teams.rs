//! Several namespaces on one certificate, for the tests of commands with `-A`.

use testbed::forge::from_another_root;

use crate::prelude::*;

pub const WILDCARD: &[&str] = &["*.example.com"];
pub const RECORD: &str = "kvtls-rollout";
pub const PIN: &str = "kvtls.dev/pin";

/// Namespaces on one wildcard. The operator runs in the first. No other test has the certificate, so `-A` is safe.
pub struct Teams(pub Vec<Bed>);

impl Teams {
    pub fn new(count: usize) -> Self {
        let first = bed();
        let others: Vec<_> = (1..count).map(|_| first.neighbour()).collect();
        Self([first].into_iter().chain(others).collect())
    }

    pub fn home(&self) -> &Bed {
        &self.0[0]
    }

    pub fn certificate(&self) -> &str {
        &self.home().namespace
    }

    pub fn namespaces(&self) -> String {
        Vec::from_iter(self.0.iter().map(|team| team.namespace.as_str())).join(",")
    }

    pub fn operator(&self) -> Operator {
        self.home()
            .operator(&[&format!("--watch-namespaces={}", self.namespaces())])
    }

    pub fn traefik(&self) -> Traefik {
        Traefik::for_ingresses_in(self.home(), &self.namespaces())
    }

    pub fn host(&self, team: usize) -> String {
        format!("{}.example.com", self.0[team].namespace)
    }

    pub fn deploy(&self, team: usize) {
        self.0[team].create(&ingress("web", &[&self.host(team)]).managed(self.certificate()));
    }

    pub fn remove(&self, team: usize) {
        self.0[team].delete("Ingress", "web");
        wait_until("its Secret to go", || {
            !self.0[team].exists("Secret", SECRET)
        });
    }

    /// What the team's Secret was first made with, whatever it may have been given since.
    #[track_caller]
    pub fn starts_on(&self, team: usize, leaf: &Leaf) {
        let team = &self.0[team];
        wait_until("a Secret", || team.exists("Secret", SECRET));
        let history = team.annotation("Secret", SECRET, "kvtls.dev/history");
        // It takes over what its namespace was rolled back from.
        let count = |field| history.as_str().unwrap().matches(field).count();
        let has_had_no_other = count("sha256") - count("rolledBack") == 1;
        assert!(
            has_had_no_other && team.holds(SECRET, leaf),
            "{} started on another version: {history}",
            team.namespace
        );
    }

    /// Uploads a version, and waits until these teams have it.
    pub fn rotate(&self, teams: impl IntoIterator<Item = usize>) -> Leaf {
        let leaf = self.home().azure.issue(self.certificate(), WILDCARD);
        teams
            .into_iter()
            .for_each(|team| self.0[team].wait_for_secret(SECRET, &leaf));
        leaf
    }

    /// Uploads a version that no client trusts, and waits until the first team holds it back.
    pub fn upload_an_untrusted_one(&self) -> Leaf {
        let leaf = from_another_root(WILDCARD);
        let id = self.home().azure.store(self.certificate(), &leaf.pem());
        wait_eq(
            || self.home().annotation("Secret", SECRET, "kvtls.dev/held"),
            id,
        );
        leaf
    }

    pub fn for_all(&self, command: &str, flags: &[&str]) -> Run {
        run(self.command(command).args(flags), "")
    }

    pub fn command(&self, command: &str) -> std::process::Command {
        let mut line = self.home().kvtls("admin");
        line.args([
            command,
            "-A",
            "--operator-namespace",
            &self.home().namespace,
        ]);
        line.arg(format!("--certificate=shop/{}", self.certificate()));
        line
    }

    /// One part of the certificate's entry in the record.
    pub fn entry(&self, part: &str) -> Value {
        let key = format!("shop.{}.{part}", self.certificate());
        let text = self.home().get("ConfigMap", RECORD)["data"][key].take();
        serde_json::from_str(text.as_str().unwrap_or("null")).unwrap_or(text)
    }

    #[track_caller]
    pub fn wait_for_the_record_to_have(&self, versions: usize) {
        wait_eq(
            || self.entry("versions").as_array().map(Vec::len),
            Some(versions),
        );
    }

    /// Deletes these teams' Ingresses and Secrets while no operator runs, and brings the Ingresses back as they were.
    pub fn restore_without_secrets(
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
pub fn after_a_bad_upload(count: usize) -> (Teams, Operator, Leaf) {
    let teams = Teams::new(count);
    let operator = teams.operator();
    let good = teams.rotate([]);
    teams.deploy(0);
    teams.starts_on(0, &good);
    teams.rotate([0]);
    (teams, operator, good)
}

/// The first team holds back the newest version.
pub fn during_a_hold(count: usize) -> (Teams, Operator, Leaf) {
    let teams = Teams::new(count);
    let operator = teams.operator();
    let good = teams.rotate([]);
    teams.deploy(0);
    teams.starts_on(0, &good);
    teams.upload_an_untrusted_one();
    (teams, operator, good)
}
