//! The rows as a table.

use jiff::Timestamp;
use kvtls_core::{
    health::Verdict, rollout::steps::abbreviated, source::CertificateUri, status::RotationState,
    text,
};

use super::row::Row;
use crate::cli::output::{self, or_dash};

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
    ]
    .map(str::to_owned);
    let first = usize::from(!with_namespace);
    let lines: Vec<_> = [heading]
        .into_iter()
        .chain(rows.iter().map(cells))
        .map(|line| line[first..].to_vec())
        .collect();
    output::table(&lines, Some(4 - first))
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
