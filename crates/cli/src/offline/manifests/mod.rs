//! What the two offline filters, `plan` and `convert`, share.

mod printer;
pub(crate) mod strict;
pub(crate) mod traps;
mod world;

pub(crate) use printer::{Format, Printer};
pub(crate) use world::World;
