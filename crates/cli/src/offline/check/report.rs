//! What `check` finds, and how that is printed.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use kvtls_core::{stored::Reason, text};
use kvtls_x509::{
    CertInfo, CheckResult, Host, Loss, Summary, Unusable,
    hold::{Change, Holding, Hosts, Ruling},
};
use serde::Serialize;

use super::users::{self, Outcome, Outlook};
use crate::{
    lists::Standing,
    output::{self, chain},
};

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    verdict: Verdict,
    /// Without one, the verdict is what the chain would get with its key.
    pub has_key: bool,
    thumbprint: Option<String>,
    warnings: Vec<Warning>,
    /// What it lacks, and the one that it would replace has.
    loses: Vec<String>,
    names: Vec<String>,
    addresses: Vec<IpAddr>,
    /// The earliest on the path.
    expires: Option<Timestamp>,
    trusted: bool,
    chain: Vec<Summary>,
    checks: Vec<CheckResult>,
    revocation: Option<Standing>,
    /// With `--certificate`.
    secrets: Vec<Outlook>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Publish,
    Hold,
    #[default]
    Refuse,
}

#[derive(Serialize)]
struct Warning {
    reason: Reason,
    message: String,
}

impl Report {
    pub(super) fn of(
        next: &CertInfo,
        revocation: Standing,
        present: Option<&CertInfo>,
        hosts: &[Host],
        now: Timestamp,
    ) -> Self {
        let change = |present| Change {
            present,
            next,
            hosts: Hosts {
                wanted: hosts,
                ..Hosts::default()
            },
            now,
        };
        let (verdict, objection) =
            match present.map(|present| change(present).ruling(Holding::EveryRegression)) {
                None | Some(Ruling::Publish) => (Verdict::Publish, None),
                Some(Ruling::PublishDespite(objection)) => (Verdict::Publish, Some(objection)),
                Some(Ruling::Hold(objection)) => (Verdict::Hold, Some(objection)),
            };
        let objection =
            objection.map(|why| Warning::new(Reason::for_objection(&why), &why, why.fix()));
        let findings = next.findings(hosts, now).into_iter();
        let findings = findings
            .map(|finding| Warning::new(Reason::for_finding(&finding), &finding, finding.fix()));
        // A defect that is the cause of a hold is said once.
        let mut warnings: Vec<_> = objection.into_iter().chain(findings).collect();
        let losses = present
            .map(|present| Loss::between(present, next))
            .unwrap_or_default();
        warnings.extend(losses.iter().filter_map(|lost| match lost {
            Loss::Roots(_) if next.is_trusted() => Some(Warning::new(
                Reason::ChainIncomplete,
                lost,
                "if they matter, upload it with a cross-signature from that root",
            )),
            Loss::Names(_) if hosts.is_empty() => Some(Warning::new(
                Reason::HostNotCovered,
                lost,
                "if no host needs them, name those in use with --host",
            )),
            _ => None,
        }));
        let mut seen = std::collections::HashSet::new();
        warnings.retain(|warning| seen.insert(warning.message.clone()));
        Self {
            verdict,
            has_key: true,
            thumbprint: Some(next.thumbprint()),
            warnings,
            loses: losses.iter().map(|lost| format!("it {lost}")).collect(),
            names: next.names.to_vec(),
            addresses: next.addresses.to_vec(),
            expires: Some(next.expiry()),
            trusted: next.is_trusted(),
            chain: next.summaries().collect(),
            checks: next.check_results(),
            revocation: Some(revocation),
            secrets: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, secrets: Vec<Outlook>) {
        let losses = secrets.iter().flat_map(|it| &it.losses);
        self.loses = Vec::from_iter(BTreeSet::from_iter(losses.map(|lost| format!("it {lost}"))));
        if secrets.iter().any(|it| it.outcome == Outcome::Hold) {
            self.verdict = Verdict::Hold;
        }
        self.secrets = secrets;
    }

    pub(super) fn is_well(&self) -> bool {
        self.warnings.is_empty() && self.secrets.iter().all(|it| it.outcome > Outcome::Unknown)
    }

    pub(super) fn refusing(cause: Unusable) -> Self {
        let message = format!("the file {cause}: {}", cause.fix());
        Self {
            warnings: vec![Warning {
                reason: Reason::CertificateInvalid,
                message,
            }],
            ..Self::default()
        }
    }

    pub(super) fn text(&self, info: Option<Arc<CertInfo>>, now: Timestamp) -> String {
        let verdict = match self.verdict {
            Verdict::Publish if self.is_well() => "It would be published.",
            Verdict::Publish if self.secrets.iter().any(|it| it.outcome == Outcome::Unknown) => {
                "It could not be judged for every Secret."
            }
            Verdict::Hold if !self.secrets.is_empty() => {
                "Those Secrets would hold it back, and keep the present certificate."
            }
            Verdict::Publish
                if info
                    .as_ref()
                    .is_some_and(|info| !info.defects.is_empty() || info.revocation.is_some()) =>
            {
                "It would be published with a Warning, unless a certificate without that defect is in place."
            }
            Verdict::Publish => "It would be published with a Warning.",
            Verdict::Hold => "It would be held back, and the present certificate would stay.",
            Verdict::Refuse => "It would be refused.",
        };
        let mut sections = Vec::new();
        if let Some(info) = &info {
            let names = info.all_names();
            let names = if names.is_empty() {
                "none".to_owned()
            } else {
                text::listed(&names, 20)
            };
            sections.push(("Names", vec![names]));
            sections.push(("Thumbprint", vec![info.thumbprint()]));
            sections.push(("Chain", chain::certificates(info, now)));
            sections.push(("Checks", chain::checks(info)));
            sections.extend(
                self.revocation
                    .as_ref()
                    .map(|it| ("Revocation", it.lines())),
            );
        }
        let warnings = self
            .warnings
            .iter()
            .map(|warning| format!("{}: {}", warning.reason, warning.message));
        sections.push(("Loses", self.loses.clone()));
        sections.push(("Warnings", warnings.collect()));
        sections.push(("Secrets", users::lines(&self.secrets)));
        let mut verdict = vec![verdict.to_owned()];
        if !self.has_key && info.is_some() {
            verdict.push("The file holds no private key, so only its chain was judged. Upload it with its key.".to_owned());
        }
        sections.push(("Verdict", verdict));
        sections
            .iter()
            .map(|(heading, lines)| output::section(heading, lines, None))
            .collect()
    }
}

impl Warning {
    fn new(reason: Reason, what: &impl std::fmt::Display, fix: &str) -> Self {
        Self {
            reason,
            message: format!("the certificate {what}: {fix}"),
        }
    }
}
