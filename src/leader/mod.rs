//! Leader election, by compare-and-swap on a Lease.
//!
//! Nobody compares clocks. A standby waits a whole lease time by its own clock after it last saw the Lease change. The
//! leader stops writing two thirds of that time after it began its last good renewal, which is always sooner.

mod lease;
#[cfg(test)]
mod tests;
mod thread;

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kvtls_io::cluster::ApiError;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{pace::Pace, writer::Term};
use lease::LeaseStore;
pub(crate) use thread::Candidacy;

pub(crate) struct Election<L> {
    lease: L,
    holder: String,
    duration: Duration,
    /// The Lease as we last wrote it, and when that write began.
    held: Option<(Lease, Instant)>,
}

impl<L: LeaseStore> Election<L> {
    pub(crate) fn new(lease: L, duration: Duration) -> Self {
        // A restarted container keeps its host name, and must not take its own earlier life for itself.
        let suffix: String = std::iter::repeat_with(fastrand::lowercase)
            .take(8)
            .collect();
        Self {
            lease,
            holder: format!(
                "{}_{suffix}",
                std::env::var("HOSTNAME").as_deref().unwrap_or("kvtls")
            ),
            duration,
            held: None,
        }
    }

    /// Returns once this replica leads. `report` hears how each attempt went.
    pub(crate) async fn win(&mut self, term: &Term, report: impl Fn(Result<(), ApiError>)) {
        tracing::info!(lease = %self.lease.key(), holder = self.holder, "waiting to lead");
        // The watch only says when to look again, so that a resignation is noticed at once.
        let mut changes = self.lease.changes();
        let mut observation = LeaseObservation {
            resource_version: None,
            expires: Instant::now(),
        };
        while self.held.is_none() {
            let attempt = self.campaign(term, &mut observation).await;
            let routine = Instant::now() + self.duration / 5;
            let next_look = if attempt.is_ok() {
                routine.min(observation.expires)
            } else {
                routine
            };
            report(attempt.or_else(|error| {
                if error.code() == Some(409) {
                    Ok(())
                } else {
                    Err(error)
                }
            }));
            if self.held.is_none() {
                let _ = timeout_at(next_look, changes.next()).await;
            }
        }
        tracing::info!(lease = %self.lease.key(), "leading");
    }

    /// Returns once this replica no longer leads.
    pub(crate) async fn hold(&mut self, term: &Term, pace: &Pace) {
        while let Some((_, renewed)) = self.held {
            sleep_until(renewed + self.duration / 5).await;
            let end = self.end_of_term(renewed);
            if Instant::now() >= end
                || timeout_at(end, self.renew_ahead_of_writes(term, pace)).await != Ok(true)
            {
                self.held = None;
            }
        }
        term.end();
    }

    /// Frees the Lease, so that a standby need not wait for it to run out.
    pub(crate) async fn resign(self) {
        // Read afresh, because the stop may have cut a renewal short.
        let release = async {
            match self.lease.get().await? {
                Some(lease) if holder_of(&lease) == Some(&self.holder) => {
                    let free = LeaseSpec {
                        holder_identity: Some(String::new()),
                        ..LeaseSpec::default()
                    };
                    self.write(Some(&lease), free).await.map(drop)
                }
                _ => Ok(()),
            }
        };
        if self.held.is_some()
            && let Err(error) = release.await
        {
            tracing::warn!("could not free the Lease: {error}");
        }
    }

    async fn campaign(
        &mut self,
        term: &Term,
        observation: &mut LeaseObservation,
    ) -> Result<(), ApiError> {
        let lease = self.lease.get().await?;
        if let Some(lease) = &lease {
            let is_taken = holder_of(lease).is_some_and(|holder| holder != self.holder);
            if !is_taken {
                observation.expires = Instant::now();
            } else if observation.resource_version != lease.metadata.resource_version {
                let seconds = lease
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.lease_duration_seconds);
                let duration = seconds.map_or(self.duration, |seconds| {
                    Duration::from_secs(seconds.unsigned_abs().into())
                });
                *observation = LeaseObservation {
                    resource_version: lease.metadata.resource_version.clone(),
                    expires: Instant::now() + duration,
                };
            }
        }
        // A Lease that someone deleted is waited out too, since its holder does not know yet.
        if Instant::now() < observation.expires {
            Ok(())
        } else {
            self.take(term, lease.as_ref()).await
        }
    }

    /// A renewal that is late may be queuing behind our own writes, so no more of those start until it is through.
    async fn renew_ahead_of_writes(&mut self, term: &Term, pace: &Pace) -> bool {
        let patience = self.duration / 30;
        let mut renewal = pin!(self.renew(term));
        if let Ok(is_held) = timeout(patience, &mut renewal).await {
            return is_held;
        }
        let _right_of_way = pace.make_way();
        renewal.await
    }

    /// Tries until it succeeds, or finds that someone else holds the Lease.
    async fn renew(&mut self, term: &Term) -> bool {
        let mut lease = self.held.as_ref().map(|(lease, _)| lease.clone());
        while let Err(error) = self.take(term, lease.as_ref()).await {
            tracing::warn!(lease = %self.lease.key(), "could not renew the Lease: {error}");
            sleep(self.duration / 30).await;
            // The term is too short to wait out a `Retry-After`, and a refusal has changed nothing.
            if matches!(error, ApiError::Throttled(_)) {
                continue;
            }
            // A renewal whose reply was lost has moved the revision on.
            match self.lease.get().await {
                Ok(Some(current)) if holder_of(&current) != Some(&self.holder) => return false,
                Ok(current) => lease = current,
                Err(_) => {}
            }
        }
        true
    }

    async fn take(&mut self, term: &Term, lease: Option<&Lease>) -> Result<(), ApiError> {
        let began = Instant::now();
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: self.duration.as_millis().div_ceil(1000).try_into().ok(),
            renew_time: now.clone(),
            ..LeaseSpec::default()
        };
        if lease.and_then(holder_of) != Some(&self.holder) {
            let before = lease.and_then(|lease| lease.spec.as_ref()?.lease_transitions);
            spec.lease_transitions = Some(before.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time = now;
        }
        self.held = Some((self.write(lease, spec).await?, began));
        term.extend_to(self.end_of_term(began));
        Ok(())
    }

    /// Sets these fields, unless the Lease has changed since it was `read`.
    async fn write(&self, read: Option<&Lease>, spec: LeaseSpec) -> Result<Lease, ApiError> {
        let metadata = ObjectMeta {
            name: Some(self.lease.key().name().to_owned()),
            resource_version: read.and_then(|lease| lease.metadata.resource_version.clone()),
            ..ObjectMeta::default()
        };
        let spec = Some(spec);
        self.lease.write(Lease { metadata, spec }).await
    }

    fn end_of_term(&self, renewed: Instant) -> Instant {
        renewed + self.duration * 2 / 3
    }
}

/// Another replica's Lease as we last saw it change, and when it runs out by our clock.
struct LeaseObservation {
    resource_version: Option<String>,
    expires: Instant,
}

fn holder_of(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}
