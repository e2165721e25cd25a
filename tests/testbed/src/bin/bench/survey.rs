//! `status --all -A`, with no operator, beside Secrets that it has no business reading.

use std::{
    fs::{self, File},
    thread::sleep,
    time::{Duration, Instant},
};

use testbed::{
    manifests::{self, Edit},
    pki::Leaf,
};

use super::report;

const INGRESSES: usize = 10_000;
const SECRETS: usize = 1000;
const UNRELATED_MEGABYTES: usize = 300;

pub fn measure(binary: &str, leaves: &[Leaf]) {
    let ingresses = (0..INGRESSES).map(|number| {
        let host = format!("web-{number}.example.com");
        manifests::ingress(&format!("web-{number}"), &[&host])
            .with_tls(&format!("tls-{}", number % SECRETS), &[&host])
    });
    // A line end more makes each differ, so that each key has to be checked.
    let secrets = (0..SECRETS).map(|number| {
        let leaf = &leaves[number % leaves.len()];
        manifests::tls_secret(&format!("tls-{number}"), leaf).with(
            &["stringData", "tls.crt"],
            leaf.chain_pem() + &"\n".repeat(number / leaves.len()),
        )
    });
    let unrelated = (0..UNRELATED_MEGABYTES).map(|number| {
        manifests::named("Secret", &format!("other-{number}"))
            .with(&["stringData", "blob"], "x".repeat(1_000_000))
    });
    let bed = super::populated(binary, ingresses.chain(secrets).chain(unrelated));

    let table = bed.folder.join("table");
    let began = Instant::now();
    let mut command = bed.kvtls("admin");
    let mut child = command
        .args(["status", "--all", "-A"])
        .stdout(File::create(&table).unwrap())
        .spawn()
        .unwrap();
    let mut peak = 0.0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kibibytes = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?
                .trim_end_matches("kB")
                .trim()
                .parse::<f64>()
                .ok()
        });
        peak = kibibytes.map_or(peak, |size| size / 1024.0);
        sleep(Duration::from_millis(2));
    }
    let elapsed = began.elapsed();
    assert_eq!(
        fs::read_to_string(table).unwrap().matches(" ok ").count(),
        INGRESSES
    );
    report(
        &format!("{INGRESSES} Ingresses on {SECRETS} Secrets"),
        format!("{elapsed:.2?}, peak memory {peak:.1} MiB"),
    );
}
