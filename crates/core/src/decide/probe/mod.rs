//! What handshakes with the real hosts mean.

pub mod handshakes;
pub mod streak;
