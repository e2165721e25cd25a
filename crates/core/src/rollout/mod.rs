//! What holds for a certificate as a whole, so that a new Secret is no way around a rollback, a pause or a hold.
//!
//! ```text
//! a command with -A --> Proposal --> RolloutRecord <--> Rollouts --> Rollout --> the rule on versions
//!                                                          ^                          |
//!                                                          '------- VersionNews <-----'
//! ```
//!
//! Only the operator changes a `Rollout`, and only by what the vault has told it.

mod departed;
mod index;
mod rollouts;
pub mod steps;

pub use index::{Relatives, SecretIndex};
pub use rollouts::{Rollouts, Update, VersionNews};
