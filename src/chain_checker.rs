//! Checks chains against the trusted roots, away from the thread that runs the reconciles.

use std::sync::Arc;

use jiff::Timestamp;
use kvtls_core::api::ObjectId;
use kvtls_io::settings_file::SettingsFile;
use kvtls_keyvault::fair_semaphore::FairSemaphore;
use kvtls_x509::{CertInfo, Chain, Trust, Usage};
use tokio::task::spawn_blocking;

/// Each namespace gets one. Its costly chains must not hold up another's, nor a changed bundle take every core.
const AT_ONCE: usize = 3;

pub(crate) struct ChainChecker {
    pub bundle: SettingsFile<Trust>,
    without_bundle: Arc<Trust>,
    threads: FairSemaphore,
}

impl ChainChecker {
    pub(crate) fn new(bundle: SettingsFile<Trust>) -> Self {
        Self {
            bundle,
            without_bundle: Arc::default(),
            threads: FairSemaphore::new(AT_ONCE, 1),
        }
    }

    /// Many objects share a chain, and only the first to ask has to wait.
    pub(crate) async fn check(
        &self,
        asker: &ObjectId,
        chain: &Arc<Chain>,
        usage: Usage,
        now: Timestamp,
    ) -> Arc<CertInfo> {
        let trust = self
            .bundle
            .current()
            .unwrap_or_else(|| self.without_bundle.clone());
        if let Some(info) = chain.known(usage, &trust, now) {
            return info;
        }
        let _permit = self.threads.acquire(asker.key.namespace()).await;
        if let Some(info) = chain.known(usage, &trust, now) {
            return info;
        }
        let chain = chain.clone();
        off_the_async_thread(move || chain.check_for(usage, &trust, now)).await
    }
}

/// For cryptography, which must not hold up the thread that runs the reconciles.
pub(crate) async fn off_the_async_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    match spawn_blocking(work).await {
        Ok(result) => result,
        // The caller reports a panic as its own, and a cancellation comes only as the process stops.
        Err(error) => std::panic::resume_unwind(Box::new(error)),
    }
}
