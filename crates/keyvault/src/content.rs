//! The two things that a vault's value is read as.

use kvtls_x509::{CaVersion, Certificate, Unusable, Version};

use super::{Entries, Vaults};

pub trait Content: Sized + Send + Sync + 'static {
    fn open(id: String, value: &str) -> Result<Self, Unusable>;

    /// Each has entries of its own, so that no key is kept for a bundle's sake.
    fn entries(vaults: &Vaults) -> &Entries<Self>;
}

impl Content for Version {
    fn open(id: String, value: &str) -> Result<Self, Unusable> {
        Certificate::read(value).map(|certificate| Self { id, certificate })
    }

    fn entries(vaults: &Vaults) -> &Entries<Self> {
        &vaults.key_pairs
    }
}

impl Content for CaVersion {
    fn open(id: String, value: &str) -> Result<Self, Unusable> {
        Self::read(id, value)
    }

    fn entries(vaults: &Vaults) -> &Entries<Self> {
        &vaults.cas
    }
}
