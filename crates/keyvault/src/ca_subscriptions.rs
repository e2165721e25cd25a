//! An object's subscriptions to the sources of its `ca.crt`.

use kvtls_core::{
    decide::{CaSource, ObservedBundle},
    plan::Plan,
    problem::{Problem, VaultProblem},
    source::CertificateUri,
};
use kvtls_x509::CaVersion;

use crate::{Subscriber, Subscription, subscriptions};

#[derive(Default)]
pub struct CaSubscriptions {
    sources: Vec<Subscription<CaVersion>>,
    /// The request for a refresh that has been passed on to the vault.
    refresh: Option<u64>,
}

impl CaSubscriptions {
    pub fn is_refreshing(&self) -> bool {
        self.sources.iter().any(Subscription::is_refreshing)
    }

    /// What the vault cache has now. It wakes the object when that changes.
    pub fn ask(&mut self, subscriber: &Subscriber, plan: &Plan) -> ObservedBundle {
        let refresh = subscriptions::refresh_request(subscriber.object);
        let mut before = std::mem::take(&mut self.sources);
        let mut found = ObservedBundle::default();
        for uri in &plan.ca_sources {
            let answer = match subscribe(subscriber, uri, &mut before) {
                Ok((mut subscription, is_new)) => {
                    if refresh.is_some() && (is_new || refresh != self.refresh) {
                        subscription.refresh();
                    }

                    let answer = subscription.answer();
                    self.sources.push(subscription);
                    answer.problem.map(Err).or(answer.version.map(Ok))
                }
                Err(problem) => Some(Err(Problem::Unavailable(problem))),
            };
            found.sources.push(CaSource {
                uri: uri.clone(),
                answer,
            });
        }
        self.refresh = refresh;
        found
    }
}

/// Takes the subscription out of `before` if it is still right. Says too whether it is a new one.
fn subscribe(
    subscriber: &Subscriber,
    uri: &CertificateUri,
    before: &mut Vec<Subscription<CaVersion>>,
) -> Result<(Subscription<CaVersion>, bool), VaultProblem> {
    let identity = subscriptions::identity(subscriber, subscriber.object.service_account(), uri)?;
    let is_it = |known: &Subscription<_>| known.uri() == uri && *known.identity() == identity;
    Ok(match before.iter().position(is_it) {
        Some(index) => (before.swap_remove(index), false),
        None => (
            subscriber
                .vaults
                .subscribe(&identity, uri, &subscriber.object.id)?,
            true,
        ),
    })
}
