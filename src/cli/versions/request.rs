//! What each command asks of each Secret, and when the operator has done it. Pure.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use kvtls_core::{
    annotations, health::Verdict, resources::history::Entry, source::CertificateUri, text::quoted,
};

use super::abbreviated;
use crate::cli::inventory::VaultSecret;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Request {
    Pin(String),
    Unpin,
    Approve(String),
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Ask(Request),
    /// The text continues "the Secret …", here and below.
    Needless(&'static str),
    Impossible(String),
}

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Awaited,
    Followed,
    Refused(String),
}

const URI_HAS_A_VERSION: &str = "has a version in its URI, which only an edit of the URI changes";

pub(super) fn pause(secret: &VaultSecret) -> Step {
    match &secret.versions.present {
        _ if secret.uri.version().is_some() => Step::Needless(URI_HAS_A_VERSION),
        Some(present) => Step::Ask(Request::Pin(present.to_string())),
        None => Step::Impossible("does not say which version it holds".to_owned()),
    }
}

pub(super) fn resume(secret: &VaultSecret) -> Step {
    match secret.versions.pin {
        Some(_) => Step::Ask(Request::Unpin),
        None => Step::Needless("is not pinned"),
    }
}

pub(super) fn approve(secret: &VaultSecret) -> Step {
    match &secret.versions.held {
        Some(held) => Step::Ask(Request::Approve(held.to_string())),
        None => Step::Needless("has no version held back"),
    }
}

pub(super) fn rollback_to(secret: &VaultSecret, version: &str) -> Step {
    match secret.uri.version() {
        Some(_) => Step::Impossible(URI_HAS_A_VERSION.to_owned()),
        None => Step::Ask(Request::Pin(version.to_owned())),
    }
}

/// One step for each Secret, all of one certificate.
pub(super) fn rollback(secrets: &[VaultSecret], now: Timestamp) -> Vec<Step> {
    let in_use: BTreeSet<_> = secrets
        .iter()
        .filter_map(|secret| secret.versions.present.as_deref())
        .collect();
    let targets: HashMap<_, _> = secrets
        .iter()
        .filter_map(|secret| rolled_back_ahead_of(secret, &in_use).or(before(secret)))
        .map(|entry| (entry.of.version.as_str(), entry))
        .collect();
    let only_target = targets
        .values()
        .next()
        .copied()
        .filter(|_| targets.len() == 1);
    let step = |secret: &VaultSecret| {
        // It never got the bad version: it was paused during a canary, or held that version back.
        if let Some(present) = secret
            .versions
            .present
            .as_deref()
            .filter(|present| targets.contains_key(present))
        {
            return Step::Ask(Request::Pin(present.to_owned()));
        }
        // One that was made after the bad upload has no version before, and goes where the others go.
        match before(secret).or(only_target) {
            Some(entry) if entry.of.expires.is_some_and(|expiry| expiry <= now) => {
                Step::Impossible(format!(
                    "held version {} before, which has expired",
                    abbreviated(&entry.of.version)
                ))
            }
            Some(entry) => rollback_to(secret, &entry.of.version),
            None => Step::Impossible(
                "has no earlier version in its history, so name one from the vault with --to"
                    .to_owned(),
            ),
        }
    };
    secrets.iter().map(step).collect()
}

/// Its present version, if it was rolled back from one that others still hold. They are to join it.
fn rolled_back_ahead_of<'a>(secret: &'a VaultSecret, in_use: &BTreeSet<&str>) -> Option<&'a Entry> {
    let versions = &secret.versions;
    let source = versions.source.as_ref()?;
    let entry = |version: &str| versions.history.find(source, version);
    let mut held_by_others = in_use.iter().copied().filter_map(entry);
    if !versions.holds_its_pin() || !held_by_others.any(|entry| entry.rolled_back) {
        return None;
    }
    entry(versions.present.as_ref()?)
}

fn before(secret: &VaultSecret) -> Option<&Entry> {
    let versions = &secret.versions;
    versions
        .history
        .before(versions.source.as_ref()?, versions.present.as_ref()?)
        .first()
        .copied()
}

/// The id that `--to` stands for: itself, or the one that these Secrets know and that starts with it.
pub(super) fn resolve(to: &str, secrets: &[VaultSecret]) -> Result<String, String> {
    let to = to.trim().to_ascii_lowercase();
    if CertificateUri::is_version(&to) {
        return Ok(to);
    }
    let mut known = BTreeSet::new();
    for VaultSecret { versions, .. } in secrets {
        let entries = versions.history.entries().iter();
        let of_this_uri =
            entries.filter(|entry| versions.source.as_deref() == Some(&entry.of.source));
        known.extend(of_this_uri.map(|entry| entry.of.version.as_str()));
        known.extend(versions.present.as_deref());
        known.extend(versions.held.as_deref());
    }
    known.retain(|id| to.len() >= 4 && id.starts_with(&to));
    match Vec::from_iter(known)[..] {
        [id] => Ok(id.to_owned()),
        _ => Err(format!(
            "--to {} is not one version: give all 32 characters, or the start of one that kvtls history lists",
            quoted(&to)
        )),
    }
}

impl Request {
    pub(super) fn annotation(&self) -> (&'static str, Option<&str>) {
        match self {
            Self::Pin(version) => (annotations::PIN, Some(version)),
            Self::Unpin => (annotations::PIN, None),
            Self::Approve(version) => (annotations::APPROVE, Some(version)),
        }
    }

    /// From the Secret as it is now.
    pub(super) fn answer(&self, secret: &VaultSecret) -> Answer {
        let versions = &secret.versions;
        let (_, version) = self.annotation();
        let entry = secret.entry();
        let is_recorded_as_pinned = entry.is_some_and(|entry| entry.is_pinned());
        let not_followed = entry.and_then(|entry| entry.not_followed.as_deref());
        if version.is_some()
            && not_followed == version
            && is_recorded_as_pinned == matches!(self, Self::Pin(_))
        {
            return Answer::Refused(secret.cause().unwrap_or_default().to_owned());
        }
        // A report may be silent on this Secret, or stand as it is while another Secret awaits the vault.
        let may_be_silent = secret.report.as_ref().is_none_or(|report| {
            report.health.verdict != Verdict::Healthy
                || entry.is_none() && !report.lists_everything()
        });
        let is_followed = match self {
            Self::Pin(_) if versions.pin.as_deref() != version => {
                return Answer::Refused("its pin has ended, or someone has changed it".to_owned());
            }
            Self::Pin(_) => versions.holds_its_pin() && (is_recorded_as_pinned || may_be_silent),
            Self::Unpin => !is_recorded_as_pinned,
            Self::Approve(_) => {
                versions.present.as_deref() == version && versions.held.as_deref() != version
            }
        };
        if is_followed {
            Answer::Followed
        } else {
            Answer::Awaited
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, sync::Arc};

    use kvtls_core::{
        health::Health,
        status::{self, Record, Report, RotationState},
    };
    use serde_json::json;

    use super::*;

    const WEB: &str = "https://shop.vault.azure.net/certificates/web";

    fn id(letter: char) -> String {
        letter.to_string().repeat(32)
    }

    /// It has held these versions, one for each letter. Version `x` has expired, and a capital was rolled back from.
    fn secret(versions: &str) -> VaultSecret {
        let entry = |letter: char| {
            json!({
                "source": WEB,
                "version": id(letter.to_ascii_lowercase()),
                "expires": (letter == 'x').then_some("2001-01-01T00:00:00Z"),
                "rolledBack": letter.is_uppercase(),
            })
        };
        let present = id(versions.chars().rfind(char::is_ascii_lowercase).unwrap());
        let metadata = json!({
            "name": "tls",
            "labels": {annotations::MANAGED_BY_LABEL: annotations::MANAGED_BY_US},
            "annotations": {
                annotations::OWNER: "Ingress/web",
                annotations::SOURCE: WEB,
                annotations::VERSION: present,
                annotations::HISTORY: json!(Vec::from_iter(versions.chars().map(entry))).to_string(),
            },
        });
        let mut secret =
            VaultSecret::read(&serde_json::from_value(metadata).unwrap(), &BTreeMap::new())
                .unwrap();
        Arc::make_mut(&mut secret.versions).pin = versions
            .ends_with(char::is_uppercase)
            .then(|| present.into());
        secret
    }

    /// docs/incidents.md, "A bad upload". A dash is a Secret that cannot go back.
    #[test]
    fn a_rollback_brings_all_secrets_to_the_version_before_the_bad_one() {
        for (histories, expected) in [
            ("ab", "a"),
            ("abc abc", "bb"),
            ("abc ab", "bb"),
            ("abc c", "bb"),
            ("abc ac", "ba"),
            ("abc ac c", "ba-"),
            ("abC abc", "bb"),
            ("abC c", "bb"),
            ("abC", "a"),
            ("c", "-"),
            ("xc", "-"),
        ] {
            let secrets: Vec<_> = histories.split(' ').map(secret).collect();
            let letter = |step| match step {
                Step::Ask(Request::Pin(version)) => version[..1].to_owned(),
                _ => "-".to_owned(),
            };
            assert_eq!(
                String::from_iter(
                    rollback(&secrets, Timestamp::constant(1_800_000_000, 0))
                        .into_iter()
                        .map(letter)
                ),
                expected,
                "{histories}"
            );
        }
    }

    #[test]
    fn a_version_is_named_in_full_or_by_a_start_that_is_known() {
        for (to, expected) in [
            ("aaaa", Some('a')),
            (" BBBBBBBB", Some('b')),
            (&id('z'), Some('z')),
            ("zzzz", None),
            ("a", None),
            ("", None),
        ] {
            assert_eq!(resolve(to, &[secret("ab")]).ok(), expected.map(id), "{to}");
        }
    }

    #[test]
    fn a_pin_is_followed_once_the_secret_and_the_record_both_say_so() {
        let report = |entries: Vec<status::Entry>, is_partial| {
            let record = Record {
                secrets: entries,
                ..Record::default()
            };
            Some(Arc::new(Report {
                health: Health::healthy(),
                record,
                is_partial,
            }))
        };
        let pinned = |name: &str, not_followed: Option<char>| {
            vec![status::Entry {
                name: name.to_owned(),
                rotation: Some(RotationState::Pinned),
                not_followed: not_followed.map(id),
                ..status::Entry::default()
            }]
        };
        for (holds, report, expected) in [
            ("b", report(vec![], false), "Awaited"),
            ("a", report(vec![], false), "Awaited"),
            ("a", report(pinned("tls", None), false), "Followed"),
            ("a", report(pinned("another", None), false), "Awaited"),
            ("a", report(pinned("another", None), true), "Followed"),
            ("a", None, "Followed"),
            ("b", report(pinned("tls", Some('a')), false), "Refused"),
            ("b", report(pinned("tls", Some('c')), false), "Awaited"),
        ] {
            let mut secret = VaultSecret {
                report,
                ..secret(holds)
            };
            Arc::make_mut(&mut secret.versions).pin = Some(id('a').into());
            let answer = format!("{:?}", Request::Pin(id('a')).answer(&secret));
            assert!(
                answer.starts_with(expected),
                "{holds} {:?}: {answer}",
                secret.report
            );
        }
    }
}
