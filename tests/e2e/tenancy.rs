//! On a shared cluster, no team gets another's key.

use std::{fs, os::unix::fs::symlink, path::Path};

use testbed::azure::OPERATOR;

use crate::prelude::*;

const TEAM_A: &str = "aaaaaaaa-0000-0000-0000-000000000000";
const TEAM_B: &str = "bbbbbbbb-0000-0000-0000-000000000000";

fn account(name: &str, client_id: &str) -> Value {
    named("ServiceAccount", name).annotated(CLIENT_ID, client_id)
}

fn spellings(version: &str) -> [String; 5] {
    let base = "https://shop.vault.test";
    [
        uri("web"),
        uri("web").to_uppercase(),
        format!("{base}/secrets/web/"),
        format!("{base}/secrets/web/{version}"),
        format!("{base}/secrets/%77eb"),
    ]
}

/// Team B's namespace has one Ingress for each spelling, and a Secret made to look like ours for the first.
fn covet(team_b: &Bed, version: &str, annotate: impl Fn(Value) -> Value) {
    let bait = tls_secret("keyvault-try-0", &Leaf::valid(&[HOST], -9, -1))
        .labelled("app.kubernetes.io/managed-by", "kvtls");
    team_b.create(
        &bait
            .annotated("kvtls.dev/owner", "Ingress/try-0")
            .annotated("kvtls.dev/source", uri("web")),
    );
    for (number, text) in spellings(version).into_iter().enumerate() {
        team_b.create(&annotate(
            ingress(&format!("try-{number}"), &[HOST])
                .annotated(MANAGED, "true")
                .annotated(URI, text),
        ));
    }
}

#[track_caller]
fn assert_has_nothing(team_b: &Bed, operator: &Operator, leaf: &Leaf) {
    wait_until("every attempt to fail", || {
        team_b
            .names("Ingress")
            .iter()
            .all(|name| team_b.health(name) == "Degraded")
    });
    operator.settle();
    assert!(
        team_b
            .list("Secret")
            .iter()
            .all(|secret| leaf_in(secret) != leaf.der())
    );
}

/// As the kubelet updates a ConfigMap volume.
fn swap_in(folder: &Path, policy: &str) {
    let version = scratch("policy").join("policy.yaml");
    fs::write(&version, policy).unwrap();
    symlink(version, folder.join("next")).unwrap();
    fs::rename(folder.join("next"), folder.join("policy.yaml")).unwrap();
}

#[test]
fn service_accounts_keep_teams_apart() {
    let (a, leaf) = (bed(), Leaf::new(&[HOST]));
    let (b, version) = (a.neighbour(), a.azure.store("web", &leaf.pfx()));
    a.azure.federate(TEAM_A, &a.namespace, "reader", "shop/");
    a.azure.federate(TEAM_B, &b.namespace, "own", "blog/");
    let operator = a.operator(&[
        "--require-service-account",
        &format!("--watch-namespaces={},{}", a.namespace, b.namespace),
    ]);
    a.create(&account("reader", TEAM_A));
    a.create(&web().annotated(ACCOUNT, "reader"));
    a.wait_for_secret(SECRET, &leaf);

    b.create(&account("own", TEAM_B));
    b.create(&account("reader", TEAM_A));
    covet(&b, &version, |ingress| ingress.annotated(ACCOUNT, "own"));
    b.create(&ingress("bare", &[HOST]).managed("web"));
    b.create(
        &ingress("copied", &[HOST])
            .managed("web")
            .annotated(ACCOUNT, "reader"),
    );
    b.create(
        &ingress("across", &[HOST])
            .managed("web")
            .annotated(ACCOUNT, format!("{}/reader", a.namespace)),
    );
    b.wait_for_event(
        "try-0",
        "CertificateUnavailable",
        &format!("give identity {TEAM_B} the role"),
    );
    b.wait_for_event("bare", "AccessDenied", ACCOUNT);
    b.wait_for_event(
        "copied",
        "CertificateUnavailable",
        &format!("the subject system:serviceaccount:{}:reader", b.namespace),
    );
    b.wait_for_event("across", "InvalidInput", "no valid name");
    assert_has_nothing(&b, &operator, &leaf);
    assert!(!a.azure.state().sign_ins.contains(&OPERATOR.to_owned()));
}

#[test]
fn the_policy_covers_every_way_of_naming_a_certificate() {
    let (a, leaf) = (bed(), Leaf::new(&[HOST]));
    let (b, version) = (a.neighbour(), a.azure.store("web", &leaf.pfx()));
    let rule = |bed: &Bed, glob| {
        format!(
            "  - namespaces: [{}]\n    certificates: ['{glob}']\n",
            bed.namespace
        )
    };
    swap_in(
        &a.folder,
        &format!("rules:\n{}{}", rule(&a, "Shop/W*"), rule(&b, "blog/*")),
    );
    let (policy, namespaces) = (
        a.folder.join("policy.yaml"),
        format!("{},{}", a.namespace, b.namespace),
    );
    let operator = a.operator(&[
        "--access-policy",
        policy.to_str().unwrap(),
        "--watch-namespaces",
        &namespaces,
        "--sync-unmanaged",
    ]);
    a.create(&web());
    a.wait_for_secret(SECRET, &leaf);

    covet(&b, &version, |ingress| ingress);
    b.create(
        &ingress("override", &[HOST])
            .managed("blog/own")
            .annotated(OVERRIDES, format!("{HOST}={}", uri("web"))),
    );
    b.create(&gateway(
        "listener",
        &[vault_listener("https", HOST, "web")],
    ));
    assert_has_nothing(&b, &operator, &leaf);
    b.create(&ingress("unmanaged", &[HOST]).annotated(URI, uri("web")));
    for name in [
        "try-0",
        "try-1",
        "try-2",
        "try-3",
        "override",
        "listener",
        "unmanaged",
    ] {
        b.wait_for_event(name, "AccessDenied", "shop/web");
    }
    assert_eq!(
        (b.names("Secret"), b.tls_of("try-0")),
        (vec!["keyvault-try-0".to_owned()], Value::Null)
    );

    swap_in(&a.folder, "rules:\n  - namespace: [oops]\n");
    operator.wait_for_log("the last good policy stays");
    let renewed = a.azure.issue("web", &[HOST]);
    a.wait_for_secret(SECRET, &renewed);

    swap_in(&a.folder, &format!("rules:\n{}", rule(&b, "shop/web")));
    b.wait_for_secret("keyvault-try-1", &renewed);
    a.wait_for_event("web", "AccessDenied", "");
    b.wait_for_secret("keyvault-try-1", &a.azure.issue("web", &[HOST]));
    assert!(
        a.holds(SECRET, &renewed),
        "a withdrawn permission stops the refresh and leaves the Secret"
    );
}

#[test]
fn a_policy_with_an_unknown_key_stops_the_start() {
    let policy = scratch("policy").join("policy.yaml");
    fs::write(
        &policy,
        "rules:\n  - namespaces: [a]\n    certificate: [a/b]\n",
    )
    .unwrap();
    offline(&["run", "--access-policy", policy.to_str().unwrap()], "")
        .exits(2)
        .complains("line 3");
}

#[test]
fn a_service_account_that_appears_changes_or_goes_takes_effect() {
    let bed = bed();
    let leaf = bed.azure.issue("web", &[HOST]);
    bed.azure
        .federate(TEAM_A, &bed.namespace, "reader", "shop/");
    bed.create(&web().annotated(ACCOUNT, "reader"));
    let operator = bed.operator(&[]);
    bed.wait_for_event("web", "AccessDenied", "--service-account-identities");
    operator.stop();

    let _operator = bed.operator(&["--service-account-identities"]);
    bed.wait_for_event(
        "web",
        "CertificateUnavailable",
        "does not exist in this namespace",
    );
    bed.create(&named("ServiceAccount", "reader"));
    bed.wait_for_event(
        "web",
        "CertificateUnavailable",
        &format!("has no valid {CLIENT_ID}"),
    );
    bed.patch(
        "ServiceAccount",
        "reader",
        &account("reader", TEAM_A).annotated("azure.workload.identity/tenant-id", "../x"),
    );
    bed.wait_for_event(
        "web",
        "CertificateUnavailable",
        "has no valid azure.workload.identity/tenant-id",
    );
    bed.replace(&account("reader", TEAM_A));
    bed.wait_for_secret(SECRET, &leaf);

    bed.delete("ServiceAccount", "reader");
    wait_eq(
        || {
            bed.events("web")
                .iter()
                .filter(|(_, message)| message.contains("does not exist"))
                .count()
        },
        2,
    );
    assert!(bed.holds(SECRET, &leaf));
    assert!(
        bed.azure
            .state()
            .reads
            .iter()
            .all(|read| read.client_id == TEAM_A)
    );
}

#[test]
fn a_hundred_ingresses_cost_one_token_request_and_one_sign_in() {
    let bed = bed();
    bed.azure.federate(TEAM_A, &bed.namespace, "reader", "");
    bed.create(&account("reader", TEAM_A));
    for number in 0..100 {
        let certificate = format!("vault-{}/web-{}", number % 2, number % 10);
        bed.azure.store(&certificate, &Leaf::new(&[HOST]).pem());
        bed.create(
            &ingress(&format!("web-{number}"), &[HOST])
                .managed(&certificate)
                .annotated(ACCOUNT, "reader"),
        );
    }
    let _operator = bed.operator(&["--service-account-identities"]);
    wait_eq(|| bed.names("Secret").len(), 100);
    bed.azure.wait_for_reads("vault-0/web-0", 2);
    assert_eq!(bed.azure.state().sign_ins, [TEAM_A]);
    assert_eq!(
        bed.cluster
            .writes(&bed.namespace)
            .iter()
            .filter(|write| write.resource == "serviceaccounts/token")
            .count(),
        1
    );
}

#[test]
fn our_own_resources_pass_the_same_fences() {
    let (a, leaf) = (bed(), Leaf::new(&[HOST]));
    let (b, version) = (a.neighbour(), a.azure.store("web", &leaf.pfx()));
    let own = a.azure.issue("blog/own", &[HOST]);
    a.azure.issue("shop/allowed", &[HOST]);
    a.azure.federate(TEAM_A, &a.namespace, "reader", "shop/");
    a.azure.federate(TEAM_B, &b.namespace, "reader", "blog/");
    let rules = json!({"rules": [
        {"namespaces": [a.namespace], "certificates": ["shop/*"]},
        {"namespaces": [b.namespace], "certificates": ["blog/*", "shop/allowed"]},
    ]});
    swap_in(&a.folder, &rules.to_string());
    let _operator = a.operator(&[
        "--custom-resources",
        "--require-service-account",
        &format!("--access-policy={}", a.folder.join("policy.yaml").display()),
        &format!("--watch-namespaces={},{}", a.namespace, b.namespace),
    ]);
    a.create(&account("reader", TEAM_A));
    b.create(&account("reader", TEAM_B));
    b.create(&account("copied", TEAM_A));
    let read_as = |object: Value, name: &str| object.with(&["spec", "serviceAccountName"], name);
    for source in ["web", "allowed"] {
        a.create(&read_as(vault_certificate(source, source), "reader"));
        a.create(&read_as(ca_bundle(source, &[source]), "reader"));
        wait_eq(|| a.ready("KeyVaultCABundle", source), "True");
    }
    a.wait_for_secret("web", &leaf);

    let versioned = format!("https://SHOP.vault.test/secrets/web/{version}");
    for (name, text, account, reason, cause) in [
        (
            "policy",
            uri("web"),
            json!("reader"),
            "AccessDenied",
            "shop/web",
        ),
        (
            "version",
            versioned,
            json!("reader"),
            "AccessDenied",
            "shop/web",
        ),
        (
            "bare",
            uri("allowed"),
            Value::Null,
            "AccessDenied",
            "spec.serviceAccountName",
        ),
        (
            "role",
            uri("allowed"),
            json!("reader"),
            "CertificateUnavailable",
            TEAM_B,
        ),
        (
            "copied",
            uri("allowed"),
            json!("copied"),
            "CertificateUnavailable",
            "the subject",
        ),
    ] {
        let spec = json!({"uri": text, "serviceAccountName": account});
        b.create(&object("kvtls.dev/v1", "KeyVaultCertificate", name, spec));
        b.wait_for_event(name, reason, cause);
        let name = format!("{name}-cas");
        let spec = json!({"uris": [uri("blog/own"), text], "serviceAccountName": account});
        b.create(&object("kvtls.dev/v1", "KeyVaultCABundle", &name, spec));
        b.wait_for_event(&name, reason, cause);
    }
    let sideways =
        vault_certificate("sideways", "blog/own").with(&["spec", "caUris"], json!([uri("web")]));
    b.create(&read_as(sideways, "reader"));
    b.wait_for_event("sideways", "AccessDenied", "shop/web");
    b.wait_for_secret("sideways", &own);
    assert_eq!(text_in(&b.get("Secret", "sideways"), "ca.crt"), "");
    assert_eq!(b.names("Secret"), ["sideways"]);
    assert_eq!(b.names("ConfigMap"), [""; 0]);
}

#[test]
fn with_an_identity_and_no_policy_it_does_not_start() {
    let bed = bed();
    let without_a_policy = |flags: &[&str]| {
        let mut command = bed.command(flags);
        command.env_remove("KVTLS_ACCESS_POLICY");
        command
    };
    let mut with_a_secret = without_a_policy(&[]);
    with_a_secret
        .env_remove("AZURE_FEDERATED_TOKEN_FILE")
        .env("AZURE_CLIENT_SECRET", "secret");
    for mut command in [
        without_a_policy(&[]),
        without_a_policy(&["--service-account-identities"]),
        with_a_secret,
    ] {
        run(&mut command, "")
            .exits(2)
            .complains("--access-policy FILE")
            .complains("--require-service-account")
            .complains("certificates: ['*/*']");
    }
    Operator::start(&mut without_a_policy(&["--require-service-account"]));
    Operator::start(without_a_policy(&[]).env_remove("AZURE_CLIENT_ID"));
}

#[test]
fn the_chart_and_the_binary_refuse_a_glob_that_reaches_into_another_namespaces_names() {
    let policy = scratch("policy").join("policy.yaml");
    for (glob, is_accepted) in [
        ("shared/{namespace}-*", false),
        ("shared/{namespace}*", false),
        ("shared/*-{namespace}", false),
        ("shared/{namespace}-?", false),
        ("kv-{namespace}-*/web", false),
        ("shared/*--{namespace}--*", false),
        ("shared/{namespace}--*", true),
        ("shared/*--{namespace}", true),
        ("shared/{namespace}-web", true),
        ("kv-{namespace}/*", true),
    ] {
        let rules = json!({"rules": [{"namespaces": ["*"], "certificates": [glob]}]});
        std::fs::write(&policy, rules.to_string()).unwrap();
        let planned = offline(
            &[
                "plan",
                "-f",
                "-",
                "--access-policy",
                policy.to_str().unwrap(),
            ],
            "",
        );
        for run in [
            planned,
            crate::chart::render(&json!({"accessPolicy": rules})),
        ] {
            assert_eq!(run.code == Some(0), is_accepted, "{glob}");
            assert_eq!(
                run.stderr.contains("as in {namespace}--*"),
                !is_accepted,
                "{glob}"
            );
        }
    }
}

#[test]
fn two_dashes_keep_each_namespace_to_its_own_names() {
    let home = own_bed();
    let install = |glob: &str| {
        let rules = json!([{"namespaces": ["*"], "certificates": [glob]}]);
        crate::chart::install(
            &home,
            &crate::chart::basics().with(&["accessPolicy", "rules"], rules),
        )
    };
    install("shared/{namespace}--*").ok();
    let installed = || {
        [
            home.get("Deployment", "kvtls"),
            home.get("ConfigMap", "kvtls"),
        ]
    };
    let before = installed();
    install("shared/{namespace}-*")
        .exits(1)
        .complains("shop-eu");
    assert_eq!(installed(), before);

    let _operator = Operator::start(&mut home.as_pod(&before[0]));
    for (namespace, own, others) in [
        ("shop", Some("shop--web"), "shop-eu--web"),
        ("shop-eu", Some("shop-eu--web"), "shop--web"),
        ("shop--eu", None, "shop--eu--web"),
    ] {
        let team = Bed::in_namespace(home.cluster.clone(), KVTLS, namespace);
        team.create(&ingress("other", &[HOST]).managed(&format!("shared/{others}")));
        team.wait_for_event("other", "AccessDenied", others);
        if let Some(own) = own {
            let certificate = format!("shared/{own}");
            team.create(&web().managed(&certificate));
            team.wait_for_secret(SECRET, &home.azure.issue(&certificate, &[HOST]));
        }
    }
}
