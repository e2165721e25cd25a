//! Nothing says that all is well when it is not, or when kvtls has not looked.

use crate::prelude::*;

fn row(bed: &Bed, name: &str) -> Value {
    let rows = items(bed, &["status", &format!("ingress/{name}")]);
    rows[0].clone()
}

/// An Ingress on a Secret of its own name, which someone has filled by hand.
fn by_hand(bed: &Bed, name: &str, host: &str, leaf: &Leaf) {
    bed.create(&tls_secret(name, leaf));
    bed.create(&ingress(name, &[host]).with_tls(name, &[host]));
}

#[test]
fn a_long_outage_is_stale_after_one_write_and_stays_so_across_a_restart() {
    let bed = bed();
    let (operator, _) = serving(&bed, &[]);
    let writes = bed.writes().len();
    bed.azure.break_vault("shop", Fault::Status(503));
    bed.azure.wait_for_reads("web", 5);
    assert_eq!(row(&bed, "web")["rotation"], "current");
    bed.azure.wait_for_reads("web", 15);
    wait_eq(|| row(&bed, "web")["rotation"].clone(), "stale");
    assert_eq!(bed.health("web"), "Healthy");

    operator.stop();
    bed.azure.break_vault("shop", Fault::Status(500));
    let operator = bed.operator(&[]);
    bed.azure.wait_for_reads("web", 3);
    operator.settle();
    assert_eq!(bed.writes().len(), writes + 1);
    bed.azure.mend();
    wait_eq(|| row(&bed, "web")["rotation"].clone(), "current");
}

#[test]
fn a_writer_that_keeps_putting_an_old_certificate_back_is_named() {
    let bed = bed();
    let ((_operator, old), traefik) = (serving(&bed, &[]), Traefik::for_ingresses(&bed));
    let new = bed.azure.issue("web", &[HOST]);
    traefik.wait_to_serve(HOST, &new);
    let path = format!("{}/{SECRET}?fieldManager=nightly-sync", bed.path("Secret"));
    let put_back = || {
        bed.request("PATCH", &path, &tls_secret(SECRET, &old))
            .unwrap();
    };
    // Each is undone at once, so no single look at the Secret would show it.
    for _ in 0..3 {
        put_back();
        bed.wait_for_secret(SECRET, &new);
    }
    bed.wait_for_event("web", "SecretConflict", "\"nightly-sync\" keeps putting");
    wait_eq(|| row(&bed, "web")["rotation"].clone(), "stale");
    assert!(bed.cli(&["status"]).ok().contains("nightly-sync"));
    assert_eq!(bed.health("web"), "Healthy");
}

#[test]
fn an_adopted_secret_goes_on_rotating_under_an_object_with_a_new_name() {
    let bed = bed();
    let (operator, traefik) = (bed.operator(&[]), Traefik::for_ingresses(&bed));
    bed.azure.issue("web", &[HOST]);
    bed.azure.issue("other", &[HOST]);
    by_hand(&bed, "old", HOST, &Leaf::new(&[HOST]));
    bed.cli(&["adopt", "ingress/old", "--uri", &uri("web")])
        .ok();
    bed.delete("Ingress", "old");
    operator.settle();
    let renamed = ingress("new", &[HOST]).annotated("kvtls.dev/secret-name", "old");
    bed.create(&renamed.managed("other"));
    bed.wait_for_event("new", "SecretConflict", "is held by");
    bed.annotate("new", URI, uri("web"));
    wait_eq(|| bed.health("new"), "Healthy");
    traefik.wait_to_serve(HOST, &bed.azure.issue("web", &[HOST]));
}

#[test]
fn with_no_operator_the_commands_say_so_and_repeat_no_verdict_that_is_wrong() {
    let bed = own_bed();
    let (operator, leaf) = serving(&bed, &["--leader-elect"]);
    let traefik = Traefik::for_ingresses(&bed);
    traefik.wait_to_serve(HOST, &leaf);
    let explain = || bed.cli(&["explain", "ingress/web"]).ok();
    assert!(explain().contains("all is well") && bed.cli(&["status"]).stderr.is_empty());

    operator.stop();
    for command in ["status", "certificates"] {
        bed.cli(&[command]).complains("No operator is at work");
    }
    assert!(explain().contains("No operator is at work") && !explain().contains("all is well"));

    // As after a restore that left the Secrets out.
    bed.delete("Secret", SECRET);
    wait_until("handshakes to fail", || traefik.handshake(HOST).is_err());
    assert_eq!(bed.health("web"), "Healthy");
    for arguments in [&["status"][..], &["status", "--all"]] {
        let row = items(&bed, arguments).remove(0);
        assert!(
            row["health"] == "Degraded" && row["rotation"] != "current",
            "{row}"
        );
    }
    let explained = parse(&bed.cli(&["explain", "ingress/web", "-o", "json"]).ok()).remove(0);
    assert_eq!(explained["health"], "Degraded");
    assert!(explained["nextStep"].to_string().contains("does not exist"));
}

#[test]
fn a_copy_of_a_wildcard_that_adopt_refuses_is_named_wherever_it_matters() {
    let bed = own_bed();
    crate::chart::install(&bed, &json!({"keyvaultDnsSuffix": "vault.test"})).ok();
    let (_operator, traefik) = (
        bed.operator(&["--leader-elect"]),
        Traefik::for_ingresses(&bed),
    );
    let old = Leaf::new(&["*.example.com"]);
    // Traefik keeps the first of two certificates with the same names.
    by_hand(&bed, "a-blog", "blog.example.com", &old);
    bed.patch("Secret", "a-blog", &json!({"immutable": true}));
    by_hand(&bed, "web", HOST, &old);
    let new = bed.azure.issue("web", &["*.example.com"]);
    let printed = items(&bed, &["status", "--all"])[0]["thumbprint"]
        .as_str()
        .unwrap()[..8]
        .to_owned();
    let shadow = format!(
        "Secret {0}/a-blog, of Ingress {0}/a-blog, can shadow {HOST}",
        bed.namespace
    );
    bed.cli(&["adopt", "--thumbprint", &printed, "--uri", &uri("web")])
        .exits(1)
        .complains("is immutable")
        .complains(&shadow);
    assert!(bed.holds("web", &new));
    traefik.wait_to_serve(HOST, &old);

    let said = || {
        let explained = parse(&bed.cli(&["explain", "ingress/web", "-o", "json"]).ok()).remove(0);
        [
            explained["nextStep"].to_string(),
            bed.cli(&["status", "--all"]).ok(),
            bed.cli(&["doctor"]).stdout,
        ]
        .map(|text| text.contains(&shadow))
    };
    assert_eq!(said(), [true; 3]);
    bed.delete("Ingress", "a-blog");
    traefik.wait_to_serve(HOST, &new);
    assert_eq!(said(), [false; 3]);
}

#[test]
fn adopt_takes_the_right_uri_after_a_mistyped_one_and_its_secret_is_listed_once_it_is_left() {
    let bed = bed();
    let _operator = bed.operator(&[]);
    let new = bed.azure.issue("web", &[HOST]);
    by_hand(&bed, "web", HOST, &Leaf::new(&[HOST]));
    bed.create(&ingress("api", &[HOST]).with_tls("web", &[HOST]));
    let adopt = |name| bed.cli(&["adopt", "ingress/api", "ingress/web", "--uri", &uri(name)]);
    let said = adopt("wbe").exits(1).stdout + &bed.cli(&["status"]).ok();
    assert!(
        said.contains("that was adopted") && !said.contains("earlier URI"),
        "{said}"
    );
    adopt("web").ok();
    assert!(bed.holds("web", &new));
    adopt("other").exits(1).complains("managed already");

    bed.delete("Ingress", "api");
    bed.annotate("web", "kvtls.dev/secret-name", "elsewhere");
    wait_eq(|| bed.tls_of("web"), json!([tls("elsewhere", &[HOST])]));
    assert_eq!(
        items(&bed, &["certificates"])[0]["secrets"],
        json!({"current": 1})
    );
    let left = items(&bed, &["status", "--all"]).remove(0);
    assert_eq!(
        [&left["kind"], &left["name"], &left["verdict"]],
        ["Secret", "web", "doubtful"]
    );
}

#[test]
fn a_host_on_the_default_certificate_is_listed_and_verified() {
    let bed = bed();
    let traefik = Traefik::for_ingresses(&bed);
    bed.create(&ingress("web", &[HOST]).with(&["spec", "tls"], json!([{"hosts": [HOST]}])));
    let row = items(&bed, &["status", "--all"]).remove(0);
    assert_eq!(
        json!([row["hosts"], row["secret"], row["verdict"]]),
        json!([[HOST], "(default)", "doubtful"])
    );
    assert!(traefik.handshake(HOST).is_err());
    let verified = bed.cli(&["verify", "--all", "--address", &traefik.address()]);
    assert!(
        verified
            .exits(1)
            .stdout
            .contains(&format!("does not cover {HOST}"))
    );
}

#[test]
fn on_a_terminal_everything_fits_with_the_worst_first_and_no_cause_is_cut() {
    let bed = own_bed();
    let _operator = bed.operator(&["--leader-elect"]);
    let hosts = ["checkout.shop.example.com", "payments.shop.example.com"];
    for name in ["a-current-one", "storefront"] {
        let hosts = hosts.map(|host| format!("{name}.{host}"));
        let hosts = hosts.each_ref().map(String::as_str);
        bed.azure.issue(name, &hosts);
        bed.create(&ingress(name, &hosts).managed(name));
        wait_eq(|| bed.health(name), "Healthy");
    }
    bed.azure
        .issue("storefront", &["storefront.checkout.shop.example.com"]);
    wait_eq(|| items(&bed, &["status"])[0]["rotation"].clone(), "held");
    for columns in [80, 100, 160] {
        for (command, words) in [
            ("status", "no longer covers storefront.payments"),
            ("status --all", "to have it all the same, run kvtls approve"),
            ("certificates", "1 held"),
            ("history ingress/storefront", "1 held back"),
            (
                "explain ingress/storefront",
                "no longer covers storefront.payments",
            ),
        ] {
            let line = format!("stty cols {columns} rows 50; {KVTLS} {command}");
            let mut script = tool("script");
            script.envs(
                bed.kvtls("admin")
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            );
            let shown = run(
                script
                    .env("NO_COLOR", "1")
                    .args(["-qec", &line, "/dev/null"]),
                "",
            )
            .ok();
            println!("{columns} columns: kvtls {command}\n{shown}");
            assert!(
                shown.lines().all(|line| line.chars().count() <= columns),
                "{shown}"
            );
            assert!(
                Vec::from_iter(shown.split_whitespace())
                    .join(" ")
                    .contains(words),
                "{shown}"
            );
        }
    }
}
