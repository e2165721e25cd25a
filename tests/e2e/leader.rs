//! Two replicas, of which one works.

use std::time::Duration;

use crate::prelude::*;

fn replica(bed: &Bed, user: &str, port: u16, lease: &str) -> Operator {
    let kubeconfig = bed.cluster.kubeconfig(user, &bed.namespace, port);
    let replica = Operator::start(
        bed.command(&["--leader-elect", "--lease-duration", lease])
            .env("KUBECONFIG", kubeconfig),
    );
    replica.wait_for_log("waiting to lead");
    replica
}

fn pair(bed: &Bed, leaders_port: u16, lease: &str) -> (Operator, Operator) {
    bed.azure.issue("web", &[HOST]);
    bed.create(&web());
    let leader = replica(bed, "kvtls", leaders_port, lease);
    wait_eq(|| bed.health("web"), "Healthy");
    leader.settle();
    (leader, replica(bed, "kvtls-b", bed.cluster.port, lease))
}

/// Makes work, and waits for it to be done.
fn work_resumes(bed: &Bed) {
    bed.create(&ingress("later", &[HOST]).managed("web"));
    bed.wait_for_secret(SECRET, &bed.azure.issue("web", &[HOST]));
    wait_eq(|| bed.health("later"), "Healthy");
}

/// By the times that the replicas wrote in the Lease, which differ only by when each acted.
fn gap(before: &Value, after: &Value) -> Duration {
    let time = |value: &Value| {
        value
            .as_str()
            .unwrap()
            .parse::<k8s_openapi::jiff::Timestamp>()
            .unwrap()
    };
    time(&after["spec"]["acquireTime"])
        .duration_since(time(&before["spec"]["renewTime"]))
        .unsigned_abs()
}

#[track_caller]
fn assert_silent_once_deposed(bed: &Bed) {
    let writes = bed.cluster.writes(&bed.namespace);
    let mut since = writes
        .iter()
        .skip_while(|write| write.user != "kvtls-b" || write.code >= 300);
    assert_eq!(
        since.find(|write| write.user == "kvtls" && write.code < 300),
        None
    );
}

#[test]
fn a_standby_is_ready_and_idle_and_takes_over_at_once_on_sigterm() {
    let bed = bed();
    // A lease so long that only a hand-over can pass this test.
    let (leader, standby) = pair(&bed, bed.cluster.port, "1h");
    bed.azure.wait_for_reads("web", 2);
    assert_eq!(
        [
            leader.metric("kvtls_leader"),
            standby.metric("kvtls_leader")
        ],
        [Some(1.0), Some(0.0)]
    );
    assert_eq!(
        (
            standby.http("/readyz").0,
            standby.metric("kvtls_vault_requests_total")
        ),
        (200, None)
    );
    assert_eq!(bed.azure.state().sign_ins.len(), 1);
    leader.stop();
    work_resumes(&bed);
}

#[test]
fn a_killed_leader_is_replaced_once_its_lease_has_run_out() {
    let bed = bed();
    let (leader, _standby) = pair(&bed, bed.cluster.port, "8s");
    leader.kill();
    let last = bed.get("Lease", "kvtls");
    work_resumes(&bed);
    assert!(gap(&last, &bed.get("Lease", "kvtls")) >= Duration::from_secs(8));
}

#[test]
fn a_frozen_leader_writes_nothing_when_it_wakes() {
    let bed = bed();
    let (leader, _standby) = pair(&bed, bed.cluster.port, "8s");
    leader.signal("STOP");
    work_resumes(&bed);
    bed.create(&ingress("bait", &[HOST]).managed("web"));
    leader.signal("CONT");
    assert_eq!(leader.exit_code(), Some(1));
    assert_silent_once_deposed(&bed);
}

#[test]
fn a_leader_that_cannot_renew_stops_before_its_lease_is_taken() {
    let bed = bed();
    let link = Link::to(bed.cluster.port);
    let (leader, standby) = pair(&bed, link.port, "8s");
    link.set_up(false);
    standby.wait_for_log("reconciling");
    assert!(leader.log().contains("could not renew the Lease in time"));
    work_resumes(&bed);
    assert_silent_once_deposed(&bed);
}

#[test]
fn a_leader_that_is_throttled_keeps_its_lease_and_does_all_its_work() {
    let bed = own_bed();
    congestion::narrow(&bed, 2);
    congestion::slow_secrets(&bed, Duration::from_millis(150));
    let names: Vec<_> = (0..60).map(|number| format!("web-{number}")).collect();
    for name in &names {
        bed.create(&ingress(name, &[&format!("{name}.example.com")]).managed("web"));
    }
    let mut leaf = bed.azure.issue("web", &["*.example.com"]);
    let leader = bed.operator(&["--leader-elect"]);
    for _ in ["a cold start", "a rotation"] {
        for name in &names {
            bed.wait_for_secret(&format!("keyvault-{name}"), &leaf);
            wait_eq(|| bed.health(name), "Healthy");
        }
        leaf = bed.azure.issue("web", &["*.example.com"]);
    }
    assert!(bed.writes().iter().any(|write| write.code == 429));
    assert_eq!(
        [
            leader.metric("kvtls_leader"),
            leader.metric("kvtls_reconcile_errors_total")
        ],
        [Some(1.0), Some(0.0)]
    );
}
