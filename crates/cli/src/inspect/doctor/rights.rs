//! Whether RBAC gives the operator what its settings need. The API server is asked, and stores nothing.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview,
};
use kube::{Api, api::PostParams};
use kvtls_core::{
    api::ApiType,
    key::Key,
    settings::{Settings, UseIngressTls},
    text::listed,
};
use kvtls_io::cluster::ApiError;

use super::{Checkup, Failure, Finding};

const CONCURRENCY: usize = 16;
const READ: &[&str] = &["list", "watch"];
const EDIT: &[&str] = &["get", "list", "watch", "patch"];
const OWN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

struct Right {
    verb: &'static str,
    api_type: ApiType,
    /// An empty namespace or name stands for all of them.
    key: Key,
}

fn needed(settings: &Settings, home: &str) -> Vec<Right> {
    let mut in_each = Vec::from_iter(settings.kinds().map(|kind| (ApiType::Managed(kind), EDIT)));
    let optional = [
        (true, ApiType::Event, &["create"][..]),
        (settings.secret_sync, ApiType::Secret, OWN),
        (settings.custom_resources, ApiType::ConfigMap, OWN),
        (
            settings.use_ingress_tls != UseIngressTls::Disabled,
            ApiType::Certificate,
            OWN,
        ),
        (
            settings.service_account_identities,
            ApiType::ServiceAccount,
            READ,
        ),
    ];
    in_each.extend(
        optional
            .iter()
            .filter(|(is_on, ..)| *is_on)
            .map(|(_, api_type, verbs)| (*api_type, *verbs)),
    );

    let mut groups = vec![(ApiType::IngressClass, READ, Key::new("", ""))];
    for namespace in settings.namespaces() {
        groups.extend(
            in_each
                .iter()
                .map(|(api_type, verbs)| (*api_type, *verbs, Key::new(namespace, ""))),
        );
    }
    if settings.leader_elect && !settings.dry_run {
        groups.push((ApiType::Lease, EDIT, Key::new(home, &settings.lease_name)));
    }
    if settings.secret_sync {
        groups.push((
            ApiType::ConfigMap,
            &["get", "list", "watch", "create", "patch"],
            Key::new(home, &format!("{}-rollout", settings.lease_name)),
        ));
    }
    let rights = groups.into_iter().flat_map(|(api_type, verbs, key)| {
        verbs.iter().map(move |verb| Right {
            verb,
            api_type,
            key: key.clone(),
        })
    });
    rights
        .filter(|right| !settings.dry_run || ["get", "list", "watch"].contains(&right.verb))
        .collect()
}

impl Checkup<'_> {
    pub(super) async fn rights(&self) -> Result<Finding, Failure> {
        let user = format!(
            "system:serviceaccount:{}:{}",
            self.namespace(),
            self.service_account()
        );
        let is_us = self.cluster.user_name().await.as_ref() == Some(&user);
        let rights = needed(self.settings, self.namespace());
        let answers = stream::iter(&rights)
            .map(|right| self.is_granted(right, &user, is_us))
            .buffered(CONCURRENCY);
        let answers: Vec<_> = match answers.try_collect().await {
            Ok(answers) => answers,
            Err(error) => {
                return Ok(error
                    .forbidden_or_fatal()
                    .map(|_| Finding::hidden("another user's rights"))?);
            }
        };
        let lacking: Vec<_> = rights
            .iter()
            .zip(answers)
            .filter(|(_, is_granted)| !is_granted)
            .map(|(right, _)| right)
            .collect();
        Ok(if lacking.is_empty() {
            Finding::ok(format!("{user} has what these settings need"))
        } else {
            Finding::failed(
                format!("{user} may not {}", listed(&lacking, 4)),
                "upgrade the chart with rbac.create on, or grant those yourself",
            )
        })
    }

    /// Anyone may ask about their own rights.
    async fn is_granted(&self, right: &Right, user: &str, is_us: bool) -> Result<bool, ApiError> {
        let Right {
            verb,
            api_type,
            key,
        } = right;
        let attributes = Some(ResourceAttributes {
            verb: Some((*verb).into()),
            group: Some(api_type.group().into()),
            resource: Some(api_type.plural().into()),
            namespace: Some(key.namespace().into()),
            name: Some(key.name().into()),
            ..ResourceAttributes::default()
        });
        let (cluster, params) = (self.cluster, PostParams::default());
        let status = if is_us {
            let mut review = SelfSubjectAccessReview::default();
            review.spec.resource_attributes = attributes;
            let reviews = Api::all(cluster.client());
            cluster.call(reviews.create(&params, &review)).await?.status
        } else {
            let mut review = SubjectAccessReview::default();
            review.spec.resource_attributes = attributes;
            review.spec.user = Some(user.into());
            review.spec.groups = Some(vec![
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{}", self.namespace()),
            ]);
            let reviews = Api::all(cluster.client());
            cluster.call(reviews.create(&params, &review)).await?.status
        };
        Ok(status.is_some_and(|status| status.allowed))
    }
}

impl std::fmt::Display for Right {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.api_type.plural())?;
        match (self.key.namespace(), self.key.name()) {
            ("", _) => Ok(()),
            (namespace, "") => write!(f, " in {namespace}"),
            _ => write!(f, " {}", self.key),
        }
    }
}
