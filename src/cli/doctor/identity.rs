//! Whether the operator's pods are given a way to sign in to Azure.

use kube::api::ListParams;
use kvtls_core::resources::{ApiType, Untyped};
use serde_json::Value;

use super::{Failure, Finding, Patient};
use crate::cli::deployments::{container_of, items};

const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
const WEBHOOK_LABEL: &str = "azure.workload.identity/use";

impl Patient<'_> {
    pub(super) async fn identity(&self) -> Result<Finding, Failure> {
        let container = container_of(self.deployment).unwrap_or(&Value::Null);
        let labels = &self.deployment.spec["template"]["metadata"]["labels"];
        if !self.settings.secret_sync {
            Ok(Finding::ok("it needs none, since secretSync is off"))
        } else if let Some(secret) = variable(container, "AZURE_CLIENT_SECRET") {
            self.client_secret(&secret["valueFrom"]["secretKeyRef"])
                .await
        } else if self.settings.managed_identity {
            Ok(Finding::ok("it uses the node's managed identity"))
        } else if self.settings.require_service_account {
            Ok(Finding::ok(
                "it reads only as the ServiceAccounts that objects name",
            ))
        } else if labels[WEBHOOK_LABEL] == "true" || variable(container, TOKEN_FILE).is_some() {
            self.workload_identity().await
        } else if variable(container, "AZURE_CLIENT_ID").is_some() {
            Ok(Finding::failed(
                format!("its pods lack the label {WEBHOOK_LABEL}=true, so they get no token"),
                "add that label",
            ))
        } else if container["envFrom"].is_array() {
            Ok(Finding::NotSeen {
                message: "it takes variables from a ConfigMap or Secret".to_owned(),
            })
        } else {
            Ok(Finding::failed(
                "it has no Azure identity",
                "set the chart's azure.clientId",
            ))
        }
    }

    /// As far as the Deployment shows. The webhook may also take a client id from the ServiceAccount.
    pub(super) fn has_an_identity(&self) -> bool {
        let container = container_of(self.deployment).unwrap_or(&Value::Null);
        self.settings.managed_identity || variable(container, "AZURE_CLIENT_ID").is_some()
    }

    async fn client_secret(&self, reference: &Value) -> Result<Finding, Failure> {
        let Some(name) = reference["name"].as_str() else {
            return Ok(Finding::ok("it uses a client secret"));
        };
        let key = self.deployment.metadata.key().sibling(name);
        Ok(match self.cluster.exists(ApiType::Secret, &key).await {
            Ok(true) => Finding::ok(format!("it uses the client secret in Secret {key}")),
            Ok(false) => Finding::failed(
                format!("Secret {key} does not exist"),
                "create it, with the key client-secret",
            ),
            Err(error) => error
                .forbidden_or_fatal()
                .map(|_| Finding::hidden("the Secret with its client secret"))?,
        })
    }

    /// Azure's webhook adds the token to a pod as it is created. In such a pod, our own environment shows that.
    async fn workload_identity(&self) -> Result<Finding, Failure> {
        let labels = self.deployment.spec["selector"]["matchLabels"]
            .as_object()
            .into_iter()
            .flatten();
        let selector = Vec::from_iter(
            labels.map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default())),
        );
        let mut have_a_token = Vec::new();
        let note = |pod: Untyped| {
            have_a_token.push(
                items(&pod.spec["containers"])
                    .any(|container| variable(container, TOKEN_FILE).is_some()),
            )
        };
        // The pod of an earlier `helm test` has the same labels.
        let filter = ListParams::default()
            .labels(&selector.join(","))
            .fields("status.phase!=Succeeded,status.phase!=Failed");
        let subject = format!(
            "system:serviceaccount:{}:{}",
            self.namespace(),
            self.service_account()
        );
        if let Err(error) = self
            .cluster
            .list(ApiType::Pod, self.namespace(), filter, note)
            .await
        {
            error.forbidden_or_fatal()?;
            if self.cluster.user_name().await.as_ref() != Some(&subject) {
                return Ok(Finding::hidden("whether its pods get a token"));
            }
            have_a_token.push(std::env::var_os(TOKEN_FILE).is_some());
        }
        Ok(if have_a_token.contains(&false) {
            Finding::failed(
                "its pods were given no token, so the workload identity webhook is not running",
                "run az aks update with --enable-oidc-issuer --enable-workload-identity, and restart them",
            )
        } else {
            Finding::ok(format!(
                "it uses workload identity, whose federated credential must have the subject {subject}"
            ))
        })
    }
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a Value> {
    items(&container["env"]).find(|variable| variable["name"] == name)
}
