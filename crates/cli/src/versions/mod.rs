//! The commands about versions. They use the caller's own rights, and of Secrets they read and patch only the metadata.

mod changes;
mod commands;
mod fan_out;
mod history;
mod issued;
pub(crate) mod records;
pub(crate) mod refresh;
mod request;
mod selection;

pub(crate) use commands::{Change, Rollback};
pub(crate) use history::History;
