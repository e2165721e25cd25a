use serde_json::{Value, json};

use super::*;
use crate::annotations::{CERT_MANAGER, HOST_OVERRIDES, ISSUER, MANAGED, SERVICE_ACCOUNT, URI};

const WEB: &str = "https://shop.vault.azure.net/certificates/web";
const VAULT: [(&str, &str); 2] = [(MANAGED, " True "), (URI, WEB)];

fn plan(flags: &str, object: &Object) -> Plan {
    let flags: Vec<_> = flags
        .split_whitespace()
        .chain(["--ingress-class=ours"])
        .collect();
    let planner = Planner::new(Settings::from_flags(&flags).unwrap()).unwrap();
    planner.plan(
        object,
        &PlanInputs {
            ingress_classes: &[],
            parent: None,
            policy: None,
            has_cert_manager: true,
        },
    )
}

fn ingress(annotations: &[(&str, &str)], hosts: &[&str], tls: Value) -> Object {
    let rules: Vec<_> = hosts.iter().map(|host| json!({"host": host})).collect();
    Object::example(
        Kind::Ingress,
        annotations,
        &json!({"ingressClassName": "ours", "rules": rules, "tls": tls}),
    )
}

/// Each slot as `hosts=source`, and then each problem's reason.
fn summary(plan: &Plan) -> String {
    let slot = |slot: &Slot| {
        format!("{}={}", crate::text::listed(&slot.hosts, 9), slot.source).replace(WEB, "web")
    };
    let problems = plan
        .problems
        .iter()
        .map(|problem| format!("{:?}", problem.reason()));
    plan.slots
        .iter()
        .map(slot)
        .chain(problems)
        .collect::<Vec<_>>()
        .join("; ")
}

#[test]
fn each_host_gets_the_first_source_that_applies() {
    const ON: &str = "--use-ingress-tls=default_on --tls-certificate-issuer=le";
    const OFF: &str = "--use-ingress-tls=default_off --tls-certificate-issuer=le";
    let with = |annotation| [&VAULT[..], &[annotation]].concat();
    for (flags, annotations, expected) in [
        ("", vec![], ""),
        ("", vec![(HOST_OVERRIDES, "b.x=Issuer/ca")], ""),
        ("", vec![(CERT_MANAGER, "true")], ""),
        (ON, VAULT.to_vec(), "a.x, b.x=web"),
        (
            "",
            with((HOST_OVERRIDES, "b.x=Issuer/ca")),
            "a.x=web; b.x=Issuer/ca",
        ),
        (
            "",
            with((
                HOST_OVERRIDES,
                "b.x=https://SHOP.vault.azure.net/secrets/web/",
            )),
            "a.x, b.x=web",
        ),
        ("", with((HOST_OVERRIDES, "b.x")), "InvalidInput"),
        (
            "",
            with(("cert-manager.io/issuer", "ca")),
            "a.x, b.x=web; SecretConflict",
        ),
        ("", with((SERVICE_ACCOUNT, "reader")), "AccessDenied"),
        ("--require-service-account", VAULT.to_vec(), "AccessDenied"),
        (
            "--require-service-account",
            with((SERVICE_ACCOUNT, "../x")),
            "InvalidInput",
        ),
        (OFF, vec![], ""),
        (
            OFF,
            vec![(CERT_MANAGER, "true"), (ISSUER, "mine")],
            "a.x, b.x=ClusterIssuer/mine",
        ),
        (
            OFF,
            vec![(CERT_MANAGER, "true"), (ISSUER, "Not Valid")],
            "InvalidInput",
        ),
        (OFF, vec![(CERT_MANAGER, "yes")], "InvalidInput"),
        (ON, vec![], "a.x, b.x=ClusterIssuer/le"),
        (ON, vec![(CERT_MANAGER, "false")], ""),
        (ON, vec![(MANAGED, "true")], "KeyvaultUriAnnotationMissing"),
        ("--use-ingress-tls=default_on", vec![], "IssuerUnavailable"),
    ] {
        let object = ingress(&annotations, &["a.x", "b.x"], Value::Null);
        assert_eq!(
            summary(&plan(flags, &object)),
            expected,
            "{flags} {annotations:?}"
        );
    }
    let with_own_tls = ingress(&[], &["a.x"], json!([{"secretName": "mine"}]));
    assert_eq!(plan(ON, &with_own_tls).scope, Scope::Nothing);
}

#[test]
fn a_hundred_sources_are_the_limit() {
    for (count, slots) in [(100, 100), (101, 0)] {
        let hosts: Vec<_> = (0..count).map(|number| format!("h{number}.x")).collect();
        let overrides: String = hosts
            .iter()
            .map(|host| format!("{host}=Issuer/{host}\n"))
            .collect();
        let hosts: Vec<_> = hosts.iter().map(String::as_str).collect();
        let plan = plan(
            "",
            &ingress(
                &[VAULT[0], VAULT[1], (HOST_OVERRIDES, &overrides)],
                &hosts,
                Value::Null,
            ),
        );
        assert_eq!(
            (
                plan.slots.len(),
                plan.problems
                    .contains(&Problem::TooMany("distinct sources", 100))
            ),
            (slots, slots == 0)
        );
    }
}

#[test]
fn past_the_limit_what_is_being_served_keeps_its_slot() {
    let object = |numbers: std::ops::Range<usize>, tls: Value| {
        let hosts: Vec<_> = numbers.map(|number| format!("h{number}.x")).collect();
        let overrides: String = hosts
            .iter()
            .map(|host| format!("{host}=Issuer/{host}\n"))
            .collect();
        let hosts: Vec<_> = hosts.iter().map(String::as_str).collect();
        ingress(
            &[VAULT[0], VAULT[1], (HOST_OVERRIDES, &overrides)],
            &hosts,
            tls,
        )
    };
    let secrets = |plan: Plan| {
        plan.slots
            .into_iter()
            .map(|slot| slot.secret)
            .collect::<Vec<_>>()
    };
    let served = secrets(plan("", &object(500..600, Value::Null)));
    let tls: Value = served
        .iter()
        .map(|secret| json!({"secretName": secret}))
        .collect();
    for numbers in [500..601, 499..600, 0..900] {
        let plan = plan("", &object(numbers, tls.clone()));
        assert!(plan.is_frozen);
        assert_eq!(secrets(plan), served);
    }
}

#[test]
fn default_on_takes_no_tls_that_someone_wrote_by_hand() {
    let class = (crate::annotations::CLASS, "ours");
    let uri = VAULT[1];
    for (annotations, secret, expected) in [
        (vec![uri], "keyvault-web", Scope::Nothing),
        (vec![], "keyvault-web", Scope::Nothing),
        (vec![], "keyvault-web-0123456789", Scope::Nothing),
        (vec![uri, class], "keyvault-web", Scope::Nothing),
        (vec![class], "keyvault-web", Scope::Managed),
        (vec![uri], "kvtls-web-0123456789", Scope::Managed),
    ] {
        let object = ingress(&annotations, &["a.x"], json!([{"secretName": secret}]));
        let plan = plan(
            "--use-ingress-tls=default_on --tls-certificate-issuer=le",
            &object,
        );
        assert_eq!(plan.scope, expected, "{annotations:?} {secret}");
    }
}
