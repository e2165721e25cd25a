//! What the two offline filters, `plan` and `convert`, share.

mod printer;
pub(super) mod strict;
pub(super) mod traps;
mod world;

pub(super) use printer::{Format, Printer};
pub(super) use world::World;
