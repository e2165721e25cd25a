//! Whether the operator runs and leads, and which version it is.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

use super::{Checkup, Failure, Finding, Installed, Instance};
use crate::{installation::deployments::Deployed, output};

/// Our clock is not the leader's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);

pub(super) fn absent(installed: &Installed, assumed: &Instance) -> Finding {
    if !installed.sees_deployments {
        return Finding::hidden("its Deployment, and so its settings");
    }
    Finding::failed(
        format!("it is {}", assumed.origin),
        "install the chart, or correct its values",
    )
}

impl Checkup<'_> {
    pub(super) fn runs(&self) -> Finding {
        let Deployed {
            key, spec, status, ..
        } = self.deployment;
        let [wanted, ready, updated] = [
            spec.replicas,
            status.ready_replicas,
            status.updated_replicas,
        ]
        .map(Option::unwrap_or_default);
        let message = format!("Deployment {key} has {ready} of {wanted} replicas ready");
        let look = format!(
            "run kubectl describe pods -n {0}, and kubectl logs -n {0} deploy/{1}",
            key.namespace(),
            key.name()
        );
        match (wanted, ready) {
            (0, _) => Finding::failed(message, "set the chart's replicas"),
            (_, 0) => Finding::failed(message, look),
            _ if updated < wanted => Finding::failed(
                format!("{message}, but only {updated} with its present settings"),
                look,
            ),
            _ => Finding::ok(message),
        }
    }

    pub(super) async fn leads(&self) -> Result<Finding, Failure> {
        if !self.settings.leader_elect || self.settings.dry_run {
            return Ok(Finding::ok("it holds no election"));
        }
        let key = self.deployment.key.sibling(&self.settings.lease_name);
        let leases = self.cluster.typed::<Lease>(key.namespace());
        let lease = match self.cluster.call(leases.get_opt(key.name())).await {
            Ok(lease) => lease.and_then(|lease| lease.spec).unwrap_or_default(),
            Err(error) => {
                return Ok(error
                    .forbidden_or_fatal()
                    .map(|_| Finding::hidden("its Lease"))?);
            }
        };
        let holder = lease.holder_identity.filter(|holder| !holder.is_empty());
        let renewed = lease.renew_time.map(|time| time.0);
        let now = Timestamp::now();
        let fix = "read the operator's log, which says what it is waiting for";
        Ok(match holder.zip(renewed) {
            None => Finding::failed(format!("no replica holds Lease {key}"), fix),
            Some((_, renewed)) if renewed < now - self.settings.lease_duration - CLOCK_SKEW => {
                Finding::failed(
                    format!(
                        "Lease {key} was last renewed {}",
                        output::relative(renewed, now)
                    ),
                    fix,
                )
            }
            Some((holder, _)) => Finding::ok(format!("{holder} leads")),
        })
    }

    /// A chart passes flags that an older image does not know.
    pub(super) fn version(&self) -> Finding {
        let container = self.deployment.container.as_ref();
        let image = container
            .and_then(|it| it.image.as_deref())
            .unwrap_or_default();
        let chart = self
            .deployment
            .chart_version
            .as_deref()
            .unwrap_or("unknown");
        let tag = image.rsplit_once(':').map_or("", |(_, tag)| tag);
        let message = format!(
            "the image is {image}, the chart {chart}, and this command {}",
            env!("CARGO_PKG_VERSION")
        );
        match numbers(tag).zip(numbers(chart)) {
            Some((tag, chart)) if tag < chart => Finding::failed(
                message,
                "push the chart's version of the image, and move image.tag to it",
            ),
            _ => Finding::ok(message),
        }
    }
}

/// The major and minor of a version. Any other tag has none.
fn numbers(version: &str) -> Option<(u32, u32)> {
    let [major, minor, _] = Vec::from_iter(version.trim_start_matches('v').split('.'))[..] else {
        return None;
    };
    major.parse().ok().zip(minor.parse().ok())
}
