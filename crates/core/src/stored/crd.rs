//! kvtls's own resources. The CRDs are generated from these types, and their comments are what `kubectl explain` prints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{CustomResource, CustomResourceExt};
use kvtls_x509::{Host, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Record, Verdict};
use crate::api::or_default;

// The schema refuses what is wrong in any cluster. The planner checks again, and knows this cluster's cloud.
const URI: &str = r"^https://[^/?#@\s]+/(certificates|secrets)/[-0-9A-Za-z]{1,127}(/[0-9A-Za-z]{32})?/?(\?api-version=[-.0-9A-Za-z]+)?$";
const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
/// A host name, or an IP address.
const HOST: &str = r"^((\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|[0-9a-f]*:[0-9a-f:.]+)$";
const LABEL_VALUE: &str = r"^([0-9A-Za-z]([-_.0-9A-Za-z]{0,61}[0-9A-Za-z])?)?$";

/// Where the certificate comes from, and which Secret it goes to.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kvtls.dev",
    version = "v1",
    kind = "KeyVaultCertificate",
    shortname = "kvcert",
    category = "kvtls",
    namespaced,
    status = "Status",
    doc = "Keeps a TLS Secret filled and rotated from a certificate in Azure Key Vault.",
    printcolumn = r#"{"name": "Source", "type": "string", "jsonPath": ".spec.uri"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Expires", "type": "string", "jsonPath": ".status.expires"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type=='Ready')].message"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(
    rename_all = "camelCase",
    expecting = "the spec of a KeyVaultCertificate"
)]
pub struct CertificateSpec {
    /// The certificate, as in `https://shop.vault.azure.net/certificates/web`. With a version at the end, it never rotates.
    #[schemars(length(max = 512), pattern(URI))]
    pub uri: String,
    /// The Secret to fill. It defaults to this resource's name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub secret_name: Option<String>,
    /// A ServiceAccount in this namespace to read the vault as. It defaults to the operator's own identity.
    #[schemars(length(max = 253), pattern(NAME))]
    pub service_account_name: Option<String>,
    /// The names that it must cover. A new version that drops one is held back.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(
        with = "Vec<String>",
        length(max = 1000),
        inner(length(max = 253), pattern(HOST))
    )]
    pub hosts: Vec<Host>,
    /// Whether it is checked as a server's certificate or as a client's.
    #[serde(default, deserialize_with = "or_default")]
    pub usage: Usage,
    /// Certificates or secrets in Key Vault whose CAs go into the Secret as ca.crt.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = 100), inner(length(max = 512), pattern(URI)))]
    pub ca_uris: Vec<String>,
    /// Labels and annotations for the Secret. One that is taken out here goes from the Secret.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Template::is_empty"
    )]
    pub secret_template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(expecting = "a template with labels and annotations")]
pub struct Template {
    /// Labels for the Secret.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    #[schemars(extend(
        "maxProperties" = 32,
        "additionalProperties" = {"type": "string", "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [none_of_ours()]
    ))]
    pub labels: BTreeMap<String, String>,
    /// Annotations for the Secret.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    #[schemars(extend(
        "maxProperties" = 32,
        "additionalProperties" = {"type": "string", "maxLength": 1024},
        "x-kubernetes-validations" = [none_of_ours()]
    ))]
    pub annotations: BTreeMap<String, String>,
}

fn none_of_ours() -> Value {
    json!({
        "rule": "self.all(key, !key.startsWith('kvtls.dev/') && key != 'app.kubernetes.io/managed-by')",
        "message": "kvtls sets app.kubernetes.io/managed-by and the keys under kvtls.dev/ itself: take them out",
    })
}

/// Where the CAs come from, and where they go.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kvtls.dev",
    version = "v1",
    kind = "KeyVaultCABundle",
    shortname = "kvca",
    category = "kvtls",
    namespaced,
    status = "Status",
    doc = "Keeps ca.crt in a ConfigMap or Secret filled with CA certificates from Azure Key Vault.",
    printcolumn = r#"{"name": "Source", "type": "string", "jsonPath": ".spec.uris[0]"}"#,
    printcolumn = r#"{"name": "CAs", "type": "integer", "jsonPath": ".status.certificates"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Expires", "type": "string", "jsonPath": ".status.expires"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type=='Ready')].message"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", expecting = "the spec of a KeyVaultCABundle")]
pub struct BundleSpec {
    /// Certificates or secrets in Key Vault. Only their CA certificates are taken, and never a key.
    #[schemars(length(min = 1, max = 100), inner(length(max = 512), pattern(URI)))]
    pub uris: Vec<String>,
    /// What to fill. The key is ca.crt.
    #[serde(default, deserialize_with = "or_default")]
    pub target: Target,
    /// A ServiceAccount in this namespace to read the vault as. It defaults to the operator's own identity.
    #[schemars(length(max = 253), pattern(NAME))]
    pub service_account_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(expecting = "a target with a kind and a name")]
pub struct Target {
    /// Gateway API reads a ConfigMap. Traefik, ingress-nginx and Istio read a Secret.
    #[serde(default, deserialize_with = "or_default")]
    pub kind: TargetKind,
    /// It defaults to this resource's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub enum TargetKind {
    #[default]
    ConfigMap,
    Secret,
}

/// What kvtls has found.
// With no status at all, Flux and Helm would take a new resource for ready.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct Status {
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// There is one, of the type Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Healthy, Progressing or Degraded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub health: Option<Verdict>,
    /// The Key Vault version in a certificate's Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// When the certificate expires, or the first of a bundle's CAs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub expires: Option<Timestamp>,
    /// How many CAs are in ca.crt.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub certificates: Option<usize>,
    #[serde(flatten)]
    pub record: Record,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready, or Stalled while only an edit of the resource can help.
    pub r#type: String,
    /// Ready is True when Healthy, Unknown when Progressing, and False when Degraded.
    pub status: String,
    /// The verdict, or InvalidInput for Stalled.
    pub reason: String,
    /// What is wrong and what to do, if anything is.
    pub message: String,
    /// When the status last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
    /// The generation of the spec that this condition is about.
    pub observed_generation: Option<i64>,
}

impl Template {
    fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

pub fn definitions() -> [Value; 2] {
    [
        json!(KeyVaultCertificate::crd()),
        json!(KeyVaultCABundle::crd()),
    ]
}

/// The fields of a spec that its CRD does not have, and that the API server would therefore refuse or drop.
pub fn unknown_fields(kind: &str, spec: &Value) -> Vec<String> {
    fn below(path: &str, value: &Value, schema: &Value) -> Vec<String> {
        let (Some(fields), Some(known)) = (value.as_object(), schema["properties"].as_object())
        else {
            return Vec::new();
        };
        let check = |(name, value): (&String, &Value)| match known.get(name) {
            Some(schema) => below(&format!("{path}.{name}"), value, schema),
            None => vec![format!("{path}.{name}")],
        };
        fields.iter().flat_map(check).collect()
    }
    let definitions = definitions();
    let crd = definitions
        .iter()
        .find(|crd| crd["spec"]["names"]["kind"] == kind);
    let schema = crd.map(|crd| &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    schema.map_or_else(Vec::new, |schema| {
        below("spec", spec, &schema["properties"]["spec"])
    })
}
