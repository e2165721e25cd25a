//! Tells the person who waits how far long work has come.

use std::time::{Duration, Instant};

use crate::output;

const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Progress {
    /// It continues "3 of 40 Secrets …".
    what: &'static str,
    total: usize,
    last_told: Instant,
}

impl Progress {
    pub(crate) fn new(what: &'static str, total: usize) -> Self {
        Self {
            what,
            total,
            last_told: Instant::now(),
        }
    }

    pub(crate) fn reach(&mut self, done: usize) {
        if self.last_told.elapsed() >= INTERVAL {
            output::remark(&format!("{done} of {} Secrets {}", self.total, self.what));
            self.last_told = Instant::now();
        }
    }
}
