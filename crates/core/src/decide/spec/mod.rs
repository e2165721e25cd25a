//! The object's own TLS: when each host moves, and what stays.

pub mod cutover;
pub(super) mod leftovers;
