//! `kvtls explain`, against golden files. After a change that is meant, run the test with `UPDATE_GOLDEN=1`.

use std::fs;

use crate::{chart, prelude::*};

/// Masks what differs from run to run, and joins wrapped lines, whose breaks depend on it.
fn masked(output: &str) -> String {
    let mut output = output.replace(&format!("\n{:15}", ""), " \u{1} ");
    for detail in [
        " serial ",
        " SHA-256 ",
        "version ",
        "read as ",
        "not named in",
        "cert-manager's Certificate",
    ] {
        output = output.replace(&format!(" \u{1} {detail}"), &format!("\n{:15}{detail}", ""));
    }
    let mask = |word: &str| {
        let core = word.trim_matches(|letter: char| !letter.is_ascii_alphanumeric());
        let is_span = core.len() > 1
            && core.ends_with(['s', 'm', 'h', 'd'])
            && core[..core.len() - 1].parse::<u32>().is_ok();
        match core.len() {
            20 if core.ends_with('Z') => word.replace(core, "<time>"),
            32 if core.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                word.replace(core, "<version>")
            }
            36..=64 if core.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                word.replace(core, "<hex>")
            }
            _ if is_span => word.replace(core, "<span>"),
            _ => word.to_owned(),
        }
    };
    output
        .replace(" \u{1} ", " ")
        .split_inclusive([' ', '\n'])
        .map(mask)
        .collect()
}

#[track_caller]
fn assert_golden(name: &str, run: Run) {
    let (path, output) = (project(&format!("tests/e2e/golden/{name}.txt")), run.ok());
    assert!(!pki::has_key_material(&output));
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, masked(&output)).unwrap();
    }
    assert_eq!(masked(&output), fs::read_to_string(path).unwrap(), "{name}");
}

/// Another certificate on the usual host would be a conflict too.
fn on_its_own_host(ingress: Value, certificate: &str) -> Value {
    let rules = manifests::rules(&[&format!("{certificate}.example.com")]);
    ingress.managed(certificate).with(&["spec", "rules"], rules)
}

#[test]
fn each_warning_comes_with_what_to_do() {
    let cluster = Cluster::start();
    cluster.install_gateway_api();
    let bed = Bed::in_namespace(cluster, KVTLS, "shop");
    let rules = json!([{"namespaces": ["shop"], "certificates": ["shop/*"]}]);
    chart::install(
        &bed,
        &json!({"keyvaultDnsSuffix": "vault.test", "accessPolicy": {"rules": rules}}),
    )
    .ok();
    let policy = bed.folder.join("policy.yaml");
    fs::write(&policy, json!({"rules": rules}).to_string()).unwrap();
    bed.azure.issue("web", &[HOST]);
    bed.azure.store("keyless", &Leaf::new(&[HOST]).chain_pem());
    bed.azure.store(
        "old",
        &Leaf::valid(&["old.example.com"], -80 * DAY, 10 * DAY).pem(),
    );
    bed.create(&tls_secret(
        "keyvault-secretconflict",
        &Leaf::new(&["secretconflict.example.com"]),
    ));

    type Spoil = fn(Value) -> Value;
    let cases: [(&str, Spoil); 10] = [
        ("KeyvaultUriAnnotationMissing", |ingress| {
            ingress.annotated(URI, "")
        }),
        ("InvalidInput", |ingress| {
            ingress.annotated(URI, "https://shop.privatelink.vault.test/certificates/web")
        }),
        ("CertificateUnavailable", |ingress| {
            on_its_own_host(ingress, "absent")
        }),
        ("CertificateInvalid", |ingress| {
            on_its_own_host(ingress, "keyless")
        }),
        ("HostNotCovered", |ingress| {
            ingress.with(
                &["spec", "rules"],
                manifests::rules(&[HOST, "new.example.com"]),
            )
        }),
        ("CertificateExpiring", |ingress| {
            on_its_own_host(ingress, "old")
        }),
        ("SecretConflict", |ingress| ingress),
        ("TlsContested", |ingress| ingress),
        ("AccessDenied", |ingress| ingress.managed("other/web")),
        ("IssuerUnavailable", |ingress| {
            ingress.annotated(OVERRIDES, "example.com=ClusterIssuer/le")
        }),
    ];
    bed.create(&web());
    assert_golden("no-operator", bed.cli(&["explain", "ingress/web"]));
    let operator = bed.operator(&[
        "--leader-elect",
        "--access-policy",
        policy.to_str().unwrap(),
    ]);
    for (reason, spoil) in cases {
        let name = reason.to_lowercase();
        bed.create(&spoil(ingress(&name, &[HOST]).managed("web")));
        if reason == "TlsContested" {
            wait_until("the fight to be noticed", || {
                bed.patch("Ingress", &name, &json!({}).with_tls("theirs", &[HOST]));
                wait_eq(
                    || bed.tls_of(&name)[0]["secretName"].clone(),
                    "keyvault-tlscontested",
                );
                bed.reasons(&name).contains(&reason.to_owned())
            });
        }
        bed.wait_for_event(&name, reason, "");
    }
    bed.create(&gateway(
        "edge",
        &[
            vault_listener("https", HOST, "web"),
            listener("bare", "bare.example.com"),
        ],
    ));
    bed.create(
        &ingress("other-class", &[HOST])
            .managed("web")
            .of_class("nginx"),
    );
    bed.create(&ingress("not-annotated", &[HOST]));
    bed.create(
        &ingress("misspelt", &[HOST])
            .managed("web")
            .annotated("kvtls.dev/host-override", "a.com=Issuer/ca"),
    );
    bed.create(&ingress("cert-manager-off", &[HOST]).annotated(CERT_MANAGER, "true"));
    operator.settle();

    for (reason, _) in cases {
        assert_golden(
            reason,
            bed.cli(&["explain", &format!("ingress/{}", reason.to_lowercase())]),
        );
    }
    for target in [
        "ingress/web",
        "gateway/edge",
        "ingress/other-class",
        "ingress/not-annotated",
        "ingress/misspelt",
        "ingress/cert-manager-off",
    ] {
        assert_golden(&target.replace('/', "-"), bed.cli(&["explain", target]));
    }

    bed.cli(&["refresh", "ingress/other-class"])
        .exits(1)
        .complains("is not managed");
    bed.annotate("web", URI, uri("typo"));
    bed.create(&ingress("yes", &[HOST]).annotated(MANAGED, "yes"));
    wait_eq(|| bed.health("web"), "Degraded");
    let status = bed.cli(&["status"]).ok();
    assert!(
        status.contains(r#"stale     vault "shop" has no certificate "typo""#)
            && status.contains(r#"managed is "yes""#),
        "{status}"
    );

    bed.kubectl(
        &[
            "create",
            "role",
            "narrow",
            "--verb=get,list",
            "--resource=ingresses",
        ],
        "",
    )
    .ok();
    bed.kubectl(
        &[
            "create",
            "rolebinding",
            "narrow",
            "--role=narrow",
            "--user=nobody",
        ],
        "",
    )
    .ok();
    bed.create(
        &ingress("public", &[HOST])
            .annotated(MANAGED, "true")
            .annotated(URI, "https://shop.vault.azure.net/certificates/web"),
    );
    wait_eq(|| bed.health("public"), "Degraded");
    assert_golden(
        "narrow-rbac",
        run(bed.kvtls("nobody").args(["explain", "ingress/public"]), ""),
    );
    run(bed.kvtls("nobody").arg("status"), "")
        .exits(0)
        .complains("Not seen: the expiry of Secrets");
}

#[test]
fn an_ingress_with_only_a_uri_and_no_tls_is_not_called_well() {
    let bed = own_bed();
    chart::install(
        &bed,
        &json!({"syncUnmanaged": true, "keyvaultDnsSuffix": "vault.test"}),
    )
    .ok();
    let _operator = bed.operator(&["--sync-unmanaged", "--leader-elect"]);
    let leaf = bed.azure.issue("web", &[HOST]);
    bed.create(&ingress("web", &[HOST]).annotated(URI, uri("web")));
    bed.wait_for_secret(SECRET, &leaf);
    let next_step = || masked(&bed.cli(&["explain", "ingress/web"]).ok());
    assert!(
        next_step().contains("It does not serve Secret keyvault-web"),
        "{}",
        next_step()
    );
    bed.patch("Ingress", "web", &json!({}).with_tls(SECRET, &[HOST]));
    assert!(next_step().contains("all is well"), "{}", next_step());
}

#[test]
fn with_rights_in_one_namespace_it_gives_the_true_class_and_source_or_says_that_it_cannot() {
    let bed = bed();
    bed.azure.issue("web", &[HOST]);
    let _operator = bed.operator(&["--ingress-class=traefik"]);
    bed.create(&web().of_class("traefik"));
    bed.create(&ingress("other", &[HOST]).managed("web").of_class("nginx"));
    wait_eq(|| bed.health("web"), "Healthy");
    let team = bed.user_with(
        "team",
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]),
    );
    let explain =
        |arguments: &[&str]| run(bed.kvtls(&team).arg("explain").args(arguments), "").ok();
    let found: Value = serde_json::from_str(&explain(&["ingress/web", "-o", "json"])).unwrap();
    assert_eq!(found["settings"]["seen"], false);
    assert_eq!(
        [&found["class"]["name"], &found["class"]["managed"]],
        [&json!("traefik"), &json!(true)]
    );
    assert_eq!(found["secrets"][0]["source"], uri("web"));
    assert_eq!(found["secrets"][0]["version"], bed.azure.versions("web")[0]);
    assert_eq!(
        found["nextStep"],
        "Nothing: all is well, as far as can be seen."
    );

    let said = masked(&explain(&["ingress/other"]));
    assert!(
        said.contains("cannot be told") && said.contains("Ask the platform team"),
        "{said}"
    );
    assert!(
        !said.contains("not managed") && !said.contains("no source"),
        "{said}"
    );
}

#[test]
fn what_rests_on_settings_or_classes_that_cannot_be_seen_is_not_stated() {
    let bed = own_bed();
    bed.cluster.install_cert_manager();
    let (_issuer, leaf) = (Issuer::start(&bed), bed.azure.issue("web", &[HOST]));
    let team = bed.user_with(
        "team",
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]),
    );
    let explain = |name: &str| -> Value {
        let printed = run(
            bed.kvtls(&team)
                .args(["explain", "ingress", name, "-o", "json"]),
            "",
        );
        serde_json::from_str(&printed.ok()).unwrap()
    };
    bed.cli(&["explain", "kvcert/web"])
        .exits(1)
        .complains("has no CRD");
    bed.create(&web());
    assert_eq!(explain("web")["class"]["managed"], Value::Null);

    let flags = [
        "--use-ingress-tls=default_off",
        "--tls-certificate-issuer-type-overrides=lab.test=Issuer",
    ];
    let _operator = bed.operator(&flags);
    for (name, host, sources) in [
        ("corp", "a.corp.test", &["ClusterIssuer/ca"][..]),
        ("lab", "a.lab.test", &[]),
    ] {
        bed.create(
            &ingress(name, &[host])
                .annotated(CERT_MANAGER, "true")
                .annotated("kvtls.dev/issuer", "ca"),
        );
        wait_eq(|| bed.health(name), "Healthy");
        let found = explain(name);
        let secrets = found["secrets"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(secrets.map(|secret| secret["source"].clone())),
            sources
        );
    }

    // Now the settings can be seen, and they name this class only by its controller.
    bed.wait_for_secret(SECRET, &leaf);
    let values = json!({"ingressClass": [], "ingressControllers": ["traefik.io/*"], "keyvaultDnsSuffix": "vault.test"});
    chart::install(&bed, &values).ok();
    assert_eq!(explain("web")["settings"]["seen"], true);
    assert_eq!(explain("web")["class"]["managed"], true);
    bed.create(&ingress("other", &[HOST]).of_class("nginx"));
    assert_eq!(explain("other")["class"]["managed"], Value::Null);
}
