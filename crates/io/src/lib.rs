//! The edges that the operator and the commands share: the API server, handshakes, revocation lists and people's files.
//!
//! This crate is internal to kvtls, and its API may change in any release.

pub mod cluster;
pub mod file;
pub mod handshake;
pub mod revocation;
pub mod settings_file;
