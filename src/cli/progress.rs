//! Tells the person who waits how far long work has come.

use std::time::{Duration, Instant};

use crate::cli::output;

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Progress {
    /// It continues "3 of 40 Secrets …".
    what: &'static str,
    total: usize,
    last_told: Instant,
}

impl Progress {
    pub(super) fn new(what: &'static str, total: usize) -> Self {
        Self {
            what,
            total,
            last_told: Instant::now(),
        }
    }

    pub(super) fn reach(&mut self, done: usize) {
        if self.last_told.elapsed() >= INTERVAL {
            output::remark(&format!("{done} of {} Secrets {}", self.total, self.what));
            self.last_told = Instant::now();
        }
    }
}
