//! The three things that are read from a vault.

use std::hash::Hash;

use kvtls_core::{decide::ListedVersion, problem::VaultFailure, source::CertificateUri};
use kvtls_x509::{CaVersion, Certificate, Unusable, Version};

use super::{Entries, Reader, Vaults, reader::Fetched};

/// The rule on versions tries only a few.
const MAX_LISTED: usize = 16;

pub trait Content: Sized + Send + Sync + 'static {
    type Reply: Hash + Send;

    /// A Secret can do without it, so a failure is not logged.
    const IS_OPTIONAL: bool = false;

    /// With the number of requests that it took.
    fn fetch(
        reader: &Reader,
        uri: &CertificateUri,
    ) -> impl Future<Output = Result<(Self::Reply, u32), VaultFailure>> + Send;

    fn open(reply: Self::Reply) -> Result<Self, Unusable>;

    /// Each has entries of its own, so that no key is kept for a bundle's sake.
    fn entries(vaults: &Vaults) -> &Entries<Self>;
}

impl Content for Version {
    type Reply = Fetched;

    async fn fetch(reader: &Reader, uri: &CertificateUri) -> Result<(Fetched, u32), VaultFailure> {
        Ok((reader.read(uri).await?, 1))
    }

    fn open(reply: Fetched) -> Result<Self, Unusable> {
        Ok(Self {
            certificate: Certificate::read(&reply.value)?,
            id: reply.version,
            created: reply.created,
        })
    }

    fn entries(vaults: &Vaults) -> &Entries<Self> {
        &vaults.key_pairs
    }
}

impl Content for CaVersion {
    type Reply = Fetched;

    async fn fetch(reader: &Reader, uri: &CertificateUri) -> Result<(Fetched, u32), VaultFailure> {
        Version::fetch(reader, uri).await
    }

    fn open(reply: Fetched) -> Result<Self, Unusable> {
        Self::read(reply.version, &reply.value)
    }

    fn entries(vaults: &Vaults) -> &Entries<Self> {
        &vaults.cas
    }
}

/// The latest versions that are enabled, latest first.
impl Content for Vec<ListedVersion> {
    type Reply = Self;

    const IS_OPTIONAL: bool = true;

    async fn fetch(reader: &Reader, uri: &CertificateUri) -> Result<(Self, u32), VaultFailure> {
        let (mut enabled, pages) = reader.list(uri).await?;
        enabled.sort_by(|one, other| (other.created, &other.id).cmp(&(one.created, &one.id)));
        enabled.truncate(MAX_LISTED);
        enabled.shrink_to_fit();
        Ok((enabled, pages))
    }

    fn open(reply: Self) -> Result<Self, Unusable> {
        Ok(reply)
    }

    fn entries(vaults: &Vaults) -> &Entries<Self> {
        &vaults.listings
    }
}
