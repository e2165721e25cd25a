//! `kvtls certificates`

mod row;
mod table;

use std::{process::ExitCode, time::Duration};

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use kvtls_core::settings;

use super::survey::{self, Survey};
use crate::{
    Connection, Exit, Failure,
    inventory::{Reach, View},
    migrate::copies,
    output,
    versions::records,
};
use row::Row;

/// List each certificate and version in use, the first to expire first
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kvtls certificates --all -A --expiring 30d\n  kvtls certificates -o wide"
)]
pub(crate) struct Certificates {
    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Also those that kvtls does not fill, worst first; needs no operator
    #[arg(long)]
    all: bool,

    /// Only those that expire within this time, such as 30d, or have used this much of their life, such as 85%
    #[arg(long, value_name = "WHEN", value_parser = expiring)]
    expiring: Option<Expiring>,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
}

#[derive(Clone, Copy)]
enum Expiring {
    Within(Duration),
    /// As a percentage.
    HasUsed(u64),
}

fn expiring(text: &str) -> Result<Expiring, &'static str> {
    match text.strip_suffix('%') {
        Some(share) => share
            .parse()
            .ok()
            .filter(|share| *share <= 100)
            .map(Expiring::HasUsed)
            .ok_or("write a share from 0% to 100%"),
        None => settings::duration(text).map(Expiring::Within),
    }
}

impl Certificates {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let view = View::open(connection).await?;
        let mut rows = self.rows(&view).await?;
        let now = Timestamp::now();
        for row in &mut rows {
            row.life_used = row.share_of_life(now);
        }
        rows.retain(|row| match self.expiring {
            None => true,
            Some(Expiring::Within(time)) => row.expires.is_some_and(|expiry| expiry <= now + time),
            Some(Expiring::HasUsed(share)) => row.life_used >= Some(share),
        });
        match self.output {
            Format::Json => output::print_items(&rows)?,
            _ if rows.is_empty() => {
                let what = if self.all {
                    "certificates"
                } else {
                    "vault certificates"
                };
                let which = if self.expiring.is_some() {
                    "expire that soon"
                } else {
                    "are in use"
                };
                let place = output::in_namespace(view.namespace(self.all_namespaces));
                output::remark(&format!("No {what} {which}{place}."));
            }
            format => output::print(&table::of(&rows, format == Format::Wide, now))?,
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn rows(&self, view: &View) -> Result<Vec<Row>, Failure> {
        let namespace = view.namespace(self.all_namespaces);
        let inventory = view.inventory(Reach::Namespace(namespace)).await?;
        let mut rows = if self.all {
            for part in inventory.gaps.lines(|_| true) {
                output::remark(&format!("Not seen: {part}"));
            }
            let mut survey = Survey::of_everything(&inventory, view).await?;
            let copies = copies::list(&view.cluster, namespace).await?;
            let wanted = copies
                .iter()
                .map(|copy| (copy.key.clone(), Default::default()));
            survey
                .secrets
                .append(&mut Survey::read(wanted.collect(), view).await?.secrets);
            row::of_a_survey(&survey, &inventory, &copies)
        } else {
            if let Some(remark) = survey::left_out(inventory.objects.values()) {
                output::remark(&remark);
            }
            let mut rows = row::of_vault_secrets(&inventory.managed_secrets()?);
            // Otherwise no key travels.
            let is_needed = |row: &&Row| {
                self.output == Format::Wide
                    || matches!(self.expiring, Some(Expiring::HasUsed(_)))
                        && row.not_before.is_none()
            };
            let samples = rows
                .iter()
                .filter(is_needed)
                .filter_map(|row| Some((row.sample.clone()?, Default::default())));
            let survey = Survey::read(samples.collect(), view).await?;
            rows.iter_mut().for_each(|row| row.learn_from(&survey));
            rows
        };
        let records = records::visible(view).await.into_iter();
        for (certificate, rollout) in records.flat_map(|record| record.certificates) {
            let Some(pin) = rollout.pin().cloned() else {
                continue;
            };
            let (certificate, version) = (Some(certificate), pin.version.clone());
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
        Ok(rows)
    }
}
