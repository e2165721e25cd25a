//! What `status` and `certificates` list: who uses which Secret. The one groups that by object, and the other by
//! certificate.

pub(super) mod by_certificate;
pub(super) mod by_object;

use std::collections::BTreeSet;

use clap::Args;
use kube::core::{Selector, SelectorExt};
use kvtls_core::{annotations, api::ObjectId, key::Key, kinds::Filler, status::Report, text};

use super::survey::{self, Condition, Facts, Survey, Surveyed};
use crate::{
    Failure,
    installation::leader::Presence,
    inventory::{Inventory, Listed, Reach, VaultSecret, View},
    output::{
        self,
        table::{Format, Layout, Row},
    },
    target,
};

#[derive(Args)]
pub(super) struct Scope {
    /// In every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,

    /// Only what uses this certificate
    #[arg(long, value_name = "VAULT/NAME", value_parser = target::certificate)]
    pub certificate: Option<String>,

    /// Also what kvtls does not manage, and who fills each Secret; needs no operator
    #[arg(long)]
    pub all: bool,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub(super) struct Listing {
    /// With only the objects that were asked for.
    pub inventory: Inventory,
    /// With `--all`.
    pub survey: Option<Survey>,
    pub layout: Layout,
    /// What the rows leave out.
    pub remarks: Vec<String>,
}

/// A Secret with one of its users, or with none if it has none.
pub(super) struct Use<'a> {
    pub key: Key,
    pub user: Option<&'a ObjectId>,
    /// If kvtls looks after it.
    pub ours: Option<&'a VaultSecret>,
    /// With `--all`, as judged for that user's hosts.
    pub seen: Option<(&'a Surveyed, Facts)>,
}

impl Scope {
    /// With no `named` objects, it has all that have the labels.
    pub(super) async fn gather(
        &self,
        named: &[ObjectId],
        labels: &Selector,
        view: &View,
    ) -> Result<Listing, Failure> {
        let reach = Reach::Namespace(view.namespace(self.all_namespaces));
        let mut inventory = view.inventory_with(reach, labels).await?;
        if let Some(certificate) = &self.certificate {
            let users = inventory
                .objects
                .iter()
                .filter(|(_, it)| inventory.uses(it, certificate));
            let users = BTreeSet::from_iter(users.map(|(id, _)| id.clone()));
            inventory.objects.retain(|id, _| users.contains(id));
        }
        let objects = &mut inventory.objects;
        objects.retain(|id, it| {
            labels.matches(&it.labels) && (named.is_empty() || named.contains(id))
        });
        let survey = match (
            self.all,
            named.is_empty() && labels.selects_all() && self.certificate.is_none(),
        ) {
            (false, _) => None,
            (true, true) => Some(Survey::of_everything(&inventory, view).await?),
            (true, false) => {
                Some(Survey::of_objects(objects.values().map(|it| &*it.object), view).await?)
            }
        };
        inventory.overrule_the_record(&view.cluster).await;
        for listed in inventory.objects.values_mut() {
            for key in listed.own_secrets() {
                let surveyed = survey
                    .as_ref()
                    .and_then(|it| Some((it.secrets.get(&key)?, it.now)));
                let facts = surveyed
                    .map(|(it, now)| it.facts(&survey::hosts_of(&listed.object, &key), now));
                if facts.is_some_and(|facts| facts.verdict <= Condition::Broken) {
                    listed.overrule(key.name(), "fails the checks");
                }
            }
        }
        inventory.pass_on_the_reports();
        let presence = match inventory.objects.values().any(Listed::is_managed) {
            true => Some(view.presence().await?),
            false => None,
        };
        let those = |is_one: &dyn Fn(&Listed) -> bool| {
            let ids = inventory.objects.iter().filter(|(_, it)| is_one(it));
            Some(text::listed(&Vec::from_iter(ids.map(|(id, _)| id)), 5))
                .filter(|ids| !ids.is_empty())
        };
        let is_expected = |it: &Listed| !named.is_empty() && !self.all || it.object.has_opted_in();
        let unreadable = those(&|it| Report::is_unreadable_on(&it.object));
        let unmanaged = those(&|it| !it.is_managed() && is_expected(it));
        let remarks = [
            presence.as_ref().and_then(Presence::absence),
            presence
                .and_then(|it| it.unseen())
                .map(|part| format!("Not seen: {part}")),
            unreadable.map(|ids| {
                format!(
                    "Cannot read {} on {ids}. A running operator writes it again.",
                    annotations::STATUS
                )
            }),
            unmanaged.map(|ids| format!("Not managed: {ids}. kvtls explain says why.")),
            survey::left_out(inventory.objects.values()).filter(|_| !self.all),
        ];
        Ok(Listing {
            remarks: remarks.into_iter().flatten().collect(),
            layout: Layout::new(self.output, self.all_namespaces, self.all),
            inventory,
            survey,
        })
    }
}

impl Listing {
    pub(super) fn uses(&self) -> Vec<Use<'_>> {
        let ours = |key: &Key| {
            self.inventory
                .secrets
                .get(key)
                .filter(|it| it.is_looked_after)
        };
        let of = |key: &Key, user, seen| Use {
            key: key.clone(),
            user,
            ours: ours(key),
            seen,
        };
        let mut uses = Vec::new();
        let Some(survey) = &self.survey else {
            for secret in self.inventory.secrets.keys().filter_map(ours) {
                uses.extend(secret.users().map(|user| of(&secret.key, Some(user), None)));
            }
            return uses;
        };
        let mut unused = BTreeSet::from_iter(survey.secrets.keys());
        for (id, listed) in &self.inventory.objects {
            for (key, surveyed, facts) in survey.of(&listed.object) {
                unused.remove(&key);
                uses.push(of(&key, Some(id), Some((surveyed, facts))));
            }
        }
        for key in unused {
            let surveyed = &survey.secrets[key];
            uses.push(of(
                key,
                None,
                Some((surveyed, surveyed.facts(&[], survey.now))),
            ));
        }
        uses
    }

    /// `none` starts the sentence for an empty table. Returns whether anyone is still reading.
    pub(super) fn print(
        &self,
        rows: &[impl Row],
        none: &str,
        view: &View,
    ) -> Result<bool, Failure> {
        let unseen = [
            view.unseen_of_the_installation(),
            &self.inventory.gaps.lines(|_| true),
        ]
        .concat();
        for part in unseen {
            output::remark(&format!("Not seen: {part}"));
        }
        self.remarks
            .iter()
            .for_each(|remark| output::remark(remark));
        if rows.is_empty() && self.layout.is_a_table() {
            let namespace = view.namespace(self.layout.has_namespaces);
            output::remark(&format!("{none}{}.", output::in_namespace(namespace)));
        }
        output::offer(&self.layout.text(rows, |_| true, true)?)
    }

    /// Below a table of `--all`, for the worst that it has.
    pub(super) fn print_the_next_command(&self) -> Result<(), Failure> {
        let uses = self.uses().into_iter();
        let mut used = Vec::from_iter(uses.filter_map(|it| it.user.zip(it.seen)));
        used.sort_by_key(|(_, (surveyed, facts))| (facts.verdict, surveyed.expires()));
        let theirs = used.iter().map(|(_, (_, facts))| facts);
        let mut theirs =
            theirs.filter(|facts| !matches!(facts.filled_by, Filler::Kvtls | Filler::CertManager));
        let command = match (
            used.first(),
            theirs.find_map(|facts| facts.thumbprint.as_ref()),
        ) {
            _ if !self.layout.is_a_table() => return Ok(()),
            (None, _) => return Ok(()),
            (Some((id, (_, worst))), _) if worst.verdict < Condition::Hidden => {
                format!("explain {}", id.with_its_namespace())
            }
            (_, Some(thumbprint)) => format!(
                "adopt --thumbprint {} -A --uri <its URI in Key Vault>",
                self.layout.digest(Some(thumbprint))
            ),
            (_, None) => "verify --all -A".to_owned(),
        };
        output::print(&format!("\nNext: kvtls {command}\n"))
    }
}
