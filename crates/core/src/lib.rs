//! Every decision that kvtls makes, as functions of plain values.
//!
//! ```text
//! resources -> plan -> decide -> writes, status, Events
//! ```
//!
//! This crate is internal to kvtls, and its API may change in any release. It has no client, and takes the time as an
//! argument. To read it, start at [`decide`].

pub mod annotations;
pub mod backoff;
pub mod decide;
pub mod fair_queue;
pub mod finalizer;
pub mod fingerprint;
pub mod health;
pub mod key;
pub mod naming;
pub mod plan;
pub mod problem;
pub mod resources;
pub mod rollout;
pub mod settings;
pub mod source;
pub mod status;
pub mod text;
pub mod weak_map;
