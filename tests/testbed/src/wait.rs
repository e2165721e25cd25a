//! Waiting for conditions. The limit is far above any normal wait: it ends a test that has failed, and measures nothing.

use std::{
    fmt::Debug,
    sync::OnceLock,
    thread::sleep,
    time::{Duration, Instant},
};

static LIMIT: OnceLock<Duration> = OnceLock::new();
const POLL: Duration = Duration::from_millis(40);

/// For a program whose clusters are far larger than a test's. Call it before anything waits.
pub fn set_wait_limit(limit: Duration) {
    LIMIT.set(limit).expect("nothing has waited yet");
}

pub(crate) fn limit() -> Duration {
    *LIMIT.get_or_init(|| Duration::from_secs(60))
}

fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match check() {
            None if began.elapsed() < limit() => sleep(POLL),
            result => return result,
        }
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(check) else {
        panic!("gave up waiting for {what}")
    };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

#[track_caller]
pub fn wait_eq<A: PartialEq<B> + Debug, B: Debug>(mut actual: impl FnMut() -> A, expected: B) {
    if poll(|| (actual() == expected).then_some(())).is_none() {
        assert_eq!(actual(), expected, "gave up waiting");
    }
}

/// For showing that something does not happen in the time in which it otherwise would.
#[track_caller]
pub fn holds_for(seconds: u64, what: &str, mut check: impl FnMut() -> bool) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(seconds) {
        assert!(check(), "no longer true: {what}");
        sleep(POLL);
    }
}

/// For a test that has to see something before a date in a certificate passes, since the operator has only the real
/// clock. `attempt` gets a number of seconds to set that date by, and says whether it saw all that it should. One that
/// a slow machine made late is repeated with more time.
#[track_caller]
pub fn with_enough_time(what: &str, attempt: impl FnMut(i64) -> bool) {
    assert!([12, 24, 48].into_iter().any(attempt), "never saw {what}");
}
