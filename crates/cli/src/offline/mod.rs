//! The commands that work on files, with no cluster.

pub(crate) mod check;
pub(crate) mod convert;
pub(crate) mod crds;
pub(crate) mod health;
pub(crate) mod input;
pub(crate) mod manifests;
pub(crate) mod plan;
