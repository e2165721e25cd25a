//! The rows as a table.

use jiff::Timestamp;
use kvtls_core::{
    rollout::steps::abbreviated,
    source::CertificateUri,
    stored::{RotationState, Verdict},
    text,
};

use super::row::Row;
use crate::output::{self, or_dash};

/// A wide one cuts nothing short.
pub(super) fn of(rows: &[Row], with_namespace: bool, is_wide: bool) -> String {
    let now = Timestamp::now();
    let (items, width) = if is_wide {
        (usize::MAX, usize::MAX)
    } else {
        (2, 72)
    };
    let cells = |row: &Row| {
        let sources: Vec<_> = row.sources.iter().map(|source| short(source)).collect();
        let problem = row
            .message
            .as_ref()
            .filter(|_| row.health != Some(Verdict::Healthy));
        let message = row.stop.as_ref().or(problem).or(row.note.as_ref());
        [
            row.namespace.clone(),
            row.argument(),
            or_dash(Some(text::listed(&row.hosts, items))),
            or_dash(Some(text::listed(&sources, items))),
            row.health
                .map_or("Unknown".to_owned(), |verdict| verdict.to_string()),
            or_dash(row.expires.map(|time| output::relative(time, now))),
            or_dash(row.rotation.map(RotationState::name)),
            message
                .map(|message| text::shorten(message, width))
                .unwrap_or_default(),
        ]
    };
    let heading = [
        "NAMESPACE",
        "NAME",
        "HOSTS",
        "SOURCE",
        "HEALTH",
        "EXPIRES",
        "ROTATION",
        "MESSAGE",
    ];
    lay_out(heading, rows.iter().map(cells), with_namespace)
}

/// The first column is the namespace. The one headed HEALTH is coloured.
pub(super) fn lay_out<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
    with_namespace: bool,
) -> String {
    let first = usize::from(!with_namespace);
    let health = heading[first..].iter().position(|name| *name == "HEALTH");
    let lines: Vec<_> = [heading.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .map(|line| line[first..].to_vec())
        .collect();
    output::table(&lines, health)
}

/// `vault/name` for a URI of any cloud, and the start of its version if it has one.
pub(super) fn short(source: &str) -> String {
    let Some(uri) = CertificateUri::recorded(source) else {
        return source.to_owned();
    };
    match uri.version() {
        Some(version) => format!("{}@{}", uri.short(), abbreviated(version)),
        None => uri.short(),
    }
}
