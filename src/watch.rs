//! One list-and-watch for each type and namespace, each with its own backoff, so that none can stall another.
//!
//! kube's watcher does the listing and watching. This adds readiness, waits out a missing CRD, and turns a relist into
//! what changed, so that no cache is ever held twice.

use std::{collections::HashSet, fmt::Debug, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use kvtls_core::{
    api::{ApiType, Guarded, Kind},
    backoff,
    key::Key,
    kinds::ownership,
    settings::UseIngressTls,
};
use kvtls_io::cluster::ApiError;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch::Receiver,
    time::{Instant, sleep},
};

use crate::{Context, queue::Priority, server_state::ServerState, telemetry::Readiness};

/// The server ends each watch after this long. One that stays silent for longer has lost its connection.
const WATCH_SECONDS: u32 = 20;
/// A page is in memory several times over while it is read, and a Secret is far larger than an Ingress.
const PAGE_SIZE: u32 = 50;
const SECRETS_PER_PAGE: u32 = 25;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);
const MISSING_CRD_RETRY: Duration = Duration::from_secs(5);
const UNGRANTED_RETRY: Duration = Duration::from_mins(1);

pub(crate) enum WatchEvent<T> {
    /// What is known may be out of date, until a list ends.
    ListStarted,
    Update(Update<T>),
    ListEnded(Availability),
}

/// A type that is missing or forbidden counts as empty.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Availability {
    Served,
    #[default]
    NotInstalled,
    Forbidden,
}

/// What a watch says about one object.
pub(crate) struct Update<T> {
    pub key: Key,
    pub revision: u64,
    /// `None` when it is gone.
    pub value: Option<Arc<T>>,
    pub is_listed: bool,
}

impl<T> Update<T> {
    pub(crate) fn priority(&self) -> Priority {
        if self.is_listed {
            Priority::Bulk
        } else {
            Priority::Urgent
        }
    }
}

pub(crate) struct Watch<T> {
    api: Api<Guarded<T>>,
    server: Arc<ServerState>,
    restores: Receiver<()>,
    api_type: ApiType,
    config: watcher::Config,
    /// What `/readyz` and the log call it.
    name: String,
    readiness: Arc<Readiness>,
    /// Unless a flag asks for cert-manager, having no rights over it is normal.
    may_be_ungranted: bool,
    events: Option<stream::BoxStream<'static, watcher::Result<Event<Guarded<T>>>>>,
    phase: Phase,
    /// How long to wait before the next attempt.
    pause: Duration,
    failures: u32,
    refusals: u32,
    is_served: bool,
}

enum Phase {
    Listing,
    /// With the time of the last failure, unless an event has come since.
    Watching {
        failed_at: Option<Instant>,
    },
}

impl<T: DeserializeOwned + Send + Sync + 'static> Watch<T> {
    /// An empty namespace means all of them.
    pub(crate) fn new(
        ctx: &Context,
        server: &Arc<ServerState>,
        api_type: ApiType,
        namespace: &str,
    ) -> Self {
        let (settings, readiness) = (ctx.settings(), &ctx.readiness);
        let name =
            [api_type.plural(), namespace].join(if namespace.is_empty() { "" } else { " in " });
        readiness.expect(&name);
        let page_size = if api_type == ApiType::Secret {
            SECRETS_PER_PAGE
        } else {
            PAGE_SIZE
        };
        let config = watcher::Config::default()
            .page_size(page_size)
            .timeout(WATCH_SECONDS);
        let config = match (api_type, &settings.label_selector) {
            (ApiType::Managed(_), Some(selector)) => config.labels_from(selector),
            // Every Certificate is watched, since anyone's may name a Secret of ours.
            (ApiType::Secret | ApiType::ConfigMap, _) => config.labels(&ownership::selector()),
            _ => config,
        };
        Self {
            api: server.cluster.api(api_type, namespace),
            server: server.clone(),
            restores: server.restores(),
            api_type,
            config,
            name,
            readiness: readiness.clone(),
            may_be_ungranted: api_type == ApiType::Certificate
                && settings.use_ingress_tls == UseIngressTls::Disabled,
            events: None,
            phase: Phase::Listing,
            pause: Duration::ZERO,
            failures: 0,
            refusals: 0,
            is_served: false,
        }
    }

    /// The stream never ends. `cached` gives the keys that its reader has, so that a relist can say which have gone.
    pub(crate) fn stream(
        self,
        cached: impl Fn() -> HashSet<Key> + Send + 'static,
    ) -> impl Stream<Item = WatchEvent<T>> + Send {
        let events = stream::unfold(self, async |mut watch| Some((watch.next().await, watch)));
        let mut unseen = HashSet::new();
        events.flat_map(move |event| {
            let gone = |keys: HashSet<Key>| {
                keys.into_iter().map(|key| {
                    WatchEvent::Update(Update {
                        key,
                        revision: 0,
                        value: None,
                        is_listed: true,
                    })
                })
            };
            let before = match &event {
                WatchEvent::ListStarted => {
                    unseen = cached();
                    HashSet::new()
                }
                WatchEvent::Update(update) => {
                    unseen.remove(&update.key);
                    HashSet::new()
                }
                WatchEvent::ListEnded(Availability::Served) => std::mem::take(&mut unseen),
                WatchEvent::ListEnded(_) => cached(),
            };
            stream::iter(gone(before).chain([event]))
        })
    }

    async fn next(&mut self) -> WatchEvent<T> {
        loop {
            if !self.pause.is_zero() {
                sleep(std::mem::take(&mut self.pause)).await;
            }
            if self.events.is_none()
                && self.api_type.is_optional()
                && !self.server.serves(self.api_type).await
            {
                self.pause = MISSING_CRD_RETRY;
                return self.end_of_list(Availability::NotInstalled);
            }
            let events = self
                .events
                .get_or_insert_with(|| watcher(self.api.clone(), self.config.clone()).boxed());
            let next = tokio::select! {
                next = events.next() => next,
                Ok(()) = self.restores.changed() => {
                    self.events = None;
                    self.phase = Phase::Listing;
                    return WatchEvent::ListStarted;
                }
            };
            let error = match next {
                Some(Ok(event)) => {
                    // This one must not show a restored cluster while the others still show the old one.
                    if matches!(event, Event::Init) && self.is_served {
                        self.server.check_for_a_restore().await;
                        self.restores.mark_unchanged();
                    }
                    return self.on_event(event);
                }
                Some(Err(error)) if self.may_resume(&error) => {
                    self.pause = FIRST_RETRY;
                    continue;
                }
                Some(Err(error)) => cause_of(error),
                None => ApiError::Unreachable("the watch ended".to_owned()),
            };
            return self.start_over(error);
        }
    }

    fn on_event(&mut self, event: Event<Guarded<T>>) -> WatchEvent<T> {
        let is_listing = matches!(event, Event::Init | Event::InitApply(_));
        self.phase = if is_listing {
            Phase::Listing
        } else {
            Phase::Watching { failed_at: None }
        };
        let (object, exists) = match event {
            Event::Init => return WatchEvent::ListStarted,
            Event::InitDone => {
                self.refusals = 0;
                return self.end_of_list(Availability::Served);
            }
            Event::InitApply(object) | Event::Apply(object) => (object, true),
            Event::Delete(object) => (object, false),
        };
        // Only a watch that works ends the backoff. A list alone may work when RBAC grants nothing more.
        if !is_listing {
            self.failures = 0;
        }
        let key = object.key();
        if exists && object.value.is_none() {
            tracing::warn!(kind = self.api_type.kind(), name = %key, "skipped, because it is not of a known shape");
        }
        let revision = object.revision();
        if self.api_type == ApiType::Managed(Kind::Ingress) {
            self.server.note(revision);
        }
        WatchEvent::Update(Update {
            key,
            revision,
            value: if exists { object.value } else { None },
            is_listed: is_listing,
        })
    }

    /// A connection that breaks now and then is ordinary, and so is a position that has expired.
    fn may_resume(&mut self, error: &watcher::Error) -> bool {
        let Phase::Watching { failed_at } = &mut self.phase else {
            return false;
        };
        let since_last = failed_at.replace(Instant::now()).map(|at| at.elapsed());
        is_isolated(matches!(error, watcher::Error::WatchFailed(_)), since_last)
    }

    /// It takes a new list to be sure of anything now.
    fn start_over(&mut self, error: ApiError) -> WatchEvent<T> {
        self.events = None;
        self.phase = Phase::Listing;
        self.refusals = if error.code() == Some(403) {
            self.refusals.saturating_add(1)
        } else {
            0
        };
        // Rights that we had may just be on their way back, as when a role is made again.
        let is_ungranted = self.may_be_ungranted && (!self.is_served || self.refusals > 6);
        let (pause, availability) = match error.code() {
            Some(404) if self.api_type.is_optional() => {
                (MISSING_CRD_RETRY, Availability::NotInstalled)
            }
            Some(403) if is_ungranted => (UNGRANTED_RETRY, Availability::Forbidden),
            _ => {
                self.readiness.report(&self.name, Err(error));
                self.failures += 1;
                self.pause =
                    backoff::after(self.failures, backoff::doubling(FIRST_RETRY, LAST_RETRY));
                return WatchEvent::ListStarted;
            }
        };
        self.pause = pause;
        self.end_of_list(availability)
    }

    fn end_of_list(&mut self, availability: Availability) -> WatchEvent<T> {
        self.is_served = availability == Availability::Served;
        self.readiness.report(&self.name, Ok::<_, ApiError>(()));
        WatchEvent::ListEnded(availability)
    }
}

/// The revision of each change to one object, and `None` where its watch fails or begins again. It never ends.
pub(crate) fn changes_of<K>(api: Api<K>, name: &str) -> stream::BoxStream<'static, Option<u64>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default().timeout(WATCH_SECONDS);
    let events = watcher(api, config.fields(&format!("metadata.name={name}")));
    let revision = |event| match event {
        Ok(Event::Apply::<K>(it) | Event::Delete(it)) => it.resource_version()?.parse().ok(),
        _ => None,
    };
    events.default_backoff().map(revision).boxed()
}

/// Whether this failure stands alone. An idle watch sends no events, so go by the time since the last failure.
fn is_isolated(was_cut_off: bool, since_last_failure: Option<Duration>) -> bool {
    // A stream that was cut off had been working. Any other attempt may have hung until its timeout.
    let longest_failure = Duration::from_secs(if was_cut_off { 2 } else { 90 });
    since_last_failure.is_none_or(|since| since > longest_failure)
}

fn cause_of(error: watcher::Error) -> ApiError {
    use watcher::Error::*;
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        NoResourceVersion => ApiError::Unreachable(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_in_a_row_call_for_a_new_list() {
        for (was_cut_off, seconds_since_last, expected) in [
            (true, None, true),
            (false, None, true),
            (true, Some(0), false),
            (true, Some(5), true),
            (false, Some(40), false),
            (false, Some(2 * 86_400), true),
        ] {
            let since = seconds_since_last.map(Duration::from_secs);
            assert_eq!(
                is_isolated(was_cut_off, since),
                expected,
                "{was_cut_off} {since:?}"
            );
        }
    }
}
