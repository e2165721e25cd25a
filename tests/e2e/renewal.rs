//! Renewal day: a file is tried against the cluster, waits in production, and is seen to arrive.

use std::{collections::BTreeSet, time::Duration};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use testbed::forge::{Draft, Key};

use crate::prelude::*;

const ALL: [&str; 3] = ["--certificate", "shop/web", "-A"];
const API: &str = "api.example.com";
const HOUR: Duration = Duration::from_hours(1);
const DELAY: &str = "kvtls.dev/rotation-delay";

fn check(bed: &Bed, leaf: &Leaf, flags: &[&str]) -> Run {
    let ended = run(
        bed.kvtls("admin")
            .args(["check", "-f", "-"])
            .args(ALL)
            .args(flags),
        leaf.pem(),
    );
    assert!(!pki::has_key_material(&format!(
        "{}{}",
        ended.stdout, ended.stderr
    )));
    ended
}

fn thumbprint(leaf: &Leaf) -> String {
    let checked = offline(&["check", "-f", "-", "-o", "json"], leaf.pem()).stdout;
    parse(&checked)[0]["thumbprint"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn rotation(bed: &Bed) -> Value {
    items(bed, &["status", "ingress/web"])[0]["rotation"].clone()
}

#[test]
fn a_file_is_tried_for_every_namespace_and_then_seen_to_reach_every_host() {
    let shop = own_bed();
    let (api, traefik) = (shop.neighbour(), Traefik::for_ingresses_in(&shop, ""));
    let _operator = shop.operator(&["--watch-namespaces=", "--poll-interval=1h"]);
    let old = shop
        .azure
        .issue("web", &[HOST, API, "borrower.example.com"]);
    shop.azure.issue("other", &["other.example.com"]);
    shop.create(&web());
    shop.create(&ingress("other", &["other.example.com"]).managed("other"));
    api.create(&ingress("web", &[API]).managed("web"));
    api.create(
        &ingress("borrower", &["borrower.example.com"]).with_tls(SECRET, &["borrower.example.com"]),
    );
    for host in [HOST, API, "borrower.example.com"] {
        traefik.wait_to_serve(host, &old);
    }
    for command in ["status", "certificates"] {
        let rows = json!(items(&shop, &[&[command][..], &ALL].concat())).to_string();
        assert!(
            rows.contains(&api.namespace) && !rows.contains("other"),
            "{rows}"
        );
    }
    shop.cli(&["refresh", "--certificate", "shop/wbe", "-A"])
        .exits(1)
        .complains("nothing uses");

    let said = check(&shop, &Leaf::new(&[HOST, "borrower.example.com"]), &[])
        .exits(1)
        .stdout;
    assert!(
        said.contains(&format!(
            "Ingress {}/web, which would lose {API}",
            api.namespace
        )),
        "{said}"
    );
    assert!(said.contains("1 of 2 would get it at once"), "{said}");
    let new = Leaf::new(&[HOST, API, "borrower.example.com"]);
    check(&shop, &new, &[]).ok();

    let verify = |wait: &str| {
        let flags = [
            "--thumbprint",
            &thumbprint(&new),
            "--wait",
            wait,
            "--address",
            &traefik.address(),
        ];
        shop.cli(&[&["verify"][..], &ALL, &flags].concat())
    };
    api.cli(&["pause", "ingress/web"]).ok();
    shop.azure.store("web", &new.pfx());
    assert_eq!(
        shop.cli(&[&["refresh"][..], &ALL].concat())
            .ok()
            .lines()
            .count(),
        2
    );
    assert!(shop.holds(SECRET, &new));
    // Traefik pools them, so one Secret that stays behind may keep any host on the old one.
    wait_until("a host that stays behind", || {
        let ended = verify("1s");
        ended.code == Some(1)
            && ended.stdout.contains(API)
            && ended.stderr.contains("of 3 handshakes")
    });
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| verify("1m"));
        api.cli(&["resume", "ingress/web"]).ok();
        waiting.join().unwrap().exits(0).complains("3 of 3");
    });
    for host in [HOST, API, "borrower.example.com"] {
        assert_eq!(traefik.handshake(host), Ok(new.der().to_vec()));
    }
}

#[test]
fn check_and_the_operator_hold_the_same_secrets() {
    let bed = own_bed();
    let _operator = bed.operator(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    let hosts = [
        "a.example.com",
        "b.example.com",
        "c.example.com",
        "d.example.org",
    ];
    let mut some = |most: usize| {
        let count = random.usize(1..=most);
        random.choose_multiple(hosts, count)
    };
    bed.azure.issue("web", &hosts);
    for number in 0..9 {
        let (name, own) = (format!("web-{number}"), some(2));
        bed.create(&match number % 3 {
            0 => ingress(&name, &own).managed("web"),
            1 => ingress(&name, &own)
                .managed("web")
                .annotated("kvtls.dev/secret-name", "shared"),
            _ => ingress(&name, &own).with_tls("keyvault-web-0", &own),
        });
        if number % 3 < 2 {
            wait_eq(|| bed.health(&name), "Healthy");
        }
    }
    let mut counts = BTreeSet::new();
    for round in 0..16 {
        let names = if round % 4 == 3 {
            vec!["*.example.com", hosts[3]]
        } else {
            some(4)
        };
        let leaf = match round % 8 {
            2 => forge::from_another_root(&hosts),
            5 => Leaf::valid(&hosts, -89 * DAY, DAY),
            _ => Leaf::new(&names),
        };
        let checked = check(&bed, &leaf, &["-o", "json"]);
        let secrets = parse(&checked.stdout)[0]["secrets"]
            .as_array()
            .unwrap()
            .clone();
        assert_eq!(secrets.len(), 4);
        let id = bed.azure.store("web", &leaf.pem());
        for secret in &secrets {
            let name = secret["secret"]
                .as_str()
                .unwrap()
                .split_once('/')
                .unwrap()
                .1;
            let has = |key| bed.annotation("Secret", name, key) == id.as_str();
            wait_until("the operator's answer", || {
                has("kvtls.dev/held") || has("kvtls.dev/version")
            });
            assert_eq!(
                has("kvtls.dev/held"),
                secret["outcome"] == "hold",
                "round {round}: {secret}"
            );
        }
        let held = secrets.iter().filter(|it| it["outcome"] == "hold").count();
        assert_eq!(checked.code, Some(i32::from(held > 0)));
        counts.insert(held);
    }
    assert!(counts.len() > 2 && counts.contains(&0), "{counts:?}");
}

#[test]
fn what_a_renewal_takes_away_is_named_before_the_upload_and_in_the_event() {
    let bed = own_bed();
    let [old_root, root] = ["old", "new"].map(|name| Draft::ca(name).self_signed());
    let bundle = bed.folder.join("bundle.pem");
    std::fs::write(&bundle, old_root.pem() + &root.pem()).unwrap();
    let flag = format!("--ca-bundle={}", bundle.display());
    let _operator = bed.operator(&[&flag]);
    let present =
        Draft::leaf(&[HOST, API]).with(|it| it.extended_key_usages = vec![ServerAuth, ClientAuth]);
    bed.azure.store(
        "web",
        &present
            .key(Key::rsa(0))
            .issued_by(&old_root)
            .with(&[])
            .pem(),
    );
    bed.create(&web());
    wait_eq(|| bed.health("web"), "Healthy");
    let next = Draft::leaf(&[HOST]).with(|it| it.extended_key_usages = vec![ServerAuth]);
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let next = next.key(Key::of(key)).issued_by(&root).with(&[]);
    let loses = parse(&check(&bed, &next, &[&flag, "-o", "json"]).ok())[0]["loses"].to_string();
    bed.azure.store("web", &next.pem());
    let event = bed.wait_for_event("web", "CertificateRotated", "");
    for lost in [
        API,
        "clientAuth",
        "EC P-256 key, where the present one has an RSA",
        "CN=old",
    ] {
        assert!(
            loses.contains(lost) && event.contains(lost),
            "{lost}: {loses} {event}"
        );
    }
}

#[test]
fn production_waits_for_what_staging_serves_and_never_gets_a_version_that_is_disabled_meanwhile() {
    let staging = bed();
    let mut production = own_bed();
    production.azure = staging.azure.clone();
    let newcomer = production.neighbour();
    let flags = ["--rotation-delay=1h", "--watch-namespaces="];
    let (_staging, first) = serving(&staging, &[]);
    production
        .azure
        .federate(azure::OPERATOR, &production.namespace, "operator", "");
    let (operator, traefik) = (
        production.operator(&flags),
        Traefik::for_ingresses(&production),
    );
    // None is old enough, so it gets the newest.
    production.create(&web());
    traefik.wait_to_serve(HOST, &first);
    staging.azure.age("web", 2 * HOUR);

    let visitor = traefik.visit(&[HOST]);
    let second = staging.azure.issue("web", &[HOST]);
    staging.wait_for_secret(SECRET, &second);
    wait_eq(|| rotation(&production), "waiting");
    let said = production.cli(&["status"]).ok();
    assert!(
        said.contains("waits until 20") && said.contains("Healthy"),
        "{said}"
    );
    wait_eq(
        || operator.metric(r#"kvtls_secrets{state="waiting"}"#),
        Some(1.0),
    );
    production.cli(&["refresh", "--strict", "ingress/web"]).ok();

    operator.stop();
    let writes = production.writes();
    let operator = production.operator(&flags);
    newcomer.create(&web());
    newcomer.wait_for_secret(SECRET, &first);
    wait_eq(|| rotation(&newcomer), "waiting");
    operator.settle();
    assert_eq!(
        (production.cli(&["status"]).ok(), production.writes()),
        (said, writes)
    );

    staging.azure.disable_newest("web");
    staging.wait_for_secret(SECRET, &first);
    staging.azure.age("web", 2 * HOUR);
    let third = staging.azure.issue("web", &[HOST]);
    let id = staging.azure.versions("web").pop().unwrap();
    for bed in [&production, &newcomer] {
        wait_eq(
            || bed.annotation("Secret", SECRET, "kvtls.dev/held"),
            id.as_str(),
        );
        assert!(!bed.has_event("web", "CertificateRotated", ""));
    }
    production.cli(&["approve", "ingress/web"]).ok();
    traefik.wait_to_serve(HOST, &third);
    assert!(newcomer.holds(SECRET, &first));
    newcomer.annotate("web", DELAY, "0");
    newcomer.wait_for_secret(SECRET, &third);
    assert!(
        !production
            .reasons("web")
            .contains(&"CertificateInvalid".to_owned())
    );
    visitor.saw_no_failure();
}

#[test]
fn a_wait_ends_by_itself_but_not_while_the_vault_cannot_be_asked() {
    let bed = bed();
    let (operator, first) = serving(&bed, &["--rotation-delay=8s"]);
    let second = bed.azure.issue("web", &[HOST]);
    wait_eq(|| rotation(&bed), "waiting");
    bed.wait_for_secret(SECRET, &second);
    assert!(!bed.holds(SECRET, &first));

    bed.azure.issue("web", &[HOST]);
    wait_eq(|| rotation(&bed), "waiting");
    bed.azure.break_vault("shop", Fault::Status(503));
    bed.azure.disable_newest("web");
    holds_for(12, "the Secret to stay", || bed.holds(SECRET, &second));
    bed.azure.mend();
    bed.azure.wait_for_reads("web", 3);
    operator.settle();
    assert!(bed.holds(SECRET, &second));
}

#[test]
fn a_wait_ends_behind_a_held_version_and_when_there_is_no_way_back() {
    let bed = bed();
    let (_operator, _) = serving(&bed, &["--rotation-delay=8s"]);
    let second = bed.azure.issue("web", &[HOST]);
    bed.azure.issue("web", &[API]);
    bed.wait_for_secret(SECRET, &second);

    bed.azure.issue("lone", &[API]);
    bed.create(
        &ingress("lone", &[API])
            .managed("lone")
            .annotated(DELAY, "24h"),
    );
    wait_eq(|| bed.health("lone"), "Healthy");
    bed.azure.disable_newest("lone");
    bed.wait_for_secret("keyvault-lone", &bed.azure.issue("lone", &[API]));
}

#[test]
fn a_delay_or_another_source_so_far_hides_nothing_from_check() {
    let bed = own_bed();
    let (_operator, _) = serving(&bed, &[]);
    bed.annotate("web", DELAY, "24h");
    let said = check(&bed, &Leaf::new(&[HOST]), &[]).ok();
    assert!(said.contains("after the rotation delay"), "{said}");
    bed.set_hosts("web", &[HOST, API]);
    let said = check(&bed, &Leaf::new(&[HOST]), &[]).exits(1).stdout;
    assert!(
        said.contains("with a Warning") && said.contains(API),
        "{said}"
    );

    // Its Secret stays on the other certificate, since this one lacks its host.
    let host = "b.example.com";
    bed.azure.issue("other", &[host]);
    bed.create(&ingress("b", &[host]).managed("other"));
    wait_eq(|| bed.health("b"), "Healthy");
    bed.annotate(
        "b",
        "kubernetes.azure.com/tls-cert-keyvault-uri",
        uri("web"),
    );
    let said = check(&bed, &Leaf::new(&[HOST, API]), &[]).exits(1).stdout;
    assert!(said.contains("keyvault-b would hold it"), "{said}");
}

#[test]
fn nothing_waits_on_a_certificate_that_is_near_its_end_or_lacks_a_host() {
    let bed = bed();
    let _operator = bed.operator(&["--rotation-delay=24h"]);
    bed.azure
        .store("web", &Leaf::valid(&[HOST], -82 * DAY, 8 * DAY).pfx());
    bed.create(&web());
    wait_eq(|| bed.health("web"), "Healthy");
    bed.wait_for_secret(SECRET, &bed.azure.issue("web", &[HOST]));

    let wider = bed.azure.issue("web", &[HOST, API]);
    wait_eq(|| rotation(&bed), "waiting");
    bed.set_hosts("web", &[HOST, API]);
    bed.wait_for_secret(SECRET, &wider);

    bed.annotate("web", DELAY, "1 dya");
    bed.wait_for_event("web", "InvalidInput", "rotation-delay");
    bed.azure.age("web", 48 * HOUR);
    let id = bed.azure.store("web", &Leaf::new(&[HOST, API]).pfx());
    wait_eq(
        || bed.annotation("Secret", SECRET, "kvtls.dev/held"),
        id.as_str(),
    );
}
