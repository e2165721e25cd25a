//! A cold start and a rotation, on an API server that queues the operator's requests and turns some away.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;
use testbed::{Operator, congestion, manifests::Edit, pki::Leaf};

use super::report;

pub fn measure(binary: &str, leaves: &[Leaf]) {
    // The first makes the longest queue, and the second the most refusals.
    for (size, namespaces, queue, delay) in [
        (600, 6, 200, Some(Duration::from_millis(150))),
        (5000, 1, 5, None),
    ] {
        let bed = super::populated(binary, std::iter::empty());
        let teams: Vec<_> = (0..namespaces).map(|_| bed.neighbour()).collect();
        let creation = |number: usize| {
            vec![(
                "POST",
                teams[number % namespaces].path("Ingress"),
                super::ingress(number).managed("web"),
            )]
        };
        super::floor::in_parallel(&bed, 32, (0..size).map(creation));
        congestion::narrow(&bed, queue);
        delay
            .into_iter()
            .for_each(|delay| congestion::slow_secrets(&bed, delay));
        bed.azure.store("web", &leaves[0].pfx());

        let began = Instant::now();
        let operator = Operator::spawn(&mut super::command(
            &bed,
            &["--leader-elect", "--poll-interval=5s"],
        ));
        let (mut renewal, mut longest) = ((Value::Null, began), Duration::ZERO);
        let mut is_rotating = false;
        while operator.exited().is_none() {
            sleep(Duration::from_millis(200));
            let time = bed.get("Lease", "kvtls")["spec"]["renewTime"].take();
            longest = longest.max(renewal.1.elapsed());
            if time != renewal.0 {
                renewal = (time, Instant::now());
            }
            let log = operator.log();
            if log.matches(r#"update kind="Secret""#).count() >= size {
                break;
            }
            if !is_rotating && log.matches("update the TLS").count() >= size {
                bed.azure.store("web", &leaves[1].pfx());
                is_rotating = true;
            }
        }
        let refused = bed
            .cluster
            .writes("")
            .iter()
            .filter(|write| write.code == 429)
            .count();
        let outcome = if operator.exited().is_none() {
            "kept"
        } else {
            "lost"
        };
        report(
            &format!(
                "{size} Ingresses, a queue of {queue}, Secrets delayed {:?}",
                delay.unwrap_or_default()
            ),
            format!(
                "{outcome} after {:.0?}; {longest:.1?} at most between renewals; {refused} refusals",
                began.elapsed()
            ),
        );
    }
}
