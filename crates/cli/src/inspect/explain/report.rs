//! Lays the findings out in the order of the decision.

use std::collections::HashSet;

use kvtls_core::{
    annotations::{self, Annotations},
    plan::{Plan, Slot},
    problem::Problem,
    stored::{Health, Reason},
    text::{listed, quoted},
};
use kvtls_io::revocation::AllowedHosts;
use kvtls_x509::CertInfo;

use super::{Findings, PastEvent, SecretFinding};
use crate::output::{self, chain};

const MAX_CHAINS: usize = 5;
const MAX_PLACES: usize = 20;
const MAX_WARNINGS: usize = 5;

impl Findings<'_> {
    pub(super) fn report(&self) -> String {
        let slots = self
            .plan
            .iter()
            .flat_map(|plan| &plan.slots)
            .zip(&self.secrets);
        // One problem shows in the plan, the health and a Warning. It is spelled out once, at the end.
        let step = self.next_step();
        let labelled = |label: String, text: &str| {
            if step.contains(text) {
                label
            } else {
                format!("{label}: {text}")
            }
        };
        let problems = self
            .problems()
            .filter(|problem| !step.contains(&problem.to_string()));
        let health = self
            .health()
            .map(|health| labelled(health.verdict.to_string(), &health.message));
        let warning = |event: &PastEvent| {
            labelled(
                format!("{} {}", event.reason, output::relative(event.at, self.now)),
                &event.note,
            )
        };
        let sections = [
            (
                "Operator",
                self.absence
                    .iter()
                    .filter(|it| **it != step)
                    .cloned()
                    .collect(),
            ),
            ("Settings", self.settings()),
            (
                "Class",
                [self.class()]
                    .into_iter()
                    .chain(self.missing_class())
                    .collect(),
            ),
            match self.object.custom() {
                Some(custom) => ("Spec", self.spec(custom)),
                None => ("Annotations", self.annotations()),
            },
            (
                "Hosts",
                match &self.plan {
                    Some(plan) if !self.is_class_unknown() => self.places(plan),
                    _ => Vec::new(),
                },
            ),
            (
                "Secrets",
                slots
                    .flat_map(|(slot, secret)| self.secret(slot, secret))
                    .collect(),
            ),
            ("Serves", self.served()),
            ("Chain", self.chains()),
            ("ca.crt", self.bundle()),
            (
                "Problems",
                problems
                    .map(|problem| format!("{}: {problem}", problem.reason()))
                    .collect(),
            ),
            (
                "Health",
                vec![health.unwrap_or_else(|| "none recorded".to_owned())],
            ),
            (
                "Shadows",
                self.shadows
                    .iter()
                    .take(MAX_WARNINGS)
                    .map(ToString::to_string)
                    .filter(|it| !step.contains(it))
                    .collect(),
            ),
            ("Warnings", self.warnings().map(warning).collect()),
            ("Not seen", self.unseen.clone()),
        ];
        let body: String = sections
            .iter()
            .map(|(heading, lines)| self.section(heading, lines))
            .collect();
        format!(
            "{}\n\n{body}\n{}",
            self.object.id,
            self.section("Next step", &[step])
        )
    }

    pub(super) fn class(&self) -> String {
        match &self.plan {
            Some(plan) if self.is_class_unproven() => format!(
                "whether {} is managed cannot be told: the operator has recorded nothing on the object",
                plan.class
                    .name
                    .as_deref()
                    .map_or("its class".to_owned(), quoted)
            ),
            Some(plan) => plan.class.to_string(),
            None => "not looked at: the object is outside --watch-namespaces or --label-selector"
                .to_owned(),
        }
    }

    fn missing_class(&self) -> Option<String> {
        (!self.other_classes.is_empty()).then(|| {
            format!(
                "No class has that name. These exist: {}.",
                listed(&self.other_classes, 10)
            )
        })
    }

    pub(super) fn health(&self) -> Option<&Health> {
        self.recorded.map(|report| &report.health)
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = &Problem> {
        let of_plan = match &self.plan {
            Some(plan) if self.trusts_plan() => &plan.problems[..],
            _ => &[],
        };
        let of_slots = self.secrets.iter().flat_map(|secret| &secret.problems);
        of_plan
            .iter()
            .chain(of_slots)
            .chain(self.conflicts.iter().flatten())
    }

    fn settings(&self) -> Vec<String> {
        let disagreement = self
            .disagreement
            .iter()
            .map(|what| format!("The operator has recorded otherwise, but by these {what}."));
        [self.instance.origin.clone()]
            .into_iter()
            .chain(disagreement)
            .chain(
                self.instance
                    .planner
                    .settings
                    .dry_run
                    .then(|| "The operator is in a dry run, and writes nothing.".to_owned()),
            )
            .collect()
    }

    fn annotations(&self) -> Vec<String> {
        let lines = |annotations: &Annotations, prefix: &str| {
            let given = annotations.iter().filter(|(key, _)| {
                !annotations::WRITTEN.contains(key) && *key != annotations::PREVIOUS_TLS
            });
            given
                .map(|(key, value)| format!("{prefix}{key}: {}", quoted(value)))
                .collect::<Vec<_>>()
        };
        let mut all = lines(&self.object.annotations, "");
        for listener in self
            .object
            .places()
            .iter()
            .filter_map(|place| place.listener)
        {
            all.extend(lines(
                &listener.options,
                &format!("listener {}, ", listener.name),
            ));
        }
        if all.is_empty() {
            vec!["none that kvtls reads".to_owned()]
        } else {
            all
        }
    }

    fn places(&self, plan: &Plan) -> Vec<String> {
        let places = self.object.places();
        let lines = places
            .iter()
            .enumerate()
            .take(MAX_PLACES)
            .map(|(index, place)| {
                let host = place.host.map_or("any host", |host| host.as_str());
                let name = place.listener.map_or(host.to_owned(), |listener| {
                    format!("listener {} ({host})", listener.name)
                });
                match plan.slots.iter().find_map(|slot| {
                    Some((slot, &slot.places.iter().find(|(at, _)| *at == index)?.1))
                }) {
                    Some((slot, why)) => format!("{name}: {}, by {why}", slot.source),
                    None if self.trusts_plan() => format!("{name}: no source"),
                    None => format!("{name}: its source cannot be told without the settings"),
                }
            });
        lines
            .chain(
                (places.len() > MAX_PLACES)
                    .then(|| format!("and {} more", places.len() - MAX_PLACES)),
            )
            .collect()
    }

    fn secret(&self, slot: &Slot, found: &SecretFinding) -> Vec<String> {
        let state = match &found.info {
            _ if !found.is_seen => "not seen".to_owned(),
            _ if !found.exists => "does not exist".to_owned(),
            None => "holds no usable certificate and key".to_owned(),
            Some(info) => {
                let expiry = info.expiry();
                let relative = output::relative(info.expiry(), self.now);
                format!(
                    "a certificate for {}, valid until {expiry} ({relative})",
                    listed(&info.all_names(), 5)
                )
            }
        };
        let details = [
            found
                .versions
                .present
                .as_ref()
                .map(|version| format!("version {version}")),
            found
                .versions
                .pin
                .as_ref()
                .map(|pin| format!("pinned to {pin}")),
            found.versions.pinned_by().map(ToString::to_string),
            found
                .versions
                .held
                .as_ref()
                .map(|held| format!("version {held} is held back")),
            slot.service_account
                .as_ref()
                .map(|name| format!("read as ServiceAccount {name}")),
            found
                .issuance
                .as_ref()
                .map(|health| format!("cert-manager's Certificate is {}", health.verdict)),
            (!self.object.refers_to(&slot.secret))
                .then(|| format!("not named in {} yet", self.object.id.kind.tls_field())),
        ];
        [format!("{}: {state}", slot.secret)]
            .into_iter()
            .chain(
                details
                    .into_iter()
                    .flatten()
                    .map(|line| format!("  {line}")),
            )
            .collect()
    }

    /// Listeners often share a certificate, which is then shown once.
    fn chains(&self) -> Vec<String> {
        let slots = self
            .plan
            .iter()
            .flat_map(|plan| &plan.slots)
            .zip(&self.secrets);
        let mut chains: Vec<(Vec<&str>, &CertInfo)> = Vec::new();
        for (slot, info) in slots.filter_map(|(slot, found)| Some((slot, found.info.as_deref()?))) {
            match chains.iter_mut().find(|(_, known)| *known == info) {
                Some((secrets, _)) => secrets.push(&slot.secret),
                None => chains.push((vec![&slot.secret], info)),
            }
        }
        let mut lines = Vec::new();
        for (secrets, info) in chains.iter().take(MAX_CHAINS) {
            if self.secrets.len() > 1 {
                lines.push(format!("In {}:", listed(secrets, 3)));
            }
            lines.extend(chain::in_brief(info, self.now));
            lines.extend(self.unchecked_revocation(info));
        }
        if chains.len() > MAX_CHAINS {
            lines.push(format!("and {} more chains", chains.len() - MAX_CHAINS));
        }
        lines
    }

    pub(super) fn unchecked_revocation(&self, info: &CertInfo) -> Vec<String> {
        let allowed = AllowedHosts::new(&self.instance.planner.settings.crl_hosts);
        let mut remarks = allowed
            .map(|allowed| allowed.remarks(info))
            .unwrap_or_default();
        // Only the operator knows how the lists that it may read have answered.
        let told = self
            .recent_events()
            .find(|event| event.reason == Reason::RevocationNotChecked.to_string());
        let told = told.filter(|_| remarks.is_empty());
        remarks.extend(
            told.map(|event| format!("{}: {}", output::relative(event.at, self.now), event.note)),
        );
        remarks
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = &PastEvent> {
        let mut seen = HashSet::new();
        self.events
            .iter()
            .filter(move |event| event.is_warning && seen.insert(&event.note))
            .take(MAX_WARNINGS)
    }

    fn section(&self, heading: &str, lines: &[String]) -> String {
        let verdict = match heading {
            "Health" => self.health().map(|health| health.verdict),
            _ => None,
        };
        output::section(heading, lines, verdict)
    }
}
