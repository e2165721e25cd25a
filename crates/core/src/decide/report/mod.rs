//! What is said of the object: its verdict, its status and its Events.

pub(super) mod conflicts;
pub(super) mod events;
pub(super) mod refusals;
pub(super) mod resource_status;
pub(super) mod verdict;
