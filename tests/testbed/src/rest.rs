//! A plain client for the API server. It shares no code with kvtls, so the two cannot be wrong in the same way.

use std::io::{BufRead, BufReader};

use reqwest::{Method, blocking::Client};
use serde_json::Value;

use crate::pki;

/// One namespace, as one user. Cluster-scoped kinds ignore the namespace.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: String,
    pub namespace: String,
}

#[derive(Debug)]
pub struct Refusal {
    /// 0 when the server could not be reached.
    pub code: u16,
    pub message: String,
}

impl Api {
    pub(crate) fn new(url: &str, token: &str) -> Self {
        let root = reqwest::Certificate::from_pem(pki::root_pem().as_bytes()).unwrap();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([root])
            .timeout(crate::wait::limit())
            .build()
            .unwrap();
        Self {
            client,
            url: url.to_owned(),
            token: token.to_owned(),
            namespace: "default".to_owned(),
        }
    }

    /// An empty name means all namespaces.
    pub fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            ..self.clone()
        }
    }

    pub fn path(&self, kind: &str) -> String {
        let (prefix, is_namespaced) = match kind {
            "Namespace" => ("api", false),
            "Secret" | "ServiceAccount" | "ConfigMap" | "Event" | "Service" | "ResourceQuota"
            | "Pod" => ("api", true),
            "Ingress" => ("apis/networking.k8s.io", true),
            "IngressClass" => ("apis/networking.k8s.io", false),
            "Gateway" | "ListenerSet" | "HTTPRoute" | "BackendTLSPolicy" => {
                ("apis/gateway.networking.k8s.io", true)
            }
            "GatewayClass" => ("apis/gateway.networking.k8s.io", false),
            "Certificate" => ("apis/cert-manager.io", true),
            "KeyVaultCertificate" | "KeyVaultCABundle" => ("apis/kvtls.dev", true),
            "TLSStore" | "TLSOption" | "IngressRoute" => ("apis/traefik.io", true),
            "Lease" => ("apis/coordination.k8s.io", true),
            "Deployment" => ("apis/apps", true),
            "Job" => ("apis/batch", true),
            "Role" | "RoleBinding" => ("apis/rbac.authorization.k8s.io", true),
            "ClusterRole" | "ClusterRoleBinding" => ("apis/rbac.authorization.k8s.io", false),
            "ValidatingWebhookConfiguration" => ("apis/admissionregistration.k8s.io", false),
            "CustomResourceDefinition" => ("apis/apiextensions.k8s.io", false),
            _ => panic!("the testbed does not know the kind {kind}"),
        };
        let plural = crate::crds::plural(kind);
        let version = crate::crds::version(prefix);
        match is_namespaced && !self.namespace.is_empty() {
            true => format!("/{prefix}/{version}/namespaces/{}/{plural}", self.namespace),
            false => format!("/{prefix}/{version}/{plural}"),
        }
    }

    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        let content_type = match (method, body) {
            ("PATCH", Value::Array(_)) => "application/json-patch+json",
            ("PATCH", _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = self.client.request(
            Method::from_bytes(method.as_bytes()).unwrap(),
            format!("{}{path}", self.url),
        );
        let request = request
            .bearer_auth(&self.token)
            .header("content-type", content_type)
            .header("user-agent", "a-user");
        let request = if body.is_null() {
            request
        } else {
            request.body(body.to_string())
        };
        let reply = request
            .send()
            .and_then(|reply| Ok((reply.status(), reply.text()?)));
        match reply.map_err(|error| Refusal {
            code: 0,
            message: format!("{error:?}"),
        })? {
            (status, text) if status.is_success() => {
                Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
            }
            (status, message) => Err(Refusal {
                code: status.as_u16(),
                message,
            }),
        }
    }

    /// Each version of each object from now on.
    pub fn watch(&self, kind: &str) -> impl Iterator<Item = Value> + use<> {
        let list = self
            .request("GET", &format!("{}?limit=1", self.path(kind)), &Value::Null)
            .unwrap();
        let url = format!(
            "{}{}?watch=true&resourceVersion={}",
            self.url,
            self.path(kind),
            list["metadata"]["resourceVersion"].as_str().unwrap()
        );
        let lines = BufReader::new(
            self.client
                .get(url)
                .bearer_auth(&self.token)
                .send()
                .unwrap(),
        )
        .lines();
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["object"].take())
    }

    /// `Null` when it does not exist.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        match self.request("GET", &format!("{}/{name}", self.path(kind)), &Value::Null) {
            Err(refusal) if refusal.code == 404 => Value::Null,
            result => result.unwrap(),
        }
    }

    pub fn exists(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name).is_null()
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(
            self.request("GET", &self.path(kind), &Value::Null).unwrap()["items"].take(),
        )
        .unwrap()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind)
            .iter()
            .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn try_create(&self, object: &Value) -> Result<Value, Refusal> {
        self.request("POST", &self.path(object["kind"].as_str().unwrap()), object)
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.try_create(object).unwrap()
    }

    /// A merge patch, or a JSON patch if it is an array. `name` may end in a subresource.
    pub fn try_patch(&self, kind: &str, name: &str, patch: &Value) -> Result<Value, Refusal> {
        self.request("PATCH", &format!("{}/{name}", self.path(kind)), patch)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: &Value) -> Value {
        self.try_patch(kind, name, patch).unwrap()
    }

    /// As `kubectl replace` does.
    #[track_caller]
    pub fn replace(&self, object: &Value) -> Value {
        let (kind, name) = (
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap(),
        );
        self.request("PUT", &format!("{}/{name}", self.path(kind)), object)
            .unwrap()
    }

    pub fn try_delete(&self, kind: &str, name: &str) -> Result<Value, Refusal> {
        self.request(
            "DELETE",
            &format!("{}/{name}", self.path(kind)),
            &Value::Null,
        )
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.try_delete(kind, name).unwrap();
    }

    #[track_caller]
    pub fn token_for(&self, service_account: &str, audiences: &[&str]) -> String {
        self.try_token_for(service_account, audiences).unwrap()
    }

    pub fn try_token_for(
        &self,
        service_account: &str,
        audiences: &[&str],
    ) -> Result<String, Refusal> {
        let request =
            serde_json::json!({"spec": {"audiences": audiences, "expirationSeconds": 86_400}});
        let reply = self.request(
            "POST",
            &format!("{}/{service_account}/token", self.path("ServiceAccount")),
            &request,
        );
        Ok(reply?["status"]["token"].as_str().unwrap().to_owned())
    }
}
