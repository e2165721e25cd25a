//! `make demo`: kvtls at work, with no Azure account and no cluster.

use testbed::{
    Bed, Cluster, Traefik,
    forge::Draft,
    manifests::{self, MANAGED, URI},
    pki::Leaf,
    project, wait_eq, wait_until,
};

const HOSTS: [&str; 2] = ["shop.example.com", "www.example.com"];

fn main() {
    let binary = std::env::args().nth(1).expect("usage: demo KVTLS");
    say("Starting etcd, kube-apiserver, a Key Vault emulator, Traefik and kvtls, all on loopback.");
    let bed = Bed::in_namespace(Cluster::start(), binary, "shop");
    let traefik = Traefik::for_ingresses(&bed);
    // There is no kubelet, so the chart's pods never start. We run their program, and `explain` finds its settings.
    let values = "keyvaultDnsSuffix=vault.test,pollInterval=1s";
    testbed::run(
        bed.cluster
            .client("helm", "shop")
            .args(["install", "kvtls", "--set", values])
            .arg(project("charts/kvtls")),
        "",
    )
    .ok();
    let _operator = bed.operator(&["--leader-elect"]);
    narrate(&bed, &traefik);
}

fn narrate(bed: &Bed, traefik: &Traefik) {
    let (uri, leaf) = (manifests::uri("web"), bed.azure.issue("web", &HOSTS));
    say("The vault holds a certificate, as a PFX. An Ingress with no TLS asks for it:");
    bed.create(&manifests::ingress("web", &HOSTS[..1]));
    kubectl(
        bed,
        &[
            "annotate",
            "ingress",
            "web",
            &format!("{MANAGED}=true"),
            &format!("{URI}={uri}"),
        ],
    );

    wait_eq(|| bed.health("web"), "Healthy");
    say("kvtls has filled a Secret and pointed spec.tls at it:");
    show_tls(bed);
    kubectl(bed, &["get", "secret", "keyvault-web"]);
    traefik.wait_to_serve(HOSTS[0], &leaf);
    say(&format!(
        "Traefik serves it: a handshake with {} verifies.",
        HOSTS[0]
    ));

    say("The team adds a host to the rules, and spec.tls follows:");
    bed.set_hosts("web", &HOSTS);
    wait_until("the new host", || {
        bed.tls_of("web")[0]["hosts"][1] == HOSTS[1]
    });
    show_tls(bed);

    let renewed = renew(bed, traefik);

    say(
        "Someone uploads a self-signed certificate by mistake. Clients would refuse it, so kvtls holds it back:",
    );
    bed.azure
        .store("web", &Draft::leaf(&HOSTS).self_signed().with(&[]).pem());
    println!(
        "  {}",
        bed.wait_for_event("web", "CertificateInvalid", "is self-signed")
    );

    say("Someone drops the URI by mistake. An Event says what to do:");
    kubectl(bed, &["annotate", "ingress", "web", &format!("{URI}-")]);
    bed.wait_for_event("web", "KeyvaultUriAnnotationMissing", "");
    kubectl(bed, &["events", "--for=ingress/web", "--types=Warning"]);

    kubectl(
        bed,
        &["annotate", "ingress", "web", &format!("{URI}={uri}")],
    );

    say("The next upload passes every check, and is still the wrong one. One command undoes it:");
    traefik.wait_to_serve(HOSTS[0], &bed.azure.issue("web", &HOSTS));
    kvtls(bed, &["rollback", "ingress/web"]);
    kvtls(bed, &["history", "ingress/web"]);
    for host in HOSTS {
        traefik.wait_to_serve(host, &renewed);
    }
    say(&format!(
        "TLS stays up: verified handshakes with {} and {}, on the renewed certificate.",
        HOSTS[0], HOSTS[1]
    ));
}

fn renew(bed: &Bed, traefik: &Traefik) -> Leaf {
    let check = |leaf: &Leaf| {
        let arguments = ["check", "-f", "-", "--certificate", "shop/web", "-A"];
        let checked = testbed::run(bed.kvtls("admin").args(arguments), leaf.pem());
        let lines = checked
            .stdout
            .lines()
            .skip_while(|line| !line.starts_with("Loses") && !line.starts_with("Secrets"));
        println!(
            "$ kvtls {} < new.pem\n{}",
            arguments.join(" "),
            indented(&Vec::from_iter(lines).join("\n"))
        );
        checked
    };
    say(
        "Renewal day. The new file is tried against the cluster before it is uploaded, and it lacks a host:",
    );
    check(&Leaf::new(&HOSTS[..1])).exits(1);
    say("The next one is right:");
    let renewed = Leaf::new(&HOSTS);
    let checked = check(&renewed).ok();
    let thumbprint = checked
        .lines()
        .find_map(|line| line.strip_prefix("Thumbprint"))
        .unwrap();

    say("It is uploaded. This Ingress has a rotation delay, as production would, so it waits:");
    kubectl(
        bed,
        &["annotate", "ingress", "web", "kvtls.dev/rotation-delay=10s"],
    );
    bed.azure.store("web", &renewed.pfx());
    wait_until("the wait", || bed.cli(&["status"]).ok().contains("waiting"));
    kvtls(bed, &["status"]);
    say("Then it arrives, and every host serves it:");
    let line = format!(
        "verify --certificate shop/web -A --thumbprint {} --wait 1m --address {}",
        &thumbprint.trim()[..8],
        traefik.address()
    );
    let verified = bed.cli(&Vec::from_iter(line.split(' '))).exits(0);
    println!("$ kvtls {line}\n{}", indented(&verified.stderr));
    kubectl(
        bed,
        &["annotate", "ingress", "web", "kvtls.dev/rotation-delay-"],
    );
    renewed
}

fn say(text: &str) {
    println!("\n== {text}");
}

fn show_tls(bed: &Bed) {
    kubectl(
        bed,
        &["get", "ingress", "web", "-o", "jsonpath={.spec.tls}"],
    );
}

fn kubectl(bed: &Bed, arguments: &[&str]) {
    println!(
        "$ kubectl {}\n{}",
        arguments.join(" "),
        indented(&bed.kubectl(arguments, "").ok())
    );
}

fn kvtls(bed: &Bed, arguments: &[&str]) {
    println!(
        "$ kvtls {}\n{}",
        arguments.join(" "),
        indented(&bed.cli(arguments).ok())
    );
}

fn indented(text: &str) -> String {
    text.lines()
        .map(|line| format!("  {line}"))
        .collect::<Vec<_>>()
        .join("\n")
}
