//! `kvtls certificates`

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    time::Duration,
};

use clap::Args;
use jiff::Timestamp;
use kvtls_core::{
    rollout::{Command, steps::abbreviated},
    settings,
    status::RotationState,
    text,
};
use serde::Serialize;

use super::records;
use crate::cli::{
    Connection, Exit,
    inventory::{Reach, VaultSecret, View},
    output::{self, Format},
};

/// List each vault certificate and version in use, the first to expire first
#[derive(Args)]
#[command(after_help = "Example:\n  kvtls certificates -A --expiring 30d")]
pub(in crate::cli) struct Certificates {
    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Only those that expire within this time
    #[arg(long, value_name = "DURATION", value_parser = settings::duration)]
    expiring: Option<Duration>,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    certificate: String,
    version: Option<String>,
    issuer: Option<String>,
    expires: Option<Timestamp>,
    /// Each as `Kind namespace/name`.
    objects: BTreeSet<String>,
    /// How many of its Secrets are in each state.
    secrets: BTreeMap<RotationState, usize>,
    /// The command with `-A` that has pinned new Secrets to this version.
    cluster_pin: Option<Command>,
}

impl Certificates {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
        let view = View::open(connection).await?;
        let namespace = view.namespace(self.all_namespaces);
        let mut rows = rows(
            &view
                .inventory(Reach::Namespace(namespace))
                .await?
                .managed_secrets()?,
        );
        for (certificate, pin) in records::visible(&view)
            .await
            .into_iter()
            .flat_map(|record| record.pins)
        {
            let version = pin.version.clone();
            match rows
                .iter_mut()
                .find(|row| row.certificate == certificate && row.version == version)
            {
                Some(row) => row.cluster_pin = Some(pin),
                // It stands even where no Secret follows it.
                None if self.all_namespaces => rows.push(Row {
                    certificate,
                    version,
                    cluster_pin: Some(pin),
                    ..Row::default()
                }),
                None => {}
            }
        }
        let now = Timestamp::now();
        if let Some(within) = self.expiring {
            rows.retain(|row| row.expires.is_some_and(|expiry| expiry <= now + within));
        }
        match self.output {
            Format::Json => output::print_items(&rows)?,
            Format::Table if rows.is_empty() => {
                let which = if self.expiring.is_some() {
                    "expire that soon"
                } else {
                    "are in use"
                };
                output::remark(&format!(
                    "No vault certificates {which}{}.",
                    output::in_namespace(namespace)
                ));
            }
            Format::Table => output::print(&table(&rows, now))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn rows(secrets: &[VaultSecret]) -> Vec<Row> {
    let mut rows = BTreeMap::<_, Row>::new();
    // One that was adopted, and has yet to be filled, holds no version of its certificate.
    for secret in secrets
        .iter()
        .filter(|secret| secret.versions.source.is_some())
    {
        let versions = &secret.versions;
        let row = rows
            .entry((secret.uri.short(), &versions.present))
            .or_default();
        row.certificate = secret.uri.short();
        row.version = versions.present.as_deref().map(str::to_owned);
        let entry = row
            .version
            .as_ref()
            .and_then(|version| versions.history.find(&secret.uri.to_string(), version));
        row.issuer = row
            .issuer
            .take()
            .or(entry.and_then(|entry| entry.of.issuer.clone()));
        row.expires = row.expires.into_iter().chain(secret.expires).min();
        row.objects.extend(secret.users().map(ToString::to_string));
        *row.secrets.entry(secret.rotation()).or_default() += 1;
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| row.expires);
    rows
}

fn table(rows: &[Row], now: Timestamp) -> String {
    let heading = [
        "CERTIFICATE",
        "VERSION",
        "ISSUER",
        "EXPIRES",
        "OBJECTS",
        "SECRETS",
    ];
    let mut lines = vec![heading.map(str::to_owned).to_vec()];
    for row in rows {
        let states: Vec<_> = row
            .secrets
            .iter()
            .map(|(state, count)| format!("{count} {}", state.name()))
            .chain(
                row.cluster_pin
                    .as_ref()
                    .map(|pin| format!("new ones pinned: {pin}")),
            )
            .collect();
        lines.push(vec![
            row.certificate.clone(),
            output::or_dash(row.version.as_deref().map(abbreviated)),
            output::or_dash(row.issuer.as_ref().map(|issuer| text::shorten(issuer, 40))),
            output::or_dash(row.expires.map(|time| output::relative(time, now))),
            row.objects.len().to_string(),
            states.join(", "),
        ]);
    }
    output::table(&lines, None)
}
