//! `kvtls doctor` on the chart as it is installed. There is no kubelet, so the test plays that part.

use crate::{chart, prelude::*};

fn values() -> Value {
    let policy = json!({"rules": [{"namespaces": ["*"], "certificates": ["shop/*"]}]});
    chart::basics()
        .with(&["accessPolicy"], policy)
        .with(&["ingressClass"], json!(["traefik"]))
        .with(&["doctor", "uris"], json!([uri("web")]))
}

fn set_ready(bed: &Bed, ready: u8) {
    bed.patch("Deployment", "kvtls/status", &json!({"status": {"replicas": 2, "updatedReplicas": 2, "readyReplicas": ready, "availableReplicas": ready}}));
}

#[track_caller]
fn fails(ended: Run, check: &str, words: &[&str]) {
    let printed = ended.exits(1).stdout;
    let is_it = |line: &str| {
        line.starts_with(&format!("FAILED    {check}"))
            && words.iter().all(|word| line.contains(word))
    };
    assert!(printed.lines().any(is_it), "{printed}");
}

#[test]
fn it_passes_a_right_installation_and_names_the_cause_and_fix_of_each_broken_one() {
    let bed = own_bed();
    let doctor = || bed.cli(&["doctor"]);
    fails(
        doctor(),
        "operator",
        &["no Deployment", "install the chart"],
    );
    bed.create(&ingress_class("traefik", "traefik.io/ingress-controller"));
    chart::install(&bed, &values()).ok();
    fails(doctor(), "operator", &["0 of 2", "kubectl logs"]);
    set_ready(&bed, 2);
    fails(doctor(), "leader", &["no replica holds", "log"]);
    let operator = Operator::start(&mut bed.as_pod(&bed.get("Deployment", "kvtls")));
    operator.wait_for_log("reconciling");
    assert!(doctor().ok().lines().all(|line| line.starts_with("ok")));

    // As `helm test` runs it.
    let hooks = parse(&chart::helm(&bed, &["get", "hooks", "kvtls"]).ok());
    let pod = hooks.iter().find(|hook| hook["kind"] == "Pod").unwrap();
    // No webhook gives that pod a token here. Once it has finished, that says nothing of the operator's.
    bed.create(pod);
    fails(doctor(), "identity", &["webhook"]);
    let finished = json!({"status": {"phase": "Succeeded"}});
    bed.patch("Pod", "kvtls-doctor/status", &finished);
    doctor().ok();
    let in_the_pod = || bed.as_pod(&json!({"spec": {"template": pod}}));
    fails(
        run(&mut in_the_pod(), ""),
        "read",
        &["404 SecretNotFound", "import"],
    );
    bed.azure
        .store("web", &Leaf::valid(&[HOST], -90 * DAY, -DAY).pfx());
    fails(run(&mut in_the_pod(), ""), "checks", &["expired"]);
    bed.azure.issue("web", &[HOST]);
    let writes = bed.writes();
    let printed = run(&mut in_the_pod(), "").ok();
    assert!(
        printed.lines().all(|line| line.starts_with("ok")) && printed.lines().count() == 17,
        "{printed}"
    );
    assert_eq!(bed.writes(), writes);
    fails(
        run(
            in_the_pod().env("AZURE_CLIENT_ID", "99999999-0000-0000-0000-000000000000"),
            "",
        ),
        "sign-in",
        &["AADSTS"],
    );
    fails(
        run(in_the_pod().env_remove("AZURE_FEDERATED_TOKEN_FILE"), ""),
        "identity",
        &["webhook", "--enable-workload-identity"],
    );
    fails(
        run(
            in_the_pod().env("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port())),
            "",
        ),
        "connection",
        &["proxy"],
    );
    fails(
        run(
            in_the_pod().arg("--uri=https://shop.vault.example/certificates/web"),
            "",
        ),
        "name",
        &["cloud"],
    );

    let nobody = bed.user_with("nobody", json!([]));
    assert!(
        run(bed.kvtls(&nobody).arg("doctor"), "")
            .ok()
            .starts_with("not seen")
    );

    bed.create(&web().of_class("treafik"));
    fails(
        doctor(),
        "objects",
        &["/web", "treafik", "correct its class"],
    );
    assert!(
        bed.cli(&["explain", "ingress/web"])
            .ok()
            .contains("These exist: traefik")
    );
    bed.patch(
        "Ingress",
        "web",
        &web().of_class("traefik").managed("other/web"),
    );
    fails(doctor(), "objects", &["access policy", "rule"]);
    bed.patch(
        "ConfigMap",
        "kvtls",
        &json!({"data": {"policy.yaml": "rules: 3"}}),
    );
    fails(doctor(), "policy", &["cannot be read", "correct it"]);
    bed.delete("ConfigMap", "kvtls");
    bed.delete("ClusterRoleBinding", "kvtls");
    wait_until("the right to go", || {
        doctor().stdout.contains("may not get ingresses")
    });
    operator.stop();

    bed.patch("Ingress", "web", &web().of_class("traefik"));
    for (path, value, check, words) in [
        (
            &["ingressClass"][..],
            json!(["treafik"]),
            "classes",
            ["there are traefik", "ingressClass"],
        ),
        (
            &["azure", "clientId"],
            json!(""),
            "identity",
            ["no Azure identity", "azure.clientId"],
        ),
        (
            &["azure", "existingSecret"],
            json!("absent"),
            "identity",
            ["does not exist", "client-secret"],
        ),
        (
            &["useIngressTls"],
            json!("default_off"),
            "crds",
            ["certificates.cert-manager.io", "install cert-manager"],
        ),
        (
            &["image", "tag"],
            json!("0.1.0"),
            "version",
            ["0.1.0", "image.tag"],
        ),
        (
            &["dryRun"],
            json!(true),
            "dry-run",
            ["writes nothing", "dryRun"],
        ),
    ] {
        chart::install(
            &bed,
            &values()
                .with(&["azure", "tenantId"], azure::TENANT)
                .with(path, value),
        )
        .ok();
        fails(doctor(), check, &words);
    }
    assert!(
        bed.cli(&["explain", "ingress/web"])
            .ok()
            .contains("The operator is in a dry run")
    );
}

#[test]
fn it_misses_no_right_that_the_chart_grants() {
    let bed = own_bed();
    bed.cluster.install_cert_manager();
    let all_on = values()
        .with(&["customResources", "enabled"], true)
        .with(&["serviceAccountIdentities"], true)
        .with(&["useIngressTls"], "default_off");
    chart::install(&bed, &all_on).ok();
    bed.create(&web().of_class("traefik").annotated(ACCOUNT, "reader"));
    let rights = || {
        let lines = parse(&bed.cli(&["doctor", "-o", "json"]).stdout).remove(0);
        let mut lines = lines["items"].as_array().unwrap().iter();
        lines.find(|line| line["check"] == "rights").unwrap()["message"].to_string()
    };
    // The right to all ConfigMaps takes in the rollout record.
    let roles = [
        ("ClusterRole", "kvtls"),
        ("ClusterRole", "kvtls-classes"),
        ("Role", "kvtls-lease"),
    ];
    for (kind, name) in roles {
        // One rule for each right, so that each can be taken away alone.
        let mut single = Vec::new();
        for rule in bed.get(kind, name)["rules"].as_array().unwrap() {
            for resource in rule["resources"].as_array().unwrap() {
                let verbs = rule["verbs"].as_array().unwrap().iter();
                single.extend(verbs.map(|verb| {
                    rule.clone()
                        .with(&["resources"], json!([resource]))
                        .with(&["verbs"], json!([verb]))
                }));
            }
        }
        for right in &single {
            let [verb, resource] =
                ["verbs", "resources"].map(|field| right[field][0].as_str().unwrap());
            let others = Vec::from_iter(single.iter().filter(|other| *other != right));
            bed.patch(kind, name, &json!({"rules": others}));
            let expected = format!("{verb} {resource}");
            wait_until(&expected, || rights().contains(&expected));
        }
        bed.patch(kind, name, &json!({"rules": single}));
    }
}
