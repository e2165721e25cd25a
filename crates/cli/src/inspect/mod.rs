//! The commands that look at a cluster, and change nothing.

pub(crate) mod certificates;
pub(crate) mod doctor;
pub(crate) mod explain;
mod listing;
pub(crate) mod status;
pub(crate) mod survey;
pub(crate) mod verify;
