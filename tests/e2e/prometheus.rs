//! The chart's alerts and the dashboard, in a real Prometheus that scrapes the operator.

use std::fs;

use crate::{chart, prelude::*};

#[test]
fn prometheus_scrapes_fires_an_alert_for_a_held_version_and_answers_the_dashboard() {
    let bed = bed();
    let (operator, _) = serving(&bed, &[]);
    bed.create(&ingress("broken", &[HOST]).managed("missing"));
    let rendered = chart::render(&json!({"prometheusRule": {"enabled": true}})).ok();
    let is_the_rule = |object: &Value| object["kind"] == "PrometheusRule";
    let mut rules = parse(&rendered).into_iter().find(is_the_rule).unwrap()["spec"].take();
    // `make alerts` tests how long each waits.
    for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
        rule["for"] = json!("0s");
    }
    let prometheus = Prometheus::scraping(operator.address(), &rules);
    let firing = || {
        prometheus
            .query(r#"ALERTS{alertname="KvtlsRenewalHeld",alertstate="firing"}"#)
            .len()
    };
    wait_eq(
        || {
            prometheus
                .query(r#"ALERTS{alertname="KvtlsObjectsDegraded"}"#)
                .len()
        },
        1,
    );
    assert_eq!(firing(), 0);

    bed.azure.issue("web", &["other.example.com"]);
    wait_eq(firing, 1);
    for rule in prometheus.rules() {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
    let dashboard = fs::read_to_string(project("config/grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            wait_until(&format!("an answer to {query}"), || {
                !prometheus.query(query).is_empty()
            });
        }
    }
}
