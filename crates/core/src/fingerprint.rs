//! A small stand-in for a value, to tell later whether it is the same. It lives only in memory: never store one.

use std::hash::{DefaultHasher, Hash, Hasher};

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
