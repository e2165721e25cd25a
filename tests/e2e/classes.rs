//! Which Ingresses are ours.

use crate::prelude::*;

#[test]
fn by_name_controller_legacy_annotation_and_default() {
    let bed = own_bed();
    let (operator, _) = serving(&bed, &[]);
    let make =
        |name: &str, class: Option<&str>| ingress(name, &[HOST]).managed("web").of_class(class);
    let legacy = "kubernetes.io/ingress.class";
    bed.create(&make("legacy", None).annotated(legacy, CLASS));
    bed.create(&make("controller", Some("internal")));
    bed.create(&make("classless", None));
    bed.create(&make("solver", Some(CLASS)).labelled("acme.cert-manager.io/http01-solver", "true"));
    bed.create(&make("foreign", Some("nginx")));
    bed.annotate("foreign", legacy, CLASS);
    wait_eq(|| bed.health("legacy"), "Healthy");
    operator.settle();
    assert_eq!(bed.names("Secret"), ["keyvault-legacy", SECRET]);

    bed.create(&ingress_class(
        "internal",
        "approuting.kubernetes.azure.com/internal",
    ));
    wait_eq(|| bed.health("controller"), "Healthy");
    bed.patch(
        "IngressClass",
        "internal",
        &json!({}).annotated("ingressclass.kubernetes.io/is-default-class", "true"),
    );
    wait_eq(|| bed.health("classless"), "Healthy");

    bed.delete("IngressClass", "internal");
    bed.create(&ingress_class("internal", "example.com/other"));
    for name in ["controller", "classless"] {
        wait_eq(|| bed.health(name), Value::Null);
        assert_eq!(
            bed.tls_of(name),
            json!([tls(&format!("keyvault-{name}"), &[HOST])]),
            "traffic goes on"
        );
    }
    assert!(
        !bed.writes()
            .iter()
            .any(|write| write.name.ends_with("solver") || write.name.ends_with("foreign"))
    );
    assert_eq!(
        [bed.reasons("solver"), bed.reasons("foreign")].concat(),
        [""; 0]
    );
}

#[test]
fn two_instances_share_out_a_namespace_without_a_fight() {
    let bed = bed();
    bed.azure.issue("web", &[HOST]);
    let by_label = bed.operator(&["--label-selector=shard in (a)", "--finalizer"]);
    let by_class = bed.operator(&["--ingress-class=other"]);
    bed.create(&ingress("a", &[HOST]).managed("web").labelled("shard", "a"));
    bed.create(&ingress("b", &[HOST]).managed("web").labelled("shard", "b"));
    bed.create(
        &ingress("other", &[HOST])
            .managed("web")
            .labelled("shard", "a")
            .of_class("other"),
    );
    wait_eq(
        || ["a", "other"].map(|name| bed.health(name)),
        ["Healthy"; 2],
    );
    by_label.settle();
    by_class.settle();
    assert_eq!(bed.names("Secret"), ["keyvault-a", "keyvault-other"]);
    assert_eq!(bed.health("b"), Value::Null);
}

#[test]
fn an_object_that_drops_out_of_the_selector_is_released() {
    let bed = bed();
    let (_operator, leaf) = serving(&bed, &["--label-selector=!hidden", "--finalizer"]);
    bed.patch("Ingress", "web", &json!({}).labelled("hidden", "yes"));
    wait_eq(|| bed.health("web"), Value::Null);
    assert!(
        bed.get("Ingress", "web")["metadata"]["finalizers"].is_null() && bed.holds(SECRET, &leaf)
    );
}

#[test]
fn two_instances_that_disagree_about_one_object_slow_down() {
    let bed = bed();
    let (holding, _) = serving(&bed, &["--finalizer"]);
    let _other = bed.operator(&[]);
    wait_until("them to disagree", || bed.writes().len() > 6);
    holding.settle();
    assert!(bed.writes().len() < 40);
}

#[test]
fn an_object_that_left_the_selector_while_nobody_led_is_released_and_another_instances_is_not() {
    let bed = bed();
    let (ours, theirs) = (
        ["--label-selector=shard=a", "--finalizer"],
        ["--label-selector=shard=b", "--finalizer"],
    );
    bed.azure.issue("web", &[HOST]);
    for (name, shard, flags) in [("web", "a", ours), ("other", "b", theirs)] {
        let _operator = bed.operator(&flags);
        bed.create(
            &ingress(name, &[HOST])
                .managed("web")
                .labelled("shard", shard),
        );
        wait_eq(|| bed.health(name), "Healthy");
    }
    let other = bed.get("Ingress", "other");
    bed.patch("Ingress", "web", &json!({}).labelled("shard", "none"));

    let _operator = bed.operator(&ours);
    wait_eq(
        || bed.get("Ingress", "web")["metadata"]["finalizers"].take(),
        Value::Null,
    );
    assert_eq!(
        bed.get("Ingress", "web")["metadata"]["annotations"],
        web()["metadata"]["annotations"]
    );
    assert_eq!(bed.get("Ingress", "other"), other);
}

#[test]
fn a_release_that_is_refused_is_tried_until_it_works() {
    let bed = own_bed();
    let (operator, _) = serving(&bed, &["--label-selector=!hidden", "--finalizer"]);
    let policy = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [ingresses]}]
  validations: [{expression: has(object.metadata.finalizers), message: frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
"#;
    bed.kubectl(&["create", "-f", "-"], policy).ok();
    let trial = [
        "patch",
        "ingress/web",
        "--dry-run=server",
        "--type=merge",
        r#"--patch={"metadata":{"finalizers":null}}"#,
    ];
    wait_until("the policy to apply", || {
        bed.kubectl(&trial, "").stderr.contains("frozen")
    });
    bed.patch("Ingress", "web", &json!({}).labelled("hidden", "yes"));
    wait_until("five attempts", || {
        operator.log().matches("could not release it").count() >= 5
    });
    bed.kubectl(&["delete", "-f", "-"], policy).ok();
    wait_eq(
        || bed.get("Ingress", "web")["metadata"]["finalizers"].clone(),
        Value::Null,
    );
}
