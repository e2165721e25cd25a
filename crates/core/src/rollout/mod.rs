//! What holds for a certificate as a whole, so that a new Secret is no way around a rollback, a pause or a hold.
//!
//! A Secret that exists goes by its own annotations. One that is new to a certificate goes by [`Precedents`]:
//!
//! ```text
//! a command with -A ------------> RolloutRecord <--> Rollouts --> Precedents --> the rules on versions
//! the operator's reads of the vault --> Sighting ------^  ^
//! our other Secrets --> SecretIndex ----------------------+
//! ```

mod command;
mod departed;
mod index;
mod precedents;
mod record;
mod rollouts;
pub mod steps;
mod succession;

pub use command::{Action, Command, MAX_REASON};
pub use index::{ManagedSecrets, Mark, SecretIndex, Served};
pub use precedents::{LastGood, Precedents, Wish, WishKind};
pub use record::{ClusterCommand, RolloutRecord};
pub use rollouts::{Rollouts, Sighting};
