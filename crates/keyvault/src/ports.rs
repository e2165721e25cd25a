//! What this crate needs from the program around it.

use std::sync::Arc;

use kvtls_core::{key::Key, kinds::ServiceAccount, problem::VaultFailure};

/// Those that the cluster has now.
pub trait ServiceAccounts: Sync {
    fn service_account(&self, key: &Key) -> Option<Arc<ServiceAccount>>;
}

/// Gets the tokens with which a ServiceAccount proves its identity to Entra.
#[async_trait::async_trait]
pub trait AccountTokens: Send + Sync {
    async fn token(&self, account: &Key, audience: &str) -> Result<String, VaultFailure>;
}

pub trait RequestMetrics: Send + Sync {
    /// It is dropped when nothing reads that vault any more.
    fn counter_for(&self, vault: &str) -> Box<dyn RequestCounter>;
}

pub trait RequestCounter: Send + Sync {
    /// `code` is an HTTP status, `timeout` or `error`.
    fn count(&self, code: String);
}
