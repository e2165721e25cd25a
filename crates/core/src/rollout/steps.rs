//! What `pause`, `resume`, `rollback` and `approve` ask of each Secret, and which version they pick for all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Command;
use crate::{
    annotations,
    resources::{Versions, history::Entry},
    source::CertificateUri,
};

/// One of the Secrets that a command is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub namespace: &'a str,
    pub uri: &'a CertificateUri,
    pub versions: &'a Versions,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Pause,
    Resume,
    Approve,
    Rollback,
    RollbackTo(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Pin(String),
    Unpin,
    Approve(String),
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Ask(Request),
    /// The text continues "the Secret …", here and below.
    Needless(&'static str),
    Impossible(String),
}

const URI_HAS_A_VERSION: &str = "has a version in its URI, which only an edit of the URI changes";

impl Request {
    pub fn version(&self) -> Option<&str> {
        match self {
            Self::Pin(version) | Self::Approve(version) => Some(version),
            Self::Unpin => None,
        }
    }

    /// A merge patch for the Secret's annotations.
    pub fn annotations(&self, command: &Command) -> Value {
        let key = match self {
            Self::Pin(_) | Self::Unpin => annotations::PIN,
            Self::Approve(_) => annotations::APPROVE,
        };
        json!({key: self.version(), annotations::LAST_COMMAND: json!(command.about(self.version())).to_string()})
    }
}

impl Order {
    /// The version that new Secrets are to get. Each namespace has one vote, whatever its Secrets say, and a tie picks none.
    pub fn version_for_all(&self, secrets: &[Subject], now: Timestamp) -> Option<String> {
        let secrets: Vec<_> = secrets
            .iter()
            .filter(|secret| secret.uri.version().is_none())
            .copied()
            .collect();
        let winners = |vote: for<'a> fn(&Subject<'a>) -> Option<&'a str>| {
            most_voted(
                secrets
                    .iter()
                    .filter_map(|secret| Some((vote(secret)?, secret.namespace))),
            )
        };
        let winners = match self {
            Self::Resume => return None,
            Self::RollbackTo(version) => return Some(version.clone()),
            Self::Approve => winners(|secret| secret.versions.held.as_deref()),
            Self::Pause => {
                let mut winners = winners(|secret| secret.versions.present.as_deref());
                if winners.len() > 1 {
                    winners.retain(|version| {
                        secrets
                            .iter()
                            .all(|secret| secret.versions.held.as_deref() != Some(version))
                    });
                }
                winners
            }
            Self::Rollback => {
                let mut winners = most_voted(ways_back(&secrets));
                winners.retain(|version| !has_expired(version, &secrets, now));
                winners
            }
        };
        match winners[..] {
            [version] => Some(version.to_owned()),
            _ => None,
        }
    }

    /// One step for each Secret, all of one certificate if this is a rollback. `for_all` is given with `-A`.
    pub fn steps(&self, secrets: &[Subject], for_all: Option<&str>, now: Timestamp) -> Vec<Step> {
        let each = |step: &dyn Fn(&Subject) -> Step| secrets.iter().map(step).collect();
        match (self, for_all) {
            (Self::Pause, _) => each(&pause),
            (Self::Resume, _) => each(&resume),
            (Self::Approve, _) => each(&approve),
            (Self::RollbackTo(version), None) => each(&|secret| pin(secret, version)),
            (Self::Rollback, None) => each_to_the_one_before(secrets, now),
            (Self::Rollback | Self::RollbackTo(_), Some(version)) => {
                let earlier = if *self == Self::Rollback {
                    all_before(version, secrets)
                } else {
                    BTreeSet::new()
                };
                each(&|secret| match own_way_back(secret, version, &earlier) {
                    _ if is_as_adopted(secret) => pause(secret),
                    Some(own) if !has_expired(own, secrets, now) => pin(secret, own),
                    _ => pin(secret, version),
                })
            }
        }
    }
}

/// For a Secret that kept `version` out, the `earlier` one that it stayed on. Sending it forward could take its hosts down.
fn own_way_back<'a>(
    secret: &Subject<'a>,
    version: &str,
    earlier: &BTreeSet<&str>,
) -> Option<&'a str> {
    let present = secret.versions.present.as_deref()?;
    if earlier.contains(present) {
        return (!follows_the_vault(secret)).then_some(present);
    }
    let before = before(secret)?.of.version.as_str();
    (entry(secret, version).is_none() && earlier.contains(before)).then_some(before)
}
fn pause(secret: &Subject) -> Step {
    match &secret.versions.present {
        _ if secret.uri.version().is_some() => Step::Needless(URI_HAS_A_VERSION),
        Some(present) => pin(secret, present),
        None if is_as_adopted(secret) => pin(secret, annotations::PIN_AS_ADOPTED),
        None => Step::Impossible("does not say which version it holds".to_owned()),
    }
}

fn resume(secret: &Subject) -> Step {
    match secret.versions.pin {
        Some(_) => Step::Ask(Request::Unpin),
        None => Step::Needless("is not pinned"),
    }
}

fn approve(secret: &Subject) -> Step {
    match &secret.versions.held {
        Some(held) => Step::Ask(Request::Approve(held.to_string())),
        None => Step::Needless("has no version held back"),
    }
}

fn pin(secret: &Subject, version: &str) -> Step {
    match secret.uri.version() {
        Some(_) => Step::Impossible(URI_HAS_A_VERSION.to_owned()),
        None => Step::Ask(Request::Pin(version.to_owned())),
    }
}

fn each_to_the_one_before(secrets: &[Subject], now: Timestamp) -> Vec<Step> {
    let in_use = in_use(secrets);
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
    let step = |secret: &Subject| {
        // It never got the bad version: it was paused during a canary, or held that version back.
        let present = secret.versions.present.as_deref();
        if is_as_adopted(secret) || present.is_some_and(|present| targets.contains_key(present)) {
            return pause(secret);
        }
        // One that was made after the bad upload has no version before, and goes where the others go.
        match before(secret).or(only_target) {
            Some(entry) if entry.of.expires.is_some_and(|expiry| expiry <= now) => {
                Step::Impossible(format!(
                    "held version {} before, which has expired",
                    abbreviated(&entry.of.version)
                ))
            }
            Some(entry) => pin(secret, &entry.of.version),
            None => Step::Impossible(
                "has no earlier version in its history, so name one from the vault with --to"
                    .to_owned(),
            ),
        }
    };
    secrets.iter().map(step).collect()
}

/// The version that each Secret would go back to, with its namespace.
fn ways_back<'a>(secrets: &[Subject<'a>]) -> Vec<(&'a str, &'a str)> {
    let in_use = in_use(secrets);
    let targets_of = |is_asked: fn(&Subject) -> bool| -> BTreeSet<_> {
        secrets
            .iter()
            .filter(|secret| is_asked(secret))
            .filter_map(before)
            .map(|entry| entry.of.version.as_str())
            .collect()
    };
    // A pinned Secret can claim to be past any version. The operator keeps one that follows the vault on the newest.
    let (of_followers, of_all) = (targets_of(follows_the_vault), targets_of(|_| true));
    let vote = |secret: &Subject<'a>| {
        let present = secret.versions.present.as_deref()?;
        let targets = if follows_the_vault(secret) {
            &of_followers
        } else {
            &of_all
        };
        let version =
            if targets.contains(present) || rolled_back_ahead_of(secret, &in_use).is_some() {
                present
            } else {
                &before(secret)?.of.version
            };
        Some((version, secret.namespace))
    };
    secrets.iter().filter_map(vote).collect()
}

/// Of pairs of a version and a namespace.
fn most_voted<'a>(votes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<&'a str> {
    let mut voters = BTreeMap::<_, BTreeSet<_>>::new();
    for (version, namespace) in votes {
        voters.entry(version).or_default().insert(namespace);
    }
    let most = voters.values().map(BTreeSet::len).max();
    voters
        .into_iter()
        .filter(|(_, voters)| Some(voters.len()) == most)
        .map(|(version, _)| version)
        .collect()
}

fn has_expired(version: &str, secrets: &[Subject], now: Timestamp) -> bool {
    let mut expiries = secrets
        .iter()
        .filter_map(|secret| entry(secret, version)?.of.expires)
        .peekable();
    expiries.peek().is_some() && expiries.all(|expiry| expiry <= now)
}

fn follows_the_vault(secret: &Subject) -> bool {
    secret.versions.pin.is_none() && secret.versions.held.is_none()
}

/// It was adopted, and has yet to be filled from the vault.
fn is_as_adopted(secret: &Subject) -> bool {
    secret.versions.source.is_none()
}

fn in_use<'a>(secrets: &[Subject<'a>]) -> BTreeSet<&'a str> {
    secrets
        .iter()
        .filter_map(|secret| secret.versions.present.as_deref())
        .collect()
}

/// Its present version, if it was rolled back from one that others still hold. They are to join it.
fn rolled_back_ahead_of<'a>(secret: &Subject<'a>, in_use: &BTreeSet<&str>) -> Option<&'a Entry> {
    let mut held_by_others = in_use.iter().filter_map(|version| entry(secret, version));
    if !secret.versions.holds_its_pin() || !held_by_others.any(|entry| entry.rolled_back) {
        return None;
    }
    entry(secret, secret.versions.present.as_ref()?)
}

fn entry<'a>(secret: &Subject<'a>, version: &str) -> Option<&'a Entry> {
    secret
        .versions
        .history
        .find(secret.versions.source.as_ref()?, version)
}

fn before<'a>(secret: &Subject<'a>) -> Option<&'a Entry> {
    let versions = secret.versions;
    versions
        .history
        .before(versions.source.as_ref()?, versions.present.as_ref()?)
        .into_iter()
        .find(|entry| !versions.revoked.has_version(&entry.of.version))
}

/// The versions that came before this one. A history has them in the order in which its Secret held them, which a pin can
/// reverse, so where histories disagree each namespace has one vote.
fn all_before<'a>(version: &str, secrets: &[Subject<'a>]) -> BTreeSet<&'a str> {
    let namespaces_that_had = |first: &str, then: &str| {
        let agreeing = secrets
            .iter()
            .filter(|secret| held_before(secret, then).contains(&first));
        BTreeSet::from_iter(agreeing.map(|secret| secret.namespace)).len()
    };
    let mut earlier: BTreeSet<_> = secrets
        .iter()
        .flat_map(|secret| held_before(secret, version))
        .collect();
    earlier
        .retain(|other| namespaces_that_had(other, version) > namespaces_that_had(version, other));
    earlier
}

fn held_before<'a>(secret: &Subject<'a>, version: &str) -> Vec<&'a str> {
    let Some(source) = &secret.versions.source else {
        return Vec::new();
    };
    let entries = secret.versions.history.before(source, version);
    entries
        .iter()
        .map(|entry| entry.of.version.as_str())
        .collect()
}

/// The start of an id, which `rollback --to` takes too.
pub fn abbreviated(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = "https://shop.vault.azure.net/certificates/web";
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn id(letter: char) -> String {
        letter.to_string().repeat(32)
    }

    /// It has held these versions, one for each letter. Version `x` has expired, and a capital was rolled back from.
    /// It is pinned after a rollback or a `!`, and holds back what follows a `/`.
    fn versions(story: &str) -> Versions {
        let (story, held) = story.split_once('/').unwrap_or((story, ""));
        let is_pinned = story.ends_with(|last: char| last.is_uppercase() || last == '!');
        let story = story.trim_end_matches('!');
        let entry = |letter: char| {
            json!({
                "source": WEB,
                "version": id(letter.to_ascii_lowercase()),
                "expires": (letter == 'x').then_some("2001-01-01T00:00:00Z"),
                "rolledBack": letter.is_uppercase(),
            })
        };
        let Some(present) = story.chars().rfind(char::is_ascii_lowercase).map(id) else {
            return Versions::default();
        };
        let annotations = json!({
            annotations::SOURCE: WEB,
            annotations::HISTORY: json!(Vec::from_iter(story.chars().map(entry))).to_string(),
            annotations::PIN: if is_pinned { &present } else { "" },
            annotations::HELD: held.repeat(32),
            annotations::VERSION: present,
        });
        Versions::read(&serde_json::from_value(json!({"annotations": annotations})).unwrap())
    }

    /// The letter that each Secret is pinned to, each in a namespace of its own, and then the one for new Secrets.
    fn outcome(order: &Order, stories: &str, is_for_all: bool) -> String {
        let uri = CertificateUri::recorded(WEB).unwrap();
        let all: Vec<_> = stories
            .split(' ')
            .enumerate()
            .map(|(at, story)| (at.to_string(), versions(story)))
            .collect();
        let secrets: Vec<_> = all
            .iter()
            .map(|(namespace, versions)| Subject {
                namespace,
                uri: &uri,
                versions,
            })
            .collect();
        let for_all = order.version_for_all(&secrets, NOW).filter(|_| is_for_all);
        let letter = |step| match step {
            Step::Ask(Request::Pin(version)) if version == annotations::PIN_AS_ADOPTED => {
                "_".to_owned()
            }
            Step::Ask(Request::Pin(version)) => version[..1].to_owned(),
            _ => "-".to_owned(),
        };
        let letters = String::from_iter(
            order
                .steps(&secrets, for_all.as_deref(), NOW)
                .into_iter()
                .map(letter),
        );
        for_all.map_or(letters.clone(), |version| {
            format!("{letters} {}", &version[..1])
        })
    }

    /// docs/versions.md, "Which version a rollback picks". A dash is a Secret that cannot go back, and `_` one as it was adopted.
    #[test]
    fn a_rollback_brings_all_secrets_to_the_version_before_the_bad_one() {
        for (stories, in_a_namespace, with_all) in [
            ("ab", "a", "a a"),
            ("abc abc", "bb", "bb b"),
            ("abc ab", "bb", "bb b"),
            ("abc ab ab", "bbb", "bbb b"),
            ("abc c", "bb", "bb b"),
            ("abc ab! c", "bb-", "bbb b"),
            ("abc abc ac", "bba", "bba b"),
            ("abc abc a/c", "bbb", "bba b"),
            ("abc ac", "ba", "ba"),
            ("abc ac c", "ba-", "ba-"),
            ("abC abc", "bb", "bb b"),
            ("abC c", "bb", "bb b"),
            ("abC", "a", "a a"),
            ("ab _", "a_", "a_ a"),
            ("c", "-", "-"),
            ("xc", "-", "-"),
            // The last has forged its history: to send the others somewhere else, and then to keep them where they are.
            ("abc abc azc", "bbz", "bbb b"),
            ("abc abc cz!", "ccc", "bbb b"),
            // The last was made after the bad upload and then pinned, so its history has the order reversed.
            ("abc abc abc! cb!", "cccb", "bbbb b"),
        ] {
            assert_eq!(
                outcome(&Order::Rollback, stories, false),
                in_a_namespace,
                "{stories}"
            );
            assert_eq!(
                outcome(&Order::Rollback, stories, true),
                with_all,
                "{stories}"
            );
        }
    }

    #[test]
    fn a_pause_moves_no_secret_and_gives_new_ones_what_most_namespaces_have() {
        for (stories, expected) in [
            ("a/b a/b", "aa a"),
            ("a/b ab", "ab a"),
            ("z/b ab ab", "zbb b"),
            ("a ab", "ab"),
            ("_ a", "_a a"),
        ] {
            assert_eq!(outcome(&Order::Pause, stories, true), expected, "{stories}");
        }
    }
}
