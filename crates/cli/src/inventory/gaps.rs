//! What RBAC keeps out of an inventory.

use kvtls_core::api::{ApiType, Kind};
use kvtls_io::cluster::{ApiError, Cluster, FORBIDDEN};

use super::Reach;
use crate::Failure;

#[derive(Default)]
pub(crate) struct Gaps {
    hidden: Vec<(ApiType, ApiError)>,
    /// The types that are seen only in the namespace at hand.
    narrowed: Vec<ApiType>,
}

impl Gaps {
    /// Lists a type as far as it may. Any other error than RBAC's is fatal.
    pub(super) async fn list(
        &mut self,
        api_type: ApiType,
        reach: Reach<'_>,
        cluster: &Cluster,
        mut list: impl AsyncFnMut(ApiType, &str) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let mut result = match reach {
            Reach::Namespace(namespace) => list(api_type, namespace).await,
            Reach::AsWideAsAllowed => list(api_type, "").await,
        };
        if matches!(reach, Reach::AsWideAsAllowed)
            && result.as_ref().is_err_and(ApiError::is_forbidden)
        {
            self.narrowed.push(api_type);
            result = list(api_type, cluster.default_namespace()).await;
        }
        match result {
            Err(error) if error.is_forbidden() => self.hidden.push((api_type, error)),
            result => result?,
        }
        Ok(())
    }

    pub(crate) fn hides(&self, api_type: ApiType) -> bool {
        self.hidden.iter().any(|(hidden, _)| *hidden == api_type)
    }

    pub(crate) fn hides_other_namespaces(&self, api_type: ApiType) -> bool {
        self.narrowed.contains(&api_type)
    }

    /// For a command that cannot do without this type.
    pub(crate) fn require(&self, api_type: ApiType) -> Result<(), Failure> {
        match self.hidden.iter().find(|(hidden, _)| *hidden == api_type) {
            Some((_, error)) => Err(Failure::other(error)),
            None => Ok(()),
        }
    }

    /// An answer for every host of a certificate has to see them all.
    pub(crate) fn require_every_host(&self) -> Result<(), Failure> {
        let routing = Kind::ROUTING.map(ApiType::Managed).into_iter();
        routing
            .chain([ApiType::Secret])
            .try_for_each(|it| self.require(it))
    }

    /// A line for each hidden type that `matters`.
    pub(crate) fn lines(&self, matters: impl Fn(ApiType) -> bool) -> Vec<String> {
        let line = |api_type: ApiType| match api_type {
            ApiType::Managed(kind) => format!("{}s: {FORBIDDEN}", kind.name()),
            _ => format!("the expiry of {}s: {FORBIDDEN}", api_type.kind()),
        };
        let types = self.hidden.iter().map(|(api_type, _)| *api_type);
        types
            .filter(|api_type| matters(*api_type))
            .map(line)
            .collect()
    }
}
