//! Delays that double after each failure, from `backon`.
//!
//! Most retries here are a requeue or the next turn of a poll, and no loop that could hold an iterator. So they count
//! their failures, and ask for the delay that goes with the count.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// It never gives up. Each delay is up to a half shorter than `first`, twice that and so on up to `cap`, so that
/// retries drift apart.
pub fn doubling(first: Duration, cap: Duration) -> ExponentialBuilder {
    exactly(first / 2, cap / 2).with_jitter()
}

pub fn exactly(first: Duration, cap: Duration) -> ExponentialBuilder {
    let delays = ExponentialBuilder::new().without_max_times();
    delays.with_min_delay(first.min(cap)).with_max_delay(cap)
}

/// The delay after so many failures in a row.
pub fn after(failures: u32, delays: ExponentialBuilder) -> Duration {
    let doublings = failures.saturating_sub(1).min(32) as usize;
    delays.build().nth(doublings).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_never_pass_it() {
        let [first, cap] = [1, 30].map(Duration::from_secs);
        for (failures, seconds) in [(1, 1), (2, 2), (5, 16), (6, 30), (u32::MAX, 30)] {
            let delay = Duration::from_secs(seconds);
            assert_eq!(after(failures, exactly(first, cap)), delay);
            assert!((delay / 2..=delay).contains(&after(failures, doubling(first, cap))));
        }
    }
}
