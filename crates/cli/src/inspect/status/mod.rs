//! `kvtls status`

mod all;
mod row;
mod table;

use std::{collections::HashMap, process::ExitCode, time::Duration};

use clap::{Args, ValueEnum};
use futures::{FutureExt, Stream, StreamExt, stream};
use kube::{
    core::{Selector, SelectorExt},
    runtime::{WatchStreamExt, watcher},
};
use kvtls_core::{
    annotations,
    api::{ApiType, Kind, ObjectId},
    settings,
    status::Report,
    stored::Verdict,
    text,
};
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::survey::{self, Survey};
use crate::{
    Connection, Exit, Failure,
    inventory::{Listed, Reach, View},
    output, target,
};
use row::Row;

/// Secrets are not watched, so that no key travels. A rotation shows after this long.
const LOOK_AGAIN: Duration = Duration::from_secs(15);
/// Changes come in bursts.
const SETTLE: Duration = Duration::from_millis(500);

/// List the managed objects, worst first
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kvtls status --all -A\n  kvtls status -n shop\n  kvtls status ingress/web -w\n  kvtls status -A -l team=shop -o json"
)]
pub(crate) struct Status {
    /// Only these objects, such as ingress/web
    #[arg(value_name = "KIND/NAME", conflicts_with_all = ["all_namespaces", "selector"])]
    objects: Vec<String>,

    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Also what kvtls does not manage, and who fills each Secret; needs no operator
    #[arg(long)]
    all: bool,

    /// Only objects with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = settings::selector)]
    selector: Option<Selector>,

    /// Go on, and print each row that changes
    #[arg(short, long)]
    watch: bool,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

impl Status {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let named = target::parse_several(&self.objects)?;
        let view = View::open(connection).await?;
        for (kind, name) in &named {
            target::fetch(&view.cluster, *kind, name).await?;
        }
        let (mut rows, remarks) = self.rows(&named, &view).await?;
        let is_a_table = matches!(self.output, Format::Table | Format::Wide);
        for remark in remarks {
            output::remark(&remark);
        }
        if rows.is_empty() && named.is_empty() && is_a_table {
            let what = if self.all {
                "object has TLS"
            } else {
                "managed objects"
            };
            output::remark(&format!(
                "No {what}{}.",
                output::in_namespace(view.namespace(self.all_namespaces))
            ));
        }
        let mut is_read = output::offer(&self.text(&rows, None)?)?;
        if !self.watch {
            if self.all && is_a_table {
                output::print(&all::next_command(&rows))?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let mut changes = self.changes(&view).await;
        while is_read {
            let _ = timeout(LOOK_AGAIN, changes.next()).await;
            sleep(SETTLE).await;
            while changes.next().now_or_never().flatten().is_some() {}
            let (next, _) = self.rows(&named, &view).await?;
            is_read = output::offer(&self.text(&next, Some(&rows))?)?;
            rows = next;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// And the lines that say what the rows leave out.
    async fn rows(
        &self,
        named: &[(Kind, String)],
        view: &View,
    ) -> Result<(Vec<Row>, Vec<String>), Failure> {
        let selector = self.selector.clone().unwrap_or_default();
        let reach = Reach::Namespace(view.namespace(self.all_namespaces));
        let mut inventory = view.inventory_with(reach, &selector).await?;
        inventory.add_certificates(&view.cluster, reach).await?;
        inventory.gaps.require(ApiType::Managed(Kind::Ingress))?;
        let is_asked_for = |listed: &&Listed| {
            let ObjectId { kind, key } = &listed.object.id;
            selector.matches(&listed.labels)
                && (named.is_empty() || named.contains(&(*kind, key.name().to_owned())))
        };
        let (mut rows, mut unmanaged, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        let objects: Vec<_> = inventory.objects.values().filter(is_asked_for).collect();
        for listed in &objects {
            let object = &listed.object;
            if listed.is_managed() {
                rows.push(Row::of(listed, &inventory));
            } else if !named.is_empty() && !self.all || object.has_opted_in() {
                unmanaged.push(object.id.to_string());
            }
            if Report::is_unreadable_on(object) {
                unreadable.push(object.id.to_string());
            }
        }
        let unseen = [
            view.unseen_of_the_installation(),
            &inventory.gaps.lines(|_| true),
        ]
        .concat();
        let mut remarks: Vec<_> = unseen
            .iter()
            .map(|part| format!("Not seen: {part}"))
            .collect();
        if !unreadable.is_empty() {
            remarks.push(format!(
                "Cannot read {} on {}. A running operator writes it again.",
                annotations::STATUS,
                text::listed(&unreadable, 5)
            ));
        }
        if !unmanaged.is_empty() {
            remarks.push(format!(
                "Not managed: {}. kvtls explain says why.",
                text::listed(&unmanaged, 5)
            ));
        }
        if self.all {
            let survey = if named.is_empty() && self.selector.is_none() {
                Survey::of_everything(&inventory, view).await?
            } else {
                Survey::of_objects(objects.iter().map(|listed| &*listed.object), view).await?
            };
            return Ok((all::rows(&objects, &inventory, &survey), remarks));
        }
        remarks.extend(survey::left_out(objects.into_iter()));
        // No verdict at all ranks with Progressing: the operator has not been there yet.
        rows.sort_by_key(|row| {
            (
                std::cmp::Reverse(row.health.unwrap_or(Verdict::Progressing)),
                row.expires,
            )
        });
        Ok((rows, remarks))
    }

    /// It only says when to look again. A kind that cannot be watched says nothing.
    async fn changes(&self, view: &View) -> impl Stream + Unpin + use<> {
        let cluster = &view.cluster;
        let of_kind = |kind: &Kind| {
            let api = cluster
                .api::<IgnoredAny>(ApiType::Managed(*kind), view.namespace(self.all_namespaces));
            let events = watcher(api, watcher::Config::default().timeout(10)).default_backoff();
            events
                .filter_map(|event| std::future::ready(event.ok()))
                .boxed()
        };
        stream::select_all(cluster.kinds().await.iter().map(of_kind))
    }

    /// With the rows from `before`, only what has changed since.
    fn text(&self, rows: &[Row], before: Option<&[Row]>) -> Result<String, Failure> {
        let mut old: HashMap<_, _> = before
            .into_iter()
            .flatten()
            .map(|row| (row.id(), row))
            .collect();
        let is_new: Vec<_> = rows
            .iter()
            .map(|row| old.remove(&row.id()) != Some(row))
            .collect();
        for (kind, namespace, name, secret) in old.into_keys() {
            let change = secret.map_or("is no longer managed".to_owned(), |secret| {
                format!("no longer uses Secret {secret}")
            });
            output::remark(&format!("{kind} {namespace}/{name} has gone, or {change}."));
        }
        let new: Vec<_> = rows
            .iter()
            .zip(&is_new)
            .filter(|(_, is_new)| **is_new)
            .map(|(row, _)| row)
            .collect();
        Ok(match self.output {
            _ if new.is_empty() && before.is_some() => String::new(),
            Format::Json => output::items(&new),
            Format::Yaml => format!("---\n{}", output::yaml(&serde_json::json!({"items": new}))?),
            Format::Table | Format::Wide if new.is_empty() => String::new(),
            Format::Table | Format::Wide => {
                let table = if self.all { all::table } else { table::of };
                let table = table(rows, self.all_namespaces, self.output == Format::Wide);
                let is_shown = [before.is_none_or(<[Row]>::is_empty)]
                    .into_iter()
                    .chain(is_new);
                let lines = table
                    .split_inclusive('\n')
                    .zip(is_shown)
                    .filter(|(_, is_shown)| *is_shown);
                lines.map(|(line, _)| line).collect()
            }
        })
    }
}
