//! One operator's life at a given size: a cold start, new Ingresses, a rotation, a relist, a restart, and rest.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use testbed::{Bed, Operator, manifests::HEALTH, pki::Leaf};

use super::{CERTIFICATES, Progress, follow, latency, mebibytes, report};

const SAMPLES: usize = 300;

/// A cold start is short, and one differs from the next. So the builds take turns, and each gets its median.
pub fn starts(binaries: &[&str], size: usize, leaves: &[Leaf]) {
    const ROUNDS: usize = 5;
    let mut times = vec![Vec::new(); binaries.len()];
    for _ in 0..ROUNDS {
        for (binary, times) in binaries.iter().zip(&mut times) {
            times.push(cold_start(binary, size, leaves).3);
        }
    }
    for (binary, mut times) in binaries.iter().zip(times) {
        times.sort();
        report(binary, format!("{:.2?}, of {times:.2?}", times[ROUNDS / 2]));
    }
}

fn cold_start(binary: &str, size: usize, leaves: &[Leaf]) -> (Operator, Bed, Progress, Duration) {
    let bed = super::populated(binary, (0..size).map(super::ingress));
    upload(&bed, leaves, 0);
    let (began, operator) = (Instant::now(), super::operator(&bed));
    let progress = follow(&operator, "update the TLS", size, began);
    follow(&operator, r#"create kind="Secret""#, size, began);
    let last_write = progress.last().unwrap().0;
    let elapsed = last_write.max(began.elapsed() - Duration::from_millis(20));
    (operator, bed, progress, elapsed)
}

pub fn measure(binary: &str, size: usize, leaves: &[Leaf], floor: Duration) -> Progress {
    let (operator, bed, progress, elapsed) = cold_start(binary, size, leaves);
    report(
        "cold start",
        format!(
            "{elapsed:.2?}, {:.2} times the floor",
            elapsed.div_duration_f64(floor)
        ),
    );
    report(
        "  until the first write",
        format!(
            "{:.2?}",
            progress.iter().find(|(_, done)| *done > 0).unwrap().0
        ),
    );
    super::growth::settle(&operator, &bed);
    assert!(
        bed.list("Ingress")
            .iter()
            .all(|ingress| ingress["metadata"]["annotations"][HEALTH] == "Healthy")
    );
    report(
        "writes for each Ingress, Events aside",
        format!("{:.3}", bed.writes().len() as f64 / size as f64),
    );
    report(
        "operator CPU for each 1,000, Events included",
        format!("{:.2?}", operator.cpu_time().mul_f64(1000.0 / size as f64)),
    );

    report(
        "peak memory so far",
        format!("{:.1} MiB", mebibytes(&operator)),
    );

    let [bare, ours] =
        [Some(&leaves[0]), None].map(|bare| latency::samples(&bed, bare, |count| count < SAMPLES));
    report("two bare writes", latency::summary(&bare));
    let against_bare = |ours: &[Duration]| {
        let ratio = latency::p99(ours).div_duration_f64(latency::p99(&bare));
        format!("{}; {ratio:.2} times bare", latency::summary(ours))
    };
    report("a new Ingress to spec.tls", against_bare(&ours));
    let meanwhile = rotate(&bed, &operator, size, leaves);
    report(
        "a new Ingress to spec.tls meanwhile",
        against_bare(&meanwhile),
    );
    report(
        "peak memory so far",
        format!("{:.1} MiB", mebibytes(&operator)),
    );

    bed.cluster.compact_etcd();
    bed.cluster.restart_api_server();
    latency::samples(&bed, None, |count| count < 1);
    operator.settle();
    report(
        "peak memory, with a rotation and a relist",
        format!("{:.1} MiB", mebibytes(&operator)),
    );
    operator.stop();
    restart_and_rest(&bed);
    progress
}

fn upload(bed: &Bed, leaves: &[Leaf], shift: usize) {
    (0..CERTIFICATES).for_each(|number| {
        drop(bed.azure.store(
            &format!("web-{number}"),
            &leaves[(number + shift) % CERTIFICATES].pfx(),
        ))
    });
}

/// A refresh of one Ingress on each certificate makes all the Secrets due at once. Returns how long new Ingresses waited meanwhile.
fn rotate(bed: &Bed, operator: &Operator, size: usize, leaves: &[Leaf]) -> Vec<Duration> {
    upload(bed, leaves, 1);
    let began = Instant::now();
    thread::scope(|scope| {
        let rotation = scope.spawn(|| {
            let refresh =
                serde_json::json!({"metadata": {"annotations": {"kvtls.dev/refresh": "now"}}});
            let jobs = (0..CERTIFICATES).map(|number| {
                vec![(
                    "PATCH",
                    format!("{}/web-{number}", bed.path("Ingress")),
                    refresh.clone(),
                )]
            });
            super::floor::in_parallel(bed, 32, jobs);
            follow(
                operator,
                &format!(r#"update kind="Secret" name={}/"#, bed.namespace),
                size,
                began,
            )
            .last()
            .unwrap()
            .0
        });
        let meanwhile = latency::samples(bed, None, |_| !rotation.is_finished());
        report(
            "rotating every Secret",
            format!("{:.2?}", rotation.join().unwrap()),
        );
        meanwhile
    })
}

fn restart_and_rest(bed: &Bed) {
    let writes = || bed.cluster.writes("").len();
    let (before, operator) = (writes(), super::operator(bed));
    operator.settle();
    report(
        "a restart",
        format!(
            "{} writes, peak memory {:.1} MiB",
            writes() - before,
            mebibytes(&operator)
        ),
    );
    let (before, cpu, began) = (writes(), operator.cpu_time(), Instant::now());
    sleep(Duration::from_secs(20));
    let share = 100.0 * (operator.cpu_time() - cpu).div_duration_f64(began.elapsed());
    report(
        "20 seconds at rest",
        format!("{} writes, {share:.2}% of a core", writes() - before),
    );
}
