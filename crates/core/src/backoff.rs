//! Delays that double after each failure.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn fail(&mut self) {
        self.failures = self.failures.saturating_add(1);
    }

    /// `first`, then twice that and so on up to `cap`.
    pub fn exact_delay(self, first: Duration, cap: Duration) -> Duration {
        first
            .saturating_mul(2u32.saturating_pow(self.failures.saturating_sub(1)))
            .min(cap)
    }

    /// The same, up to a tenth shorter so that retries drift apart.
    pub fn delay(self, first: Duration, cap: Duration) -> Duration {
        self.exact_delay(first, cap)
            .mul_f64(1.0 - fastrand::f64() / 10.0)
    }

    /// Counts a failure, and gives the delay after it.
    pub fn next(&mut self, first: Duration, cap: Duration) -> Duration {
        self.fail();
        self.delay(first, cap)
    }

    pub fn count(self) -> u32 {
        self.failures
    }

    pub fn has_failed(self) -> bool {
        self.failures > 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_cap_without_overflow() {
        let mut backoff = Backoff::default();
        for expected in [1.0, 2.0, 4.0].into_iter().chain([5.0; 100]) {
            let delay = backoff
                .next(Duration::from_secs(1), Duration::from_secs(5))
                .as_secs_f64();
            assert!(
                (expected * 0.9..=expected).contains(&delay),
                "{delay} for {expected}"
            );
        }
    }
}
