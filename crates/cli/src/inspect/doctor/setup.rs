//! Whether the operator's settings fit the cluster.

use kvtls_core::{
    api::{ApiType, Kind},
    settings::{Settings, UseIngressTls},
    text::listed,
};
use wildmatch::WildMatch;

use super::{Checkup, Failure, Finding};

impl Checkup<'_> {
    /// Most clusters lack some of the default classes, so only one that a person has named must exist.
    pub(super) async fn classes(&self) -> Result<Finding, Failure> {
        let (settings, defaults) = (
            self.settings,
            Settings::from_flags::<&str>(&[]).map_err(Failure::other)?,
        );
        let by_controller = self.installed.classes.iter().filter(|class| {
            settings
                .ingress_controllers
                .iter()
                .any(|glob| WildMatch::new(glob).matches(&class.controller))
        });
        let mut managed: Vec<_> = by_controller.map(|class| class.name.clone()).collect();
        let mut all = Vec::new();
        for (kind, value, named, defaults) in [
            (
                Kind::Ingress,
                "ingressClass",
                &settings.ingress_class,
                defaults.ingress_class,
            ),
            (
                Kind::Gateway,
                "gatewayClass",
                &settings.gateway_class,
                defaults.gateway_class,
            ),
        ] {
            let Some(existing) = self.installed.existing_classes(kind, self.cluster).await? else {
                return Ok(Finding::hidden(&format!("{}Classes", kind.name())));
            };
            let existing = Vec::from_iter(existing.into_keys());
            if let Some(absent) = named
                .iter()
                .find(|name| !existing.contains(name) && !defaults.contains(name))
            {
                let message = format!(
                    "no {}Class is named {absent} ({})",
                    kind.name(),
                    those_that_exist(&existing)
                );
                return Ok(Finding::failed(
                    message,
                    format!("correct the chart's {value}, or install its controller"),
                ));
            }
            managed.extend(named.iter().filter(|name| existing.contains(name)).cloned());
            all.extend(existing);
        }
        managed.sort();
        managed.dedup();
        Ok(match (managed.is_empty(), settings.custom_resources) {
            (false, _) => Finding::ok(format!("it manages {}", listed(&managed, 10))),
            (true, true) => Finding::ok("it manages only its own resources"),
            (true, false) => Finding::failed(
                format!(
                    "it manages no class that exists ({})",
                    those_that_exist(&all)
                ),
                "set the chart's ingressClass or gatewayClass",
            ),
        })
    }

    pub(super) fn policy(&self) -> Finding {
        match (
            self.instance.broken_files.first(),
            &self.instance.policy,
            &self.settings.access_policy,
        ) {
            (Some(cause), ..) => {
                Finding::failed(cause, "correct it, or upgrade the chart to write it again")
            }
            (None, Some(_), _) => Finding::ok("the access policy can be read"),
            (None, None, Some(_)) => Finding::hidden("the access policy"),
            (None, None, None) if self.settings.limits_no_access() && self.has_an_identity() => {
                Finding::failed(
                    "there is none, and kvtls does not start with an identity of its own and no policy",
                    "set the chart's accessPolicy.rules, requireServiceAccount or accessPolicy.allowAll",
                )
            }
            (None, None, None) => Finding::ok(
                "there is none, so each namespace may use whatever its own identity can read",
            ),
        }
    }

    pub(super) async fn crds(&self) -> Finding {
        let settings = self.settings;
        let needs = [
            (
                settings.custom_resources,
                ApiType::Managed(Kind::KeyVaultCertificate),
                "run kvtls crds | kubectl apply --server-side -f -",
            ),
            (
                settings.custom_resources,
                ApiType::Managed(Kind::KeyVaultCABundle),
                "run kvtls crds | kubectl apply --server-side -f -",
            ),
            (
                settings.use_ingress_tls != UseIngressTls::Disabled,
                ApiType::Certificate,
                "install cert-manager, or set the chart's useIngressTls to disabled",
            ),
        ];
        for (is_needed, api_type, fix) in needs {
            if is_needed && !self.cluster.serves(api_type).await {
                return Finding::failed(
                    format!(
                        "the CRD {}.{} is not installed",
                        api_type.plural(),
                        api_type.group()
                    ),
                    fix,
                );
            }
        }
        Finding::ok("none that these settings need is missing")
    }

    pub(super) fn dry_run(&self) -> Finding {
        if self.settings.dry_run {
            Finding::failed(
                "it is in a dry run, and writes nothing",
                "set the chart's dryRun to false",
            )
        } else {
            Finding::ok("it is off")
        }
    }
}

fn those_that_exist(classes: &[String]) -> String {
    if classes.is_empty() {
        "there are none".to_owned()
    } else {
        format!("there are {}", listed(classes, 10))
    }
}
