//! Every decision that kvtls makes, as functions of plain values.
//!
//! ```text
//! kinds -> plan -> decide -> writes, status, Events
//! ```
//!
//! This crate is internal to kvtls, and its API may change in any release. It has no client, and takes the time as an
//! argument. To read it, start at [`decide`]. Each group below uses only those above it.

pub mod backoff;
pub mod fair_queue;
pub mod finalizer;
pub mod fingerprint;
pub mod key;
pub mod text;

pub mod naming;
pub mod weak_map;

pub mod annotations;
pub mod source;

pub mod api;

pub mod stored;

pub mod kinds;
pub mod settings;

pub mod problem;

pub mod plan;
pub mod rollout;
pub mod status;

pub mod decide;
