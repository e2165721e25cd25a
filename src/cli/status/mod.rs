//! `kvtls status`

mod row;
mod table;

use std::{collections::HashMap, process::ExitCode, time::Duration};

use clap::{Args, ValueEnum};
use futures::{FutureExt, Stream, StreamExt, stream};
use kube::{
    api::ListParams,
    core::{Selector, SelectorExt},
    runtime::{WatchStreamExt, watcher},
};
use kvtls_core::{
    health::{Health, Verdict},
    resources::{ApiType, Kind, Untyped},
    settings, text,
};
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::{Connection, Exit, Failure, installed::Installed, output, target};
use crate::cluster::Cluster;
use row::Row;

/// Secrets are not watched, so that no key travels. A rotation shows after this long.
const LOOK_AGAIN: Duration = Duration::from_secs(15);
/// Changes come in bursts.
const SETTLE: Duration = Duration::from_millis(500);

/// List the managed objects, worst first
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kvtls status -n shop\n  kvtls status ingress/web -w\n  kvtls status -A -l team=shop -o json"
)]
pub(super) struct Status {
    /// Only these objects, such as ingress/web
    #[arg(value_name = "KIND/NAME", conflicts_with_all = ["all_namespaces", "selector"])]
    objects: Vec<String>,

    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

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
    pub(super) async fn execute(self, connection: &Connection) -> Exit {
        let named = target::parse_several(&self.objects)?;
        let cluster = connection.open().await?;
        for (kind, name) in &named {
            target::fetch(&cluster, *kind, name).await?;
        }
        let installed = Installed::find(&cluster).await?;
        let mut unseen = installed.unseen.clone();
        let (mut rows, unmanaged) = self.rows(&named, &cluster, &installed, &mut unseen).await?;
        for part in &unseen {
            output::remark(&format!("Not seen: {part}"));
        }
        if !unmanaged.is_empty() {
            output::remark(&format!(
                "Not managed: {}. kvtls explain says why.",
                text::listed(&unmanaged, 5)
            ));
        }
        if rows.is_empty()
            && named.is_empty()
            && matches!(self.output, Format::Table | Format::Wide)
        {
            output::remark(&format!(
                "No managed objects{}.",
                output::in_namespace(self.namespace(&cluster))
            ));
        }
        let mut is_read = output::offer(&self.text(&rows, None)?)?;
        if !self.watch {
            return Ok(ExitCode::SUCCESS);
        }
        let mut changes = self.changes(&cluster).await;
        while is_read {
            let _ = timeout(LOOK_AGAIN, changes.next()).await;
            sleep(SETTLE).await;
            while changes.next().now_or_never().flatten().is_some() {}
            let (next, _) = self
                .rows(&named, &cluster, &installed, &mut Vec::new())
                .await?;
            is_read = output::offer(&self.text(&next, Some(&rows))?)?;
            rows = next;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn namespace<'a>(&self, cluster: &'a Cluster) -> &'a str {
        if self.all_namespaces {
            ""
        } else {
            cluster.default_namespace()
        }
    }

    /// And each object that has no row, though it was named or has opted in.
    async fn rows(
        &self,
        named: &[(Kind, String)],
        cluster: &Cluster,
        installed: &Installed,
        unseen: &mut Vec<String>,
    ) -> Result<(Vec<Row>, Vec<String>), Failure> {
        let namespace = self.namespace(cluster);
        let records = row::records(cluster, namespace, unseen).await?;
        let (mut rows, mut unmanaged) = (Vec::new(), Vec::new());
        let mut gateways = HashMap::new();
        let selector = self.selector.clone().unwrap_or_default();
        for &kind in cluster.kinds().await {
            let note = |stored: Untyped| {
                let Ok(object) = stored.object(kind) else {
                    return;
                };
                let parent = object.parent().and_then(|id| gateways.get(&id));
                let (instance, plan) = installed.plan(&stored, &object, parent, true);
                // A mistake that only assumed settings show is none, if the operator has given its own verdict.
                let is_doubtful = instance.is_assumed && Health::recorded(&object).is_some();
                let plan = plan.filter(|plan| !is_doubtful || plan.problems.is_empty());
                if selector.matches(&stored.metadata.labels)
                    && (named.is_empty() || named.contains(&(kind, stored.metadata.name)))
                {
                    match Row::of(&object, plan, &records) {
                        Some(row) => rows.push(row),
                        None if !named.is_empty() || object.has_opted_in() => {
                            unmanaged.push(object.id.to_string())
                        }
                        None => {}
                    }
                }
                gateways.extend((kind == Kind::Gateway).then(|| (object.id.clone(), object)));
            };
            // A ListenerSet that has the labels needs its parent, which may not.
            let filter = match kind {
                Kind::Gateway => ListParams::default(),
                _ => ListParams::default().labels_from(&selector),
            };
            match cluster
                .list(ApiType::Managed(kind), namespace, filter, note)
                .await
            {
                Err(error) if kind != Kind::Ingress => {
                    unseen.push(format!("{}s: {}", kind.name(), error.forbidden_or_fatal()?))
                }
                result => result?,
            }
        }
        // No verdict at all ranks with Progressing: the operator has not been there yet.
        rows.sort_by_key(|row| {
            (
                std::cmp::Reverse(row.health.unwrap_or(Verdict::Progressing)),
                row.expires,
            )
        });
        Ok((rows, unmanaged))
    }

    /// It only says when to look again. A kind that cannot be watched says nothing.
    async fn changes(&self, cluster: &Cluster) -> impl Stream + Unpin + use<> {
        let of_kind = |kind: &Kind| {
            let api = cluster.api::<IgnoredAny>(ApiType::Managed(*kind), self.namespace(cluster));
            let events = watcher(api, watcher::Config::default().timeout(20)).default_backoff();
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
        for (kind, namespace, name) in old.into_keys() {
            output::remark(&format!(
                "{} {namespace}/{name} has gone, or is no longer managed.",
                kind.name()
            ));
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
                let table = table::of(rows, self.all_namespaces, self.output == Format::Wide);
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
