//! Tells a one-off overwrite, which is undone at once, from a fight with another writer, which is not worth a hot loop.

use std::time::{Duration, Instant};

use crate::backoff;

/// How often the same write is repeated with no wait.
const FREE_ROUNDS: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const WAIT_WHILE_ERASED: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// After this long with no repeat, the fight is over.
const PEACE: Duration = Duration::from_mins(5);

/// A fingerprint of our last write to one field, and how often in a row we have had to make it again.
#[derive(Clone, Copy, Debug)]
pub(in crate::decide) struct WriteBackoff {
    write: u64,
    at: Instant,
    repeats: u32,
}

impl WriteBackoff {
    /// The state once `write` has been made.
    pub(in crate::decide) fn after(before: Option<Self>, write: u64, now: Instant) -> Self {
        let repeats = before
            .filter(|before| before.is_repeated_by(write, now))
            .map_or(0, |before| before.repeats + 1);
        Self {
            write,
            at: now,
            repeats,
        }
    }

    /// How long `write` must still wait. Something that `is_erased` serves nobody meanwhile, so it waits only a moment.
    pub(in crate::decide) fn wait(
        &self,
        write: u64,
        is_erased: bool,
        now: Instant,
    ) -> Option<Duration> {
        if !self.is_repeated_by(write, now) {
            return None;
        }
        let rounds = self.repeats.checked_sub(FREE_ROUNDS)?;
        let cap = if is_erased {
            WAIT_WHILE_ERASED
        } else {
            LONGEST_WAIT
        };
        let wait = backoff::after(rounds + 1, backoff::exactly(FIRST_WAIT, cap));
        wait.checked_sub(now - self.at)
    }

    pub(in crate::decide) fn is_a_fight(&self, now: Instant) -> bool {
        self.repeats >= FREE_ROUNDS && now - self.at < PEACE
    }

    /// How long until a fight counts as over.
    pub(in crate::decide) fn time_to_peace(&self, now: Instant) -> Duration {
        PEACE.saturating_sub(now - self.at)
    }

    pub(in crate::decide) fn is_repeated_by(&self, write: u64, now: Instant) -> bool {
        self.write == write && now - self.at < PEACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_write_again_and_again_is_slowed() {
        let now = testbed::some_instant();
        let ours = 1;
        let another_write = 2;
        let mut backoff = WriteBackoff::after(None, ours, now);
        for seconds in [0, 0, 0, 1, 2, 4, 8, 16, 30, 30] {
            assert_eq!(
                backoff.wait(ours, false, now).unwrap_or_default().as_secs(),
                seconds
            );
            assert_eq!(backoff.is_a_fight(now), seconds > 0);
            backoff = WriteBackoff::after(Some(backoff), ours, now);
        }
        assert_eq!(backoff.wait(ours, true, now), Some(WAIT_WHILE_ERASED));
        assert_eq!(backoff.wait(another_write, false, now), None);
        assert!(!WriteBackoff::after(Some(backoff), ours, now + PEACE).is_a_fight(now + PEACE));
    }
}
