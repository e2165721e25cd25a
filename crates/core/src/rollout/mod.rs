//! What holds for a certificate as a whole, so that a new Secret is no way around a rollback, a pause or a hold.
//!
//! ```text
//! a command with -A --> Proposal --> RolloutRecord <--> Rollouts --> Rollout --> the rule on versions
//!                                                          ^                          |
//!                                                          '--------- Sighting <------'
//! ```
//!
//! Only the operator changes a [`Rollout`], and only by what the vault has told it.

mod certificate;
mod command;
mod departed;
mod index;
mod record;
mod rollouts;
pub mod steps;

pub use certificate::{Known, Proposal, Rollout, Verdict};
pub use command::{Action, Command, MAX_REASON};
pub use index::{Relatives, SecretIndex};
pub use record::{ClusterCommand, Progress, RolloutRecord};
pub use rollouts::{Rollouts, Sighting, Update};
