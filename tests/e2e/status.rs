//! One status for each Secret: whatever reports on it says the same.

use testbed::forge::Draft;

use crate::{chart, prelude::*};

const STATUS: &str = "kvtls.dev/status";
const RESOURCE: &str = "KeyVaultCertificate";
const RESOURCES_SECRET: &str = "for-pods";
const ALL_IS_WELL: &str = "Nothing: all is well.";

fn printed(bed: &Bed, line: &str) -> Value {
    let arguments = Vec::from_iter(line.split(' ').chain(["-o", "json"]));
    serde_json::from_str(&bed.cli(&arguments).ok()).unwrap()
}

fn next_step(bed: &Bed, object: &str) -> String {
    printed(bed, &format!("explain {object}"))["nextStep"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn record(bed: &Bed, ingress: &str) -> Value {
    let annotation = bed.annotation("Ingress", ingress, STATUS);
    serde_json::from_str(annotation.as_str().unwrap_or("null")).unwrap_or_default()
}

fn secrets_in(operator: &Operator, state: &str) -> Option<f64> {
    operator.metric(&format!(r#"kvtls_secrets{{state="{state}"}}"#))
}

/// Gives the Ingress and the resource this URI.
fn point_at(bed: &Bed, uri: &str) {
    bed.annotate("web", URI, uri);
    bed.patch(RESOURCE, RESOURCES_SECRET, &json!({"spec": {"uri": uri}}));
}

fn pin(bed: &Bed, version: &str) {
    for secret in [SECRET, RESOURCES_SECRET] {
        bed.patch(
            "Secret",
            secret,
            &json!({}).annotated("kvtls.dev/pin", version),
        );
    }
}

struct State {
    bring_about: fn(&Bed),
    verdict: &'static str,
    rotation: &'static str,
    warning: Option<&'static str>,
    /// Each message about it has this.
    words: &'static str,
}

const STATES: [State; 9] = [
    State {
        bring_about: |_| {},
        verdict: "Healthy",
        rotation: "current",
        warning: None,
        words: "",
    },
    State {
        bring_about: |bed| pin(bed, &bed.azure.versions("web")[0]),
        verdict: "Healthy",
        rotation: "pinned",
        warning: None,
        words: "it is pinned to",
    },
    State {
        bring_about: |bed| pin(bed, "latest"),
        verdict: "Healthy",
        rotation: "pinned",
        warning: Some("InvalidInput"),
        words: "is not followed",
    },
    State {
        bring_about: |bed| {
            _ = bed
                .azure
                .store("web", &Draft::leaf(&[HOST]).self_signed().with(&[]).pem())
        },
        verdict: "Healthy",
        rotation: "held",
        warning: Some("CertificateInvalid"),
        words: "is self-signed",
    },
    State {
        bring_about: |bed| {
            bed.azure
                .break_vault("shop", Fault::Forbidden("ForbiddenByRbac"))
        },
        verdict: "Healthy",
        rotation: "stale",
        warning: Some("CertificateUnavailable"),
        words: "ForbiddenByRbac",
    },
    State {
        bring_about: |bed| _ = bed.azure.store("web", "rubbish"),
        verdict: "Healthy",
        rotation: "stale",
        warning: Some("CertificateInvalid"),
        words: "the value of",
    },
    State {
        bring_about: |bed| point_at(bed, &uri("wbe")),
        verdict: "Degraded",
        rotation: "stale",
        warning: Some("CertificateUnavailable"),
        words: "SecretNotFound",
    },
    State {
        bring_about: |bed| point_at(bed, "https://example.com/certificates/web"),
        verdict: "Degraded",
        rotation: "stale",
        warning: Some("InvalidInput"),
        words: "which is not <vault>.vault.test",
    },
    State {
        bring_about: |bed| {
            bed.set_hosts("web", &[HOST, "new.example.com"]);
            bed.patch(
                RESOURCE,
                RESOURCES_SECRET,
                &json!({"spec": {"hosts": [HOST, "new.example.com"]}}),
            );
        },
        verdict: "Degraded",
        rotation: "current",
        warning: Some("HostNotCovered"),
        words: "does not cover new.example.com",
    },
];

#[test]
fn the_verdict_the_event_the_metric_a_resource_and_each_command_agree() {
    // In the shared one, other tests' Secrets would shadow the host.
    let cluster = Cluster::start();
    cluster.install_custom_resources();
    for some in STATES.chunks(3) {
        std::thread::scope(|scope| {
            for state in some {
                scope.spawn(|| assert_all_agree(state, Bed::new(cluster.clone(), KVTLS)));
            }
        });
    }
}

fn assert_all_agree(state: &State, bed: Bed) {
    let State {
        verdict,
        rotation,
        words,
        ..
    } = *state;
    let (operator, _) = serving(&bed, &["--custom-resources", "--leader-elect"]);
    bed.create(&vault_certificate(RESOURCES_SECRET, "web").with(&["spec", "hosts"], json!([HOST])));
    wait_eq(|| bed.ready(RESOURCE, RESOURCES_SECRET), "True");
    (state.bring_about)(&bed);

    let resource = || bed.get(RESOURCE, RESOURCES_SECRET);
    let messages = || {
        [
            bed.annotation("Ingress", "web", "kvtls.dev/health-message"),
            resource()["status"]["conditions"][0]["message"].clone(),
        ]
        .map(|message| message.as_str().unwrap().to_owned())
    };
    wait_until(words, || {
        messages().iter().all(|message| message.contains(words))
    });
    assert!(
        !messages()[1].contains("host-overrides"),
        "a resource has no such annotation"
    );
    assert_eq!(
        [&bed.health("web"), &resource()["status"]["health"]],
        [verdict; 2],
        "{words}"
    );
    let is_well = words.is_empty();
    for record in [record(&bed, "web"), resource()["status"].clone()] {
        let expected = if is_well {
            Value::Null
        } else {
            json!(rotation)
        };
        assert_eq!(record["secrets"][0]["rotation"], expected, "{record}");
    }
    wait_eq(|| secrets_in(&operator, rotation), Some(2.0));

    for (name, object) in [
        ("web", "ingress/web"),
        (RESOURCES_SECRET, "kvcert/for-pods"),
    ] {
        match state.warning {
            Some(reason) => _ = bed.wait_for_event(name, reason, words),
            None => assert!(
                bed.reasons(name)
                    .iter()
                    .all(|reason| ["TlsUpdated", "RotationPaused"].contains(&reason.as_str()))
            ),
        }
        let row = &printed(&bed, &format!("status {object}"))["items"][0];
        assert_eq!(
            [&row["health"], &row["rotation"]],
            [verdict, rotation],
            "{words}"
        );
        let step = next_step(&bed, object);
        assert!(
            step.contains(words) && (step == ALL_IS_WELL) == is_well,
            "{step}"
        );
        let refreshed = bed
            .cli(&["refresh", "--strict", object])
            .exits(i32::from(!is_well));
        assert!(refreshed.stdout.starts_with(verdict) && refreshed.stdout.contains(words));
    }
    assert_eq!(
        printed(&bed, "certificates")["items"][0]["secrets"],
        json!({rotation: 2}),
        "{words}"
    );
    let newest = &printed(&bed, "history --certificate shop/web")["items"][0];
    assert_eq!(newest["held"] == 2, rotation == "held");
    assert_eq!(
        newest["pinned"] == 2,
        rotation == "pinned" && state.warning.is_none()
    );
    assert!(
        offline(&["health", "-f", "-"], resource().to_string())
            .stdout
            .starts_with(verdict)
    );
}

#[test]
fn each_certificate_of_one_ingress_has_its_own_state() {
    let bed = own_bed();
    let other = "other.example.com";
    bed.azure.issue("other", &[other]);
    let (operator, _) = serving(&bed, &["--leader-elect"]);
    let both = json!({"spec": {"rules": rules(&[HOST, other])}})
        .annotated(OVERRIDES, format!("{other}={}", uri("other")));
    bed.patch("Ingress", "web", &both);
    wait_eq(|| secrets_in(&operator, "current"), Some(2.0));
    bed.azure
        .break_vault("shop", Fault::Forbidden("ForbiddenByRbac"));
    wait_eq(|| secrets_in(&operator, "stale"), Some(2.0));
    for row in printed(&bed, "certificates")["items"].as_array().unwrap() {
        assert_eq!(row["secrets"], json!({"stale": 1}), "{row}");
    }
    let row = &printed(&bed, "status")["items"][0];
    assert_eq!(
        (&row["rotation"], &row["sources"]),
        (&json!("stale"), &json!([uri("web"), uri("other")]))
    );

    assert!(next_step(&bed, "ingress/web").contains("ForbiddenByRbac"));
    bed.azure.mend();
    wait_eq(|| bed.annotation("Ingress", "web", STATUS), Value::Null);
    assert_eq!(next_step(&bed, "ingress/web"), ALL_IS_WELL);
}

#[test]
fn an_operator_whose_settings_are_not_its_deployments_is_believed() {
    let bed = own_bed();
    let _running = serving(&bed, &[]);
    for (values, disagreement) in [
        (
            json!({"keyvaultDnsSuffix": "vault.azure.net"}),
            "which is not <vault>.vault.azure.net",
        ),
        (
            json!({"requireServiceAccount": true}),
            "only as a ServiceAccount",
        ),
        (
            json!({"ingressClass": ["nginx"], "ingressControllers": []}),
            "is not managed",
        ),
    ] {
        let mut all = chart::basics().with(&["accessPolicy", "allowAll"], true);
        json_patch::merge(&mut all, &values);
        chart::install(&bed, &all).ok();
        let row = &printed(&bed, "status")["items"][0];
        assert_eq!(
            [&row["health"], &row["rotation"], &row["sources"][0]],
            ["Healthy", "current", &uri("web")]
        );
        let explained = printed(&bed, "explain ingress/web");
        assert!(
            explained["settings"]["disagreement"]
                .to_string()
                .contains(disagreement),
            "{explained}"
        );
        assert_eq!(explained["problems"], json!([]));
        assert!(
            explained["nextStep"]
                .to_string()
                .contains("as during a rollout")
        );
    }
}

#[test]
fn the_probes_warning_is_explained_for_as_long_as_it_stands() {
    let bed = own_bed();
    let probe = |leaf: &Leaf| format!("--probe={CLASS}={}", servers::tls(leaf, false));
    let wrong = probe(&Leaf::new(&[HOST]));
    let (operator, leaf) = serving(&bed, &[&wrong]);
    bed.wait_for_event("web", "CertificateNotServed", "");
    assert!(next_step(&bed, "ingress/web").contains("serves its default certificate"));
    assert_eq!(bed.health("web"), "Healthy");

    operator.stop();
    let writes = bed.writes();
    let operator = bed.operator(&[&wrong]);
    operator.wait_for_log("CertificateNotServed");
    assert_eq!(bed.writes(), writes, "a restart writes nothing");

    operator.stop();
    let _operator = bed.operator(&[&probe(&leaf), "--leader-elect"]);
    wait_eq(|| next_step(&bed, "ingress/web"), ALL_IS_WELL);
}

#[test]
fn a_record_that_is_not_the_operators_is_not_believed_and_is_overwritten() {
    let bed = bed();
    let (operator, leaf) = serving(&bed, &[]);
    bed.create(&ingress("absent", &["absent.example.com"]).managed("absent"));
    wait_eq(|| bed.health("absent"), "Degraded");
    operator.stop();
    let forged = json!({"secrets": [{"name": SECRET, "serving": "adopted", "rotation": "stale", "cause": {"message": "\u{1b}[2J"}}]});
    let values = [
        json!("{\u{1b}"),
        json!("[".repeat(200_000)),
        json!(forged.to_string()),
        bed.annotation("Ingress", "absent", STATUS),
    ];
    for value in values {
        bed.annotate("web", STATUS, value);
        let status = bed
            .cli(&["status", "ingress/web"])
            .complains("Cannot read kvtls.dev/status")
            .ok();
        assert!(
            status.contains("unknown") && !status.contains('\u{1b}'),
            "{status}"
        );
        assert!(
            bed.cli(&["explain", "ingress/web"])
                .ok()
                .contains("it cannot be read")
        );

        // Even with no word from the vault.
        bed.azure.break_vault("shop", Fault::Status(503));
        let _operator = bed.operator(&[]);
        wait_eq(|| bed.annotation("Ingress", "web", STATUS), Value::Null);
        assert!(bed.health("web") == "Healthy" && bed.holds(SECRET, &leaf));
    }
}
