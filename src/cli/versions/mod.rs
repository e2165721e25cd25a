//! The commands about versions. They use the caller's own rights, and of Secrets they read and patch only the metadata.

mod changes;
mod commands;
mod fan_out;
mod history;
mod issued;
pub(super) mod records;
mod request;
mod selection;

pub(super) use commands::{Approve, Pause, Resume, Rollback};
pub(super) use history::History;
