//! `ca.crt`: what it should hold, the write to a bundle's own ConfigMap or Secret, and how it then stands.

use std::sync::Arc;

use jiff::Timestamp;
use kvtls_x509::{Bundle, BundleFacts, CaVersion};

use super::{
    Event, Observed, ObservedBundle, SecretStatus, SlotReport,
    requeue::Wake,
    write::{Applied, Method, Output, Step, Write, WriteOutcome},
};
use crate::{
    fingerprint::fingerprint,
    health::{Health, Rotation, Verdict},
    plan::Plan,
    problem::{CustomProblem, Problem, Reason},
    resources::{BundleTarget, Custom, Object, SourcedBundle, StoredBundle},
    source::CertificateUri,
    text::quoted,
};

const MAX_EXPIRY_WARNINGS: usize = 5;

pub(super) struct BundleReport {
    pub in_place: Option<BundleFacts>,
    pub last_good: Option<Arc<SourcedBundle>>,
    /// For each source, when the next of its CAs expires.
    pub expiries: Vec<(CertificateUri, Timestamp)>,
}

/// What the sources come to.
struct Assembly {
    /// The last good one, unless every source could be read and gives a new one.
    bundle: Option<Arc<SourcedBundle>>,
    /// Why there is no new one.
    obstacles: Vec<Problem>,
}

impl ObservedBundle {
    fn versions(&self) -> impl Iterator<Item = (&CertificateUri, &CaVersion)> {
        self.sources
            .iter()
            .filter_map(|source| Some((&source.uri, &**source.answer.as_ref()?.as_ref().ok()?)))
    }

    fn is_unanswered(&self) -> bool {
        self.sources.iter().any(|source| source.answer.is_none())
    }
}

/// `None` when whatever is there stays.
pub(super) fn wanted(object: &Object, observed: &Observed) -> Option<Arc<SourcedBundle>> {
    assemble(object.custom()?, observed.bundle.as_ref()?, observed).bundle
}

fn assemble(custom: &Custom, found: &ObservedBundle, observed: &Observed) -> Assembly {
    let target = (custom.target_type(), custom.target.clone());
    // A new target must not get CAs that the spec no longer names.
    let uris = Vec::from_iter(found.sources.iter().map(|source| source.uri.clone()));
    let is_of_use =
        |last: &Arc<SourcedBundle>| last.target == target || last.as_stored().is_from(&uris);
    let as_before = |obstacles| Assembly {
        bundle: observed.state.bundle.clone().filter(is_of_use),
        obstacles,
    };
    if found.sources.is_empty() || found.versions().count() < found.sources.len() {
        let problems = found
            .sources
            .iter()
            .filter_map(|source| source.answer.clone()?.err());
        return as_before(problems.collect());
    }
    let cas = found.versions().flat_map(|(_, version)| &version.cas);
    let sources: Vec<_> = found
        .versions()
        .filter_map(|(uri, version)| Some(uri.at_version(&version.id)?.to_string()))
        .collect();
    match Bundle::of(cas, observed.now.wall) {
        Ok(bundle) => Assembly {
            bundle: Some(Arc::new(SourcedBundle {
                bundle,
                sources: sources.join(","),
                target: target.clone(),
            })),
            obstacles: Vec::new(),
        },
        Err(unfit) => as_before(vec![CustomProblem::Unfit(unfit).into()]),
    }
}

/// For a KeyVaultCABundle. A certificate's `ca.crt` goes into the write of its key pair.
pub(super) fn output(object: &Object, observed: &Observed) -> Option<Output> {
    let custom = object
        .custom()
        .filter(|custom| custom.certificate().is_none())?;
    let stored = observed.bundle.as_ref()?.target.as_ref();
    Some(Output::new(
        &custom.target,
        step(object, custom, stored, observed),
    ))
}

fn step(
    object: &Object,
    custom: &Custom,
    stored: Option<&BundleTarget>,
    observed: &Observed,
) -> Step {
    let api_type = custom.target_type();
    let name = &custom.target;
    if let Some(stored) =
        stored.filter(|stored| stored.ownership.owner.as_ref() != Some(&object.id))
    {
        let taken = CustomProblem::TargetTaken {
            kind: api_type.kind(),
            name: name.clone(),
            holder: stored
                .ownership
                .owner
                .as_ref()
                .map(|owner| owner.as_owner()),
        };
        return Step::Blocked(taken.into());
    }
    let Some(wanted) = wanted(object, observed) else {
        return Step::Keep;
    };
    let facts = stored.and_then(|stored| stored.bundle.as_ref()?.facts);
    let is_linked = stored.is_some_and(|stored| stored.ownership.is_linked_to(object));
    let method = match stored {
        None => Method::Create,
        Some(stored) if is_linked && stored.bundle == Some(wanted.as_stored()) => {
            return Step::Keep;
        }
        Some(stored) if stored.is_immutable && facts != Some(wanted.bundle.facts) => {
            Method::Replace {
                revision: stored.ownership.revision,
            }
        }
        Some(_) => Method::Merge,
    };
    let merged_into = stored.filter(|_| method == Method::Merge);
    let write = Write {
        api_type,
        method,
        body: wanted.body(
            object,
            api_type,
            name,
            merged_into.map(|stored| &stored.ownership),
        ),
        only_if_owner_exists: !is_linked,
        attempt: fingerprint(&(wanted.bundle.facts.digest, &wanted.sources)),
    };
    Step::unless_backing_off(write, name, facts.is_none(), observed)
}

/// `applied` is the write that has `ca.crt` in it: the bundle's own, or that of a certificate's Secret.
pub(super) fn report(
    object: &Object,
    plan: &Plan,
    applied: Option<&Applied>,
    observed: &Observed,
) -> Option<SlotReport> {
    let custom = object.custom()?;
    let found = observed.bundle.as_ref()?;
    let now = observed.now.wall;
    let is_alone = custom.certificate().is_none();
    let Assembly { bundle, obstacles } = assemble(custom, found, observed);
    let target = found.target.as_ref();
    let ours = target.filter(|target| target.ownership.owner.as_ref() == Some(&object.id));
    let before = ours.and_then(|target| target.bundle.clone());
    let is_written = applied.is_some_and(|applied| applied.outcome == WriteOutcome::Written);
    let written = bundle.as_ref().filter(|_| is_written);
    let after = written
        .map(|written| written.as_stored())
        .or(before.clone());

    let mut report = match applied.filter(|_| is_alone) {
        Some(applied) => SlotReport::of_write(applied, observed),
        None => SlotReport::ready(),
    };
    if is_alone && target.is_none() && found.is_unanswered() {
        report.state.status = SecretStatus::Pending;
    }
    report.is_refreshing = found.is_refreshing;
    report.is_unanswered = found.is_unanswered();
    let is_deferred = applied.is_some_and(|applied| applied.outcome == WriteOutcome::Deferred);
    let is_overwritten = is_deferred
        && bundle
            .as_ref()
            .is_some_and(|bundle| after != Some(bundle.as_stored()));
    let is_losing = is_losing(&custom.target, &report, is_overwritten, observed);
    if is_losing {
        report.state.status = SecretStatus::Contested;
        report.problems.push(CustomProblem::Overwritten.into());
    }
    report.problems.extend(obstacles);
    if !plan.ca_sources.is_empty() {
        let is_good = after.as_ref().is_some_and(|after| {
            after.is_from(&plan.ca_sources)
                && after.facts.is_some_and(|facts| now < facts.last_expiry)
        });
        let health = health(object, &report, is_good && !is_losing, is_alone);
        // A repair that is about to be made is no reason to overturn the verdict.
        report.health = Some(if is_overwritten && !is_losing {
            health.provisional()
        } else {
            health
        });
    }
    let is_stale = !report.problems.is_empty() || plan.ca_sources.is_empty();
    let rotation = if is_stale {
        Rotation::Stale
    } else {
        Rotation::Current
    };
    report.rotation = (is_alone && after.is_some()).then_some(rotation);
    report.problems.extend(expired(found, now));
    report.events.extend(
        before
            .zip(written)
            .and_then(|(before, written)| announce(custom, &before, written)),
    );

    let next_expiry = |(uri, version): (&CertificateUri, &CaVersion)| {
        let expiries = version.cas.iter().map(|ca| ca.expiry);
        Some((uri.clone(), expiries.filter(|expiry| now < *expiry).min()?))
    };
    let expiries: Vec<_> = found.versions().filter_map(next_expiry).collect();
    let in_place = after.and_then(|after| after.facts);
    let changes = expiries
        .iter()
        .map(|(_, expiry)| *expiry)
        .chain(in_place.map(|facts| facts.last_expiry));
    report.wakes.extend(
        changes
            .filter(|time| now < *time)
            .min()
            .map(|time| Wake::at(time, now)),
    );
    report.bundle = Some(BundleReport {
        in_place,
        last_good: bundle,
        expiries,
    });
    Some(report)
}

/// While a rival's `ca.crt` is in place most of the time, the verdict stays Degraded rather than follow each write.
fn is_losing(target: &str, report: &SlotReport, is_overwritten: bool, observed: &Observed) -> bool {
    let was_losing = observed.state.secret(&report.state.name).status == SecretStatus::Contested;
    let backoff = observed.state.secret(target).backoff;
    (is_overwritten || was_losing)
        && backoff.is_some_and(|backoff| backoff.is_a_fight(observed.now.monotonic))
}

/// As for a certificate, the verdict follows what is in place, so an outage alone changes nothing.
fn health(object: &Object, report: &SlotReport, is_good: bool, is_alone: bool) -> Health {
    let is_asked = object.awaits_refresh() && !report.is_refreshing;
    let lasting = report
        .problems
        .iter()
        .find(|problem| is_asked || !problem.is_an_outage());
    let health = match (lasting, report.problems.first()) {
        (Some(problem), _) if is_good => Health::bundle_stopped(&problem.with_fix()),
        (None, Some(_))
            if is_good
                && let Some(said) = Health::recorded(object).filter(Health::is_about_a_bundle) =>
        {
            said
        }
        (None, _) if is_good && is_alone => Health::new(Verdict::Healthy, "the CAs are in place"),
        (None, _) if is_good => Health::healthy(),
        (_, Some(problem)) => Health::degraded(problem),
        (_, None) => Health::new(Verdict::Progressing, "waiting for the CAs"),
    };
    if report.is_unanswered {
        health.provisional()
    } else {
        health
    }
}

fn expired(found: &ObservedBundle, now: Timestamp) -> impl Iterator<Item = Problem> {
    let cas = found
        .versions()
        .flat_map(|(uri, version)| version.cas.iter().map(move |ca| (uri, ca)));
    cas.filter(move |(_, ca)| ca.expiry <= now)
        .take(MAX_EXPIRY_WARNINGS)
        .map(|(uri, ca)| {
            CustomProblem::CaExpired {
                certificate: uri.short(),
                subject: ca.subject.clone(),
                at: ca.expiry,
            }
            .into()
        })
}

/// A repair gets no Event.
fn announce(custom: &Custom, before: &StoredBundle, written: &SourcedBundle) -> Option<Event> {
    let facts = written.bundle.facts;
    let is_news = before.sources != written.sources && before.facts != Some(facts);
    is_news.then(|| Event {
        reason: Reason::CertificateRotated,
        note: format!(
            "ca.crt in {} {} has changed (CAs: {}, the first to expire at {})",
            custom.target_type().kind(),
            quoted(&custom.target),
            facts.count,
            facts.first_expiry
        ),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
    use serde_json::json;
    use testbed::{
        forge::Draft,
        manifests::{Edit, named, text_in},
        pki::DAY,
    };

    use crate::{decide::scene::*, problem::VaultFailure};

    fn ca(name: &str, days: i64) -> String {
        Draft::ca(name).valid(-DAY, days * DAY).self_signed().pem()
    }

    fn bundle_of(names: &[&str]) -> Scene {
        custom(
            "KeyVaultCABundle",
            json!({"uris": ca_uris(names), "target": {"kind": "Secret"}}),
        )
    }

    fn ca_crt(scene: &Scene) -> String {
        text_in(&scene.secrets[SECRET], "ca.crt")
    }

    #[test]
    fn the_bundle_stays_unless_every_source_gives_something() {
        let old = ca("a", 90);
        let new = ca("b", 90);
        let expired = Draft::ca("c").valid(-9 * DAY, -DAY).self_signed().pem();
        type Change<'a> = &'a dyn Fn(&mut Scene);
        let rows: [(Change, &str, &str, &str); 8] = [
            (
                &|scene| scene.set_cas("old", Ok(&new)),
                &new,
                "Healthy",
                "CertificateRotated",
            ),
            (
                &|scene| scene.set_cas("old", Ok(&(old.clone() + &expired))),
                &old,
                "Healthy",
                "CertificateInvalid",
            ),
            (
                &|scene| scene.set_cas("old", Ok(&expired)),
                &old,
                "Healthy",
                "CertificateInvalid CertificateInvalid",
            ),
            (
                &|scene| scene.set_cas("old", Err(VaultFailure::Timeout)),
                &old,
                "Healthy",
                "CertificateUnavailable",
            ),
            (
                &|scene| scene.set_cas("old", Err(VaultFailure::Role)),
                &old,
                "Healthy",
                "CertificateUnavailable",
            ),
            (
                &|scene| scene.edit(&json!({"uris": ca_uris(&["new", "typo"])})),
                &old,
                "Degraded",
                "CertificateUnavailable",
            ),
            (
                &|scene| scene.edit(&json!({"uris": ["https://elsewhere.test/secrets/new"]})),
                &old,
                "Degraded",
                "InvalidInput",
            ),
            (
                &|scene| scene.edit(&json!({"uris": ca_uris(&["old", "new", "new"])})),
                &(old.clone() + &new),
                "Healthy",
                "CertificateRotated",
            ),
        ];
        for (row, (change, held, verdict, events)) in rows.into_iter().enumerate() {
            let mut scene = bundle_of(&["old"]);
            scene.set_cas("old", Ok(&old));
            scene.set_cas("new", Ok(&new));
            scene.set_cas("typo", Err(VaultFailure::NotFound));
            assert_eq!(
                scene.settle().writes,
                ["create keyvault-web; update the status"]
            );
            change(&mut scene);
            assert_eq!(scene.settle().events.join(" "), events, "row {row}");
            assert_eq!(scene.object["status"]["health"], verdict, "row {row}");
            assert_eq!(ca_crt(&scene), held, "row {row}");
            scene.secrets.clear();
            scene.pass(Duration::from_mins(1));
            scene.settle();
            assert_eq!(ca_crt(&scene), held, "restored, in row {row}");
            scene.restart();
            assert_eq!(scene.settle().writes, [""; 0], "row {row}");
        }
    }

    #[test]
    fn a_ca_goes_when_it_expires_and_the_last_one_degrades_the_bundle() {
        let long = ca("long", 20);
        let mut scene = bundle_of(&["both"]);
        scene.set_cas("both", Ok(&(ca("short", 10) + &long)));
        scene.settle();
        for verdict in ["Healthy", "Degraded"] {
            scene.pass(Duration::from_hours(11 * 24));
            scene.settle();
            assert_eq!(ca_crt(&scene), long);
            assert_eq!(scene.object["status"]["health"], verdict);
        }
    }

    #[test]
    fn a_target_that_is_not_ours_is_left_even_if_it_consents() {
        let theirs = named("Secret", SECRET).annotated("kvtls.dev/adopt", "true");
        let mut scene = bundle_of(&["old"]).with_secret(theirs);
        scene.set_cas("old", Ok(&ca("a", 90)));
        let settled = scene.settle();
        assert_eq!(settled.writes, ["update the status"]);
        assert_eq!(settled.events, ["SecretConflict"]);
    }

    #[test]
    fn failing_cas_never_stop_the_key_pair() {
        let root = ca("a", 90);
        let spec = json!({"uri": WEB, "caUris": ca_uris(&["root"])});
        let mut scene = custom("KeyVaultCertificate", spec).vault(&good());
        scene.set_cas("root", Ok(&root));
        assert_eq!(
            scene.settle().writes,
            ["create keyvault-web; update the status"]
        );
        scene.set_cas("root", Err(VaultFailure::Role));
        scene.restart();
        scene = scene.patch_secret(&json!({"immutable": true}));
        let renewed = good();
        scene = scene.vault(&renewed);
        scene.settle();
        assert!(scene.holds(&renewed));
        assert_eq!(ca_crt(&scene), root);
        let message = scene.object["status"]["conditions"][0]["message"].to_string();
        assert!(
            message.contains("rotation of ca.crt has stopped"),
            "{message}"
        );

        assert_eq!(
            scene.secrets[SECRET]["immutable"],
            json!(null),
            "it was made afresh"
        );
        scene.edit(&json!({"caUris": null}));
        scene.settle();
        assert_eq!(ca_crt(&scene), "");
    }

    #[test]
    fn a_new_target_gets_no_ca_that_the_spec_has_dropped() {
        let mut scene = bundle_of(&["old"]);
        scene.set_cas("old", Ok(&ca("a", 90)));
        scene.set_cas("typo", Err(VaultFailure::NotFound));
        scene.settle();
        scene.edit(&json!({"uris": ca_uris(&["typo"]), "target": {"name": "moved"}}));
        assert_eq!(scene.settle().writes, ["update the status"]);
    }

    #[test]
    fn a_fight_over_the_bundle_degrades_it_once() {
        let mut scene = bundle_of(&["old"]);
        scene.set_cas("old", Ok(&ca("a", 90)));
        scene.settle();
        let theirs = json!({"data": {"ca.crt": BASE64.encode(ca("theirs", 90))}});
        let mut verdicts = Vec::new();
        for _ in 0..100 {
            scene = scene.patch_secret(&theirs);
            scene.pass(Duration::from_millis(200));
            scene.settle();
            verdicts.push(scene.object["status"]["health"].clone());
        }
        verdicts.dedup();
        assert_eq!(verdicts, ["Healthy", "Degraded"]);
    }

    #[test]
    fn a_refresh_during_an_outage_is_told_of_it() {
        let mut scene = bundle_of(&["old"]);
        scene.set_cas("old", Ok(&ca("a", 90)));
        scene.settle();
        scene.set_cas("old", Err(VaultFailure::Timeout));
        assert_eq!(scene.settle().writes, [""; 0]);
        scene.object = scene.object.annotated("kvtls.dev/refresh", "now");
        scene.settle();
        assert!(scene.object["status"].to_string().contains("has stopped"));
    }
}
