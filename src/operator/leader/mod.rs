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
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kvtls_core::resources::Untyped;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{pace::Pace, writer::Term};
use crate::cluster::{ApiError, Write};
use lease::Lease;
pub(super) use thread::Candidacy;

pub(super) struct Election<L> {
    lease: L,
    holder: String,
    duration: Duration,
    /// The Lease as we last wrote it, and when that write began.
    held: Option<(Untyped, Instant)>,
}

impl<L: Lease> Election<L> {
    pub(super) fn new(lease: L, duration: Duration) -> Self {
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
    pub(super) async fn win(&mut self, term: &Term, report: impl Fn(Result<(), ApiError>)) {
        tracing::info!(lease = %self.lease.key(), holder = self.holder, "waiting to lead");
        // The watch only says when to look again, so that a resignation is noticed at once.
        let mut changes = self.lease.changes();
        let mut observation = LeaseObservation {
            revision: 0,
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
    pub(super) async fn hold(&mut self, term: &Term, pace: &Pace) {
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
    pub(super) async fn resign(self) {
        // Read afresh, because the stop may have cut a renewal short.
        let release = async {
            match self.lease.get().await? {
                Some(lease) if holder_of(&lease) == Some(&self.holder) => {
                    let patch =
                        json!({"metadata": guard(&lease), "spec": {"holderIdentity": null}});
                    self.lease.write(Write::Merge(patch)).await.map(drop)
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
            } else if observation.revision != lease.metadata.revision() {
                let seconds = lease.spec["leaseDurationSeconds"]
                    .as_u64()
                    .and_then(|seconds| u32::try_from(seconds).ok());
                let duration =
                    seconds.map_or(self.duration, |seconds| Duration::from_secs(seconds.into()));
                *observation = LeaseObservation {
                    revision: lease.metadata.revision(),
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

    async fn take(&mut self, term: &Term, lease: Option<&Untyped>) -> Result<(), ApiError> {
        let began = Instant::now();
        let now = MicroTime(Timestamp::now());
        let seconds = self.duration.as_millis().div_ceil(1000);
        let mut spec = json!({"holderIdentity": self.holder, "leaseDurationSeconds": seconds, "renewTime": now});
        if lease.and_then(holder_of) != Some(&self.holder) {
            let before = lease.and_then(|lease| lease.spec["leaseTransitions"].as_u64());
            (spec["acquireTime"], spec["leaseTransitions"]) =
                (json!(now), json!(before.map_or(0, |count| count + 1)));
        }
        let write = match lease {
            Some(lease) => Write::Merge(json!({"metadata": guard(lease), "spec": spec})),
            None => {
                Write::Create(json!({"metadata": {"name": self.lease.key().name()}, "spec": spec}))
            }
        };
        self.held = Some((self.lease.write(write).await?, began));
        term.extend_to(self.end_of_term(began));
        Ok(())
    }

    fn end_of_term(&self, renewed: Instant) -> Instant {
        renewed + self.duration * 2 / 3
    }
}

/// Another replica's Lease as we last saw it change, and when it runs out by our clock.
struct LeaseObservation {
    revision: u64,
    expires: Instant,
}

fn holder_of(lease: &Untyped) -> Option<&str> {
    lease.spec["holderIdentity"]
        .as_str()
        .filter(|holder| !holder.is_empty())
}

fn guard(lease: &Untyped) -> serde_json::Value {
    json!({"resourceVersion": lease.metadata.resource_version})
}
