//! What no one object says by itself: how it bears on the others, and on its own last version.

use std::collections::HashMap;

use kvtls_core::{
    decide::ErasedTls,
    plan::HostIndex,
    resources::{Object, ObjectId},
};

use super::borrowers::Borrowers;

pub(super) struct Relations {
    pub secret_borrowers: Borrowers,
    pub config_map_users: Borrowers,
    /// It depends on plans, so the leader keeps it as it reconciles.
    pub hosts: HostIndex,
    /// Only until that TLS is back.
    pub erased: HashMap<ObjectId, ErasedTls>,
}

impl Default for Relations {
    fn default() -> Self {
        Self {
            secret_borrowers: Borrowers::new(Object::borrowed_secrets),
            config_map_users: Borrowers::new(Object::mentioned_config_maps),
            hosts: HostIndex::default(),
            erased: HashMap::new(),
        }
    }
}
