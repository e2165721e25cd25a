//! The commands about versions. They read and patch only the metadata of Secrets, with the caller's own rights.

mod certificates;
mod change;
mod history;
mod progress;
mod request;
mod selection;

pub(super) use certificates::Certificates;
pub(super) use change::{Approve, Pause, Resume, Rollback};
pub(super) use history::History;

/// The start of an id, which `rollback --to` takes too.
pub(super) fn abbreviated(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}
