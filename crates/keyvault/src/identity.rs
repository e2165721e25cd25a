//! Who reads the vault.

use std::sync::Arc;

use kvtls_core::resources::ServiceAccount;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Operator,
    ServiceAccount(Arc<ServiceAccount>),
}
