//! The shared cache of Key Vault certificates.
//!
//! A reconcile never waits here. It subscribes, reads the answer so far, and is woken when that changes. Each identity
//! and certificate has one entry with one task, which lives for as long as someone is subscribed.
//!
//! This crate is internal to kvtls, and its API may change in any release.

mod ca_subscriptions;
mod content;
mod diagnosis;
mod entry;
pub mod fair_semaphore;
mod ports;
mod rate_limiter;
mod reader;
mod sign_in;
mod subscriptions;
#[cfg(test)]
mod tests;
mod transport;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kvtls_core::{
    api::ObjectId, decide::ListedVersion, problem::VaultProblem, settings::Settings,
    source::CertificateUri, weak_map::WeakMap,
};
use kvtls_x509::{CaVersion, Version};

pub use ca_subscriptions::CaSubscriptions;
use content::Content;
use entry::{Entry, Subscription, Wake};
pub use ports::{AccountTokens, RequestCounter, RequestMetrics, ServiceAccounts};
use rate_limiter::{Limits, RateLimiter};
use reader::Reader;
use sign_in::{Credential, Identity, SignIn};
pub use sign_in::{SetupError, has_an_identity};
pub use subscriptions::{KeptVersion, Subscriber, Subscriptions};
use transport::Peer;

type Entries<T> = WeakMap<(Identity, CertificateUri), Entry<T>>;

pub struct Vaults {
    sign_in: SignIn,
    poll_interval: Duration,
    metrics: Arc<dyn RequestMetrics>,
    wake: Wake,
    limits: Arc<Limits>,
    // Whatever holds or obtains a secret is keyed by the whole identity, so nothing passes between two of them.
    key_pairs: Entries<Version>,
    cas: Entries<CaVersion>,
    listings: Entries<Vec<ListedVersion>>,
    readers: WeakMap<(Identity, String), Reader>,
    credentials: WeakMap<Identity, Credential>,
    rate_limiters: WeakMap<String, RateLimiter>,
}

impl Vaults {
    pub fn new(
        settings: &Settings,
        tokens: Arc<dyn AccountTokens>,
        metrics: Arc<dyn RequestMetrics>,
        wake: impl Fn(Vec<ObjectId>) + Send + Sync + 'static,
    ) -> Result<Self, SetupError> {
        let sign_in = SignIn::from_environment(settings, tokens)?;
        Ok(Self::signing_in_with(
            sign_in,
            settings.poll_interval,
            metrics,
            wake,
        ))
    }

    fn signing_in_with(
        sign_in: SignIn,
        poll_interval: Duration,
        metrics: Arc<dyn RequestMetrics>,
        wake: impl Fn(Vec<ObjectId>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            sign_in,
            poll_interval,
            metrics,
            wake: Arc::new(wake),
            limits: Arc::default(),
            key_pairs: WeakMap::default(),
            cas: WeakMap::default(),
            listings: WeakMap::default(),
            readers: WeakMap::default(),
            credentials: WeakMap::default(),
            rate_limiters: WeakMap::default(),
        }
    }

    fn subscribe<T: Content>(
        &self,
        identity: &Identity,
        uri: &CertificateUri,
        subscriber: &ObjectId,
    ) -> Result<Subscription<T>, VaultProblem> {
        let entry = T::entries(self).get_or_make((identity.clone(), uri.clone()), || {
            Entry::start(identity, uri, self).map(Arc::new)
        })?;
        Ok(Subscription::new(entry, subscriber.clone()))
    }

    /// When each identity last got a value for each URI, if it ever has.
    pub fn last_reads(&self) -> Vec<(CertificateUri, Option<Timestamp>)> {
        let (key_pairs, cas) = (self.key_pairs.values(), self.cas.values());
        let reads = key_pairs.iter().map(|entry| entry.last_read());
        let reads = reads.chain(cas.iter().map(|entry| entry.last_read()));
        reads.flatten().collect()
    }

    /// The objects that take this `vault/name`.
    pub fn users_of(&self, certificate: &str) -> Vec<ObjectId> {
        let entries = self.key_pairs.values().into_iter();
        entries
            .flat_map(|entry| entry.subscribers_if_for(certificate))
            .collect()
    }

    /// How long our own rate limit may keep a new read of this certificate waiting.
    pub fn backlog(&self, uri: &CertificateUri) -> Duration {
        let rate_limiter = self.rate_limiters.get(&uri.vault().to_owned());
        rate_limiter.map(|it| it.backlog()).unwrap_or_default()
    }

    fn reader(
        &self,
        identity: &Identity,
        uri: &CertificateUri,
    ) -> Result<Arc<Reader>, VaultProblem> {
        let vault = uri.vault();
        let make = || {
            let sign_in = || self.sign_in.credential(identity);
            let credential = self.credentials.get_or_make(identity.clone(), sign_in)?;
            let limit = || Ok(Arc::new(RateLimiter::new(vault, self)));
            let rate_limiter = self.rate_limiters.get_or_make(vault.to_owned(), limit)?;
            let peer = Peer::Vault {
                origin: uri.endpoint(),
                keeps_connections: rate_limiter.keeps_connections(),
            };
            let options = transport::options(self.sign_in.client.clone(), peer);
            Reader::new(&uri.endpoint(), credential, rate_limiter, options).map(Arc::new)
        };
        self.readers
            .get_or_make((identity.clone(), vault.to_owned()), make)
            .map_err(|failure| VaultProblem::early(uri, failure))
    }
}
