//! Reads secrets from one vault as one identity, through the Azure SDK.

use std::{sync::Arc, time::Duration};

use azure_core::{
    error::ErrorKind,
    http::{ClientOptions, RawResponse, headers::RETRY_AFTER},
};
use azure_security_keyvault_secrets::{
    SecretClient, SecretClientOptions, models::SecretClientGetSecretOptions,
};
use kvtls_core::{problem::VaultFailure, source::CertificateUri};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::{Credential, RateLimiter, rate_limiter::ReadPermit, transport::failure_in};

/// Every cloud has this one. The sovereign clouds can lag behind the SDK's default.
const API_VERSION: &str = "7.4";
const SUBSCRIPTION_DISABLED: &str = "subscription associated with this vault has been disabled";
/// For the whole of one read, signing in included.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// A `SecretClient` starts with an anonymous request for the 401 challenge, so one is kept and reused.
pub(super) struct Reader {
    client: Mutex<Arc<SecretClient>>,
    client_options: ClientOptions,
    credential: Arc<Credential>,
    pub rate_limiter: Arc<RateLimiter>,
}

pub(super) struct Fetched {
    pub version: String,
    pub value: Zeroizing<String>,
}

/// The two fields that we need, so that no change to the others can stop a rotation.
#[derive(Deserialize)]
struct Reply {
    id: String,
    value: String,
}

impl Reader {
    pub(super) fn new(
        endpoint: &str,
        credential: Arc<Credential>,
        rate_limiter: Arc<RateLimiter>,
        client_options: ClientOptions,
    ) -> Result<Self, VaultFailure> {
        let client = Mutex::new(client(endpoint, &credential, &client_options)?);
        Ok(Self {
            client,
            client_options,
            credential,
            rate_limiter,
        })
    }

    pub(super) fn client_id(&self) -> &str {
        &self.credential.client_id
    }

    /// A certificate's key is behind the secret of the same name.
    pub(super) async fn read(
        &self,
        uri: &CertificateUri,
        _turn: &ReadPermit,
    ) -> Result<Fetched, VaultFailure> {
        match self.read_once(uri).await {
            Err(VaultFailure::ClaimsChallenge) => {
                self.credential.forget_its_token().await;
                // The client has its own copy of the token.
                *self.client.lock() =
                    client(&uri.endpoint(), &self.credential, &self.client_options)?;
                self.read_once(uri).await
            }
            result => result,
        }
    }

    async fn read_once(&self, uri: &CertificateUri) -> Result<Fetched, VaultFailure> {
        let client = self.client.lock().clone();
        self.rate_limiter.check()?;
        let secret_version = uri.version().map(str::to_owned);
        let options = SecretClientGetSecretOptions {
            secret_version,
            ..Default::default()
        };
        let (code, result) =
            match timeout(DEADLINE, client.get_secret(uri.name(), Some(options))).await {
                Ok(Ok(response)) => {
                    self.rate_limiter.succeeded();
                    (
                        u16::from(response.status()).to_string(),
                        fetched(response.body()),
                    )
                }
                Ok(Err(error)) => match error.kind() {
                    ErrorKind::HttpResponse {
                        status,
                        raw_response,
                        ..
                    } => {
                        let status = u16::from(*status);
                        (
                            status.to_string(),
                            Err(self.refusal(status, raw_response.as_deref())),
                        )
                    }
                    _ => ("error".to_owned(), Err(failure_in(&error))),
                },
                Err(_) => ("timeout".to_owned(), Err(VaultFailure::Timeout)),
            };
        tracing::debug!(
            certificate = uri.short(),
            version = uri.version(),
            code,
            "read"
        );
        self.rate_limiter.requests.count(code);
        result
    }

    /// From the raw reply: the SDK loses the code when the message has line breaks, as a real role denial does.
    fn refusal(&self, status: u16, reply: Option<&RawResponse>) -> VaultFailure {
        let body: Value = reply
            .and_then(|reply| serde_json::from_slice(reply.body()).ok())
            .unwrap_or_default();
        match (
            status,
            body["error"]["innererror"]["code"]
                .as_str()
                .unwrap_or_default(),
        ) {
            (401, _) => VaultFailure::Unauthorized,
            (403, "ForbiddenByRbac") => VaultFailure::Role,
            (403, "AccessDenied" | "ForbiddenByPolicy") => VaultFailure::AccessPolicy,
            (403, "ForbiddenByFirewall") => VaultFailure::Firewall,
            (403, "ForbiddenByConnection") => VaultFailure::PrivateEndpoint,
            (403, "SecretDisabled") => VaultFailure::Disabled,
            (403, "ForbiddenByNsp") => VaultFailure::Perimeter,
            // It has no code of its own.
            (403, _)
                if body["error"]["message"]
                    .as_str()
                    .is_some_and(|message| message.contains(SUBSCRIPTION_DISABLED)) =>
            {
                VaultFailure::SubscriptionDisabled
            }
            (403, code) => VaultFailure::Forbidden((!code.is_empty()).then(|| code.to_owned())),
            (404, _) => VaultFailure::NotFound,
            (429, _) => {
                let seconds = reply
                    .and_then(|reply| reply.headers().get_optional_str(&RETRY_AFTER)?.parse().ok());
                self.rate_limiter
                    .throttled(seconds.map(Duration::from_secs));
                VaultFailure::Throttled
            }
            _ => VaultFailure::Status {
                status,
                code: body["error"]["code"].as_str().map(str::to_owned),
            },
        }
    }
}

fn client(
    endpoint: &str,
    credential: &Arc<Credential>,
    options: &ClientOptions,
) -> Result<Arc<SecretClient>, VaultFailure> {
    let options = SecretClientOptions {
        api_version: API_VERSION.to_owned(),
        client_options: options.clone(),
        ..Default::default()
    };
    SecretClient::new(endpoint, credential.clone(), Some(options))
        .map(Arc::new)
        .map_err(|error| failure_in(&error))
}

fn fetched(body: &[u8]) -> Result<Fetched, VaultFailure> {
    let Reply { id, value } = serde_json::from_slice(body).map_err(|_| VaultFailure::Garbled)?;
    let value = Zeroizing::new(value);
    let version = id
        .rsplit('/')
        .next()
        .filter(|version| CertificateUri::is_version(version));
    Ok(Fetched {
        version: version.ok_or(VaultFailure::Garbled)?.to_owned(),
        value,
    })
}
