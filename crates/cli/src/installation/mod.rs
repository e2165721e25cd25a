//! What a command can find out about the operator that runs in the cluster.

pub(crate) mod deployments;
pub(crate) mod inferred;
pub(crate) mod installed;
pub(crate) mod leader;
