//! kvtls keeps the TLS of Ingresses and Gateways filled from Azure Key Vault.
//!
//! ```text
//! watch -> plan -> observe -> decide the writes -> apply -> decide the rest -> commit
//! ```
//!
//! The crate offers a binary, not a library. To read it, start at `controller::reconcile`.

// Leaves.
mod annotations;
mod backoff;
mod finalizer;
mod fingerprint;
mod key;
mod naming;
mod shared;
mod text;
mod turns;

// Pure: these know no client, and take the time as an argument.
mod decide;
mod health;
mod plan;
mod problem;
mod resources;
mod settings;
mod source;

// The edge.
mod cli;
mod cluster;
mod controller;
mod handshake;
mod share;
mod telemetry;
mod vault;

#[doc(hidden)]
pub mod fuzz;

pub use cli::main;
