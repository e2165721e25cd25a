//! The HTTP client under the Azure SDK: no redirects, no retries, and a limit on the size of a reply.

use std::{error::Error, sync::Arc, time::Duration};

use azure_core::{
    error::ErrorKind,
    http::{
        AsyncRawResponse, ClientOptions, HttpClient, Method, Request, RetryOptions, Transport,
        headers::WWW_AUTHENTICATE,
    },
};
use kvtls_core::{problem::VaultFailure, text};
use serde_json::Value;

const MAX_REPLY: usize = 1 << 20;
/// Entra sends these as refusals, but they say that its own request to the cluster's issuer failed.
const ISSUER_UNREACHABLE: [&str; 3] = ["AADSTS50166", "AADSTS501661", "AADSTS90061"];

#[derive(Clone, Debug)]
pub(super) struct Http {
    client: Arc<dyn HttpClient>,
    is_for_sign_in: bool,
    keeps_connections: bool,
    /// The only one that requests may go to. The SDK would follow any `nextLink`, and take the token along.
    origin: Option<String>,
}

/// Carries one of our failures through the SDK's error chain.
#[derive(Debug, thiserror::Error)]
#[error("{0:?}")]
struct Carried(VaultFailure);

impl Http {
    /// `HTTPS_PROXY`, `NO_PROXY` and `SSL_CERT_FILE` apply. A node's own identity endpoint is reached `directly`.
    pub(super) fn new(directly: bool) -> reqwest::Result<Self> {
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let builder = builder
            .pool_idle_timeout(Duration::from_secs(30))
            .pool_max_idle_per_host(8)
            .connect_timeout(Duration::from_secs(15));
        let client = if directly {
            builder.no_proxy()
        } else {
            builder
        }
        .build()?;
        Ok(Self::over(Arc::new(client)))
    }

    pub(super) fn over(client: Arc<dyn HttpClient>) -> Self {
        Self {
            client,
            is_for_sign_in: false,
            keeps_connections: true,
            origin: None,
        }
    }

    pub(super) fn for_sign_in(&self) -> Self {
        Self {
            is_for_sign_in: true,
            ..self.clone()
        }
    }

    pub(super) fn for_a_vault(&self, origin: String, keeps_connections: bool) -> Self {
        Self {
            origin: Some(origin),
            keeps_connections,
            ..self.clone()
        }
    }

    /// Any reply will do.
    pub(super) async fn reach(&self, url: &str) -> Result<(), VaultFailure> {
        let request = Request::new(url.parse().map_err(|_| VaultFailure::Garbled)?, Method::Get);
        self.execute_request(&request)
            .await
            .map(drop)
            .map_err(|error| failure_in(&error))
    }

    /// The SDK's own retries can take minutes, and obey any `Retry-After`.
    pub(super) fn into_options(self) -> ClientOptions {
        let transport = Some(Transport::new(Arc::new(self)));
        ClientOptions {
            transport,
            retry: RetryOptions::none(),
            ..Default::default()
        }
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let origin = request.url().origin().ascii_serialization();
        if self.origin.as_ref().is_some_and(|only| *only != origin) {
            return Err(carry(VaultFailure::Garbled));
        }
        let mut request = request.clone();
        if !self.keeps_connections {
            request.insert_header("connection", "close");
        }
        let (status, headers, mut stream) =
            self.client.execute_request(&request).await?.deconstruct();
        let mut body = Vec::new();
        while let Some(chunk) = futures::TryStreamExt::try_next(&mut stream).await? {
            if body.len() + chunk.len() > MAX_REPLY {
                return Err(carry(VaultFailure::TooLarge));
            }
            body.extend_from_slice(&chunk);
        }
        // Read here, because the SDK cannot parse a description that has line breaks, as Entra's do.
        if self.is_for_sign_in && !status.is_success() {
            return Err(carry(sign_in_failure(status.into(), &body)));
        }
        // The SDK takes every challenge for the first, and would answer this one with the same token.
        let challenge = headers.get_optional_str(&WWW_AUTHENTICATE);
        if u16::from(status) == 401
            && challenge.is_some_and(|challenge| challenge.contains("claims="))
        {
            return Err(carry(VaultFailure::ClaimsChallenge));
        }
        Ok(AsyncRawResponse::from_bytes(status, headers, body))
    }
}

fn sign_in_failure(status: u16, body: &[u8]) -> VaultFailure {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    match reply["error_description"].as_str() {
        Some(description) if matches!(status, 400 | 401 | 403) => {
            // The trace id and time that follow would make every attempt look like a new problem.
            let cause = description
                .split("Trace ID")
                .next()
                .and_then(|start| start.lines().next());
            let cause = text::excerpt(cause.unwrap_or_default());
            if ISSUER_UNREACHABLE.contains(&cause.split(':').next().unwrap_or_default()) {
                VaultFailure::IssuerUnreachable(cause)
            } else {
                VaultFailure::SignIn {
                    cause,
                    subject: None,
                }
            }
        }
        _ => VaultFailure::Network(format!("the sign-in service answered {status}")),
    }
}

pub(super) fn carry(failure: VaultFailure) -> azure_core::Error {
    azure_core::Error::new(ErrorKind::Other, Carried(failure))
}

/// Our failure, or the network's. Any other error's text is dropped: the SDK copies a reply that it does not recognise.
pub(super) fn failure_in(error: &azure_core::Error) -> VaultFailure {
    let causes = || std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source());
    if let Some(Carried(failure)) = causes().find_map(|cause| cause.downcast_ref()) {
        return failure.clone();
    }
    match causes().last() {
        Some(root)
            if causes()
                .any(|cause| cause.is::<reqwest::Error>() || cause.is::<std::io::Error>()) =>
        {
            VaultFailure::Network(text::excerpt(&root.to_string()))
        }
        _ => VaultFailure::Garbled,
    }
}
