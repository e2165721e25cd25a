//! `kvtls plan`

use std::fs;

use crate::prelude::*;

const INGRESS: &str = r#"apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  annotations:
    kubernetes.azure.com/tls-cert-keyvault-managed: "true"
    kubernetes.azure.com/tls-cert-keyvault-uri: https://shop.vault.azure.net/certificates/web
spec:
  ingressClassName: webapprouting.kubernetes.azure.com
  rules:
    - host: shop.example.com
"#;

fn plan(input: impl AsRef<[u8]>, format: &str) -> Run {
    offline(&["plan", "-f", "-", "-o", format], input)
}

fn items(output: &str) -> Vec<Value> {
    serde_json::from_value(serde_json::from_str::<Value>(output).unwrap()["items"].take()).unwrap()
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let object = parse(INGRESS).remove(0);
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", INGRESS.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(order)
            .collect::<Vec<_>>()
    };
    let texts = [
        INGRESS.to_owned(),
        format!("\u{feff}{INGRESS}"),
        INGRESS.replace('\n', " # note\r\n"),
        format!("# Source: chart\n---\n---\n{INGRESS}...\n---\n# nothing\n---\n"),
        INGRESS
            .replace("name: web", "name: &name web")
            .replace("- host: shop.example.com", "- <<: {host: shop.example.com}"),
        serde_json::to_string_pretty(&object)
            .unwrap()
            .replace("  ", "\t"),
        json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string(),
    ];
    for input in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        let expected = [object.clone().with_tls(SECRET, &[HOST])];
        assert_eq!(
            items(&plan(&input, "json").ok()),
            expected,
            "{}",
            String::from_utf8_lossy(&input)
        );
        assert_eq!(parse(&plan(&input, "yaml").ok()), expected);
    }
}

#[test]
fn other_documents_mean_to_kubectl_what_they_did() {
    let other = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: odd}
data: {a: "yes", b: "0644", c: "1e3", d: "null", e: "2024-01-01", "on": "1:30", g: "x: y\n  z\n", h: "\e[2J\u009b", i: "", j: "1_000", k: "0x1f", l: "<<", m: "="}
numbers: [0644, 0x1f, 1.5, yes, off, ~, 2024-01-01, 1.10, 9007199254740993]
"#;
    let as_kubectl_reads = |yaml: &str| {
        run(
            tool("kubectl").args(["label", "--local", "-f", "-", "-o", "json", "a=b"]),
            yaml,
        )
        .ok()
    };
    for input in [other.to_owned(), other.replace(r"\e[2J\u009b", "plain")] {
        let output = plan(&input, "yaml").ok();
        assert_eq!(as_kubectl_reads(&output), as_kubectl_reads(&input));
        assert!(!output.contains(['\u{1b}', '\u{9b}']));
    }
    let diff = plan(format!("{other}---\n{INGRESS}"), "diff").ok();
    assert!(
        diff.starts_with("--- stdin:8\n")
            && diff.contains("+    secretName: keyvault-web")
            && !diff.contains("odd"),
        "{diff}"
    );
}

#[test]
fn a_folder_is_read_whole_before_anything_is_decided() {
    let folder = scratch("manifests");
    fs::create_dir(folder.join("z")).unwrap();
    fs::write(folder.join("a.yml"), INGRESS.replace(CLASS, "internal")).unwrap();
    fs::write(folder.join("README.md"), "not: [yaml").unwrap();
    let planned = || offline(&["plan", "-o", "json", "-f", folder.to_str().unwrap()], "").exits(0);
    planned().complains("left as it is");
    fs::write(
        folder.join("z/class.json"),
        ingress_class("internal", "approuting.kubernetes.azure.com/x").to_string(),
    )
    .unwrap();
    assert_eq!(
        items(&planned().stdout)[0]["spec"]["tls"],
        json!([tls(SECRET, &[HOST])])
    );
    offline(
        &[
            "plan",
            "--service-account-identities",
            "-f",
            project("config/samples").to_str().unwrap(),
        ],
        "",
    )
    .ok();
}

#[test]
fn each_mistake_has_its_place_and_exit_code() {
    let second = |text: String| format!("kind: Other\n---\n{text}");
    for (input, code, text) in [
        (
            second(INGRESS.replace("https://", "")),
            1,
            "stdin:3: Ingress default/web: Warning InvalidInput: ",
        ),
        (
            second(INGRESS.replace("\"true\"", "true")),
            2,
            "stdin:8: the value of kubernetes.azure.com/tls-cert-keyvault-managed",
        ),
        (INGRESS.replace("\"true\"", "yes"), 2, "managed: \"true\""),
        (
            second(INGRESS.replace("  name: web", "  name: [web")),
            2,
            "stdin:",
        ),
        (
            second(INGRESS.replace("kind: Ingress", "kind: Ingress\nkind: Ingress")),
            2,
            "stdin:5: ",
        ),
        (
            INGRESS.replace("kind: Ingress", "kind: ingress"),
            0,
            "check its apiVersion and kind",
        ),
        (
            INGRESS.replace("-managed", "-manged"),
            0,
            "does not know kubernetes.azure.com/tls-cert-keyvault-manged",
        ),
        (INGRESS.replace("- host:", "-"), 2, "stdin:1: in spec, "),
        ("just words".to_owned(), 2, "not a Kubernetes manifest"),
        ("a: 1\nb: \0".to_owned(), 2, "line 2 is not UTF-8"),
    ] {
        let run = plan(input, "yaml").exits(code).complains(text);
        assert_eq!(run.stdout.is_empty(), code == 2);
    }
    offline(&["plan", "-f", "/nonexistent.yaml"], "")
        .exits(2)
        .complains("/nonexistent.yaml: No such file");
}

#[test]
fn the_limits_hold_under_a_memory_cap() {
    let laughs = (1..12).map(|level| {
        format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(9)
        )
    });
    for (input, limit) in [
        (" ".repeat((64 << 20) + 1), "64 MiB"),
        ("[".repeat(100_000), "recursion limit"),
        (
            laughs.fold("a0: &a0 ha\n".to_owned(), |text, line| text + &line),
            "alias",
        ),
        (
            format!(
                "a: &a {}\nb: [{}]",
                "x".repeat(1 << 20),
                "*a, ".repeat(10_000)
            ),
            "limit",
        ),
    ] {
        let mut capped = std::process::Command::new("sh");
        run(
            capped.args(["-c", r#"ulimit -v 1000000; exec "$0" plan -f -"#, KVTLS]),
            input,
        )
        .exits(2)
        .complains(limit);
    }
}

#[test]
fn plan_gives_the_spec_that_run_does_and_leaves_run_nothing_to_change() {
    let (direct, mut random) = (bed(), fastrand::Rng::with_seed(8));
    let rendered = direct.neighbour();
    direct.azure.issue("web", &["*.example.com"]);
    direct.azure.issue("lab", &["lab.example"]);
    let objects: Vec<_> = (0..60)
        .map(|number| generated(&mut random, &format!("object{number}")))
        .collect();
    let flags = [
        "--use-ingress-tls=default_off",
        "--tls-certificate-issuer=le",
        "--keyvault-dns-suffix=vault.test",
    ];
    let planned = items(
        &offline(
            &[&["plan", "-f", "-", "-o", "json"], &flags[..]].concat(),
            json!(objects).to_string(),
        )
        .exits(1)
        .stdout,
    );
    assert!(
        planned
            .iter()
            .zip(&objects)
            .filter(|(after, before)| after != before)
            .count()
            > 15
    );

    objects
        .iter()
        .for_each(|object| drop(direct.create(object)));
    let stored: Vec<_> = planned
        .iter()
        .map(|object| rendered.create(object))
        .collect();
    let operator = direct.operator(
        &[
            &flags[..],
            &[&format!(
                "--watch-namespaces={},{}",
                direct.namespace, rendered.namespace
            )],
        ]
        .concat(),
    );
    // The operator puts the entry of a Secret that is still empty last, and the order is no reason to write again.
    let spec_of = |object: &Value| {
        let mut spec = object["spec"].clone();
        if let Some(entries) = spec.get_mut("tls").and_then(Value::as_array_mut) {
            entries.sort_by_key(Value::to_string);
        }
        spec
    };
    for object in &stored {
        let (kind, name) = (
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap(),
        );
        wait_eq(|| spec_of(&direct.get(kind, name)), spec_of(object));
    }
    operator.settle();
    for object in &stored {
        let [ran, kept] = [&direct, &rendered].map(|bed| {
            bed.get(
                object["kind"].as_str().unwrap(),
                object["metadata"]["name"].as_str().unwrap(),
            )
        });
        assert_eq!(
            (spec_of(&ran), &kept["metadata"]["generation"]),
            (spec_of(object), &json!(1))
        );
    }
}

fn generated(random: &mut fastrand::Rng, name: &str) -> Value {
    let mut hosts = vec![
        "a.example.com",
        "*.example.com",
        "b.corp.example",
        "lab.example",
    ];
    random.shuffle(&mut hosts);
    hosts.truncate(random.usize(1..=4));
    let listeners = hosts.iter().enumerate().map(|(index, host)| {
        match (format!("l{index}"), random.usize(..4)) {
            (name, 0) => vault_listener(&name, host, "other"),
            (name, 1) => listener(&name, host)
                .with(&["tls"], json!({"certificateRefs": [{"name": "theirs"}]})),
            (name, 2) => json!({"name": name, "protocol": "HTTP", "port": 80, "hostname": host}),
            (name, _) => listener(&name, host),
        }
    });
    let mut object = match (listeners.collect::<Vec<_>>(), random.usize(..6)) {
        (listeners, 0 | 1) => gateway(name, &listeners),
        (_, 2) => ingress(name, &hosts).with_tls("theirs", &hosts[..1]),
        (_, 3) => ingress(name, &[&hosts[..], &[""]].concat())
            .of_class([CLASS, "nginx"][random.usize(..2)]),
        _ => ingress(name, &hosts),
    };
    let (web, overrides) = (
        uri("web"),
        format!("corp.example=Issuer/ca,lab.example={}", uri("lab")),
    );
    let choices: [(_, &[&str]); 4] = [
        (MANAGED, &["true", "true", "True", "false", "1"]),
        (URI, &[&web, &web, &web, "bad"]),
        (OVERRIDES, &[&overrides, &overrides, "", "", "bad"]),
        (CERT_MANAGER, &["true"]),
    ];
    for (key, values) in choices {
        if let Some(value) = values.get(random.usize(..=values.len())) {
            object = object.annotated(key, *value);
        }
    }
    object
}

#[test]
fn strict_fails_on_what_is_valid_and_probably_a_mistake() {
    let other = || ingress("other", &[HOST]);
    let pinned = format!("{}/{}", uri("web"), "a".repeat(32));
    let named = web()
        .with_tls("theirs", &[HOST])
        .annotated("kvtls.dev/secret-name", "theirs");
    for (input, complaint) in [
        (json!([web(), other().managed("web")]), None),
        (json!([named]), None),
        (json!([web().with_tls(SECRET, &[HOST])]), None),
        (
            json!([web().with_tls("theirs", &[HOST])]),
            Some("would overwrite spec.tls (Secret theirs)"),
        ),
        (
            json!([other().annotated(URI, uri("web"))]),
            Some("its URI is not used"),
        ),
        (json!([web().annotated(URI, pinned)]), Some("never rotates")),
        (
            json!([web(), other().managed("other")]),
            Some("HostConflict"),
        ),
        (
            json!([web().annotated("kvtls.dev/secretname", "x")]),
            Some("check its spelling"),
        ),
        (json!([web().of_class("nginx")]), Some("left as it is")),
        (
            json!([manifests::named("ConfigMap", "settings")]),
            Some("holds no Ingress"),
        ),
    ] {
        let plan = |flags: &[&str]| {
            offline(
                &[
                    &["plan", "-f", "-", "--keyvault-dns-suffix=vault.test"],
                    flags,
                ]
                .concat(),
                input.to_string(),
            )
        };
        let (lenient, strict) = (plan(&[]).ok(), plan(&["--strict"]));
        assert_eq!(strict.stdout, lenient);
        match complaint {
            Some(complaint) => drop(strict.exits(1).complains(complaint)),
            None => assert_eq!(strict.exits(0).stderr, ""),
        }
    }
}

#[test]
fn a_list_that_would_copy_a_long_api_version_into_each_item_is_refused() {
    let list = json!({"kind": "IngressList", "apiVersion": "v".repeat(1 << 20), "items": vec![json!({}); 100_000]});
    offline(&["plan", "-f", "-"], list.to_string())
        .exits(2)
        .complains("past the limit of 128 MiB");
}

#[test]
fn json_objects_back_to_back_and_a_policy_with_a_last_separator_are_read() {
    let objects = ["web", "api"].map(|name| {
        let ingress = ingress(name, &[&format!("{name}.example.com")]).annotated(MANAGED, "true");
        serde_json::to_string_pretty(
            &ingress.annotated(URI, "https://shop.vault.azure.net/certificates/web"),
        )
        .unwrap()
    });
    let policy = scratch("policy").join("policy.yaml");
    let plan = |rules: &str, input: &str| {
        std::fs::write(&policy, rules).unwrap();
        offline(
            &[
                "plan",
                "-f",
                "-",
                "--access-policy",
                policy.to_str().unwrap(),
            ],
            input,
        )
    };
    let rules = "rules: [{namespaces: ['*'], certificates: ['*/*']}]\n";
    let clean = plan(rules, &objects.join("\n---\n")).ok();
    assert_eq!(clean.matches("secretName").count(), 2);
    assert_eq!(
        plan(&format!("---\n{rules}---\n"), &objects.join("\n")).ok(),
        clean
    );
    plan(&format!("{rules}---\n{rules}"), "")
        .exits(2)
        .complains("2 documents");
    let line = objects[0].lines().count() + 1;
    plan(rules, &format!("{}\n{{\"kind\": ]", objects[0]))
        .exits(2)
        .complains(&format!("stdin:{line}:"));
}
