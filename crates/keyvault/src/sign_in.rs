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
    problem::VaultFailure,
    resources::ServiceAccount,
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

pub(super) struct SignIn {
    http: Http,
    cloud: Option<Arc<CloudConfiguration>>,
    tokens: Arc<dyn AccountTokens>,
    operator: Option<Arc<Credential>>,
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
#[derive(Debug)]
pub(super) struct Credential {
    pub client_id: String,
    subject: Option<String>,
    inner: Arc<dyn TokenCredential>,
    failed: Mutex<Option<(Instant, VaultFailure)>>,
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
        sign_in.operator = sign_in.operator_credential(settings.managed_identity)?;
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
        let options = Some(ClientSecretCredentialOptions {
            client_options: sign_in.options(),
        });
        let inner =
            ClientSecretCredential::new("tenant", "operator".into(), "secret".into(), options);
        sign_in.operator = Some(Arc::new(Credential {
            client_id: "operator".into(),
            subject: None,
            inner: inner.unwrap(),
            failed: Mutex::default(),
        }));
        sign_in
    }

    /// A ServiceAccount that cannot be used is a failure, never a reason to use the operator's identity.
    pub(super) fn credential(&self, identity: &Identity) -> Result<Arc<Credential>, VaultFailure> {
        match identity {
            Identity::Operator => self.operator.clone().ok_or_else(lack_of_identity),
            Identity::ServiceAccount(account) => self.account_credential(account),
        }
    }

    pub(super) fn vault_options(&self, keeps_connections: bool) -> ClientOptions {
        self.http.for_a_vault(keeps_connections).into_options()
    }

    fn options(&self) -> ClientOptions {
        ClientOptions {
            cloud: self.cloud.clone(),
            ..self.http.for_sign_in().into_options()
        }
    }

    fn operator_credential(
        &self,
        may_use_node: bool,
    ) -> Result<Option<Arc<Credential>>, SetupError> {
        let client_id = variable("AZURE_CLIENT_ID");
        let client_options = self.options();
        let needed = |by, name| variable(name).ok_or(SetupError::Incomplete(by, name));
        // The webhook mounts a token even when the ServiceAccount has no client id.
        let has_token = variable("AZURE_FEDERATED_TOKEN_FILE").is_some() && client_id.is_some();
        let (method, inner): (_, Arc<dyn TokenCredential>) = if has_token {
            needed("AZURE_FEDERATED_TOKEN_FILE", "AZURE_TENANT_ID")?;
            let credential_options = ClientAssertionCredentialOptions { client_options };
            let options = WorkloadIdentityCredentialOptions {
                credential_options,
                ..Default::default()
            };
            (
                "workload identity",
                WorkloadIdentityCredential::new(Some(options))?,
            )
        } else if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
            let [tenant, client] =
                ["AZURE_TENANT_ID", "AZURE_CLIENT_ID"].map(|id| needed("AZURE_CLIENT_SECRET", id));
            let options = Some(ClientSecretCredentialOptions { client_options });
            (
                "client secret",
                ClientSecretCredential::new(&tenant?, client?, secret.into(), options)?,
            )
        } else if may_use_node {
            let user_assigned_id = client_id.clone().map(UserAssignedId::ClientId);
            let client_options = Http::new(true)?.for_sign_in().into_options();
            let options = ManagedIdentityCredentialOptions {
                user_assigned_id,
                client_options,
            };
            (
                "managed identity",
                ManagedIdentityCredential::new(Some(options))?,
            )
        } else {
            tracing::warn!("kvtls has no Azure identity of its own");
            return Ok(None);
        };
        let client_id = client_id.unwrap_or_else(|| "of the node".to_owned());
        tracing::info!(method, client_id, "Azure identity");
        Ok(Some(Arc::new(Credential {
            client_id,
            subject: None,
            inner,
            failed: Mutex::default(),
        })))
    }

    fn account_credential(
        &self,
        account: &ServiceAccount,
    ) -> Result<Arc<Credential>, VaultFailure> {
        let (client_id, tenant_id) = account.ids(variable("AZURE_TENANT_ID").as_deref())?;
        let assertion = AccountToken {
            tokens: self.tokens.clone(),
            account: account.key.clone(),
        };
        let options = Some(ClientAssertionCredentialOptions {
            client_options: self.options(),
        });
        let inner =
            ClientAssertionCredential::new(tenant_id, client_id.clone(), assertion, options)
                .map_err(|error| VaultFailure::Network(text::with_causes(&error)))?;
        Ok(Arc::new(Credential {
            client_id,
            subject: Some(account.subject()),
            inner,
            failed: Mutex::default(),
        }))
    }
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
        let mut failed = self.failed.lock().await;
        if let Some((_, failure)) = failed
            .as_ref()
            .filter(|(at, _)| at.elapsed() < FAILURE_HOLD)
        {
            return Err(carry(failure.clone()));
        }
        self.inner
            .get_token(scopes, options)
            .await
            .map_err(|error| {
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
            .map_err(|cause| {
                let service_account = self.account.name().to_owned();
                carry(VaultFailure::TokenRequest {
                    service_account,
                    cause,
                })
            })
    }
}

fn lack_of_identity() -> VaultFailure {
    match variable("AZURE_CLIENT_ID") {
        Some(_) => VaultFailure::NoTokenFile,
        None => VaultFailure::NoIdentity,
    }
}
