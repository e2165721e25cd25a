//! The object's own TLS: when each host moves, what stays, and the patch.

pub mod cutover;
pub(super) mod leftovers;
pub(super) mod patch;
