//! `status`, `refresh`, `release`, and the habits that all commands share with kubectl.

use std::process::{Command, Stdio};

use crate::prelude::*;

#[test]
fn status_lists_the_managed_objects_worst_first() {
    let bed = bed();
    bed.cli(&["status"])
        .exits(0)
        .complains("No managed objects in namespace");
    let _running = serving(&bed, &[]);
    bed.create(&ingress("plain", &[HOST]));
    bed.create(
        &ingress(
            "zebra",
            &["a.example.com", "b.example.com", "c.example.com"],
        )
        .annotated(MANAGED, "true"),
    );
    wait_eq(|| bed.health("zebra"), "Degraded");

    let expected = "\
NAME           HOSTS                                        SOURCE    HEALTH    EXPIRES  ROTATION  MESSAGE
ingress/zebra  a.example.com, b.example.com, c.example.com  -         Degraded  -        -         kubernetes.azure.com/tls-cert-keyvault-uri is missing or empty: set it to the certificate's URI, https://<the vault's host>/certificates/<name>
ingress/web    shop.example.com                             shop/web  Healthy   in 89d   current
";
    assert_eq!(
        bed.cli(&["status"]).ok().replace("in 90d", "in 89d"),
        expected
    );
    let all: Value = serde_json::from_str(&bed.cli(&["status", "-A", "-o", "json"]).ok()).unwrap();
    let row = all["items"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|row| row["namespace"] == bed.namespace)
        .unwrap();
    let expires = bed.annotation("Secret", SECRET, "kvtls.dev/expires");
    let message = "every host has a valid certificate";
    let expected = json!({"kind": "Ingress", "namespace": bed.namespace, "name": "web", "hosts": [HOST], "sources": [uri("web")], "health": "Healthy", "message": message, "note": null, "expires": expires, "rotation": "current", "pinnedBy": null});
    assert_eq!(*row, expected);
}

#[test]
fn control_characters_from_a_cluster_never_reach_the_terminal() {
    let (bed, hostile) = (bed(), "\u{1b}[2J\u{9b}\u{7}\r\u{202e}");
    bed.create(
        &web()
            .annotated(URI, hostile)
            .annotated(HEALTH, "Degraded")
            .annotated("kvtls.dev/health-message", hostile),
    );
    for command in [
        &["status"][..],
        &["status", "-o", "json"],
        &["explain", "ingress/web"],
    ] {
        let output = bed.cli(command).ok();
        assert!(
            output.contains("[2J")
                && !output
                    .contains(|letter: char| letter != '\n'
                        && (letter.is_control() || !letter.is_ascii())),
            "{output:?}"
        );
    }
}

#[test]
fn refresh_waits_for_its_answer() {
    let bed = bed();
    let (operator, _) = serving(&bed, &["--poll-interval=24h"]);
    let renewed = bed.azure.issue("web", &[HOST]);
    let refresh = || bed.cli(&["refresh", "ingress/web"]).exits(0);
    let printed = refresh().complains("Up to date").stdout;
    assert!(printed.starts_with("Healthy "));
    assert!(bed.holds(SECRET, &renewed));
    bed.azure.issue("web", &["other.example.com"]);
    assert_eq!(refresh().stderr, "", "that one is held");

    bed.create(&ingress("broken", &[HOST]).managed("missing"));
    assert!(
        bed.cli(&["refresh", "ing/broken"])
            .exits(1)
            .stdout
            .starts_with("Degraded ")
    );
    bed.create(&ingress("plain", &[HOST]));
    bed.cli(&["refresh", "ing/plain"])
        .exits(1)
        .complains("is not managed");
    bed.cli(&["refresh", "ing/absent"])
        .exits(1)
        .complains("does not exist");
    bed.cli(&["refresh", "pod/web"])
        .exits(2)
        .complains("is not ingress/NAME");
    operator.stop();
    bed.cli(&["refresh", "ing/web", "--timeout=1s"])
        .exits(1)
        .complains("did not answer");
}

#[test]
fn release_frees_a_stuck_deletion_and_keeps_tls() {
    let bed = bed();
    let (operator, leaf) = serving(&bed, &["--finalizer"]);
    bed.create(&gateway("edge", &[vault_listener("https", HOST, "web")]));
    wait_eq(|| bed.annotation("Gateway", "edge", HEALTH), "Healthy");
    operator.stop();
    bed.delete("Gateway", "edge");

    assert_eq!(bed.cli(&["release"]).ok().lines().count(), 2);
    assert!(!bed.exists("Gateway", "edge"));
    assert_eq!(
        (
            bed.health("web"),
            bed.tls_of("web"),
            bed.holds(SECRET, &leaf)
        ),
        (Value::Null, json!([tls(SECRET, &[HOST])]), true)
    );
    bed.cli(&["release"])
        .exits(0)
        .complains("Nothing to release");
    run(bed.kvtls("nobody").arg("release"), "")
        .exits(1)
        .complains("cannot list ingresses");
}

#[test]
fn it_works_as_a_kubectl_plugin_with_kubectls_flags() {
    let bed = bed();
    bed.create(&web());
    std::os::unix::fs::symlink(KVTLS, bed.folder.join("kubectl-kvtls")).unwrap();
    let kubeconfig = bed.cluster.kubeconfig("admin", "default", bed.cluster.port);
    let plugin = |arguments: &[&str]| {
        run(
            tool("kubectl")
                .env("PATH", &bed.folder)
                .arg("kvtls")
                .args(arguments)
                .arg("--kubeconfig")
                .arg(&kubeconfig),
            "",
        )
    };
    assert!(
        plugin(&["status", "--context=testbed", "-n", &bed.namespace])
            .ok()
            .contains("ingress/web")
    );
    assert!(
        plugin(&["explain", "--help"])
            .ok()
            .contains("Usage: kubectl kvtls explain")
    );
    plugin(&["status", "--context=other"])
        .exits(2)
        .complains("other");
}

#[test]
fn a_closed_pipe_is_no_failure() {
    assert!(
        offline(&["completions", "zsh"], "")
            .ok()
            .contains("--poll-interval")
    );
    let sample = project("config/samples/ingress.yaml");
    for arguments in [
        &["completions", "bash"][..],
        &["plan", "-f", sample.to_str().unwrap()],
        &["run", "--help"],
    ] {
        let (_, closed) = std::io::pipe()
            .map(|(reader, writer)| (drop(reader), writer))
            .unwrap();
        let output = Command::new(KVTLS)
            .args(arguments)
            .stdout(closed)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!(
            (
                output.status.code(),
                &*String::from_utf8_lossy(&output.stderr)
            ),
            (Some(0), "")
        );
    }
}

#[test]
fn a_kubeconfigs_socks_proxy_is_used() {
    use std::io::Read;

    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("socks5://{}", proxy.local_addr().unwrap());
    let (sender, greetings) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut connection in proxy.incoming().flatten() {
            let mut version = [0];
            connection.read_exact(&mut version).unwrap();
            sender.send(version).ok();
        }
    });
    let kubeconfig = json!({
        "current-context": "behind",
        "contexts": [{"name": "behind", "context": {"cluster": "behind"}}],
        "clusters": [{"name": "behind", "cluster": {"server": "https://127.0.0.1:1", "proxy-url": url}}],
    });
    let path = scratch("socks").join("config");
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    let result = offline(&["status", "--kubeconfig", path.to_str().unwrap()], "");
    assert_eq!(greetings.try_recv(), Ok([5]), "{}", result.stderr);
}

#[test]
fn status_takes_objects_labels_and_formats_and_can_watch() {
    let bed = bed();
    let _running = serving(&bed, &[]);
    let hosts = ["a.example.com", "b.example.com", "c.example.com"];
    bed.create(
        &ingress("api", &hosts)
            .managed("api")
            .labelled("team", "api"),
    );
    wait_eq(|| bed.health("api"), "Degraded");
    let names = |arguments: &[&str]| {
        let items = parse(
            &bed.cli(&[&["status", "-o", "yaml"], arguments].concat())
                .ok(),
        )
        .remove(0);
        Vec::from_iter(
            items["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["name"].clone()),
        )
    };
    assert_eq!(names(&["ingress/web"]), ["web"]);
    assert_eq!(names(&["ing", "web", "api"]), ["api", "web"]);
    assert_eq!(names(&["-l", "team=api"]), ["api"]);
    bed.cli(&["status", "ingress/typo"])
        .exits(1)
        .complains("does not exist");
    let wide = bed.cli(&["status", "-o", "wide"]).ok();
    assert!(
        wide.contains(hosts[2]) && wide.contains("import the certificate"),
        "{wide}"
    );

    let watch = Process::start(bed.kvtls("admin").args(["status", "-w"]));
    let lines = |part: &str| {
        watch
            .log()
            .lines()
            .filter(|line| line.contains(part))
            .count()
    };
    wait_eq(|| lines("Degraded"), 1);
    bed.azure.issue("api", &hosts);
    wait_eq(|| lines("Healthy"), 2);
    bed.delete("Ingress", "api");
    wait_eq(|| lines("has gone"), 1);
    assert_eq!([lines("HEALTH"), lines("ingress/web")], [1, 1]);
}

#[test]
fn refresh_and_release_take_several_objects_and_another_user() {
    let bed = bed();
    let (operator, _) = serving(&bed, &[]);
    for name in ["api", "blog"] {
        bed.create(&ingress(name, &[HOST]).managed("web"));
    }
    let refreshed = bed.cli(&[
        "refresh",
        "ingress/web",
        "ingress/typo",
        "ingress/api",
        "ingress/blog",
    ]);
    assert_eq!(refreshed.stdout.matches(": Healthy").count(), 3);
    refreshed.exits(1).complains("ingress/typo");
    operator.stop();

    bed.cli(&["release", "--as=nobody", "ingress/web"])
        .exits(1)
        .complains("forbidden");
    let as_operator = [
        "--as=nobody",
        "--as-group=operators",
        "release",
        "ing",
        "web",
        "api",
    ];
    let said = bed.cli(&[&as_operator[..], &["--dry-run"]].concat()).ok();
    assert_eq!(said.matches("would release").count(), 2);
    bed.cli(&["release", "--ingress-class=nginx"])
        .exits(0)
        .complains("Nothing to release");
    assert_eq!(bed.health("web"), "Healthy");
    bed.cli(&as_operator).ok();
    assert_eq!(
        ["web", "api", "blog"].map(|name| bed.health(name).is_null()),
        [true, true, false]
    );
    bed.cli(&["release", "--ingress-controllers=traefik.io/*"])
        .ok();
    assert!(bed.health("blog").is_null());
}

#[test]
fn release_with_class_flags_spares_other_classes_and_leaves_no_finalizer_whose_class_has_gone() {
    let bed = bed();
    let previous = json!([tls("old", &[HOST])]).to_string();
    let displaced =
        |name| ingress(name, &[HOST]).annotated("kvtls.dev/previous-tls", previous.clone());
    bed.create(&displaced("theirs").of_class("nginx"));
    bed.create(&displaced("classless").of_class(Value::Null));
    let restored = bed
        .cli(&["release", "--restore", "--ingress-class=traefik"])
        .exits(0);
    restored
        .complains("classless stays as it is")
        .complains("Nothing to release");

    bed.create(&displaced("opted-in").managed("web"));
    bed.cli(&["release", "--restore", "--dry-run", "ingress/opted-in"])
        .complains("is still opted in");

    let marked = |name| {
        ingress(name, &[HOST])
            .of_class("gone")
            .annotated("kvtls.dev/class", "gone")
    };
    bed.create(&marked("stuck").with(&["metadata", "finalizers"], json!(["kvtls.dev/cleanup"])));
    bed.create(&marked("free"));
    let released = bed
        .cli(&["release", "--ingress-controllers=example.com/*"])
        .ok();
    assert_eq!(
        released,
        format!("released Ingress {}/stuck\n", bed.namespace)
    );

    let groups = ["networking.k8s.io", "gateway.networking.k8s.io"];
    let hook = bed.user_with(
        "hook",
        json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]),
    );
    run(bed.kvtls(&hook).arg("release"), "").exits(0);
    run(bed.kvtls(&hook).args(["release", "--custom-resources"]), "")
        .exits(1)
        .complains("cannot list");
}

#[test]
fn status_finds_a_parent_outside_the_selector_names_what_is_unmanaged_and_ends_with_its_reader() {
    let bed = bed();
    bed.create(&gateway("edge", &[listener("https", HOST)]));
    let listeners = [vault_listener("blog", "blog.example.com", "web")];
    bed.create(
        &listener_set("blog", json!({"name": "edge"}), &listeners)
            .labelled("team", "blog")
            .managed("web")
            .annotated(URI, "https://shop.vault.azure.net/secrets/web"),
    );
    assert!(
        bed.cli(&["status", "-l", "team=blog"])
            .ok()
            .contains("listenerset/blog")
    );
    bed.cli(&["status", "gateway/edge"])
        .exits(0)
        .complains("Not managed: Gateway");
    bed.create(&web().of_class("nginx"));
    bed.cli(&["status"])
        .exits(0)
        .complains(&format!("Not managed: Ingress {}/web.", bed.namespace));

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut watch = bed
        .kvtls("admin")
        .args(["status", "-w"])
        .stdout(writer)
        .spawn()
        .unwrap();
    wait_until("the watch to end", || watch.try_wait().unwrap().is_some());
    assert!(watch.wait().unwrap().success());
}

#[test]
fn an_empty_item_in_no_proxy_is_no_error() {
    let bed = bed();
    for no_proxy in ["127.0.0.1,", ",127.0.0.1", "a.test, ,127.0.0.1"] {
        run(bed.pod("admin").env("NO_PROXY", no_proxy).arg("status"), "").ok();
    }
}
