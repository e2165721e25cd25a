//! The rows as a table.

use jiff::Timestamp;
use kvtls_core::{rollout::steps::abbreviated, text};

use super::row::Row;
use crate::{
    inspect::survey,
    output::{self, or_dash},
};

/// A wide one cuts nothing short, and names the objects.
pub(super) fn of(rows: &[Row], is_wide: bool, now: Timestamp) -> String {
    let is_a_survey = rows.iter().any(|row| row.surveyed.is_some());
    let columns = |row: &Row| {
        let mut columns = basics(row, is_wide, now);
        if is_a_survey {
            columns.extend(of_a_survey(row, is_wide));
        } else {
            columns.push(("SECRETS", states(row)));
        }
        if is_wide {
            let hosts = Vec::from_iter(row.distribution_hosts.iter().flatten());
            columns.push(("CRL HOSTS", or_dash(Some(text::listed(&hosts, 10)))));
            columns.push((
                "USED BY",
                or_dash(Some(text::listed(
                    &Vec::from_iter(&row.objects),
                    usize::MAX,
                ))),
            ));
        }
        columns
    };
    let heading = columns(&Row::default())
        .into_iter()
        .map(|(heading, _)| heading.to_owned());
    let cells = |row| columns(row).into_iter().map(|(_, cell)| cell).collect();
    let lines: Vec<_> = [heading.collect()]
        .into_iter()
        .chain(rows.iter().map(cells))
        .collect();
    let surveyed = rows.iter().filter_map(|row| row.surveyed.as_ref());
    output::table(&lines, None)
        + &survey::next_command(surveyed.map(|surveyed| {
            let object = surveyed.worst_served.as_ref();
            (
                &surveyed.facts,
                object.map(|id| format!("{} -n {}", id.as_argument(), id.key.namespace())),
            )
        }))
}

fn basics(row: &Row, is_wide: bool, now: Timestamp) -> Vec<(&'static str, String)> {
    let name = row.certificate.clone().or_else(|| {
        let surveyed = row.surveyed.as_ref()?;
        let names = if surveyed.names.is_empty() {
            &surveyed.secret_names
        } else {
            &surveyed.names
        };
        Some(text::listed(names, if is_wide { 20 } else { 1 }))
    });
    let issuer = row
        .issuer
        .as_ref()
        .map(|issuer| text::shorten(issuer, if is_wide { 200 } else { 40 }));
    vec![
        ("CERTIFICATE", or_dash(name)),
        ("VERSION", or_dash(row.version.as_deref().map(abbreviated))),
        ("ISSUER", or_dash(issuer)),
        (
            "EXPIRES",
            or_dash(row.expires.map(|time| output::relative(time, now))),
        ),
        (
            "LIFE USED",
            or_dash(row.life_used.map(|share| format!("{share}%"))),
        ),
        ("OBJECTS", row.objects.len().to_string()),
    ]
}

fn of_a_survey(row: &Row, is_wide: bool) -> [(&'static str, String); 4] {
    let facts = row.surveyed.as_ref().map(|surveyed| &surveyed.facts);
    let note = match &row.surveyed {
        Some(copies) if copies.is_copy => format!(
            "a copy that holds a key, and may be deleted: {}",
            text::listed(&copies.secret_names, if is_wide { usize::MAX } else { 3 })
        ),
        _ => match facts.and_then(|facts| facts.problem.as_ref()) {
            Some(problem) => text::shorten(problem, if is_wide { usize::MAX } else { 60 }),
            None => states(row),
        },
    };
    [
        (
            "FILLED BY",
            or_dash(facts.map(|facts| facts.filled_by.to_string())),
        ),
        (
            "THUMBPRINT",
            or_dash(facts.and_then(|facts| facts.thumbprint.as_ref())),
        ),
        (
            "CHECKS",
            or_dash(facts.map(|facts| facts.verdict.to_string())),
        ),
        ("MESSAGE", note),
    ]
}

fn states(row: &Row) -> String {
    let counts = row
        .secrets
        .iter()
        .map(|(state, count)| format!("{count} {}", state.name()));
    let pin = row
        .cluster_pin
        .as_ref()
        .map(|pin| format!("new ones pinned: {pin}"));
    Vec::from_iter(counts.chain(pin)).join(", ")
}
