//! One read, a step at a time and past the cache, for `kvtls doctor`.

use kvtls_core::{
    problem::{Problem, VaultFailure, VaultProblem},
    source::CertificateUri,
};
use kvtls_x509::Version;

use super::{Content, Identity, Vaults, reader::DEADLINE};

impl Vaults {
    /// Whether the vault answers at all. The request carries no token.
    pub async fn reach(&self, uri: &CertificateUri) -> Result<(), VaultProblem> {
        let reply = tokio::time::timeout(DEADLINE, self.sign_in.http.reach(&uri.endpoint())).await;
        reply
            .unwrap_or(Err(VaultFailure::Timeout))
            .map_err(|failure| VaultProblem::early(uri, failure))
    }

    /// As the operator's own identity.
    pub async fn read_once(&self, uri: &CertificateUri) -> Result<Version, Problem> {
        let reader = self.reader(&Identity::Operator, uri);
        let reader =
            reader.map_err(|failure| Problem::Unavailable(VaultProblem::early(uri, failure)))?;
        let _turn = reader.rate_limiter.turn("", true).await;
        let fetched = reader.read(uri).await.map_err(|failure| {
            Problem::Unavailable(VaultProblem {
                identity: reader.client_id().to_owned(),
                ..VaultProblem::early(uri, failure)
            })
        })?;
        Version::open(fetched).map_err(|cause| Problem::Unusable {
            certificate: uri.short(),
            cause,
        })
    }

    pub async fn may_list(&self, uri: &CertificateUri) -> bool {
        let Ok(reader) = self.reader(&Identity::Operator, uri) else {
            return false;
        };
        let _turn = reader.rate_limiter.turn("", true).await;
        reader.list(uri).await.is_ok()
    }
}
