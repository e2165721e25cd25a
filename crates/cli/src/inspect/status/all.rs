//! `kvtls status --all`: a row for each object and Secret, with those of one certificate together.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use kvtls_core::{key::Key, stored::Verdict, text};

use super::{
    row::{Row, SecretRow},
    table::lay_out,
};
use crate::{
    inspect::survey::{self, Condition, Facts, Survey, Surveyed},
    inventory::{Inventory, Listed},
    output::{self, or_dash},
};

const NO_OBJECT: &str = "Secret";

pub(super) fn rows(objects: &[&Listed], inventory: &Inventory, survey: &Survey) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut unused: BTreeSet<_> = survey.secrets.keys().collect();
    for listed in objects {
        let row = Row::of(listed, inventory);
        let count = rows.len();
        for (key, surveyed, facts) in survey.of(&listed.object) {
            let hosts = listed.object.hosts_borrowing(&key);
            rows.push(with_secret(
                Row {
                    hosts,
                    ..row.clone()
                },
                &key,
                surveyed,
                facts,
            ));
            unused.remove(&key);
        }
        if rows.len() == count && listed.is_managed() {
            rows.push(row);
        }
    }
    for key in unused {
        let row = Row {
            kind: NO_OBJECT,
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            ..Row::default()
        };
        let surveyed = &survey.secrets[key];
        rows.push(with_secret(
            row,
            key,
            surveyed,
            surveyed.facts(&[], survey.now),
        ));
    }
    sort(&mut rows);
    rows
}

fn with_secret(row: Row, key: &Key, surveyed: &Surveyed, facts: Facts) -> Row {
    let secret = if key.namespace() == row.namespace {
        key.name().to_owned()
    } else {
        key.to_string()
    };
    Row {
        expires: surveyed.expires(),
        secret: Some(SecretRow {
            secret,
            issuer: surveyed.issuer(),
            facts,
        }),
        ..row
    }
}

/// A certificate ranks as the worst of its rows.
fn sort(rows: &mut [Row]) {
    let thumbprint = |row: &Row| {
        row.secret
            .as_ref()
            .and_then(|secret| secret.facts.thumbprint.clone())
    };
    let condition = |row: &Row| {
        let of_checks = row
            .secret
            .as_ref()
            .map_or(Condition::Ok, |secret| secret.facts.verdict);
        if row.health == Some(Verdict::Degraded) {
            of_checks.min(Condition::Broken)
        } else {
            of_checks
        }
    };
    let mut worst = HashMap::new();
    for row in rows.iter() {
        let known = worst.entry(thumbprint(row)).or_insert(Condition::Ok);
        *known = condition(row).min(*known);
    }
    rows.sort_by_cached_key(|row| {
        let thumbprint = thumbprint(row);
        let rank = if thumbprint.is_some() {
            worst[&thumbprint]
        } else {
            condition(row)
        };
        (rank, row.expires, thumbprint, condition(row))
    });
}

pub(super) fn table(rows: &[Row], with_namespace: bool, is_wide: bool) -> String {
    let now = Timestamp::now();
    let fit = |cell: &str, width| text::shorten(cell, if is_wide { usize::MAX } else { width });
    let cells = |row: &Row| {
        let (secret, facts) = row
            .secret
            .as_ref()
            .map(|secret| (secret, &secret.facts))
            .unzip();
        let thumbprint = facts.and_then(|facts| facts.thumbprint.as_deref());
        let of_operator = row
            .message
            .as_ref()
            .filter(|_| row.health != Some(Verdict::Healthy));
        let message = facts
            .and_then(|facts| facts.problem.as_ref())
            .or(row.stop.as_ref())
            .or(of_operator);
        [
            row.namespace.clone(),
            row.argument(),
            or_dash(secret.map(|secret| &secret.secret)),
            or_dash(facts.map(|facts| facts.filled_by.to_string())),
            or_dash(thumbprint.map(|thumbprint| {
                if is_wide {
                    thumbprint
                } else {
                    &thumbprint[..8]
                }
            })),
            or_dash(secret.and_then(|secret| Some(fit(secret.issuer.as_ref()?, 28)))),
            or_dash(row.expires.map(|time| output::relative(time, now))),
            or_dash(facts.map(|facts| facts.verdict.to_string())),
            or_dash(row.health.map(Verdict::name)),
            message.map(|message| fit(message, 60)).unwrap_or_default(),
        ]
    };
    let heading = [
        "NAMESPACE",
        "NAME",
        "SECRET",
        "FILLED BY",
        "THUMBPRINT",
        "ISSUER",
        "EXPIRES",
        "CHECKS",
        "HEALTH",
        "MESSAGE",
    ];
    lay_out(heading, rows.iter().map(cells), with_namespace)
}

pub(super) fn next_command(rows: &[Row]) -> String {
    survey::next_command(rows.iter().filter_map(|row| {
        let object =
            (row.kind != NO_OBJECT).then(|| format!("{} -n {}", row.argument(), row.namespace));
        Some((&row.secret.as_ref()?.facts, object))
    }))
}
