//! Who reads the vault.

use std::sync::Arc;

use kvtls_core::kinds::ServiceAccount;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Operator,
    ServiceAccount(Arc<ServiceAccount>),
}
