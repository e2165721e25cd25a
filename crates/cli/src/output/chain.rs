//! The lines in which `check` and `explain` show a chain and its checks.

use jiff::Timestamp;
use kvtls_core::text::{quoted, shorten};
use kvtls_x509::{CertInfo, Summary};

use crate::output;

pub(crate) fn certificates(info: &CertInfo, now: Timestamp) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, summary) in info.summaries().enumerate() {
        let Summary {
            subject,
            issuer,
            serial,
            sha256,
            not_after,
            ..
        } = &summary;
        lines.push(format!(
            "{}. {}, issued by {}",
            index + 1,
            quoted(subject),
            quoted(issuer)
        ));
        let expires = if *not_after > now {
            "expires"
        } else {
            "expired"
        };
        lines.push(format!(
            "   serial {}, {expires} {not_after} ({})",
            shorten(serial, 64),
            output::relative(*not_after, now)
        ));
        lines.push(format!("   SHA-256 {sha256}"));
    }
    lines.push(format!("It {}.", info.root));
    lines
}

pub(crate) fn checks(info: &CertInfo) -> Vec<String> {
    let results = info.check_results();
    let failed = results.iter().filter_map(|result| {
        Some(format!(
            "failed {}: it {}",
            result.name,
            result.message.as_ref()?
        ))
    });
    let passed: Vec<_> = results
        .iter()
        .filter(|result| result.passed)
        .map(|result| result.name)
        .collect();
    failed
        .chain([format!("passed {}", passed.join(", "))])
        .collect()
}

/// A sound chain takes one line, and any other is shown whole.
pub(crate) fn in_brief(info: &CertInfo, now: Timestamp) -> Vec<String> {
    match info.summaries().next() {
        Some(leaf) if info.defects.is_empty() && info.doubt.is_none() => {
            vec![format!(
                "It is issued by {}, passes every check, and {}.",
                quoted(&leaf.issuer),
                info.root
            )]
        }
        _ => [certificates(info, now), checks(info)].concat(),
    }
}
