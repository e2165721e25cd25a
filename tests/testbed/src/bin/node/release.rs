//! The chart's release on the node, and what its pods are doing.

use std::{fmt::Write, path::Path};

use serde_json::{Value, json};
use testbed::{
    Api, Bed, azure,
    manifests::{self, Edit},
    pki, run, wait_for,
};

use crate::machine;

/// The name of the release, and so of its namespace, ServiceAccount and Lease.
const NAME: &str = "kvtls";

pub struct Release<'a> {
    bed: &'a Bed,
    api: Api,
}

impl<'a> Release<'a> {
    /// Makes a namespace that enforces the restricted Pod Security profile, and an identity for the operator in it.
    pub fn prepare(bed: &'a Bed) -> Self {
        let api = bed.within(NAME);
        let namespace = manifests::named("Namespace", NAME);
        api.create(&namespace.labelled("pod-security.kubernetes.io/enforce", "restricted"));
        let roots = manifests::named("ConfigMap", "roots");
        api.create(&roots.with(&["data", "roots.pem"], pki::root_pem()));
        bed.kubectl(&["apply", "-f-"], include_str!("workload-identity.yaml"))
            .ok();
        bed.azure.federate(azure::OPERATOR, NAME, NAME, "");
        Self { bed, api }
    }

    pub fn install(&self, chart: &Path, certificates: &[&str]) {
        let values = json!({
        "azure": {"clientId": azure::OPERATOR, "tenantId": azure::TENANT, "authorityHost": "https://login.test"},
        "accessPolicy": policy(certificates),
        "proxy": {"https": machine::VAULT_PROXY},
        "extraCa": {"configMap": "roots"},
        "keyvaultDnsSuffix": "vault.test",
        "pollInterval": "2s",
        "finalizer": true,
        });
        self.helm(
            &["install", NAME, chart.to_str().unwrap(), "--values=-"],
            &values,
        );
    }

    /// As the page on installing says to.
    pub fn upgrade(&self, chart: &Path, certificates: &[&str]) {
        let chart = chart.to_str().unwrap();
        self.helm(
            &[
                "upgrade",
                NAME,
                chart,
                "--reset-then-reuse-values",
                "--values=-",
            ],
            &json!({"accessPolicy": policy(certificates), "doctor": {"uris": [manifests::uri("web")]}}),
        );
    }

    pub fn test(&self) {
        let mut helm = self.bed.cluster.client("helm", NAME);
        let log = run(helm.args(["test", NAME, "--logs", "--timeout=4m"]), "").ok();
        assert!(
            log.contains("the identity may read it") && !log.contains("not seen"),
            "{log}"
        );
        self.kubectl(&["delete", "pod", "kvtls-doctor"]);
    }

    pub fn uninstall(&self) {
        self.helm(&["uninstall", NAME], &Value::Null);
    }

    fn helm(&self, arguments: &[&str], values: &Value) {
        let mut helm = self.bed.cluster.client("helm", NAME);
        let ended = run(
            helm.args(arguments).args(["--wait", "--timeout=4m"]),
            values.to_string(),
        );
        assert_eq!(ended.code, Some(0), "{}{}", ended.stderr, self.describe());
    }

    fn describe(&self) -> String {
        let mut text = self.kubectl(&["describe", "pods,replicasets,jobs"]);
        for pod in self.pod_names() {
            for which in ["--previous=true", "--previous=false"] {
                let logs = self
                    .bed
                    .kubectl(&["logs", "--namespace", NAME, &pod, "--tail=30", which], "");
                write!(text, "{pod} {which}:\n{}{}", logs.stdout, logs.stderr).unwrap();
            }
        }
        text
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.bed
            .kubectl(&[&["--namespace", NAME], arguments].concat(), "")
            .ok()
    }

    pub fn pod_names(&self) -> Vec<String> {
        self.api.names("Pod")
    }

    /// Waits until there are two pods and both are ready. Neither may have restarted, or have logged a key.
    pub fn sound_pods(&self) -> Vec<Value> {
        let is_ready = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let pods = wait_for("two ready pods", || {
            Some(self.api.list("Pod")).filter(|pods| pods.len() == 2 && pods.iter().all(is_ready))
        });
        for pod in &pods {
            assert_eq!(
                pod["status"]["containerStatuses"][0]["restartCount"],
                0,
                "{}",
                self.describe()
            );
            let log = self.kubectl(&["logs", pod["metadata"]["name"].as_str().unwrap()]);
            assert!(
                log.contains("started") && !pki::has_key_material(&log),
                "{log}"
            );
        }
        pods
    }

    /// The pod that holds the Lease.
    pub fn leader(&self) -> String {
        wait_for("a pod to hold the Lease", || {
            let lease = self.api.get("Lease", NAME);
            let holder = lease["spec"]["holderIdentity"].as_str()?;
            self.pod_names()
                .into_iter()
                .find(|pod| holder.starts_with(pod))
        })
    }
}

fn policy(certificates: &[&str]) -> Value {
    json!({"rules": [{"namespaces": ["*"], "certificates": certificates}]})
}
