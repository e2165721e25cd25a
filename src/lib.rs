//! kvtls keeps the TLS of Ingresses and Gateways filled from Azure Key Vault.
//!
//! ```text
//! watch -> plan -> observe -> decide the writes -> apply -> decide the rest -> commit
//! ```
//!
//! The crate offers a binary, not a library. To read it, start at `operator::reconcile`.

mod cli;
mod cluster;
mod file;
mod handshake;
mod operator;
mod revocation;
mod telemetry;

#[doc(hidden)]
pub mod fuzz;

pub use cli::main;
