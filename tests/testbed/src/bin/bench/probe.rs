//! What `--probe` adds to an operator at rest with 10,000 hosts.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use testbed::{Operator, pki::Leaf, servers};

use super::{CERTIFICATES, mebibytes, report};

pub fn measure(binary: &str, leaf: &Leaf) {
    let bed = super::populated(binary, (0..10_000).map(super::ingress));
    for number in 0..CERTIFICATES {
        bed.azure.store(&format!("web-{number}"), &leaf.pfx());
    }
    let filling = super::operator(&bed);
    super::follow(&filling, "update the TLS", 10_000, Instant::now());
    filling.stop();
    let probe = format!(
        "--probe={}={}",
        testbed::manifests::CLASS,
        servers::tls(leaf, false)
    );
    for (what, flags) in [
        ("without the probe", &[][..]),
        ("with 10,000 probed hosts", &[&*probe]),
    ] {
        let operator = Operator::spawn(&mut super::command(&bed, flags));
        // Each host's first result wakes its object, so this waits for the whole first round.
        operator.settle();
        let (writes, cpu, began) = (
            bed.cluster.writes("").len(),
            operator.cpu_time(),
            Instant::now(),
        );
        sleep(Duration::from_secs(30));
        let share = 100.0 * (operator.cpu_time() - cpu).div_duration_f64(began.elapsed());
        let served = operator
            .metric(r#"kvtls_probed_hosts{result="served"}"#)
            .unwrap();
        let writes = bed.cluster.writes("").len() - writes;
        report(
            &format!("at rest {what}"),
            format!(
                "{share:.2}% of a core, {:.1} MiB, {writes} writes, {served} hosts found served",
                mebibytes(&operator)
            ),
        );
    }
}
