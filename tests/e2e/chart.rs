//! The chart, installed for real. There is no kubelet, so the tests run each pod's program themselves.

use std::fs;

use testbed::azure::OPERATOR;

use crate::prelude::*;

pub fn helm(bed: &Bed, arguments: &[&str]) -> Run {
    run(
        bed.cluster.client("helm", &bed.namespace).args(arguments),
        "",
    )
}

pub fn install(bed: &Bed, values: &Value) -> Run {
    let mut helm = bed.cluster.client("helm", &bed.namespace);
    run(
        helm.args(["upgrade", "--install", "kvtls", "--values=-"])
            .arg(project("charts/kvtls")),
        values.to_string(),
    )
}

/// Runs the hook's program too, as a kubelet would.
pub fn uninstall(home: &Bed) {
    std::thread::scope(|scope| {
        let uninstall = scope.spawn(|| helm(home, &["uninstall", "kvtls"]).ok());
        let job = wait_for("the hook", || {
            Some(home.get("Job", "kvtls-release")).filter(|job| !job.is_null())
        });
        assert!(!home.exists("Deployment", "kvtls"));
        run(&mut home.as_pod(&job), "").ok();
        home.patch(
            "Job",
            "kvtls-release/status",
            &json!({"status": completed(&job)}),
        );
        uninstall.join().unwrap();
    });
}

pub fn render(values: &Value) -> Run {
    run(
        tool("helm")
            .args(["template", "kvtls", "--values=-"])
            .arg(project("charts/kvtls")),
        values.to_string(),
    )
}

fn with_the_prometheus_operator() -> Bed {
    let bed = own_bed();
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        bed.cluster.install_stand_in("monitoring.coreos.com", kind);
    }
    bed
}

fn may(bed: &Bed, action: &str, namespace: &str) -> bool {
    let user = format!("--as=system:serviceaccount:{}:kvtls", bed.namespace);
    let arguments: Vec<_> = ["auth", "can-i", &user, "-n", namespace]
        .into_iter()
        .chain(action.split(' '))
        .collect();
    bed.kubectl(&arguments, "").stdout.starts_with("yes")
}

pub fn basics() -> Value {
    json!({"keyvaultDnsSuffix": "vault.test", "pollInterval": "1s", "azure": {"clientId": OPERATOR}})
}

#[test]
fn cluster_wide_from_install_to_uninstall() {
    let (home, packaged) = (own_bed(), scratch("chart"));
    let team = home.neighbour();
    home.patch(
        "Namespace",
        &home.namespace,
        &json!({}).labelled("pod-security.kubernetes.io/enforce", "restricted"),
    );
    helm(
        &home,
        &[
            "package",
            project("charts/kvtls").to_str().unwrap(),
            "--destination",
            packaged.to_str().unwrap(),
        ],
    )
    .ok();
    let archive = packaged.join(format!("kvtls-{}.tgz", env!("CARGO_PKG_VERSION")));
    assert!(
        helm(&home, &["install", "kvtls", archive.to_str().unwrap()])
            .ok()
            .contains("kvtls doctor")
    );
    install(
        &home,
        &basics()
            .with(&["accessPolicy", "allowAll"], true)
            .with(&["finalizer"], true),
    )
    .ok();

    let deployment = home.get("Deployment", "kvtls");
    let template = &deployment["spec"]["template"];
    home.create(&named("Pod", "restricted").with(&["spec"], template["spec"].clone()));
    assert_eq!(
        template["metadata"]["labels"]["azure.workload.identity/use"],
        "true"
    );
    assert_eq!(
        home.annotation("ServiceAccount", "kvtls", CLIENT_ID),
        OPERATOR
    );
    for action in [
        "create serviceaccounts --subresource=token",
        "patch leases/kvtls",
        "create ingresses",
        "get configmaps",
    ] {
        assert!(!may(&home, action, &team.namespace), "{action}");
    }

    let operator = Operator::start(&mut home.as_pod(&deployment));
    team.create(&web());
    team.wait_for_secret(SECRET, &home.azure.issue("web", &[HOST]));
    team.wait_for_event("web", "TlsUpdated", "");
    operator.stop();

    uninstall(&home);
    let metadata = team.get("Ingress", "web")["metadata"].take();
    assert_eq!(
        (&metadata["finalizers"], &metadata["annotations"]),
        (&Value::Null, &web()["metadata"]["annotations"])
    );
    assert_eq!(
        (team.tls_of("web"), team.exists("Secret", SECRET)),
        (json!([tls(SECRET, &[HOST])]), true)
    );
}

#[test]
fn namespaced_with_a_policy_from_values() {
    let home = own_bed();
    let (team, outside) = (home.neighbour(), home.neighbour());
    let rules = json!([{"namespaces": [team.namespace], "certificates": ["shop/web"]}]);
    install(
        &home,
        &basics()
            .with(&["watchNamespaces"], json!([team.namespace]))
            .with(&["accessPolicy", "rules"], rules),
    )
    .ok();
    assert_eq!(
        [&team, &outside, &home].map(|bed| may(&home, "list secrets", &bed.namespace)),
        [true, false, false]
    );

    let _operator = Operator::start(&mut home.as_pod(&home.get("Deployment", "kvtls")));
    let untouched = outside.create(&web());
    team.create(&web());
    team.create(&ingress("other", &[HOST]).managed("other"));
    team.wait_for_secret(SECRET, &home.azure.issue("web", &[HOST]));
    team.wait_for_event("other", "AccessDenied", "shop/other");
    assert_eq!(outside.get("Ingress", "web"), untouched);
    assert!(
        outside
            .cli(&["explain", "ing", "web"])
            .ok()
            .contains("Add its namespace to --watch-namespaces")
    );
}

#[test]
fn the_rollout_record_takes_two_roles_and_outlasts_an_uninstall_while_it_is_in_force() {
    let home = own_bed();
    let (team, late) = (home.neighbour(), home.neighbour());
    let rules = json!([{"namespaces": ["*"], "certificates": ["shop/web"]}]);
    let values = basics().with(&["accessPolicy", "rules"], rules);
    install(&home, &values).ok();
    let operator = Operator::start(&mut home.as_pod(&home.get("Deployment", "kvtls")));
    let good = home.azure.issue("web", &[HOST]);
    team.create(&web());
    team.wait_for_secret(SECRET, &good);
    let wrong = home.azure.issue("web", &[HOST]);
    team.wait_for_secret(SECRET, &wrong);

    let kubectl = |line: &str| home.kubectl(&Vec::from_iter(line.split(' ')), "");
    kubectl("create clusterrole on-call --verb=get,list,patch --resource=secrets,ingresses").ok();
    kubectl("create clusterrolebinding on-call --clusterrole=on-call --user=on-call").ok();
    let for_all = |command| home.cli(&[command, "--certificate=shop/web", "-A", "--as=on-call"]);
    wait_eq(|| for_all("history").code, Some(0));
    for_all("rollback")
        .exits(1)
        .complains("nothing has changed");
    assert!(team.holds(SECRET, &wrong));
    kubectl("create rolebinding on-call --role=kvtls-pin --user=on-call").ok();
    wait_until("the Role to count", || for_all("rollback").code == Some(0));
    late.create(&web());
    late.wait_for_secret(SECRET, &good);
    for user in [
        "on-call".to_owned(),
        format!("system:serviceaccount:{}:kvtls", home.namespace),
    ] {
        for action in ["patch configmaps/kvtls", "create configmaps"] {
            assert!(
                kubectl(&format!("auth can-i {action} --as={user}"))
                    .stdout
                    .starts_with("no"),
                "{user} {action}"
            );
        }
    }

    let impostor =
        json!({"metadata": {"name": "kvtls", "labels": {"app.kubernetes.io/name": "kvtls"}}});
    let mut impostor = impostor
        .with(&["kind"], "Deployment")
        .with(&["apiVersion"], "apps/v1");
    impostor["spec"] = home.get("Deployment", "kvtls")["spec"].take();
    team.create(&impostor);
    let ambiguous = home.cli(&["pause", "--certificate=shop/web", "-A"]);
    ambiguous
        .complains(&format!("{}/kvtls", team.namespace))
        .complains("--operator-namespace")
        .exits(1);
    assert!(!team.exists("ConfigMap", "kvtls-rollout"));
    team.delete("Deployment", "kvtls");

    operator.stop();
    uninstall(&home);
    install(&home, &values).ok();
    let operator = Operator::start(&mut home.as_pod(&home.get("Deployment", "kvtls")));
    let later = home.neighbour();
    later.create(&web());
    wait_eq(|| later.health("web"), "Healthy");
    assert!(later.holds(SECRET, &good));

    let good = home.azure.issue("web", &[HOST]);
    home.cli(&["resume", "--certificate=shop/web", "-A"]).ok();
    operator.settle();
    operator.stop();
    uninstall(&home);
    assert!(!home.exists("ConfigMap", "kvtls-rollout") && team.holds(SECRET, &good));
}

#[test]
fn while_the_record_cannot_be_read_secrets_rotate_and_no_new_one_guesses() {
    let home = own_bed();
    let (team, late) = (home.neighbour(), home.neighbour());
    let values = basics().with(&["accessPolicy", "allowAll"], true);
    install(&home, &values).ok();
    let start = || Operator::start(&mut home.as_pod(&home.get("Deployment", "kvtls")));
    let operator = start();
    team.create(&web());
    team.wait_for_secret(SECRET, &home.azure.issue("web", &[HOST]));
    operator.stop();
    home.delete("RoleBinding", "kvtls-rollout");
    wait_until("the right to go", || {
        !may(&home, "get configmaps/kvtls-rollout", &home.namespace)
    });

    let operator = start();
    let renewed = home.azure.issue("web", &[HOST]);
    team.wait_for_secret(SECRET, &renewed);
    late.create(&web());
    late.wait_for_event(
        "web",
        "CertificateUnavailable",
        "RBAC does not let kvtls read",
    );
    assert!(!late.exists("Secret", SECRET));
    assert_eq!(
        operator
            .log()
            .matches("rollout record cannot be read")
            .count(),
        1
    );
    install(&home, &values).ok();
    late.wait_for_secret(SECRET, &renewed);
}

#[test]
fn keep_tls_has_the_api_version_of_the_kubernetes_that_it_is_rendered_for() {
    for (kubernetes, version) in [("1.35.4", "v1beta1"), ("1.36.0", "v1")] {
        let mut helm = tool("helm");
        helm.args([
            "template",
            "--set=admissionPolicy.keepTls=true",
            "--show-only=templates/keep-tls.yaml",
            "--kube-version",
            kubernetes,
        ]);
        let rendered = parse(&run(helm.arg(project("charts/kvtls")), "").ok());
        assert_eq!(
            rendered[0]["apiVersion"],
            format!("admissionregistration.k8s.io/{version}")
        );
    }
}

#[test]
fn keep_tls_is_on_by_default_only_where_the_cluster_serves_it() {
    let served = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy";
    for (flags, is_on) in [
        (&[][..], false),
        (&[served], true),
        (&[served, "--set=admissionPolicy.keepTls=false"], false),
        (&[served, "--set=dryRun=true"], false),
    ] {
        let rendered = run(
            tool("helm")
                .arg("template")
                .args(flags)
                .arg(project("charts/kvtls")),
            "",
        )
        .ok();
        assert_eq!(
            rendered.contains("kind: MutatingAdmissionPolicy"),
            is_on,
            "{flags:?}"
        );
    }
}

#[test]
fn a_service_account_that_the_chart_leaves_out_is_told_so() {
    let home = own_bed();
    let values = basics()
        .with(&["requireServiceAccount"], true)
        .with(&["rbac", "serviceAccountNames"], json!(["reader"]));
    install(&home, &values).ok();
    let _operator = Operator::start(&mut home.as_pod(&home.get("Deployment", "kvtls")));
    home.create(&named("ServiceAccount", "other").annotated(CLIENT_ID, OPERATOR));
    home.create(&web().annotated(ACCOUNT, "other"));
    let warning = home.wait_for_event("web", "CertificateUnavailable", "rbac.serviceAccountNames");
    assert!(
        warning.starts_with(r#"kvtls may not sign in as ServiceAccount "other":"#),
        "{warning}"
    );
}

#[test]
fn a_ca_bundle_from_values_reaches_the_operator_and_explain() {
    let (bed, bundle) = (own_bed(), json!({"pem": pki::root_pem()}));
    install(
        &bed,
        &basics()
            .with(&["accessPolicy", "allowAll"], true)
            .with(&["caBundle"], bundle.clone()),
    )
    .ok();
    let _operator = Operator::start(&mut bed.as_pod(&bed.get("Deployment", "kvtls")));
    let root = forge::Draft::ca("old root").self_signed();
    bed.azure.store(
        "web",
        &forge::Draft::leaf(&[HOST])
            .issued_by(&root)
            .with(&[&root])
            .pem(),
    );
    bed.create(&web());
    wait_eq(|| bed.health("web"), "Healthy");
    bed.wait_for_secret(SECRET, &bed.azure.issue("web", &[HOST]));
    assert!(
        bed.cli(&["explain", "ing/web"])
            .ok()
            .contains(r#"leads to the trusted root "CN=testbed root""#)
    );

    let elsewhere = render(
        &json!({"caBundle": {"configMap": "roots", "key": "all.pem"}, "holdRegressions": false}),
    )
    .ok();
    for expected in [
        "--ca-bundle=/etc/kvtls/ca-bundle/all.pem",
        r#"{name: "roots"}"#,
        "--hold-regressions=false",
    ] {
        assert!(elsewhere.contains(expected), "{expected}");
    }
    render(&json!({"caBundle": bundle.with(&["configMap"], "roots")}))
        .exits(1)
        .complains("set only one");
    render(&json!({"caBundle": {"pem": Leaf::new(&[HOST]).pem()}}))
        .exits(1)
        .complains("holds a private key");
}

#[test]
fn a_mistake_in_the_values_fails_and_is_named() {
    for (values, text) in [
        (json!({"pollIntervall": "1m"}), "pollIntervall"),
        (json!({"pollInterval": "soon"}), "pollInterval"),
        (json!({"azure": {"clientID": OPERATOR}}), "clientID"),
        (json!({"labelSelector": "a b"}), "labelSelector"),
        (
            json!({"accessPolicy": {"rules": [{"namespaces": ["a"], "certificates": ["web"]}]}}),
            "certificates",
        ),
        (json!({"leaderElect": false}), "set replicas=1"),
        (basics(), "accessPolicy.allowAll=true"),
        (
            json!({"serviceAccountIdentities": true, "serviceAccount": {"create": false}}),
            "accessPolicy.rules",
        ),
        (
            json!({"managedIdentity": true}),
            "requireServiceAccount=true",
        ),
    ] {
        render(&values).exits(1).complains(text);
    }
    for labels in ["podLabels", "commonLabels"] {
        let values = json!({labels: {"azure.workload.identity/use": "true"}, "serviceAccount": {"create": false}});
        render(&values).exits(1).complains("accessPolicy.allowAll");
    }
}

#[test]
fn every_option_renders_what_the_api_server_and_the_binary_accept() {
    let (bed, on) = (bed(), json!({"enabled": true}));
    let mut values = json!({
        "azure": {"clientId": OPERATOR, "tenantId": "example.com", "existingSecret": "azure"}, "requireServiceAccount": true,
        "proxy": {"https": "http://proxy.test:3128", "noProxy": ["a.test"]}, "extraCa": {"configMap": "roots"},
        "labelSelector": "a in (b, c),!d", "gatewayClass": [], "probe": {"traefik": "pods.traefik.svc:8443", "edge/public": "[::1]:443"}, "safeCutover": false, "logFormat": "json",
        "crlHosts": ["*.ca.test"], "crlInterval": "2h", "leaseFlowSchema": true,
        "useIngressTls": "default_on", "tlsCertificateIssuerOverrides": {"a.test": "a", "b.test": "b"},
        "tlsCertificateIssuerTypeOverrides": {"a.test": "cert-manager.io/issuer"}, "rbac": {"serviceAccountNames": ["reader"]},
        "image": {"pullSecrets": ["registry"]}, "tolerations": [{"operator": "Exists"}], "podLabels": {"a": "b"}, "networkPolicy": on,
    });
    let rendered = render(&values).ok();
    // A pod's ServiceAccount has to exist, which a dry run does not bring about.
    let (mut pods, others): (Vec<_>, Vec<_>) = parse(&rendered)
        .into_iter()
        .partition(|object| object["kind"] == "Pod");
    let pod = pods
        .remove(0)
        .with(&["metadata", "namespace"], bed.namespace.as_str())
        .with(&["spec", "serviceAccountName"], "operator");
    bed.kubectl(&["create", "--dry-run=server", "-f", "-"], &pod.to_string())
        .ok();
    run(
        bed.cluster
            .client("kubectl", "default")
            .args(["create", "--dry-run=server", "-f", "-"]),
        json!({"apiVersion": "v1", "kind": "List", "items": others}).to_string(),
    )
    .ok();
    let deployment = parse(&rendered)
        .into_iter()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    let flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap()[1..]
        .iter()
        .filter_map(Value::as_str);
    offline(
        &["plan", "-f", "-"]
            .into_iter()
            .chain(flags)
            .collect::<Vec<_>>(),
        "",
    )
    .ok();

    (values["serviceMonitor"], values["prometheusRule"]) = (on.clone(), on);
    let objects = parse(&render(&values).ok());
    let spec = |kind: &str| {
        &objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()["spec"]
    };
    assert_eq!(
        spec("ServiceMonitor")["endpoints"][0]["port"],
        spec("Service")["ports"][0]["name"]
    );
    assert_eq!(
        [spec("PrometheusRule").clone()],
        *parse(&fs::read_to_string(project("config/prometheus/alerts.yaml")).unwrap())
    );
}

#[test]
fn the_admission_policy_warns_exactly_when_the_planner_would() {
    let bed = own_bed();
    bed.cluster.install_gateway_api();
    install(
        &bed,
        &json!({"keyvaultDnsSuffix": "vault.test", "admissionPolicy": {"enabled": true}}),
    )
    .ok();
    let warning = |object: &Value| {
        bed.kubectl(
            &["apply", "--dry-run=server", "-f", "-"],
            &object.to_string(),
        )
        .exits(0)
        .stderr
    };
    wait_until("the policy to apply", || {
        warning(&web().annotated(URI, "")).contains("is missing")
    });
    let uris = [
        " HTTPS://shop.vault.test:443/secrets/Web/?api-version=7.4 ",
        "https://shop.vault.test/keys/web",
        "https://shopXvault.test/secrets/a",
    ];
    let objects = uris.into_iter().flat_map(|text| {
        [
            web().annotated(URI, text),
            gateway(
                "edge",
                &[vault_listener("https", HOST, "web").with(&["tls", "options", URI], text)],
            ),
        ]
    });
    for object in objects.chain([
        ingress("plain", &[HOST]),
        web().annotated(MANAGED, "yes"),
        gateway("edge", &[listener("https", HOST)]).managed("web"),
    ]) {
        let planned = offline(
            &["plan", "-f", "-", "--keyvault-dns-suffix=vault.test"],
            object.to_string(),
        );
        assert_eq!(
            warning(&object).contains("Warning"),
            planned.code == Some(1),
            "{object}"
        );
    }
}

#[test]
fn the_plain_manifests_and_the_samples_apply() {
    let bed = own_bed();
    bed.cluster.install_gateway_api();
    bed.cluster.install_custom_resources();
    let kubectl = |arguments: [&str; 2], path: &str| {
        run(
            bed.cluster
                .client("kubectl", "default")
                .args(arguments)
                .arg(project(path)),
            "",
        )
        .exits(0)
    };
    assert_eq!(
        kubectl(["apply", "-k"], "config/manifests").stderr,
        "",
        "no Pod Security warning"
    );
    for sample in [
        "ingress",
        "ingress-host-overrides",
        "ingress-service-account",
        "gateway",
        "listener-set",
        "certificate",
        "mutual-tls",
    ] {
        kubectl(["apply", "-f"], &format!("config/samples/{sample}.yaml"));
    }
    assert!(bed.within("kvtls").exists("Deployment", "kvtls"));
}

#[test]
fn as_a_subchart_it_takes_what_a_platform_adds() {
    let parent = scratch("parent");
    fs::create_dir(parent.join("charts")).unwrap();
    std::os::unix::fs::symlink(project("charts/kvtls"), parent.join("charts/kvtls")).unwrap();
    let dependency = json!({"name": "kvtls", "version": "*", "condition": "kvtls.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.join("Chart.yaml"), chart.to_string()).unwrap();
    let bed = with_the_prometheus_operator();
    let render = |values: Value| {
        let mut helm = bed.cluster.client("helm", &bed.namespace);
        parse(
            &run(
                helm.args(["template", "--dry-run=server", "--values=-"])
                    .arg(&parent),
                json!({"kvtls": values}).to_string(),
            )
            .ok(),
        )
    };
    assert!(render(json!({"enabled": false})).is_empty());

    let objects = render(json!({
        "enabled": true, "image": {"tag": 20_261_226}, "commonLabels": {"team": "platform", "mesh": "on"},
        "podLabels": {"mesh": "off"}, "podAnnotations": {"note": "hello"}, "customResources": {"enabled": true},
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "extraObjects": [named("Secret", "{{ .Release.Name }}-more").labelled("team", "platform")],
        "serviceMonitor": {"enabled": true, "interval": "15s", "labels": {"mesh": "off"}},
        "prometheusRule": {"enabled": true, "expiringDays": 2, "aboutToExpireDays": 0.5, "unreadMinutes": 300, "pinnedHours": 3},
    }));
    for object in &objects {
        assert_eq!(object["metadata"]["labels"]["team"], "platform", "{object}");
    }
    let of_kind = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()
    };
    for pod in ["Deployment", "Job"].map(|kind| &of_kind(kind)["spec"]["template"]) {
        assert_eq!(pod["metadata"]["labels"]["mesh"], "off");
        assert_eq!(pod["metadata"]["annotations"]["note"], "hello");
        assert_eq!(pod["spec"]["containers"][0]["name"], "kvtls");
        assert_eq!(pod["spec"]["containers"][0]["image"], "kvtls:20261226");
    }
    let pod = &of_kind("Deployment")["spec"]["template"]["spec"];
    assert_eq!(
        [
            &pod["volumes"][0]["name"],
            &pod["containers"][0]["volumeMounts"][0]["name"]
        ],
        ["more"; 2]
    );
    assert_eq!(
        of_kind("ServiceMonitor")["metadata"]["labels"]["mesh"],
        "off"
    );
    assert_eq!(of_kind("Secret")["metadata"]["name"], "release-name-more");
    assert_eq!(
        of_kind("ServiceMonitor")["spec"]["endpoints"][0]["interval"],
        "15s"
    );
    let alerts = of_kind("PrometheusRule").to_string();
    for part in [
        "< 2 * 86400",
        "in under 2 days",
        "< 0.5 * 86400",
        "> 300 * 60",
        "over 300 minutes",
        r#""for":"3h""#,
    ] {
        assert!(alerts.contains(part), "{part}");
    }
}

#[test]
fn the_admission_policy_denies_only_a_new_mistake_and_the_hook_spares_other_releases() {
    let bed = own_bed();
    bed.cluster.install_gateway_api();
    let broken = |name| ingress(name, &[HOST]).annotated(MANAGED, "true");
    let broken_listener = [listener("https", HOST).with(&["tls", "options", URI], "nonsense")];
    bed.create(&broken("old"));
    bed.create(&gateway("old", &broken_listener));
    let values = json!({"keyvaultDnsSuffix": "vault.test", "admissionPolicy": {"enabled": true, "action": "Deny"}});
    let notes = install(&bed, &values).ok();
    assert!(
        notes.contains(&format!("kvtls release \\\n    '--ingress-class={CLASS}'")),
        "{notes}"
    );
    let trial = bed.path("Ingress") + "?dryRun=All";
    wait_until("the policy to apply", || {
        bed.request("POST", &trial, &broken("new")).is_err()
    });
    assert!(bed.try_create(&gateway("new", &broken_listener)).is_err());
    assert!(
        bed.try_patch("Ingress", "old", &json!({}).annotated(URI, "nonsense"))
            .is_err()
    );

    let add = |listener: Value| {
        bed.try_patch(
            "Gateway",
            "old",
            &json!([{"op": "add", "path": "/spec/listeners/-", "value": listener}]),
        )
    };
    add(json!({"name": "http", "protocol": "HTTP", "port": 80})).unwrap();
    add(vault_listener("api", "api.example.com", "api")).unwrap();
    add(listener("blog", "blog.example.com").with(&["tls", "options", URI], "rubbish"))
        .unwrap_err();

    bed.create(&web().of_class("nginx"));
    let operator = bed.operator(&[&format!("--ingress-class={CLASS},nginx")]);
    let verdicts = || {
        [
            bed.health("old"),
            bed.annotation("Gateway", "old", HEALTH),
            bed.health("web"),
        ]
    };
    wait_eq(verdicts, ["Degraded"; 3]);
    operator.stop();
    uninstall(&bed);
    assert_eq!(verdicts(), [Value::Null, Value::Null, json!("Degraded")]);
}

/// The rules that Microsoft lists for AKS's deployment safeguards, which Automatic enforces.
#[test]
fn it_passes_the_safeguards_of_aks_automatic() {
    let everything = json!({"serviceMonitor": {"enabled": true}, "networkPolicy": {"enabled": true}, "azure": {"clientId": OPERATOR}, "accessPolicy": {"allowAll": true}});
    // Argo CD renders it with no cluster, and would never finish deleting it with the hook.
    assert!(!render(&everything).ok().contains("post-delete"));
    let bed = with_the_prometheus_operator();
    let mut helm = bed.cluster.client("helm", "kvtls");
    helm.args(["template", "kvtls", "--dry-run=server", "--values=-"]);
    let objects = parse(&run(helm.arg(project("charts/kvtls")), everything.to_string()).ok());
    let of_kind =
        |kind: &str| Vec::from_iter(objects.iter().filter(|object| object["kind"] == kind));
    assert_eq!(of_kind("Service").len(), 1, "no two may have one selector");
    assert_eq!(of_kind("Job").len(), 1);
    for workload in [of_kind("Deployment"), of_kind("Job")].concat() {
        let template = &workload["spec"]["template"];
        let container = &template["spec"]["containers"][0];
        let (_, tag) = container["image"]
            .as_str()
            .unwrap()
            .rsplit_once(':')
            .unwrap();
        assert_ne!(tag, "latest");
        // Smaller requests are raised to 100m and 100Mi, and must then still be within the limits.
        let resources = &container["resources"];
        assert!(
            resources["requests"]["cpu"].is_string() && resources["requests"]["memory"].is_string()
        );
        let limit = resources["limits"]["memory"]
            .as_str()
            .unwrap()
            .strip_suffix("Mi")
            .unwrap();
        assert!(limit.parse::<u32>().unwrap() >= 100 && resources["limits"]["cpu"].is_null());
        let mut labels = template["metadata"]["labels"].as_object().unwrap().keys();
        assert!(labels.all(|label| !label.starts_with("kubernetes.azure.com")));
        assert!(template["spec"]["tolerations"].is_null());
    }
    let pod = &of_kind("Deployment")[0]["spec"]["template"]["spec"];
    assert!(pod["topologySpreadConstraints"].is_array());
    assert!(
        pod["containers"][0]["livenessProbe"].is_object()
            && pod["containers"][0]["readinessProbe"].is_object()
    );
}
