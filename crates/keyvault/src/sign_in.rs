//! Turns an identity into an Azure credential.

use std::{env, fmt, sync::Arc, time::Duration};

use azure_core::{
    cloud::CloudConfiguration,
    credentials::{AccessToken, TokenCredential, TokenRequestOptions},
    http::{ClientMethodOptions, ClientOptions},
};
use azure_identity::{
    ClientAssertion, ClientAssertionCredential, ClientAssertionCredentialOptions,
    ClientSecretCredential, ClientSecretCredentialOptions, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
    WorkloadIdentityCredentialOptions,
};
use kvtls_core::{
    key::Key,
    kinds::ServiceAccount,
    problem::VaultFailure,
    settings::{Cloud, Settings},
    text,
};
use tokio::{sync::Mutex, time::Instant};

use super::{
    Identity,
    transport::{Http, carry, failure_in},
};
use crate::AccountTokens;

/// The workload identity webhook asks for this audience in every cloud, so federated credentials expect it.
const AUDIENCE: &str = "api://AzureADTokenExchange";
/// How long one failed sign-in answers for all the certificates that share the identity.
const FAILURE_HOLD: Duration = Duration::from_secs(1);
/// The least time between two tokens that a vault has asked for.
const RENEWAL_HOLD: Duration = Duration::from_mins(1);

pub(super) struct SignIn {
    pub http: Http,
    cloud: Option<Arc<CloudConfiguration>>,
    tokens: Arc<dyn AccountTokens>,
    operator: Option<Arc<Credential>>,
}

/// How the operator itself signs in.
enum Method {
    WorkloadIdentity,
    ClientSecret(String),
    ManagedIdentity,
}

impl Method {
    fn given(settings: &Settings) -> Option<Self> {
        // The webhook mounts a token even when the ServiceAccount has no client id.
        if variable("AZURE_FEDERATED_TOKEN_FILE").is_some() && variable("AZURE_CLIENT_ID").is_some()
        {
            return Some(Self::WorkloadIdentity);
        }
        let secret = variable("AZURE_CLIENT_SECRET").map(Self::ClientSecret);
        secret.or(settings.managed_identity.then_some(Self::ManagedIdentity))
    }
}

/// Whether the environment or the settings give the operator an Azure identity of its own.
pub fn has_an_identity(settings: &Settings) -> bool {
    Method::given(settings).is_some()
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot make an HTTPS client, so check SSL_CERT_FILE and HTTPS_PROXY: {}", text::with_causes(.0))]
    Http(#[from] reqwest::Error),
    #[error("{0} is set, so {1} must be too")]
    Incomplete(&'static str, &'static str),
    #[error("the AZURE_* variables give no usable identity: {}", text::with_causes(.0))]
    Azure(#[from] azure_core::Error),
}

/// The SDK's credentials reuse a token until it nears expiry, but do not remember a failure. This one does.
pub(super) struct Credential {
    pub client_id: String,
    subject: Option<String>,
    /// They cannot be told to forget a token either, so it takes a new one to get another.
    make: Box<MakeCredential>,
    state: Mutex<State>,
}

type MakeCredential = dyn Fn() -> azure_core::Result<Arc<dyn TokenCredential>> + Send + Sync;

struct State {
    inner: Arc<dyn TokenCredential>,
    failed: Option<(Instant, VaultFailure)>,
    renewed: Option<Instant>,
}

impl Credential {
    fn new(
        client_id: String,
        subject: Option<String>,
        make: Box<MakeCredential>,
    ) -> azure_core::Result<Arc<Self>> {
        let state = Mutex::new(State {
            inner: make()?,
            failed: None,
            renewed: None,
        });
        Ok(Arc::new(Self {
            client_id,
            subject,
            make,
            state,
        }))
    }

    /// All the certificates that share the identity are challenged at about one time, and one new token serves them all.
    pub(super) async fn forget_its_token(&self) {
        let mut state = self.state.lock().await;
        if state.renewed.is_none_or(|at| at.elapsed() > RENEWAL_HOLD)
            && let Ok(inner) = (self.make)()
        {
            *state = State {
                inner,
                failed: None,
                renewed: Some(Instant::now()),
            };
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credential({})", self.client_id)
    }
}

impl SignIn {
    pub(super) fn from_environment(
        settings: &Settings,
        tokens: Arc<dyn AccountTokens>,
    ) -> Result<Self, SetupError> {
        // The SDK honours AZURE_AUTHORITY_HOST only while it is given no cloud.
        let cloud = variable("AZURE_AUTHORITY_HOST")
            .is_none()
            .then_some(Arc::new(match settings.cloud {
                Cloud::Public => CloudConfiguration::AzurePublic,
                Cloud::Usgov => CloudConfiguration::AzureGovernment,
                Cloud::China => CloudConfiguration::AzureChina,
            }));
        let mut sign_in = Self {
            http: Http::new(false)?,
            cloud,
            tokens,
            operator: None,
        };
        sign_in.operator = sign_in.operator_credential(settings)?;
        Ok(sign_in)
    }

    /// With a client secret, and nothing from the environment.
    #[cfg(test)]
    pub(super) fn over(http: Http, tokens: Arc<dyn AccountTokens>) -> Self {
        let mut sign_in = Self {
            http,
            cloud: None,
            tokens,
            operator: None,
        };
        let make = with_a_secret(
            "tenant".into(),
            "operator".into(),
            "secret".into(),
            sign_in.options(),
        );
        sign_in.operator = Some(Credential::new("operator".into(), None, make).unwrap());
        sign_in
    }

    /// A ServiceAccount that cannot be used is a failure, never a reason to use the operator's identity.
    pub(super) fn credential(&self, identity: &Identity) -> Result<Arc<Credential>, VaultFailure> {
        match identity {
            Identity::Operator => self.operator.clone().ok_or_else(lack_of_identity),
            Identity::ServiceAccount(account) => self.account_credential(account),
        }
    }

    pub(super) fn vault_options(
        &self,
        uri: &kvtls_core::source::CertificateUri,
        keeps_connections: bool,
    ) -> ClientOptions {
        self.http
            .for_a_vault(uri.endpoint(), keeps_connections)
            .into_options()
    }

    fn options(&self) -> ClientOptions {
        ClientOptions {
            cloud: self.cloud.clone(),
            ..self.http.for_sign_in().into_options()
        }
    }

    fn operator_credential(
        &self,
        settings: &Settings,
    ) -> Result<Option<Arc<Credential>>, SetupError> {
        let Some(method) = Method::given(settings) else {
            tracing::warn!("kvtls has no Azure identity of its own");
            return Ok(None);
        };
        let client_id = variable("AZURE_CLIENT_ID");
        let client_options = self.options();
        let needed = |by, name| variable(name).ok_or(SetupError::Incomplete(by, name));
        let (method, make): (_, Box<MakeCredential>) = match method {
            Method::WorkloadIdentity => {
                needed("AZURE_FEDERATED_TOKEN_FILE", "AZURE_TENANT_ID")?;
                let make = move || {
                    let credential_options = ClientAssertionCredentialOptions {
                        client_options: client_options.clone(),
                    };
                    let options = WorkloadIdentityCredentialOptions {
                        credential_options,
                        ..Default::default()
                    };
                    Ok(WorkloadIdentityCredential::new(Some(options))? as _)
                };
                ("workload identity", Box::new(make))
            }
            Method::ClientSecret(secret) => {
                let [tenant, client] = ["AZURE_TENANT_ID", "AZURE_CLIENT_ID"]
                    .map(|id| needed("AZURE_CLIENT_SECRET", id));
                (
                    "client secret",
                    with_a_secret(tenant?, client?, secret, client_options),
                )
            }
            Method::ManagedIdentity => {
                let user_assigned_id = client_id.clone().map(UserAssignedId::ClientId);
                let client_options = Http::new(true)?.for_sign_in().into_options();
                let make = move || {
                    let options = ManagedIdentityCredentialOptions {
                        user_assigned_id: user_assigned_id.clone(),
                        client_options: client_options.clone(),
                    };
                    Ok(ManagedIdentityCredential::new(Some(options))? as _)
                };
                ("managed identity", Box::new(make))
            }
        };
        let client_id = client_id.unwrap_or_else(|| "of the node".to_owned());
        tracing::info!(method, client_id, "Azure identity");
        Ok(Some(Credential::new(client_id, None, make)?))
    }

    fn account_credential(
        &self,
        account: &ServiceAccount,
    ) -> Result<Arc<Credential>, VaultFailure> {
        let ids = account.ids(variable("AZURE_TENANT_ID").as_deref());
        let (client_id, tenant_id) = ids.map_err(|annotation| {
            VaultFailure::UnannotatedServiceAccount(account.key.name().to_owned(), annotation)
        })?;
        let assertion = AccountToken {
            tokens: self.tokens.clone(),
            account: account.key.clone(),
        };
        let (client, client_options) = (client_id.clone(), self.options());
        let make = move || {
            let options = Some(ClientAssertionCredentialOptions {
                client_options: client_options.clone(),
            });
            Ok(ClientAssertionCredential::new(
                tenant_id.clone(),
                client.clone(),
                assertion.clone(),
                options,
            )? as _)
        };
        Credential::new(client_id, Some(account.subject()), Box::new(make))
            .map_err(|error| VaultFailure::Network(text::with_causes(&error)))
    }
}

fn with_a_secret(
    tenant: String,
    client: String,
    secret: String,
    client_options: ClientOptions,
) -> Box<MakeCredential> {
    Box::new(move || {
        let options = Some(ClientSecretCredentialOptions {
            client_options: client_options.clone(),
        });
        Ok(ClientSecretCredential::new(
            &tenant,
            client.clone(),
            secret.clone().into(),
            options,
        )?)
    })
}

fn variable(name: &str) -> Option<String> {
    env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

#[async_trait::async_trait]
impl TokenCredential for Credential {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let State { inner, failed, .. } = &mut *self.state.lock().await;
        if let Some((_, failure)) = failed
            .as_ref()
            .filter(|(at, _)| at.elapsed() < FAILURE_HOLD)
        {
            return Err(carry(failure.clone()));
        }
        inner.get_token(scopes, options).await.map_err(|error| {
            let failure = match failure_in(&error) {
                VaultFailure::SignIn { cause, .. } => VaultFailure::SignIn {
                    cause,
                    subject: self.subject.clone(),
                },
                other => other,
            };
            *failed = Some((Instant::now(), failure.clone()));
            carry(failure)
        })
    }
}

/// Proves a ServiceAccount's identity to Entra.
#[derive(Clone)]
struct AccountToken {
    tokens: Arc<dyn AccountTokens>,
    account: Key,
}

impl fmt::Debug for AccountToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AccountToken({})", self.account)
    }
}

#[async_trait::async_trait]
impl ClientAssertion for AccountToken {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        self.tokens
            .token(&self.account, AUDIENCE)
            .await
            .map_err(carry)
    }
}

fn lack_of_identity() -> VaultFailure {
    match variable("AZURE_CLIENT_ID") {
        Some(_) => VaultFailure::NoTokenFile,
        None => VaultFailure::NoIdentity,
    }
}
