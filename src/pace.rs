//! How many writes may be on their way at once, going by how the API server answers.
//!
//! The server queues a client's requests, the Lease's among them, so a long line of our own writes could cost us the
//! Lease. As in TCP, the window starts small, grows while answers are quick, and is halved at a sign of congestion.
//! One namespace can take half of it.

use std::time::Duration;

use kvtls_keyvault::fair_semaphore::{FairSemaphore, Permit};
use parking_lot::Mutex;
use tokio::time::Instant;

const NARROWEST: usize = 4;
const FIRST: usize = 16;
const WIDEST: usize = 128;
/// A slow answer narrows nothing, since it may be down to one namespace's webhook.
const QUICK: Duration = Duration::from_millis(250);
/// One burst of refusals is one sign of congestion.
const ROUND: Duration = Duration::from_secs(1);
/// After this long with no write, what the window says of the server is out of date.
const IDLE: Duration = Duration::from_secs(10);

pub(crate) struct Pace {
    window: Mutex<Window>,
    permits: FairSemaphore,
}

#[derive(Debug)]
struct Window {
    size: usize,
    is_closed: bool,
    last_write: Option<Instant>,
    narrowed: Option<Instant>,
}

/// No write starts while this is held.
pub(crate) struct RightOfWay<'a>(&'a Pace);

impl Default for Pace {
    fn default() -> Self {
        Self {
            window: Mutex::new(Window {
                size: FIRST,
                is_closed: false,
                last_write: None,
                narrowed: None,
            }),
            permits: FairSemaphore::new(FIRST, WIDEST),
        }
    }
}

impl Pace {
    pub(crate) async fn turn(&self, namespace: &str) -> Permit {
        self.change(|window| window.start(Instant::now()));
        self.permits.acquire(namespace).await
    }

    pub(crate) fn answered(&self, took: Duration) {
        if self.permits.waiting() > 0 {
            self.change(|window| window.widen(took, Instant::now()));
        }
    }

    pub(crate) fn throttled(&self) {
        self.change(|window| window.narrow(Instant::now()));
    }

    /// For a renewal of the Lease that is late.
    pub(crate) fn make_way(&self) -> RightOfWay<'_> {
        self.change(|window| {
            window.narrow(Instant::now());
            window.is_closed = true;
        });
        RightOfWay(self)
    }

    fn change(&self, change: impl FnOnce(&mut Window)) {
        let mut window = self.window.lock();
        change(&mut window);
        self.permits
            .set_total(if window.is_closed { 0 } else { window.size });
    }
}

impl Drop for RightOfWay<'_> {
    fn drop(&mut self) {
        self.0.change(|window| window.is_closed = false);
    }
}

impl Window {
    fn start(&mut self, now: Instant) {
        if self
            .last_write
            .replace(now)
            .is_none_or(|last| now - last > IDLE)
        {
            self.size = self.size.min(FIRST);
        }
    }

    fn widen(&mut self, took: Duration, now: Instant) {
        if took < QUICK && !self.has_just_narrowed(now) {
            self.size = WIDEST.min(self.size + 1);
        }
    }

    fn narrow(&mut self, now: Instant) {
        if !self.has_just_narrowed(now) {
            self.size = NARROWEST.max(self.size / 2);
            self.narrowed = Some(now);
        }
    }

    fn has_just_narrowed(&self, now: Instant) -> bool {
        self.narrowed.is_some_and(|at| now - at < ROUND)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_window_follows_the_servers_answers() {
        let start = Instant::now();
        let mut window = Pace::default().window.into_inner();
        type Event = fn(&mut Window, Instant);
        let (quick, slow): (Event, Event) = (
            |window, now| window.widen(QUICK / 2, now),
            |window, now| window.widen(QUICK, now),
        );
        let story: [(&str, u64, Event, usize, usize); 7] = [
            ("a write starts", 0, Window::start, 1, FIRST),
            ("slow answers", 0, slow, 50, FIRST),
            ("quick answers", 0, quick, 500, WIDEST),
            ("a burst of refusals", 1, Window::narrow, 20, WIDEST / 2),
            ("a quick answer in that round", 1, quick, 1, WIDEST / 2),
            ("a refusal in the next", 2, Window::narrow, 1, WIDEST / 4),
            ("a write after a rest", 60, Window::start, 1, FIRST),
        ];
        for (name, second, event, times, size) in story {
            (0..times).for_each(|_| event(&mut window, start + Duration::from_secs(second)));
            assert_eq!(window.size, size, "{name}");
        }
    }

    #[test]
    fn no_write_starts_while_the_lease_has_the_right_of_way() {
        let pace = Pace::default();
        let way = pace.make_way();
        let mut turn = Box::pin(pace.turn("shop"));
        assert!((&mut turn).now_or_never().is_none());
        drop(way);
        assert!(turn.now_or_never().is_some());
    }
}
