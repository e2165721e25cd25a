//! How fast one vault is read, by all identities together, and whose turn it is.

use std::{sync::Arc, time::Duration};

use kvtls_core::backoff;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

use crate::{
    RequestCounter, Vaults,
    fair_semaphore::{FairSemaphore, Permit},
};

/// A burst of 200 and then 75 a second stay under a quarter of Key Vault's 4,000 reads in 10 seconds.
const SPACING: Duration = Duration::from_micros(13_334);
const BURST: u32 = 200;
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

/// What the reads of all vaults share. Each part is bounded as a whole.
pub(super) struct Limits {
    /// Reads under way, each of which has a connection.
    reads: FairSemaphore,
    /// Threads that open values. A PFX can take a second, and a start must not take every core.
    pub openings: FairSemaphore,
    /// Vaults whose idle connections are kept. The HTTP client can limit those only for each host.
    /// The first to be used get these, and a read of any other costs a handshake.
    pools: Arc<Semaphore>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            reads: FairSemaphore::new(128, 48),
            openings: FairSemaphore::new(3, 1),
            pools: Arc::new(Semaphore::new(16)),
        }
    }
}

pub(super) struct RateLimiter {
    pub requests: Box<dyn RequestCounter>,
    poll_interval: Duration,
    state: Mutex<State>,
    pub limits: Arc<Limits>,
    /// Only those that have one of these book a time, so a newcomer is never far behind.
    reads: FairSemaphore,
    pool: Option<OwnedSemaphorePermit>,
}

/// The right to read now.
pub(super) struct ReadPermit {
    pub at_this_vault: Permit,
    _overall: Permit,
}

struct State {
    /// When the reads granted so far would be over, had they been evenly spaced.
    booked_until: Instant,
    paused_until: Instant,
    throttled: u32,
}

impl RateLimiter {
    pub(super) fn new(vault: &str, vaults: &Vaults) -> Self {
        let state = State {
            booked_until: Instant::now(),
            paused_until: Instant::now(),
            throttled: 0,
        };
        Self {
            requests: vaults.metrics.counter_for(vault),
            poll_interval: vaults.poll_interval,
            state: Mutex::new(state),
            reads: FairSemaphore::new(24, 8),
            pool: vaults.limits.pools.clone().try_acquire_owned().ok(),
            limits: vaults.limits.clone(),
        }
    }

    pub(super) fn keeps_connections(&self) -> bool {
        self.pool.is_some()
    }

    /// How many reads of this namespace's are ahead of a new one.
    pub(super) fn load_of(&self, namespace: &str) -> usize {
        let of_line = |line: String| self.reads.load_of(&line) + self.limits.reads.load_of(&line);
        of_line(line(namespace, true)) + of_line(line(namespace, false))
    }

    /// How long the reads that wait now may take to start, if routine polls get every other turn.
    pub(super) fn backlog(&self) -> Duration {
        SPACING.mul_f64(2.0 * self.reads.waiting() as f64)
    }

    /// Waits until a read may start. One that `is_awaited` does not sit out a pause, so that its users hear of it.
    pub(super) async fn turn(&self, namespace: &str, is_awaited: bool) -> ReadPermit {
        let line = line(namespace, is_awaited);
        let at_this_vault = loop {
            let permit = self.reads.acquire(&line).await;
            let paused_until = self.state.lock().paused_until;
            if is_awaited || paused_until <= Instant::now() {
                break permit;
            }
            drop(permit);
            sleep_until(paused_until).await;
        };
        self.book().await;
        ReadPermit {
            at_this_vault,
            _overall: self.limits.reads.acquire(&line).await,
        }
    }

    async fn book(&self) {
        let (now, booked_until) = {
            let mut state = self.state.lock();
            let now = Instant::now();
            state.booked_until = state.booked_until.max(now) + SPACING;
            (now, state.booked_until)
        };
        if let Some(wait) = (booked_until - now).checked_sub(SPACING * BURST) {
            sleep_until(now + wait).await;
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        Instant::now() < self.state.lock().paused_until
    }

    /// A 429 pauses the whole vault. Replies that were already on their way do not lengthen the backoff.
    pub(super) fn throttled(&self, retry_after: Option<Duration>) {
        let mut state = self.state.lock();
        let now = Instant::now();
        let pause = match retry_after {
            Some(asked) => asked.clamp(Duration::from_secs(1), MAX_RETRY_AFTER),
            None if now < state.paused_until => return,
            None => {
                state.throttled += 1;
                let delays = backoff::exactly(Duration::from_secs(1), self.poll_interval);
                backoff::after(state.throttled, delays)
            }
        };
        state.paused_until = state.paused_until.max(now + pause);
    }

    pub(super) fn succeeded(&self) {
        self.state.lock().throttled = 0;
    }
}

/// A read that someone is waiting for does not queue behind its namespace's routine ones.
fn line(namespace: &str, is_awaited: bool) -> String {
    format!("{namespace}/{is_awaited}")
}
