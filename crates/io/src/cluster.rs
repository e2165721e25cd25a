//! Requests to the API server. Each has a deadline. The operator's are not retried here: its callers know better when
//! to try again.
//!
//! What is read once goes through kube's typed `Api`, with [`Cluster::call`]. What is cached by the thousand, or may be
//! malformed, has compact types of our own, and the other methods.

use std::{sync::Arc, time::Duration};

use hyper::{Request, StatusCode, header::RETRY_AFTER};
use k8s_openapi::{
    api::{
        authentication::v1::{SelfSubjectReview, TokenRequest, TokenRequestSpec},
        core::v1::ServiceAccount,
    },
    apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList},
};
use kube::{
    Api, Client, Config, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    client::Body,
    core::{ListMeta, NamespaceResourceScope, Request as Path, Status, request},
};
use kvtls_core::{
    api::{ApiType, FIELD_MANAGER, Guarded, Kind, Untyped},
    key::Key,
    kinds::{self, Object},
    problem::VaultFailure,
    text,
};
use kvtls_keyvault::AccountTokens;
use parking_lot::Mutex;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

/// Small pages keep the peak of memory low during a list.
const PAGE_SIZE: u32 = 100;
/// Longer than an admission webhook gets by default, so that its failure reaches us with its name.
const DEADLINE: Duration = Duration::from_secs(15);

const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

pub const FORBIDDEN: &str = "RBAC does not let you read that";

/// One pool of connections to the API server.
pub struct Cluster {
    config: Config,
    deadline: Duration,
    client: Mutex<Arc<Client>>,
}

/// A change to one object. Every change but a creation names the version that was read.
pub enum Write {
    Create(Value),
    /// A dry run of a creation: admission is asked, and nothing is stored.
    TrialCreate(Value),
    /// A creation that RBAC can limit to one name. It leaves an object that exists as it is.
    Apply(Value),
    Merge(Value),
    /// The reply has only the metadata, so no key travels.
    MergeMetadata(Value),
    /// A dry run of that.
    TrialMergeMetadata(Value),
    /// Merges owner references by UID. Only built-in types have it.
    StrategicMerge(Value),
    /// The reply has only the metadata here too, however large the spec.
    Json(json_patch::Patch),
    Status(json_patch::Patch),
    Delete {
        revision: u64,
    },
}

impl Write {
    /// A merge patch of these fields of the metadata.
    pub fn metadata(fields: Value) -> Self {
        Self::MergeMetadata(serde_json::json!({"metadata": fields}))
    }

    /// This edit to a managed object, on condition that it is still as it was read.
    pub fn edit(edit: kinds::Patch, object: &Object) -> Self {
        if edit.is_for_the_status() {
            Self::Status(edit.against(object, jiff::Timestamp::now()))
        } else {
            Self::Json(edit.against(object, jiff::Timestamp::now()))
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Answered { code: u16, message: String },
    /// A 429, with how long its `Retry-After` says to wait.
    #[error("the API server has too many requests; try again in {0:?}")]
    Throttled(Duration),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("this replica is no longer the leader")]
    Deposed,
}

/// The reply to a write, for a caller that has no use for the object.
#[derive(Deserialize)]
pub struct Receipt {
    pub metadata: ListMeta,
}

type Built = Result<Request<Vec<u8>>, request::Error>;

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

impl Cluster {
    pub fn new(mut config: Config) -> Result<Self, ApiError> {
        config.default_retry = false;
        config.read_timeout = Some(Duration::from_secs(40));
        Self::with(config, DEADLINE)
    }

    /// A command has no queue to put its work back in, so kube waits out a 429, 503 or 504 for it.
    pub fn for_a_command(mut config: Config) -> Result<Self, ApiError> {
        config.connect_timeout = Some(DEADLINE);
        config.read_timeout = Some(DEADLINE);
        Self::with(config, 8 * DEADLINE)
    }

    fn with(config: Config, deadline: Duration) -> Result<Self, ApiError> {
        Ok(Self {
            client: Mutex::new(Arc::new(Client::try_from(config.clone())?)),
            config,
            deadline,
        })
    }

    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self {
            deadline: deadline.min(DEADLINE),
            ..self
        }
    }

    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub fn client(&self) -> Client {
        Client::clone(&self.client.lock())
    }

    pub fn typed<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        match namespace {
            "" => Api::all(self.client()),
            _ => Api::namespaced(self.client(), namespace),
        }
    }

    /// For kube's watcher. Here and below, an empty namespace means all of them.
    pub fn api<T>(&self, api_type: ApiType, namespace: &str) -> Api<Guarded<T>> {
        let client = self.client();
        match namespace {
            "" => Api::all_with(client, &api_type),
            _ => Api::namespaced_with(client, namespace, &api_type),
        }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        api_type: ApiType,
        key: &Key,
    ) -> Result<Option<T>, ApiError> {
        let request = path(api_type, key.namespace()).get(key.name(), &GetParams::default());
        self.find(request).await
    }

    /// Only the metadata is asked for, so no key travels.
    pub async fn exists(&self, api_type: ApiType, key: &Key) -> Result<bool, ApiError> {
        let request =
            path(api_type, key.namespace()).get_metadata(key.name(), &GetParams::default());
        Ok(self.find::<IgnoredAny>(request).await?.is_some())
    }

    /// Whether a CRD is installed, or may be. Discovery is open to everyone, where a list may be forbidden.
    pub async fn serves(&self, api_type: ApiType) -> bool {
        let request = Request::get(format!("/apis/{}/v1", api_type.group())).body(Vec::new());
        let request = request.map_err(request::Error::BuildRequest);
        let is_it = |resource: &APIResource| resource.name == api_type.plural();
        match self.find::<APIResourceList>(request).await {
            Ok(list) => list.is_some_and(|list| list.resources.iter().any(is_it)),
            Err(_) => true,
        }
    }

    /// Who the API server takes us for, if it will say.
    pub async fn user_name(&self) -> Option<String> {
        let (reviews, params) = (Api::all(self.client()), PostParams::default());
        let review = self
            .call(reviews.create(&params, &SelfSubjectReview::default()))
            .await;
        review.ok()?.status?.user_info?.username
    }

    /// How far etcd has got, from the smallest list there is.
    pub async fn revision(&self) -> Result<u64, ApiError> {
        let request =
            path(ApiType::IngressClass, "").list_metadata(&ListParams::default().limit(1));
        let Receipt { metadata } = self.send(request).await?;
        let revision = metadata.resource_version.unwrap_or_default();
        Ok(revision.parse().unwrap_or_default())
    }

    /// Our own resources are left out unless they are installed.
    pub async fn kinds(&self) -> &'static [Kind] {
        let ours = ApiType::Managed(Kind::KeyVaultCertificate);
        match self.serves(ours).await {
            true => &Kind::ALL,
            false => &Kind::ROUTING,
        }
    }

    /// Hands over each item, a page at a time. A CRD that is not installed has no items.
    pub async fn list<T: DeserializeOwned>(
        &self,
        api_type: ApiType,
        namespace: &str,
        filter: ListParams,
        each: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let request = |params: &ListParams| path(api_type, namespace).list(params);
        self.pages(api_type, filter, request, each).await
    }

    pub async fn list_metadata(
        &self,
        api_type: ApiType,
        namespace: &str,
        filter: ListParams,
        each: impl FnMut(Untyped),
    ) -> Result<(), ApiError> {
        let request = |params: &ListParams| path(api_type, namespace).list_metadata(params);
        self.pages(api_type, filter, request, each).await
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        api_type: ApiType,
        filter: ListParams,
        request: impl Fn(&ListParams) -> Built,
        mut each: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let mut params = filter.limit(PAGE_SIZE);
        loop {
            let page: Page<T> = match self.send(request(&params)).await {
                Err(error) if error.code() == Some(404) && api_type.is_optional() => return Ok(()),
                result => result?,
            };
            page.items.into_iter().flatten().for_each(&mut each);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// A write whose reply is of no use.
    pub async fn change(&self, api_type: ApiType, key: &Key, write: Write) -> Result<(), ApiError> {
        self.write::<Receipt>(api_type, key, write).await.map(drop)
    }

    pub async fn write<T: DeserializeOwned>(
        &self,
        api_type: ApiType,
        key: &Key,
        write: Write,
    ) -> Result<T, ApiError> {
        let (path, name) = (path(api_type, key.namespace()), key.name());
        let params = PatchParams::apply(FIELD_MANAGER);
        let trial = PostParams {
            dry_run: true,
            ..creation()
        };
        let request = match write {
            Write::Create(body) => path.create(&creation(), body.to_string().into()),
            Write::TrialCreate(body) => path.create(&trial, body.to_string().into()),
            Write::Apply(body) => path.patch(name, &params, &Patch::Apply(body)),
            Write::Merge(body) => path.patch(name, &params, &Patch::Merge(body)),
            Write::MergeMetadata(body) => path.patch_metadata(name, &params, &Patch::Merge(body)),
            Write::TrialMergeMetadata(body) => {
                path.patch_metadata(name, &params.dry_run(), &Patch::Merge(body))
            }
            Write::StrategicMerge(body) => path.patch(name, &params, &Patch::Strategic(body)),
            Write::Json(patch) => path.patch_metadata::<()>(name, &params, &Patch::Json(patch)),
            Write::Status(patch) => {
                path.patch_subresource::<()>("status", name, &params, &Patch::Json(patch))
            }
            Write::Delete { revision } => {
                let preconditions = Preconditions {
                    resource_version: Some(revision.to_string()),
                    uid: None,
                };
                path.delete(name, &DeleteParams::default().preconditions(preconditions))
            }
        };
        self.send(request).await
    }

    /// Gives a request its deadline, as in `cluster.call(leases.get(name)).await`.
    pub async fn call<T, E: Into<ApiError>>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ApiError> {
        let client = self.client.lock().clone();
        let Ok(reply) = tokio::time::timeout(self.deadline, request).await else {
            self.replace(&client);
            let cause = format!("no answer within {:?}", self.deadline);
            return Err(ApiError::Unreachable(cause));
        };
        reply.map_err(Into::into)
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, ApiError> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.call(exchange(self.client(), request)).await
    }

    /// `None` for a 404.
    async fn find<T: DeserializeOwned>(&self, request: Built) -> Result<Option<T>, ApiError> {
        match self.send(request).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            result => result.map(Some),
        }
    }

    /// When one connection has gone silent the idle ones usually have too, and each would cost a whole deadline.
    fn replace(&self, silent: &Arc<Client>) {
        let mut current = self.client.lock();
        if Arc::ptr_eq(&current, silent)
            && let Ok(fresh) = Client::try_from(self.config.clone())
        {
            *current = Arc::new(fresh);
        }
    }
}

#[async_trait::async_trait]
impl AccountTokens for Cluster {
    /// A token for a ServiceAccount, with the shortest life that Kubernetes grants.
    async fn token(&self, account: &Key, audience: &str) -> Result<String, VaultFailure> {
        let request = TokenRequest {
            spec: TokenRequestSpec {
                audiences: vec![audience.to_owned()],
                expiration_seconds: Some(600),
                bound_object_ref: None,
            },
            ..TokenRequest::default()
        };
        let (accounts, params) = (
            self.typed::<ServiceAccount>(account.namespace()),
            creation(),
        );
        let ask = accounts.create_token_request(account.name(), &params, &request);
        let reply = self.call(ask).await.map_err(|error| {
            let service_account = account.name().to_owned();
            if error.is_forbidden() {
                VaultFailure::AccountNotGranted(service_account)
            } else {
                VaultFailure::TokenRequest {
                    service_account,
                    cause: error.to_string(),
                }
            }
        })?;
        Ok(reply.status.map(|status| status.token).unwrap_or_default())
    }
}

/// kube's own `request` drops the headers of a refusal.
async fn exchange<T: DeserializeOwned>(
    client: Client,
    request: Request<Vec<u8>>,
) -> Result<T, ApiError> {
    let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
    let body = body.collect_bytes().await?;
    if head.status == StatusCode::TOO_MANY_REQUESTS {
        let seconds = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        return Err(ApiError::Throttled(
            Duration::from_secs(seconds.unwrap_or(1)).min(LONGEST_RETRY_AFTER),
        ));
    }
    if head.status.is_client_error() || head.status.is_server_error() {
        // A proxy, or a path that does not exist, answers in plain text.
        let status = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
        return Err(kube::Error::Api(status.with_code(head.status.as_u16()).boxed()).into());
    }
    Ok(serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?)
}

pub fn creation() -> PostParams {
    PostParams {
        field_manager: Some(FIELD_MANAGER.to_owned()),
        dry_run: false,
    }
}

/// Requests that were turned away together must not all come back together.
pub fn with_jitter(retry_after: Duration) -> Duration {
    retry_after.mul_f32(1.0 + fastrand::f32())
}

fn path(api_type: ApiType, namespace: &str) -> Path {
    Path::new(Guarded::<()>::url_path(
        &api_type,
        Some(namespace).filter(|namespace| !namespace.is_empty()),
    ))
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Answered { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// The object changed or went after we read it. A watch is about to say so.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// RBAC, a quota, validation or an admission policy said no, and will until a person acts.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 413 | 422))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::Unreachable(text::with_causes(&error));
        };
        if status.code == 429 {
            return Self::Throttled(Duration::from_secs(1));
        }
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        let code = if causes.any(|cause| cause.reason == "NamespaceTerminating") {
            404
        } else {
            status.code
        };
        // An admission policy may quote the Secret that it refuses.
        Self::Answered {
            code,
            message: text::excerpt(&status.message),
        }
    }
}
