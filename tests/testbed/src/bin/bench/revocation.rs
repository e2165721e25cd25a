//! A revocation list of 100 MB that every object needs.

use std::{thread, time::Instant};

use testbed::{
    Operator,
    manifests::Edit,
    pki::Leaf,
    revocation::{Authority, ListServer, P256},
    wait_until,
};

use super::{latency, mebibytes, report};

const INGRESSES: usize = 1000;
const CERTIFICATES: usize = 10;
/// Each takes 49 bytes.
const ENTRIES: usize = 2_050_000;

pub fn measure(binary: &str, bare: &Leaf) {
    let server = ListServer::start();
    let issuer = Authority::root("issuer", P256, &server);
    let ingresses = (0..INGRESSES)
        .map(|number| super::ingress(number).managed(&format!("web-{}", number % CERTIFICATES)));
    let bed = super::populated(binary, ingresses);
    for number in 0..super::CERTIFICATES {
        let leaf = if number < CERTIFICATES {
            issuer.issue(&["*.example.com"]).pem()
        } else {
            bare.pem()
        };
        bed.azure.store(&format!("web-{number}"), &leaf);
    }
    issuer.pad(ENTRIES);
    report(
        "the list",
        format!("{:.0} MB", issuer.publish().len() as f64 / 1e6),
    );
    let first = super::operator(&bed);
    super::follow(&first, "update the TLS", INGRESSES, Instant::now());
    first.stop();

    for flags in [&[][..], &["--crl-hosts=127.0.0.1"]] {
        println!(" {}", flags.first().unwrap_or(&"with no flag"));
        let operator = Operator::start(&mut super::command(&bed, flags));
        let samples = thread::scope(|scope| {
            let judged = scope.spawn(|| {
                if !flags.is_empty() {
                    wait_until("a request", || server.requests("issuer") > 0);
                    let began = Instant::now();
                    wait_until("a verdict", || {
                        operator.metric(r#"kvtls_revocation_lists{result="current"}"#) == Some(1.0)
                    });
                    report(
                        "from the request to the verdict",
                        format!("{:.2?}", began.elapsed()),
                    );
                }
            });
            latency::samples(&bed, None, |count| count < 100 || !judged.is_finished())
        });
        operator.settle();
        report(
            "a new Ingress to spec.tls meanwhile",
            latency::summary(&samples),
        );
        report(
            "requests for the list",
            server.requests("issuer").to_string(),
        );
        report("peak memory", format!("{:.1} MiB", mebibytes(&operator)));
    }
}
